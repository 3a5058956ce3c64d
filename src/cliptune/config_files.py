"""Finds and reads YAML config files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from .errors import CliptuneError, unknown_name
from .files import configs_dir, read_text


def find_config(given: str, folder: str) -> Path:
    """A file; else a bundled one, by its name in `folder` or by its path in the repository."""
    if (path := Path(given).expanduser()).is_file():
        return path
    name = given.removesuffix(".yaml")
    places = (f"{folder}/{name}", f"trainers/{name}", name.removeprefix("configs/"))
    for place in places:
        if (bundled := configs_dir() / f"{place}.yaml").is_file():
            return bundled
    names = [file.stem for file in (configs_dir() / folder).glob("*.yaml")]
    raise unknown_name("config file", given, names, "Or give the path of a YAML file.")


def read_config(path: Path) -> dict[str, Any]:
    """Dotted keys with their values as typed, to be read like those on the command line."""
    settings: dict[str, tuple[str, Any]] = {}
    try:
        # Composed and not loaded: loading lets a repeated section silently replace the first.
        root = yaml.compose(read_text(path), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise CliptuneError(f"{path} holds no settings. Write them as `KEY: value` lines.")
        for key, node in _leaves(root):
            if key.upper() in settings:
                raise CliptuneError(f"{path} sets {key} twice (line {node.start_mark.line + 1}).")
            settings[key.upper()] = key, _value(node)
    except (yaml.YAMLError, RecursionError) as error:
        raise CliptuneError(f"{path} is not valid YAML: {error}") from error
    return dict(settings.values())


def _leaves(mapping: yaml.Node, prefix: str = "") -> Iterator[tuple[str, yaml.Node]]:
    for name, node in mapping.value:
        if isinstance(node, yaml.MappingNode):
            yield from _leaves(node, f"{prefix}{name.value}.")
        else:
            yield f"{prefix}{name.value}", node


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    return None if node.tag.endswith(":null") else node.value
