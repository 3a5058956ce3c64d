"""How a trainer declares its options: a dataclass, named by the annotation of `options`."""

import logging
import sys
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass, replace
from functools import cache
from inspect import get_annotations
from typing import Any, cast, get_type_hints

from torch import Tensor
from yacs.config import CfgNode

from cliptune.backbone import Clip
from cliptune.backbone.precision import PRECISIONS
from cliptune.errors import CliptuneError
from cliptune.prompts.learner import initial_context
from cliptune.values import Setting

logger = logging.getLogger(__name__)


def option(default: Any, **rule: Any) -> Any:
    """A field with bounds (`least`, `above`, `most`) or `choices`.

    A default of None is filled in by the trainer's `automatic_options`, once the dataset is known.
    """
    return field(default=default, metadata={"setting": Setting(default, **rule)})


@dataclass(frozen=True)
class Options:
    """A method's options. Extend it as a frozen dataclass."""

    PREC: str = option("fp32", choices=PRECISIONS)  # The encoders' number format.


@dataclass(frozen=True)
class ContextOptions(Options):
    """Those of a method that learns context vectors."""

    N_CTX: int = option(4, least=1)  # The length of a random context.
    CTX_INIT: str = "a photo of a"  # Words to start from, which then decide the length.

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


@cache
def declared_options(trainer: type) -> dict[str, Setting]:
    options = options_class(trainer)
    return {item.name: _declared(options, item) for item in fields(options)}


def options_class(trainer: type) -> type:
    owner = next((cls for cls in trainer.__mro__ if "options" in get_annotations(cls)), None)
    options: Any = _annotation(owner, "options") if owner else Options
    if not is_dataclass(options):
        raise CliptuneError(f"{trainer.__name__}.options must be annotated with a dataclass.")
    return cast(type, options)


def _declared(options: type, item: Field[Any]) -> Setting:
    default = item.default if item.default_factory is MISSING else item.default_factory()
    if default is MISSING:
        raise CliptuneError(f"The option {options.__name__}.{item.name} needs a default.")
    owner = next(cls for cls in options.__mro__ if item.name in get_annotations(cls))
    kind = _annotation(owner, item.name)
    setting = item.metadata.get("setting", Setting(default))
    return replace(setting, kind=kind | None if default is None else kind)


def _annotation(cls: type, name: str) -> Any:
    """That one alone, so that another, of a name imported only for a type checker, does no harm."""
    holder = type("Holder", (), {"__annotations__": {name: get_annotations(cls)[name]}})
    try:
        return get_type_hints(holder, vars(sys.modules[cls.__module__]))[name]
    except Exception as error:
        raise CliptuneError(
            f"Cannot read the annotation of {cls.__name__}.{name}: {error}"
        ) from error


def default_options(trainer: type) -> dict[str, Any]:
    return {name: declared.default for name, declared in declared_options(trainer).items()}


def read_options(trainer: type, cfg: CfgNode) -> Any:
    """From a config that `resolve_config` has checked."""
    section = cfg.TRAINER.get(section_name(trainer))
    return options_class(trainer)(**{name: section[name] for name in declared_options(trainer)})
