"""Lists what programs may rely on: public names, their parameters, config keys and flags."""

import argparse
import importlib
import inspect
import re
from contextlib import suppress
from unittest import mock

import torch
from yacs.config import CfgNode

import cliptune
from cliptune.adaptation import Views
from cliptune.cli.main import main
from cliptune.engine import DATASET_REGISTRY, TRAINER_REGISTRY, Classification

PACKAGES = ("cliptune", "cliptune.engine", "cliptune.adaptation", "cliptune.data")
# The manual tells plugins to subclass these.
SUBCLASSED = ("cliptune.trainers.coop.CoOp", "cliptune.trainers.tpt.TPT")


def public_names():
    exported = (
        f"{package}.{name}"
        for package in PACKAGES
        for name in importlib.import_module(package).__all__
    )
    return [*exported, *SUBCLASSED]


def resolve(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def members(thing):
    """The public attributes of a class or an object, less those that every exception has."""
    if inspect.isroutine(thing) or isinstance(thing, str):
        return []
    names = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())} - {*dir(Exception)}
    return sorted(name for name in names if not name.startswith("_"))


def parameters(thing):
    """Such as "images epochs= * seed=", where = marks a default. None if it has no signature."""
    try:
        declared = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    positional, keywords = [], []
    for one in declared:
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            kind = keywords if one.kind == one.KEYWORD_ONLY else positional
            kind.append(one.name if one.default is one.empty else f"{one.name}=")
    return " ".join([*positional, "*", *keywords] if keywords else positional)


def signatures(dotted):
    """The parameters of a public name, and of each of its members."""
    thing = resolve(dotted)
    return {dotted: parameters(thing)} | {
        f"{dotted}.{name}": parameters(getattr(thing, name, None)) for name in members(thing)
    }


def specimens():
    """Objects at work, for the attributes that their classes do not show."""
    zero_shot, coop, tpt = map(_toy_trainer, ("ZeroshotCLIP", "CoOp", "TPT"))
    coop.fit()
    return {
        "ZeroshotCLIP": zero_shot,
        "CoOp": coop,
        "TPT": tpt,
        "dataset": coop.dataset,
        "episode": tpt.reset(Views(torch.ones(1, 2, tpt.clip.feature_width))),
        "evaluator": Classification(coop.cfg, coop.dataset.lab2cname),
        "Classifier": cliptune.Classifier(["circle", "cross"], "toy"),
    }


def own_attributes(specimen):
    return sorted(name for name in vars(specimen) if not name.startswith("_"))


def registered():
    return {
        "trainers": TRAINER_REGISTRY.registered_names(),
        "datasets": DATASET_REGISTRY.registered_names(),
    }


def config_keys():
    def keys(node):
        for name, value in node.items():
            nested = isinstance(value, CfgNode)
            yield from (f"{name}.{key}" for key in keys(value)) if nested else [name]

    return sorted(keys(_default_cfg()))


def commands():
    return re.findall(r"^  ([a-z]+) ", _parser().description, re.MULTILINE)


def flags(command):
    """With those that --help leaves out, and with each value of a fixed choice."""
    found = []
    for action in _parser(command)._actions:
        found += action.option_strings
        for choice in action.choices or ():
            found.append(" ".join([*action.option_strings[-1:], choice]))
    return found


def _parser(*command):
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        suppress(SystemExit),
    ):
        main([*command, "--help"])
    return print_help.call_args.args[0]


def _default_cfg():
    cfg = CfgNode()
    cliptune.extend_cfg(cfg)
    return cfg


def _toy_trainer(name):
    cfg = _default_cfg()
    cfg.TRAINER.NAME, cfg.DATASET.NAME, cfg.MODEL.BACKBONE.NAME = name, "Toy", "toy"
    cfg.DATASET.NUM_SHOTS = cfg.OPTIM.MAX_EPOCH = 1
    return TRAINER_REGISTRY.get(name)(cfg)
