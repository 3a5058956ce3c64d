"""The papers' tables as YAML files, and the runs that fill them."""
