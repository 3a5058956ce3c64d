"""A classifier on fixed features: the candidates, the choice among them, and its confidence."""

from .choice import Choice, Rival, choose
from .confidence import Confidence
from .familiarity import Familiarity
from .head import Head

__all__ = ["Choice", "Confidence", "Familiarity", "Head", "Rival", "choose"]
