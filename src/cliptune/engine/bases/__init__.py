"""The five kinds of method: what each one writes, and what it may use."""
