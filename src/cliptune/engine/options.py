"""How a trainer declares its options: a dataclass, named by the annotation of `options`."""

import logging
from dataclasses import dataclass, field, fields
from typing import Any, get_origin, get_type_hints

from torch import Tensor

from cliptune.backbone import PRECISIONS, Clip
from cliptune.prompts.learner import initial_context

from .values import Rule, convert

logger = logging.getLogger(__name__)


def option(default: Any, **rule: Any) -> Any:
    """A field with bounds (`least`, `above`, `most`) or `choices`.

    A default of None is filled in by the trainer's `automatic_options`, once the dataset is known.
    """
    return field(default=default, metadata={"rule": Rule(**rule)})


@dataclass(frozen=True)
class Options:
    PREC: str = option("fp32", choices=PRECISIONS)


@dataclass(frozen=True)
class ContextOptions(Options):
    N_CTX: int = option(4, least=1)
    CTX_INIT: str = "a photo of a"

    def initial_context(self, clip: Clip, sets: int | None = None) -> Tensor:
        """[M, W], or [sets, M, W]. As in the originals, the words decide M where there are any."""
        position = getattr(self, "CLASS_TOKEN_POSITION", "end")
        context = initial_context(clip, self.N_CTX, self.CTX_INIT, sets, position)
        if self.N_CTX not in (context.shape[-2], type(self).N_CTX):
            logger.warning(
                "The context has the %d tokens of CTX_INIT, not the %d of N_CTX. "
                "Set CTX_INIT '' for a random context of that length.",
                context.shape[-2],
                self.N_CTX,
            )
        return context


def section_name(trainer: type) -> str:
    return trainer.__name__.upper()


def default_options(trainer: type) -> dict[str, Any]:
    return {item.name: item.default for item in fields(_options_class(trainer))}


def read_options(trainer: type, section: dict[str, Any]) -> Any:
    options_class = _options_class(trainer)
    kinds = get_type_hints(options_class)
    values = {}
    for item in fields(options_class):
        key, value = f"TRAINER.{section_name(trainer)}.{item.name}", section[item.name]
        if value is not None:
            value = convert(key, value, get_origin(kinds[item.name]) or kinds[item.name])
            item.metadata.get("rule", Rule()).check(key, value)
        values[item.name] = value
    return options_class(**values)


def _options_class(trainer: type) -> type:
    return get_type_hints(trainer).get("options", Options)
