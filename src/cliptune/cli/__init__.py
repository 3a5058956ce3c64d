"""One file a command: `add_arguments(parser)` and `run(args)`, which does the slow imports."""
