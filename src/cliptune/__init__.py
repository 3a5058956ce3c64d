"""Prompt tuning for CLIP: CoOp, CoCoOp and test-time prompt tuning."""

import logging

from .errors import CliptuneError
from .version import __version__

__all__ = ["CliptuneError", "__version__"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
