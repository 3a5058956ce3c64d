"""Prompts, the text encoders that run them, and the files that store them."""

from .checkpoints import Checkpoint, open_checkpoint
from .configured import ConfiguredModel
from .encoder import unit
from .kinds import stored_model
from .layout import INITIAL_STD, NAME_POSITIONS, context_prompts, partly_learned, written_prompts
from .learner import PromptLearner
from .model import LearnedModel, PromptModule, Prompts
from .templates import expand_templates, template_features

__all__ = [
    "INITIAL_STD",
    "NAME_POSITIONS",
    "Checkpoint",
    "ConfiguredModel",
    "LearnedModel",
    "PromptLearner",
    "PromptModule",
    "Prompts",
    "context_prompts",
    "expand_templates",
    "open_checkpoint",
    "partly_learned",
    "stored_model",
    "template_features",
    "unit",
    "written_prompts",
]
