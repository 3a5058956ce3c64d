"""One dataset a file. Every module here is imported when a dataset is first looked up."""
