"""Lists what programs may rely on: trainers, datasets, config keys and flags."""

import argparse
import re
from contextlib import suppress
from unittest import mock

from yacs.config import CfgNode

import cliptune
from cliptune.cli.main import main
from cliptune.engine import DATASET_REGISTRY, TRAINER_REGISTRY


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
