"""A finished run's files, metrics and page; and how tables, figures and pages are made."""
