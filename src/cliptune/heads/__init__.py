"""Tensors in, tensors out: learners on fixed features, the choice among them, and confidence."""

from .confidence import Confidence, Familiarity
from .copies import find_groups
from .fitting import Fit, fit_head
from .head import Head, affinity, cache_votes
from .learners import discriminant, logistic_regression, ridge_discriminant
from .mixture import Clusters, Mixture, nearest, neighbour_graph
from .normal import NORMAL_OR_NOT
from .one_label import ONE_LABEL
from .several_labels import SEVERAL_LABELS
from .span import Span
from .training_set import TrainingSet

__all__ = [
    "Clusters",
    "Confidence",
    "Familiarity",
    "Fit",
    "Head",
    "Mixture",
    "Span",
    "TrainingSet",
    "affinity",
    "cache_votes",
    "discriminant",
    "find_groups",
    "fit_head",
    "logistic_regression",
    "nearest",
    "neighbour_graph",
    "ridge_discriminant",
]
