"""Metrics, the files of a finished run, and the tables and plots made from them."""
