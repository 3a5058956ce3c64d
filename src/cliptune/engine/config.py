"""yacs configs, handled as flat settings: {"OPTIM.LR": 0.002, ...}."""

from collections.abc import Iterable
from typing import Any

from yacs.config import CfgNode

from cliptune.dotted import flatten
from cliptune.errors import CliptuneError, unknown_name

from .defaults import DASSL_ONLY, DEFAULTS, RULES
from .options import default_options, section_name
from .registry import TRAINER_REGISTRY
from .values import convert

Settings = dict[str, Any]


def extend_cfg(cfg: CfgNode) -> None:
    """Add cliptune's keys, with every trainer's options, to a Dassl config. Its own values stay."""
    present = flatten(cfg)
    put(cfg, {key: value for key, value in default_settings().items() if key not in present})


def default_settings(*more_trainers: type) -> Settings:
    registered = map(TRAINER_REGISTRY.get, TRAINER_REGISTRY.registered_names())
    return DEFAULTS | {
        f"TRAINER.{section_name(trainer)}.{name}": default
        for trainer in (*registered, *more_trainers)
        for name, default in default_options(trainer).items()
    }


def put(cfg: CfgNode, settings: Settings) -> CfgNode:
    for key, value in settings.items():
        *sections, name = key.split(".")
        node = cfg
        for section in sections:
            node = node.setdefault(section, CfgNode())
        node[name] = value
    return cfg


def changed(defaults: Settings, changes: Iterable[tuple[str, Any]]) -> Settings:
    """`defaults` with each change applied in turn, as the kind of value that its default has."""
    settings = dict(defaults)
    by_uppercase = {key.upper(): key for key in defaults}
    for typed, value in changes:
        key = by_uppercase.get(typed.upper())
        if key is None:
            raise unknown_name("config key", typed, defaults)
        settings[key] = convert(key, value, type(defaults[key]))
    return settings


def complete(cfg: CfgNode, trainer: Any, dataset_is_ours: bool) -> CfgNode:
    """A checked, frozen copy of a config from anywhere, with all that `trainer` reads."""
    given = flatten(cfg)
    defaults = default_settings(trainer) | DASSL_ONLY
    # Keys that we have never heard of are the host program's own.
    settings = given | changed(defaults, (item for item in given.items() if item[0] in defaults))
    for key, rule in RULES.items():
        rule.check(key, settings[key])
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
    completed = put(CfgNode(), settings)
    completed.freeze()
    return completed


def own_settings(cfg: CfgNode) -> Settings:
    """Without other trainers' options, and without the Dassl keys that were left alone."""
    own = ("TRAINER.NAME", f"TRAINER.{cfg.TRAINER.NAME.upper()}.")
    return {
        key: value
        for key, value in flatten(cfg).items()
        if (key.startswith(own) or not key.startswith("TRAINER."))
        and (key not in DASSL_ONLY or value != DASSL_ONLY[key])
    }
