"""Registries, options and the trainers' bases. Plugins import from here."""

from cliptune.features.loop import batches, prefetch
from cliptune.report.evaluator import Classification

from .bases.adaptive import AdaptiveOptions, AdaptiveTrainer
from .bases.few_shot import FewShotTrainer
from .bases.fitted import FittedTrainer
from .bases.model import ModelTrainer
from .bases.prompt import PromptTrainer
from .bases.start import ViewOptions
from .bases.trainer import Trainer
from .bases.unlabelled import OnlineTrainer, TransductiveTrainer, UnlabelledOptions
from .config.options import ContextOptions, Options, option
from .config.registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY
from .evaluation.scoring import Examples, Scored, Skipped
from .training.dassl_style import compute_accuracy, load_checkpoint
from .training.optimization import build_lr_scheduler, build_optimizer

__all__ = [
    "DATASET_REGISTRY",
    "EVALUATOR_REGISTRY",
    "TRAINER_REGISTRY",
    "AdaptiveOptions",
    "AdaptiveTrainer",
    "Classification",
    "ContextOptions",
    "Examples",
    "FewShotTrainer",
    "FittedTrainer",
    "ModelTrainer",
    "OnlineTrainer",
    "Options",
    "PromptTrainer",
    "Scored",
    "Skipped",
    "Trainer",
    "TransductiveTrainer",
    "UnlabelledOptions",
    "ViewOptions",
    "batches",
    "build_lr_scheduler",
    "build_optimizer",
    "compute_accuracy",
    "load_checkpoint",
    "option",
    "prefetch",
]
