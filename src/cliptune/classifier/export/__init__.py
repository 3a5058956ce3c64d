"""A model as a file that needs nothing of cliptune."""
