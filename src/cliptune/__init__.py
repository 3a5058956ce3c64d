"""Adapts CLIP and SigLIP with few labels or none."""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from .errors import CliptuneError
from .version import __version__

if TYPE_CHECKING:
    from .classifier.api.bongard import solve_bongard
    from .classifier.api.classifier import Classifier
    from .classifier.api.estimator import ImageClassifier
    from .classifier.prediction import Prediction
    from .classifier.project import Suggestion
    from .engine.config.settings import extend_cfg
    from .engine.run.dassl_bridge import register_with_dassl

__all__ = [
    "Classifier",
    "CliptuneError",
    "ImageClassifier",
    "Prediction",
    "Suggestion",
    "__version__",
    "extend_cfg",
    "register_with_dassl",
    "solve_bongard",
]

# These import torch, which takes seconds, so they load on first use.
_HOMES = {
    "Classifier": ".classifier.api.classifier",
    "ImageClassifier": ".classifier.api.estimator",
    "Prediction": ".classifier.prediction",
    "Suggestion": ".classifier.project",
    "extend_cfg": ".engine.config.settings",
    "register_with_dassl": ".engine.run.dassl_bridge",
    "solve_bongard": ".classifier.api.bongard",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
