"""Test-time adaptation: views of an image, confidence selection, objectives, the tuning step."""

from .episodes import Episode
from .objectives import entropy, marginal_entropy, most_confident, take
from .view_features import Views

__all__ = ["Episode", "Views", "entropy", "marginal_entropy", "most_confident", "take"]
