"""Where plugins have always found the registries."""

from .config.registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY

__all__ = ["DATASET_REGISTRY", "EVALUATOR_REGISTRY", "TRAINER_REGISTRY"]
