"""Runs the examples of the README and the docs, each page in order in a folder of its own.

The toy stands in for the named backbones, and a few pictures for the public datasets.
"""

import importlib.util
import re
import shlex
import shutil

import open_clip
import pytest
from PIL import Image

from cliptune.backbone.loading import TOY_FOLDER
from cliptune.engine.config import default_settings
from cliptune.engine.registry import discover
from support import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PLUGIN_FILE = re.compile(r"# ((?:trainers|datasets)/\w+\.py)\n")
# These install, download, or take hours. Other tests cover what they can of them.
NOT_RUN = (
    *("pip ", "git ", "cd ", "export ", "torchrun ", "python -c"),
    *("bash scripts/demo.sh", "bash scripts/test.sh", "bash .ci/run"),
    *("cliptune benchmark", "cliptune data download"),
)


@pytest.fixture
def workplace(tmp_path, monkeypatch, sketches, small_root, plugin_folders):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", str(small_root))
    Image.open(sketches[0]).save("photo.jpg")
    for name, pictures in (("cat", sketches[:5]), ("dog", sketches[40:45])):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for picture in pictures:
            shutil.copy(picture, tmp_path / "photos" / name)
    (tmp_path / "classes.txt").write_text("cat\ndog\n")

    create = open_clip.factory.create_model

    def create_toy(*_names, **settings):
        settings.pop("pretrained", None)
        return create(f"local-dir:{TOY_FOLDER}", **settings)

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(open_clip, "create_model", create_toy)
    monkeypatch.setattr(open_clip.factory, "create_model", create_toy)
    monkeypatch.setattr("cliptune.engine.backbones._last_loaded", {})


def run_line(line, cli, script):
    program, *arguments = shlex.split(line, comments=True)
    if program == "bash":
        assert script(arguments[0].removeprefix("scripts/"), *arguments[1:]).returncode == 0
        return
    if program == "python":
        assert arguments[0] == "train.py"
        arguments[0] = "train"
    if arguments[0] == "reproduce" and "--dry-run" not in arguments:
        arguments.append("--dry-run")
    done = cli(*arguments)
    assert done.code == 0, f"{line}\n{done.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, workplace, tmp_path, cli, script):
    text, namespace = page.read_text(), {}
    if page.name == "reproducing.md":  # It goes on to report on runs that the reader has made.
        for trainer in ("ZeroshotCLIP", "TPT"):
            cli(
                "train",
                "--trainer",
                trainer,
                "--dataset-config-file",
                "imagenet_a",
                "--backbone",
                "RN50",
            )
    for language, code in BLOCK.findall(text):
        if language == "bash":
            for line in code.replace("\\\n", " ").splitlines():
                if line and not line.startswith(NOT_RUN):
                    run_line(line, cli, script)
        elif plugin := PLUGIN_FILE.match(code):
            (tmp_path / "plugins" / plugin[1]).write_text(code)
            importlib.invalidate_caches()
            discover.cache_clear()
        elif "dassl" not in code or importlib.util.find_spec("dassl"):
            exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_option_and_key_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    undocumented = [
        key for key in default_settings() if not re.search(rf"{key.split('.')[-1]}\b", text)
    ]
    assert undocumented == []
