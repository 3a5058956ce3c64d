"""Imports point one way, and our trainers use only what a plugin may."""

import ast
import importlib
import re
from graphlib import TopologicalSorter

import pytest

from support import REPO

# Each part may import itself, the parts after it, and those that stand beside.
LAYERS = [
    "cli",
    "research",
    "labelling",
    "classifier",
    "plugins",
    "engine",
    "adaptation",
    "prompts",
    "features",
    "backbone",
    "heads",
]
ENGINE_ROOMS = ["compat", "bases", "training", "evaluation", "run", "config"]
BESIDE = ["data", "report"]
PLUGINS = ("trainers", "datasets")
PACKAGE = REPO / "src/cliptune"
SHARED_MODULES = {path.stem for path in PACKAGE.glob("[a-z]*.py")}


def find_modules():
    found = {}
    for root, folder in ((PACKAGE, PACKAGE), *((REPO, REPO / name) for name in PLUGINS)):
        for path in folder.rglob("*.py"):
            parts = ("cliptune", *path.relative_to(root).with_suffix("").parts)
            found[".".join(parts).removesuffix(".__init__")] = path
    return found


MODULES = find_modules()


def imports(module):
    """Full names: of relative imports too, and of those in functions or only for type checkers."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def our_imports(module):
    """The modules of ours that they come from."""
    names = (name for name in imports(module) if name.startswith("cliptune."))
    return {name if name in MODULES else name.rpartition(".")[0] for name in names}


def part_of(module, depth=1):
    part = "".join(module.split(".")[depth : depth + 1])
    return "plugins" if part in PLUGINS else part


def allowed_for(part):
    beside = BESIDE if part in LAYERS[: LAYERS.index("backbone")] else []
    beside = BESIDE if part == "heads" else beside  # A task reads its labels, and has its metrics.
    below = LAYERS[LAYERS.index(part) :] if part in LAYERS else [part]
    return {*below, *beside, *SHARED_MODULES, *[""] * (part == "plugins")}


@pytest.mark.slow
def test_imports_point_down_the_layers():
    wrong = [
        f"{module}: {other}"
        for module in MODULES.keys() - {"cliptune", "cliptune.__main__"}
        for other in our_imports(module)
        if part_of(other) not in allowed_for(part_of(module))
        or (part_of(other) == "plugins" != part_of(module))  # They are found by discovery.
    ]
    assert wrong == []


def test_imports_point_down_the_engines_rooms():
    for module in MODULES:
        if part_of(module) == "engine" and (room := part_of(module, 2)) in ENGINE_ROOMS:
            used = {part_of(one, 2) for one in our_imports(module) if part_of(one) == "engine"}
            assert used <= set(ENGINE_ROOMS[ENGINE_ROOMS.index(room) :]), module


@pytest.mark.slow
def test_no_import_goes_in_a_circle():
    graph = {module: our_imports(module) - {module} for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def names_for_plugins():
    """The full names in the first cell of each row, under a heading that names a module."""
    page = (REPO / "docs/plugin-reference.md").read_text()
    return {
        f"{module}.{name}"
        for module, table in re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", page, re.M | re.S)
        for cell in re.findall(r"^\| (.*?) \|", table, re.M)
        for name in re.findall(r"^`(\w+)", cell)
    }


def test_every_name_in_the_plugin_reference_exists():
    assert "cliptune.engine.Trainer" in names_for_plugins()
    for name in names_for_plugins():
        module, _, attribute = name.rpartition(".")
        assert hasattr(importlib.import_module(module), attribute), name


def test_our_trainers_use_only_public_names():
    listed = names_for_plugins()
    for module in (name for name in MODULES if name.startswith("cliptune.trainers.")):
        for name in imports(module):
            source, _, imported = name.rpartition(".")
            if source.startswith("cliptune") and part_of(source) != "plugins":
                public = getattr(importlib.import_module(source), "__all__", [])
                is_exported = source.count(".") <= 1 and imported in public
                assert is_exported or name in listed, f"{module}: {name}"


@pytest.mark.slow
def test_the_mathematics_knows_no_config_and_only_the_backbone_knows_other_libraries_insides():
    for module in MODULES:
        part = part_of(module)
        for name in imports(module):
            if name.startswith("yacs"):
                assert part not in ("backbone", "prompts", "adaptation", "heads"), module
            if name.startswith(("open_clip.", "transformers")):
                assert part in ("backbone", "data") or "benchmark" in module, module
