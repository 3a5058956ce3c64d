"""Registries, config, trainer bases and the run folder. Plugins import from here."""

from .adaptive import AdaptiveOptions, AdaptiveTrainer, ViewOptions
from .evaluator import Classification
from .few_shot import FewShotTrainer
from .options import ContextOptions, Options, option
from .prompt_trainer import PromptTrainer
from .registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY
from .trainer import Trainer

__all__ = [
    "DATASET_REGISTRY",
    "EVALUATOR_REGISTRY",
    "TRAINER_REGISTRY",
    "AdaptiveOptions",
    "AdaptiveTrainer",
    "Classification",
    "ContextOptions",
    "FewShotTrainer",
    "Options",
    "PromptTrainer",
    "Trainer",
    "ViewOptions",
    "option",
]
