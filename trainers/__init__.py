"""One method a file. Every module here is imported when a trainer is first looked up."""
