"""Reads a setting as it was typed, and checks it."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np
import yaml

from cliptune.errors import CliptuneError, unknown_name

_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_NO_VALUE = ("auto", "none", "null")
_KIND_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Setting:
    """What a config key or a trainer's option takes. Without a `kind`, it is the default's."""

    default: Any
    kind: Any = None
    least: float = -math.inf
    above: float = -math.inf
    most: float = math.inf
    choices: Sequence[str] = ()

    def check(self, key: str, value: Any) -> None:
        if self.choices and value is not None and value not in self.choices:
            raise unknown_name(f"{key} value", str(value), map(str, self.choices))
        is_number = isinstance(value, int | float)
        if is_number and not (self.least <= value <= self.most and value > self.above):
            bounds = {"at least": self.least, "above": self.above, "at most": self.most}
            wanted = [f"{words} {bound}" for words, bound in bounds.items() if math.isfinite(bound)]
            raise CliptuneError(f"{key} is {value}. It must be {' and '.join(wanted)}.")


def convert(key: str, value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind` wants it. Text is parsed, unless text is what is wanted."""
    if get_origin(kind) in (Union, UnionType):
        *first, last = (choice for choice in get_args(kind) if choice is not NoneType)
        if NoneType in get_args(kind) and parse(value) is None:
            return None
        for choice in first:
            with suppress(CliptuneError):
                return convert(key, value, choice)
        return convert(key, value, last)
    if get_origin(kind) is Literal:
        value = convert(key, value, type(get_args(kind)[0]))
        Setting(None, choices=get_args(kind)).check(key, value)
        return value
    kind = get_origin(kind) or kind
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if kind in (tuple, list):
        return kind(_items(key, value))
    if kind is str and not isinstance(value, list | tuple | dict):
        return "" if value is None else str(value)
    parsed = parse(value)
    if kind in (NoneType, Any) or (type(parsed) is kind and kind is not float):
        return parsed
    if kind is float and type(parsed) in (int, float) and math.isfinite(parsed):
        return float(parsed)
    raise CliptuneError(f"{key} is {value!r}. It must be {_KIND_NAMES.get(kind, kind.__name__)}.")


def parse(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word in _NO_VALUE:
        return None
    try:
        return _WORDS[word] if word in _WORDS else ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError):
        return value


def _items(key: str, value: Any) -> list[Any]:
    """A list, or text that spells one, or a single item."""
    if isinstance(value, str) and isinstance(parse(value), list | tuple):
        value = parse(value)
    elif isinstance(value, str) and value.startswith("["):  # Its words have no quotes.
        try:
            value = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise CliptuneError(f"{key} is {value!r}. Write a list as ['one', 'two'].") from error
    items = value if isinstance(value, list | tuple) else [value] if value else []
    return [_item(item) for item in items]


def _item(item: Any) -> Any:
    if type(number := parse(item)) in (int, float):
        return number
    return item if isinstance(item, list | tuple) else str(item)
