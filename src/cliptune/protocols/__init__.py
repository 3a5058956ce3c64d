"""The papers' tables as YAML files, and the runs that fill them."""

from .reading import protocol_names

__all__ = ["protocol_names"]
