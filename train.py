"""CoOp's entry point: the same as `cliptune train`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # With this folder on the path, datasets/ would hide Hugging Face's package of that name.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]

    from cliptune.cli.main import main

    sys.exit(main(["train", *sys.argv[1:]]))
