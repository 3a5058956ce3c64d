"""Registries, config, trainer bases and the run folder."""
