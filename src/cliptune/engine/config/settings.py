"""yacs configs, handled as flat settings: {"OPTIM.LR": 0.002, ...}."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache
from types import NoneType
from typing import Any

from yacs.config import CfgNode

from cliptune.dotted import flatten
from cliptune.errors import CliptuneError, unknown_name
from cliptune.values import Setting, convert, parse

from .defaults import DASSL_ONLY, DEFAULTS, SETTINGS
from .options import declared_options, section_name
from .registry import TRAINER_REGISTRY

Settings = dict[str, Any]


def extend_cfg(cfg: CfgNode) -> None:
    """Add cliptune's keys, with every trainer's options, to a Dassl config. Its own values stay."""
    present = flatten(cfg)
    set_keys(cfg, {key: value for key, value in default_settings().items() if key not in present})


def default_settings(*more_trainers: type) -> Settings:
    if more_trainers and (added := added_settings(more_trainers[0])) is not None:
        return DEFAULTS | added
    return DEFAULTS | {key: option.default for key, option in _options(*more_trainers).items()}


def added_settings(trainer: Any) -> Settings | None:
    """A trainer that was written for Dassl has these in place of options. Ours have None."""
    return trainer.added_settings() if hasattr(trainer, "written_as") else None


def _options(*more_trainers: type) -> dict[str, Setting]:
    """Every trainer's, by key. One whose options are broken fails only when it is asked for."""
    options: dict[str, Setting] = {}
    for trainer in (*TRAINER_REGISTRY.own_classes(), *more_trainers):
        with nullcontext() if trainer in more_trainers else suppress(CliptuneError):
            options |= _own_options(trainer)
    return options


@cache
def _own_options(trainer: type) -> dict[str, Setting]:
    section = f"TRAINER.{section_name(trainer)}"
    return {f"{section}.{name}": option for name, option in declared_options(trainer).items()}


def set_keys(cfg: CfgNode, settings: Settings) -> CfgNode:
    for key, value in settings.items():
        *sections, name = key.split(".")
        node = cfg
        for section in sections:
            node = node[section] if section in node else node.setdefault(section, CfgNode())
        node[name] = value
    return cfg


def merge_settings(
    defaults: Settings, changes: Iterable[tuple[str, Any]], *trainers: type
) -> Settings:
    """`defaults` with each change applied in turn, as its annotation or its default wants it."""
    settings, options = dict(defaults), _options(*trainers)
    if trainers and added_settings(trainers[0]) is not None:
        options = {}  # Its keys may be named as ours are, and hold something else.
    by_uppercase = {key.upper(): key for key in defaults}
    for typed, value in changes:
        key = by_uppercase.get(typed.upper())
        if key is None:
            raise unknown_name("config key", typed, defaults)
        if value is not defaults[key]:
            kind = options[key].kind if key in options else type(defaults[key])
            if kind is not NoneType or parse(value) is not None:
                value = convert(key, value, kind)
        settings[key] = value
    return settings


def resolve_config(cfg: CfgNode, trainer: Any, dataset_is_ours: bool) -> CfgNode:
    """A checked, frozen copy of a config from anywhere, with all that `trainer` reads."""
    given = flatten(cfg)
    defaults = default_settings(trainer) | DASSL_ONLY
    # Keys that we have never heard of are the host program's own.
    known = (item for item in given.items() if item[0] in defaults)
    settings = given | merge_settings(defaults, known, trainer)
    if settings["MODEL.PREC"]:  # It is a way to set any trainer's option, and is recorded as that.
        keys = added_settings(trainer) or [f"TRAINER.{section_name(trainer)}.PREC"]
        settings |= {key: settings["MODEL.PREC"] for key in keys if key.endswith(".PREC")}
        settings["MODEL.PREC"] = ""
    for key, setting in (SETTINGS | _own_options(trainer)).items():
        setting.check(key, settings[key])
    for key, honoured in DASSL_ONLY.items():
        if settings[key] != honoured and (dataset_is_ours or not key.startswith("DATASET.")):
            raise CliptuneError(
                f"{key} is {settings[key]!r}, a Dassl setting that {trainer.__name__} cannot "
                "honour. Leave it out."
            )
    if settings["SEED"] < 0:  # Dassl's "no seed". A run that can resume needs one.
        settings["SEED"] = DEFAULTS["SEED"]
    settings |= trainer.fixed_settings
    settings["TRAINER.NAME"] = trainer.__name__
    settings["MODEL.BACKBONE.NAME"] = settings["MODEL.BACKBONE.NAME"] or trainer.default_backbone
    return frozen_config(settings)


def frozen_config(settings: Settings) -> CfgNode:
    cfg = set_keys(CfgNode(), settings)
    cfg.freeze()
    return cfg


def own_settings(cfg: CfgNode) -> Settings:
    """Without other trainers' options, and without the Dassl keys that were left alone."""
    own = ("TRAINER.NAME", f"TRAINER.{cfg.TRAINER.NAME.upper()}.")
    added = added_settings(TRAINER_REGISTRY.overrides.get(cfg.TRAINER.NAME)) or {}
    return {
        key: value
        for key, value in flatten(cfg).items()
        if (key.startswith(own) or key in added or not key.startswith("TRAINER."))
        and (key not in DASSL_ONLY or value != DASSL_ONLY[key])
    }
