"""From test images to results: reading, features, the three shapes, the journal, the metrics."""

from .scoring import Scored, Skipped, checked

__all__ = ["Scored", "Skipped", "checked"]
