"""Settings: their defaults, a trainer's options, and the registries."""
