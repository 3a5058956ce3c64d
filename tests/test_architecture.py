"""Imports point one way."""

import ast

from support import REPO

# Each part may import itself, the parts after it, and those that stand beside.
LAYERS = [
    "cli",
    "benchmark",
    "api",
    "protocols",
    "plugins",
    "engine",
    "adaptation",
    "prompts",
    "backbone",
]
BESIDE = ["data", "report"]
SHARED_MODULES = {
    "config_files",
    "dotted",
    "errors",
    "feature_cache",
    "file_kinds",
    "files",
    "progress",
    "version",
}
PLUGINS = ("trainers", "datasets")


def sources():
    for folder in PLUGINS:
        yield from (("plugins", path) for path in (REPO / folder).glob("*.py"))
    package = REPO / "src/cliptune"
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            yield part, path


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= 1, f"{path} climbs out of its package with a relative import"
            if node.level == 0:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def allowed_for(part):
    if part in ("backbone", "prompts", "adaptation", *BESIDE, *SHARED_MODULES):
        beside = []
    else:
        beside = BESIDE
    below = LAYERS[LAYERS.index(part) :] if part in LAYERS else [part]
    return {*below, *beside, *SHARED_MODULES}


def test_imports_point_one_way_and_plugins_are_found_only_by_discovery():
    wrong = [
        f"{path}: {name}"
        for part, path in sources()
        for name in imports(path)
        if name.startswith("cliptune.") and name.split(".")[1] not in allowed_for(part)
    ]
    assert wrong == []


def test_the_mathematics_knows_no_config_and_only_the_backbone_knows_open_clips_insides():
    for part, path in sources():
        for name in imports(path):
            assert not (
                name.startswith("yacs") and part in ("backbone", "prompts", "adaptation")
            ), path
            assert not name.startswith("open_clip.") or part in ("backbone", "data"), path
