"""Prompts, the text encoders that run them, and the files that store them."""

from .checkpoints import Checkpoint, open_checkpoint
from .encoder import unit
from .kinds import stored_model
from .layout import NAME_POSITIONS, context_prompts
from .learner import PromptLearner
from .model import LearnedModel, PromptModule, Prompts
from .templates import expand_templates, template_features

__all__ = [
    "NAME_POSITIONS",
    "Checkpoint",
    "LearnedModel",
    "PromptLearner",
    "PromptModule",
    "Prompts",
    "context_prompts",
    "expand_templates",
    "open_checkpoint",
    "stored_model",
    "template_features",
    "unit",
]
