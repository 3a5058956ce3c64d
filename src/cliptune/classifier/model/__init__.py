"""A classifier: its encoders, what it has learned and its decision; and its file."""
