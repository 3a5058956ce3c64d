"""The page for labelling: a thin client of `classifier/` and `heads/`."""
