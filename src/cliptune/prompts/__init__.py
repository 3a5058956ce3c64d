"""Prompts, the text encoders that run them, and the files that store them."""

from .checkpoints import Checkpoint, open_checkpoint
from .encoder import unit
from .layout import INITIAL_STD, NAME_POSITIONS, context_prompts, partly_learned, written_prompts
from .learner import PromptLearner
from .model import ConfiguredModel, LearnedModel, PromptModule, Prompts
from .stored import stored_model
from .templates import WrittenPrompts, expand_templates, template_features
