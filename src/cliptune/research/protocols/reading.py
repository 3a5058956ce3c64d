"""Reads a protocol file. docs/runs.md describes the format."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cliptune.config_files import bundled_names, read_tree
from cliptune.data.benchmarks.corruptions import Corruption
from cliptune.dotted import flatten
from cliptune.errors import CliptuneError, unknown_name
from cliptune.files import configs_dir

PROTOCOL_FORMAT = 1
CLASS_SETS = ("all", "base", "new")

_SET_BY_THE_PROTOCOL = {
    "DATASET.NAME": "datasets",
    "DATASET.ROOT": "--root",
    "DATASET.SUBSAMPLE_CLASSES": "classes",
    "MODEL.BACKBONE.NAME": "backbones",
    "OUTPUT_DIR": "--output-dir",
    "SEED": "seeds",
    "TEST.NO_TEST": "train_on",
    "TRAINER.NAME": "trainer",
}


@dataclass(frozen=True)
class Method:
    name: str
    trainer: str
    # Both by full configuration key.
    options: dict[str, Any]
    sweep: dict[str, list[Any]]
    choose: bool  # Whether only the sweep's best point on the validation split is tested.
    datasets: list[str]
    one_seed: bool
    train_on: list[str]
    train_classes: str
    start_from: str
    members: list[str]
    member_seeds: list[int]


@dataclass(frozen=True)
class Protocol:
    name: str
    title: str
    backbones: list[str]
    datasets: list[str]
    seeds: list[int]
    classes: list[str]
    corruptions: list[str]  # "" is none.
    leave_one_domain_out: bool
    options: dict[str, Any]  # For every method.
    baseline: str
    methods: dict[str, Method]


def read_protocol(name_or_path: str) -> Protocol:
    path = Path(name_or_path).expanduser()
    name = name_or_path.removeprefix("configs/protocols/").removesuffix(".yaml")
    bundled = bundled_names("protocols")
    if not path.is_file():
        name = _choice("protocol", name, bundled, "Or give the path of a YAML file.")
        path = configs_dir() / "protocols" / f"{name}.yaml"
    tree = read_tree(path)
    try:
        return _protocol(path.stem, tree)
    except CliptuneError as error:
        raise CliptuneError(f"{path}: {error}") from error


def dataset_config(name: str) -> str:
    """A bundled or a plugin's dataset as it is spelled, or the path of a YAML file or a folder."""
    bundled = bundled_names("datasets")
    if Path(name).is_file():
        return name
    if plain(name) not in map(plain, bundled):
        from cliptune.engine import DATASET_REGISTRY

        if theirs := [
            one for one in DATASET_REGISTRY.registered_names() if plain(one) == plain(name)
        ]:
            return theirs[0]
        if Path(name).expanduser().is_dir():
            return name
    return _choice("dataset", name, bundled, "Or give the path of its YAML file, or of its folder.")


def seed_numbers(value: object) -> list[int]:
    words = [word for text in names(value) for word in text.split()]
    if wrong := [word for word in words if not re.fullmatch(r"[0-9]+", word)]:
        raise CliptuneError(f"A seed is a whole number from 0, not {wrong[0]!r}. Write 1, 2, 3.")
    return list(dict.fromkeys(map(int, words)))


def names(value: object) -> list[str]:
    """A list, one name, or names with commas between them."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise CliptuneError(f"Expected a list of names such as [a, b], not {value!r}.")
    parts = (part.strip() for item in items if item is not None for part in str(item).split(","))
    return list(dict.fromkeys(filter(None, parts)))


def checked_key(key: str) -> str:
    if key in _SET_BY_THE_PROTOCOL:
        raise CliptuneError(f"{key} cannot be set here. Use `{_SET_BY_THE_PROTOCOL[key]}`.")
    return key


def _protocol(name: str, tree: object) -> Protocol:
    fields = _fields(tree, ["format", *_keys_of(Protocol)], required=("datasets", "methods"))
    if fields.get("format", PROTOCOL_FORMAT) not in (PROTOCOL_FORMAT, str(PROTOCOL_FORMAT)):
        raise CliptuneError(
            f"It has format {fields['format']!r}, and this cliptune reads {PROTOCOL_FORMAT}."
        )
    datasets = _datasets(fields["datasets"])
    methods: dict[str, Method] = {}
    for label, entry in _mapping(fields["methods"], "`methods`").items():
        try:
            methods[label] = _method(label, entry, earlier=methods)
            for dataset in methods[label].datasets:
                _choice("dataset", dataset, datasets, "Add it to the protocol's `datasets`.")
        except CliptuneError as error:
            raise CliptuneError(f"method {label!r}: {error}") from error
    baseline = str(fields.get("baseline", ""))
    return Protocol(
        name=name,
        title=str(fields.get("title", name)),
        backbones=names(fields.get("backbones")) or ["ViT-B/16"],
        datasets=datasets,
        seeds=seed_numbers(fields.get("seeds")) or [1],
        classes=[
            _choice("classes", c, CLASS_SETS) for c in names(fields.get("classes")) or ["all"]
        ],
        corruptions=list(map(_corruption, names(fields.get("corruptions")))) or [""],
        leave_one_domain_out=_switch(fields, "leave_one_domain_out"),
        options=_settings(fields.get("options", {}), "", "`options`"),
        baseline=baseline and _choice("baseline", baseline, methods),
        methods=methods,
    )


def _method(name: str, tree: object, earlier: Mapping[str, Method]) -> Method:
    fields = _fields(tree, _keys_of(Method), required=("trainer",))
    trainer = str(fields["trainer"])
    sweep = _settings(fields.get("sweep", {}), trainer, "`sweep`")
    if not all(isinstance(values, list) and values for values in sweep.values()):
        raise CliptuneError("`sweep` gives each key a list of values: {N_VIEWS: [8, 16]}.")
    if _switch(fields, "choose") and not sweep:
        raise CliptuneError("`choose` needs a `sweep` to choose from.")
    if "start_from" in fields and fields.keys() & {"train_on", "train_classes"}:
        raise CliptuneError("A method either trains or has `start_from`. Remove one of them.")

    def trained(label: object) -> str:
        found = _choice("method", str(label), earlier, "It must be listed above this one.")
        if earlier[found].sweep or len(earlier[found].train_on) > 1:
            raise CliptuneError(f"{found!r} stands for several models. List the one you mean.")
        return found

    members = fields.get("members", [])
    train_classes = str(fields.get("train_classes", ""))
    return Method(
        name=name,
        trainer=trainer,
        options=_settings(fields.get("options", {}), trainer, "`options`"),
        sweep=sweep,
        choose=_switch(fields, "choose"),
        datasets=_datasets(fields.get("datasets")),
        one_seed=_switch(fields, "one_seed"),
        train_on=_datasets(fields.get("train_on")),
        train_classes=train_classes and _choice("classes", train_classes, CLASS_SETS),
        start_from=trained(fields["start_from"]) if "start_from" in fields else "",
        members=[trained(m) for m in (members if isinstance(members, list) else names(members))],
        member_seeds=seed_numbers(fields.get("member_seeds")),
    )


def _switch(fields: Mapping[str, Any], name: str) -> bool:
    if not isinstance(value := fields.get(name, False), bool):
        raise CliptuneError(f"`{name}` is true or false, not {value!r}.")
    return value


def _keys_of(kind: type[Protocol | Method]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name != "name"]


def _fields(tree: object, known: Collection[str], required: Collection[str]) -> dict[str, Any]:
    given = _mapping(tree, "It").items()
    fields = _once_each((_choice("key", key, known), value) for key, value in given)
    fields = {key: value for key, value in fields.items() if value not in (None, "", [], {})}
    if missing := [key for key in required if key not in fields]:
        raise CliptuneError(f"`{missing[0]}` is missing or empty.")
    return fields


def _settings(tree: object, trainer: str, what: str) -> dict[str, Any]:
    """A key without a dot is one of the trainer's own options."""
    settings = []
    for section, entry in _mapping(tree, what).items():
        for typed, value in flatten({section: entry}).items():
            if ":" in (key := checked_key(typed.upper())) or "=" in key:
                raise CliptuneError(f"Write {key!r} as `KEY: value`, with a space after the colon.")
            if not trainer and "." not in key:
                raise CliptuneError(f"{key} is for every method, so write the whole key.")
            settings.append((key if "." in key else f"TRAINER.{trainer.upper()}.{key}", value))
    return _once_each(settings)


def _mapping(tree: object, what: str) -> dict[str, Any]:
    if not isinstance(tree, dict):
        raise CliptuneError(
            f"{what} should hold `name: value` lines, with a space after the colon."
        )
    return {str(key): value for key, value in tree.items()}


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Two spellings of one key are as much a repeat as one spelling twice."""
    unique: dict[str, Any] = {}
    for key, value in pairs:
        if key in unique:
            raise CliptuneError(f"`{key}` is set twice. Remove one.")
        unique[key] = value
    return unique


def _corruption(name: str) -> str:
    return "" if name.lower() == "none" else Corruption.named(name, seed=0).name


def _datasets(value: object) -> list[str]:
    return list(dict.fromkeys(map(dataset_config, names(value))))


def _choice(kind: str, typed: str, known: Collection[str], advice: str = "") -> str:
    """The known name that was meant, whatever its letter case, spaces, hyphens or underscores."""
    for name in sorted(known, key=lambda name: name != typed):
        if plain(name) == plain(typed):
            return name
    raise unknown_name(kind, typed, known, advice)


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
