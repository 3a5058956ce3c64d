"""Reads a manual's examples, and runs them as a reader would: a page at a time, in order."""

import importlib.util
import re
import shlex
from pathlib import Path

BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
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


def pages(checkout):
    return [checkout / "README.md", *sorted((checkout / "docs").glob("*.md"))]


def examples(page):
    """Its code blocks, as pairs of language and code."""
    return BLOCK.findall(page.read_text())


class Reader:
    """Follows a page in the working folder. `add_plugin` takes a file's path and its code."""

    def __init__(self, cli, script, add_plugin):
        self._cli, self._script, self._add_plugin = cli, script, add_plugin

    def follow(self, page_name, blocks):
        namespace = {}
        for line in DONE_BEFORE.get(page_name, ()):
            self._run_line(line)
        for language, code in blocks:
            if language == "bash":
                for line in code.replace("\\\n", " ").splitlines():
                    if line and not line.startswith(NOT_RUN):
                        self._run_line(line)
            elif own := OWN_FILE.match(code):
                Path(own[1]).parent.mkdir()
                Path(own[1]).write_text(code)
            elif plugin := PLUGIN_FILE.match(code):
                self._add_plugin(Path(plugin[1]), code)
            elif "dassl" not in code or importlib.util.find_spec("dassl"):
                exec(compile(code, page_name, "exec"), namespace)

    def _run_line(self, line):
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
        done = self._cli(*arguments)
        assert done.code == 0, f"{line}\n{done.err}"
