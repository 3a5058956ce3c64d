"""Registries, options and the trainers' bases. Plugins import from here."""

from cliptune.features.loop import batches, read_batches
from cliptune.report.evaluator import Classification

from .bases.bongard import BongardOptions, BongardTrainer
from .bases.few_shot import FewShotTrainer
from .bases.fitted import FittedTrainer
from .bases.loss_based import ModelTrainer, PromptTrainer
from .bases.trainer import Trainer
from .bases.unlabelled import (
    AdaptiveOptions,
    AdaptiveTrainer,
    OnlineTrainer,
    TransductiveTrainer,
    UnlabelledOptions,
    ViewOptions,
)
from .config.options import ContextOptions, Options, option
from .config.plugin_files import load_plugin
from .config.registry import DATASET_REGISTRY, EVALUATOR_REGISTRY, TRAINER_REGISTRY
from .evaluation.scoring import Examples, Scored, Skipped
from .run.dassl_bridge import compute_accuracy, load_checkpoint
from .training.epochs import EpochLoop
from .training.optimization import build_lr_scheduler, build_optimizer
