"""The fixtures that all tests share."""

import importlib
import json
import logging
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import open_clip
import pytest
import yaml
from data.helpers import put, small_split
from hypothesis import settings
from PIL import Image

from cliptune.backbone import load_clip
from cliptune.backbone.names import TOY_FOLDER
from cliptune.cli import demo
from cliptune.cli.main import COMMANDS, command_parser, main
from cliptune.data.names import read_wnids
from cliptune.data.toy_pictures import toy_folder
from cliptune.engine.config.plugin_files import loaded_plugins
from cliptune.engine.config.registry import DATASET_REGISTRY, TRAINER_REGISTRY, discover
from cliptune.files import configs_dir
from manual import Reader
from runs import aligned_start, run_toy
from support import REPO, STANDIN
from tiny_vit import write_tiny_vit
from vocabulary import build_once

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache and data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CLIPTUNE_OFFLINE", "1")
        patch.delenv("DATA", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def one_vocabulary():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_clip.SimpleTokenizer, "__init__", build_once)
        yield


@pytest.fixture(autouse=True)
def fresh_logger():
    """Undoes `show_messages` and Dassl's import, so that `caplog` works in the next test."""
    logger = logging.getLogger("cliptune")
    handlers = logger.handlers[:]
    yield
    logger.handlers, logger.propagate = handlers, True
    logging.disable(logging.NOTSET)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process: `cli("data", "list")` has `.code`, `.out` and `.err`."""

    def fail(error):  # Or a crash would pass for a refusal.
        raise error

    monkeypatch.setattr("cliptune.cli.main._unexpected", fail)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, err=captured.err)

    return run


@pytest.fixture(scope="session")
def toy():
    return load_clip("toy")


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """An open_clip folder, to give as a backbone. The toy's image tower is a ResNet."""
    return write_tiny_vit(tmp_path_factory.mktemp("tiny_vit"))


@pytest.fixture(scope="session", params=["toy", "tiny_vit"])
def backbone(request):
    """Runs a test on each kind of image tower. It is a value for --backbone."""
    return "toy" if request.param == "toy" else str(request.getfixturevalue(request.param))


@pytest.fixture(scope="session")
def standin():
    if not STANDIN.is_dir():
        pytest.skip(f"no stand-in model in {STANDIN}")
    return load_clip(str(STANDIN))


@pytest.fixture(scope="session")
def sketches(private_cache):
    """The toy dataset's test pictures."""
    return sorted(toy_folder().glob("test/*/*.png"))


@pytest.fixture(scope="session")
def coop_run(private_cache, tmp_path_factory):
    """A finished run on the toy data, with the four tokens that TPT starts from."""
    folder = tmp_path_factory.mktemp("coop")
    run_toy("CoOp", folder, "TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 5)
    return folder


@pytest.fixture(scope="session")
def cocoop_run(private_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cocoop")
    run_toy("CoCoOp", folder)
    return folder


@pytest.fixture(scope="session")
def alignment(private_cache, tmp_path_factory, tiny_vit):
    return aligned_start(tmp_path_factory.mktemp("maple"), str(tiny_vit))


@pytest.fixture
def own_folder(tmp_path, sketches):
    """The flags for ten pictures of two classes, in `mine`."""
    for path in sketches[:5] + sketches[20:25]:
        (tmp_path / "mine" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "mine" / path.parent.name)
    return {"dataset_config_file": "folder", "root": str(tmp_path / "mine")}


@pytest.fixture
def register(plugin_folders):
    """A class decorator that registers a trainer for one test."""
    return TRAINER_REGISTRY.register()


@pytest.fixture(scope="session")
def small_root(tmp_path_factory):
    """A data root with a few pictures of each benchmark that the tests ask for."""
    root = tmp_path_factory.mktemp("data")
    split, paths = small_split()
    for config in ("caltech101", "dtd"):
        settings = yaml.safe_load((configs_dir() / "datasets" / f"{config}.yaml").read_text())
        dataset = DATASET_REGISTRY.get(settings["DATASET"]["NAME"])
        put(root / dataset.places[0], *paths)
        put(dataset.top_folder(root), f"split_zhou_{dataset.__name__}.json", content=split)

    first, *_, last = read_wnids("imagenet_a")
    for place in ("imagenet/images/train", "imagenet/images/val", "imagenet-a"):
        put(root / place, f"{first}/1.jpg", f"{last}/1.jpg")

    sides = [
        [{"im_path": f"hcvrd/{s}{i}.jpg", "crop_bbox": [0, 0, 4, 4]} for i in range(7)]
        for s in "pn"
    ]
    put(root / "bongard_hoi", *(record["im_path"] for side in sides for record in side))
    tasks = json.dumps([[*sides, "ride++horse"]])
    put(root / "bongard_hoi", "bongard_hoi_test_seen_obj_seen_act.json", content=tasks)
    return root


@pytest.fixture
def small_imagenet(monkeypatch):
    """ImageNet and its shifts have only the two classes that `small_root` has pictures of."""
    first, *_, last = read_wnids("imagenet_a")
    monkeypatch.setattr("cliptune.data.benchmarks.imagenet.read_wnids", lambda _name: [first, last])


@pytest.fixture
def short_demo(monkeypatch):
    monkeypatch.setattr(demo, "COOP_SETTINGS", (*demo.COOP_SETTINGS, "OPTIM.MAX_EPOCH", 1))


@pytest.fixture
def script(tmp_path, monkeypatch, cli):
    """Runs a script, then each `cliptune` command that it gave, in this process."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("python", "cliptune"):
        (tmp_path / "bin" / name).write_text('#!/bin/sh\nshift 3; printf "%s\\t" "$@"; echo\n')
        (tmp_path / "bin" / name).chmod(0o755)

    def run(name, *arguments):
        environment = os.environ | {"VIRTUAL_ENV": str(tmp_path)}
        command = ["bash", REPO / "scripts" / name, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        for line in done.stdout.splitlines():
            assert cli(*line.split("\t")[:-1]).code == 0
        return done

    return run


@pytest.fixture
def plugin_folders(tmp_path, monkeypatch):
    """Extends trainers/ and datasets/ by two empty folders, and forgets them afterwards."""
    discover()
    for name, registry in (("trainers", TRAINER_REGISTRY), ("datasets", DATASET_REGISTRY)):
        folder, package = tmp_path / "plugins" / name, importlib.import_module(f"cliptune.{name}")
        folder.mkdir(parents=True)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    monkeypatch.setattr(sys, "path", sys.path[:])
    discover.cache_clear()
    yield tmp_path / "plugins"
    for name, module in list(sys.modules.items()):  # Another test may have a file of that name.
        if name.startswith("cliptune.") and str(tmp_path) in str(getattr(module, "__file__", "")):
            del sys.modules[name]
    loaded_plugins.clear()
    discover.cache_clear()


@pytest.fixture
def reader(
    tmp_path,
    monkeypatch,
    sketches,
    small_root,
    small_imagenet,
    short_demo,
    plugin_folders,
    cli,
    script,
):
    """Follows a manual's examples in a folder of its own.

    The toy stands in for the named backbones, and a few pictures for the public datasets.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", str(small_root))
    Image.open(sketches[0]).save("photo.jpg")
    for name, pictures in (("cat", sketches[:5]), ("dog", sketches[40:45])):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for picture in pictures:
            shutil.copy(picture, tmp_path / "photos" / name)
    shutil.copytree("photos", "new_photos")
    (tmp_path / "classes.txt").write_text("cat\ndog\n")

    create = open_clip.factory.create_model

    def create_toy(*_names, **settings):
        settings.pop("pretrained", None)
        return create(f"local-dir:{TOY_FOLDER}", **settings)

    monkeypatch.setenv("HOME", str(tmp_path))
    for name in COMMANDS:  # Or one would keep the stand-in's name, which it would import.
        command_parser(name)
    monkeypatch.setattr("cliptune.cli.arguments.SIGLIP", "ViT-B/16")
    monkeypatch.setattr(open_clip, "create_model", create_toy)
    monkeypatch.setattr(open_clip.factory, "create_model", create_toy)
    monkeypatch.setattr("cliptune.engine.run.backbones._last_loaded", {})

    def add_plugin(path, code):
        (plugin_folders / path).write_text(code)
        importlib.invalidate_caches()
        discover.cache_clear()

    return Reader(cli, script, add_plugin)
