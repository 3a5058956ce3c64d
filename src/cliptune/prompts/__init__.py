"""Prompt layouts, the text encoders that run them, and the files that store them."""
