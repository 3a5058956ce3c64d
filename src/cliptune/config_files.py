"""Finds and reads the YAML files that people write: configs and protocols."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml

from .errors import CliptuneError, advising, unknown_name
from .files import configs_dir, read_text

# YAML's aliases let a short file stand for a vast one, so the limit is on what it stands for.
MAX_VALUES = 100_000
# Text pasted from a web page or a word processor has these, and YAML takes them for letters.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_SETTING = re.compile(r"\s*[\w.-]+ *:(\s|$)")


def bundled_names(folder: str) -> list[str]:
    return sorted(path.stem for path in (configs_dir() / folder).glob("*.yaml"))


def find_config(given: str, folder: str) -> Path:
    """A file; else a bundled one, by its name in `folder` or by its path in the repository."""
    if (path := Path(given).expanduser()).is_file():
        return path
    name = given.removesuffix(".yaml")
    places = (f"{folder}/{name}", f"trainers/{name}", name.removeprefix("configs/"))
    for place in places:
        if (bundled := configs_dir() / f"{place}.yaml").is_file():
            return bundled
    raise unknown_name(
        "config file", given, bundled_names(folder), "Or give the path of a YAML file."
    )


def read_config(path: Path) -> dict[str, Any]:
    """Dotted keys with their values as typed, to be read like those on the command line."""
    with _parsed(path) as root:
        leaves = list(_leaves(root))
        _refuse_repeats(leaves)
        return {key: _as_typed(node) for key, node in leaves}


def read_tree(path: Path) -> dict[Any, Any]:
    """Nested mappings, with the values as YAML understands them."""
    with _parsed(path) as root:
        for node in _nodes(root):
            if isinstance(node, yaml.MappingNode):
                _refuse_repeats([(str(key.value), key) for key, _ in node.value])
        return yaml.SafeLoader("").construct_document(root)


@contextmanager
def _parsed(path: Path) -> Iterator[yaml.Node]:
    """Nodes and not values: loading lets a repeated key silently replace the first."""
    with advising("A config or a protocol is a YAML file."):
        text = read_text(path)
    try:
        text = _with_plain_spaces(_INVISIBLE.sub("", text))
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise CliptuneError("holds no settings. Write them as `name: value` lines.")
        if any(islice(_nodes(root), MAX_VALUES, None)):
            raise CliptuneError(f"holds more than {MAX_VALUES:,} values. Split it.")
        for node in _nodes(root):
            _refuse_swallowed_settings(node, text)
        yield root
    except CliptuneError as error:
        raise CliptuneError(f"{path} {error}") from None
    except Exception as error:  # A tag or an escape can make PyYAML fail in almost any way.
        raise CliptuneError(
            f"{path} is not valid YAML: {error}\nIndent with spaces, and put quotes around text "
            "that holds braces or a colon."
        ) from error


def _with_plain_spaces(text: str) -> str:
    """Within a name or a value they stay as they are, since a path may hold one."""
    plain = _ODD_SPACE.sub(" ", text)
    characters = list(plain)
    for token in yaml.scan(plain, yaml.SafeLoader) if plain != text else ():
        start, end = token.start_mark, token.end_mark
        if isinstance(token, yaml.ScalarToken) and start and end and start.line == end.line:
            characters[start.index : end.index] = text[start.index : end.index]
    return "".join(characters)


def _refuse_swallowed_settings(node: yaml.Node, text: str) -> None:
    """A quote that is left open makes text of all the lines up to the next one."""
    if isinstance(node, yaml.ScalarNode) and node.style in ("'", '"'):
        further_lines = text[node.start_mark.index : node.end_mark.index].splitlines()[1:]
        if any(map(_SETTING.match, further_lines)):
            raise CliptuneError(
                f"has a quote on line {node.start_mark.line + 1} that runs on into other "
                "settings. Close it on that line."
            )


def _nodes(node: yaml.Node) -> Iterator[yaml.Node]:
    yield node
    if isinstance(node, yaml.CollectionNode):
        for child in chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value:
            yield from _nodes(child)


def _refuse_repeats(keys: list[tuple[str, yaml.Node]]) -> None:
    seen = set()
    for key, node in keys:
        if key.lower() in seen:
            line = node.start_mark.line + 1
            raise CliptuneError(f"sets {key} twice (line {line}). Rename or remove one.")
        seen.add(key.lower())


def _leaves(mapping: yaml.Node, prefix: str = "") -> Iterator[tuple[str, yaml.Node]]:
    for name, node in mapping.value:
        if isinstance(node, yaml.MappingNode):
            yield from _leaves(node, f"{prefix}{name.value}.")
        else:
            yield f"{prefix}{name.value}", node


def _as_typed(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        raise CliptuneError(
            f"has a colon or braces in a list, on line {node.start_mark.line + 1}. Close the list "
            "before it, or put the item in quotes."
        )
    return None if node.tag.endswith(":null") else node.value
