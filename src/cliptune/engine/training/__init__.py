"""The epochs: batches, the optimiser's step and schedule, and checkpoints in progress."""
