"""The labels that a user gives through cliptune. Each belongs to the content of a picture."""
