"""Reads a manual's examples, and runs them as a reader would: a page at a time, in order."""

import csv
import importlib.util
import re
import shlex
import shutil
import signal
import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import requests
import timm
import torch
from inspection import fit_flags, make_parts
from PIL import Image

from pages import wait_for

BLOCK = re.compile(r"^```(python|bash|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OWN_FILE = re.compile(r"# (my_methods/\w+\.py)\n")
PLUGIN_FILE = re.compile(r"# ((?:trainers|datasets)/\w+\.py)\n")
# These install, download, or take hours. Other tests cover what they can of them.
NOT_RUN = (
    *("pip ", "git ", "cd ", "export ", "torchrun ", "python -c"),
    *("bash scripts/demo.sh", "bash scripts/test.sh", "bash .ci/run"),
    *("cliptune study --dataset-config-file ucf101", "python scripts/", "OMP_NUM_THREADS=1 "),
    *("cliptune benchmark", "cliptune data download"),
)
# What a page takes for granted that the reader has done.
DONE_BEFORE = {
    "reproducing.md": [
        f"cliptune train --trainer {trainer} --dataset-config-file imagenet_a --backbone RN50"
        for trainer in ("ZeroshotCLIP", "TPT")
    ]
}
# These show several ways to the same classifier, of which a reader takes one.
SHOWS_ALTERNATIVES = ("your-own-pictures.md",)


def pages(checkout):
    return [checkout / "README.md", *sorted((checkout / "docs").glob("*.md"))]


def examples(page):
    """Its code blocks, as pairs of language and code."""
    return BLOCK.findall(page.read_text())


def commands_in(language, code):
    """Those that a test runs. In a `console` block, a line without a prompt is output."""
    lines = code.replace("\\\n", " ").splitlines()
    if language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line and not line.startswith(NOT_RUN)]


def fill_in_classes(table, left=0):
    """As a user does in a spreadsheet, but for the last rows. A picture's folder is its class."""
    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows[: len(rows) - left]:
        row["class"] = Path(row["path"]).parent.name
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def give_labels(pictures, output):
    """Those that a reader would give on the page."""
    output.mkdir()
    rows = (f"../{one},{one.parent.name}\n" for one in sorted(pictures.glob("*/*")))
    (output / "labels.csv").write_text("path,class\n" + "".join(rows))


def look_at(address):
    with requests.Session() as http:
        http.trust_env = False  # No proxy stands between a test and loopback.
        http.get(address).raise_for_status()


def wait_for_classifier(output, address):
    look_at(address)
    wait_for((output / "classifier.pt").exists)


@contextmanager
def browsing(visit=look_at):
    """`cliptune label` opens `visit` as its browser, and Ctrl-C is pressed when that returns."""
    failures = []

    def visit_and_stop(address):
        try:
            visit(address)
        except Exception as error:
            failures.append(error)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handlers = {one: signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with mock.patch("webbrowser.open", visit_and_stop):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if failures:
        raise failures[0]


def paint_patches(folder):
    """Enough pictures for a small export. The toy would take so many sketches for copies."""
    folder.mkdir(exist_ok=True)
    for number, patches in enumerate(np.random.default_rng(0).integers(256, size=(180, 6, 6, 3))):
        Image.fromarray(patches.astype(np.uint8)).resize((32, 32)).save(folder / f"{number}.png")


@contextmanager
def tiny_students():
    """A small export gets a tiny untrained ResNet in place of timm's downloaded one."""
    create = timm.create_model

    def untrained(_name, pretrained, **settings):
        torch.manual_seed(0)
        return create("test_resnet", **settings)

    with mock.patch.object(timm, "create_model", untrained):
        yield


def tiny_inspection():
    """Made-up parts, and a tiny DINOv2 in place of the downloaded one."""
    make_parts("tiles", good=8, dot=2, bar=2)
    shutil.copy(make_parts("new", seed=1, good=6, dot=2)[0], "tile.png")
    return mock.patch("cliptune.classifier.model.config.DEFAULT_ENCODER", fit_flags()[-1])


class Reader:
    """Follows a page in the working folder. `add_plugin` takes a file's path and its code."""

    def __init__(self, cli, script, add_plugin):
        self._cli, self._script, self._add_plugin = cli, script, add_plugin

    def follow(self, page_name, blocks):
        with tiny_inspection() if page_name == "inspecting.md" else nullcontext():
            self._follow(page_name, blocks)

    def _follow(self, page_name, blocks):
        namespace = {}
        for line in DONE_BEFORE.get(page_name, ()):
            self._run_line(line)
        for language, code in blocks:
            if language != "python":
                for line in commands_in(language, code):
                    self._run_line(line, page_name in SHOWS_ALTERNATIVES)
            elif own := OWN_FILE.match(code):
                Path(own[1]).parent.mkdir()
                Path(own[1]).write_text(code)
            elif plugin := PLUGIN_FILE.match(code):
                self._add_plugin(Path(plugin[1]), code)
            elif "dassl" not in code or importlib.util.find_spec("dassl"):
                exec(compile(code, page_name, "exec"), namespace)

    def _run_line(self, line, is_alternative=False):
        program, *arguments = shlex.split(line, comments=True)
        if program == "bash":
            done = self._script(arguments[0].removeprefix("scripts/"), *arguments[1:])
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            return
        if program == "python":
            assert arguments[0] == "train.py"
            arguments[0] = "train"
        if arguments[0] == "reproduce" and "--dry-run" not in arguments:
            arguments.append("--dry-run")
        output = dict(pairwise(arguments)).get("--output")
        if is_alternative and arguments[0] == "fit" and output and "--overwrite" not in arguments:
            shutil.rmtree(output, ignore_errors=True)
        if "--small" in arguments:  # An untrained student loses more than the manual's does.
            paint_patches(Path("patches"))
            arguments += ["--pool", "patches", "--max-loss", "100"]
        if arguments[0] == "label" and output and not Path(output).exists():
            give_labels(Path(arguments[1]), Path(output))
        with browsing(partial(wait_for_classifier, Path(output or "classifier"))), tiny_students():
            done = self._cli(*arguments)
        assert done.code == 0, f"{line}\n{done.err}"
        if arguments[0] == "suggest":
            fill_in_classes(Path(output or "labels.csv"))
