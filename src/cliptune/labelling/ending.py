"""What the page and the terminal say at the end: where everything is, and what to run next."""

import shlex
from pathlib import Path
from typing import NamedTuple

from cliptune.data.labels.labels import LABELS_FILE
from cliptune.report.runs import REPORT_FILE


class Ending(NamedTuple):
    """Each row is what it is for, and a path or a command."""

    files: list[tuple[str, str]]
    commands: list[tuple[str, str]]

    def __str__(self) -> str:
        rows = [*self.files, *self.commands]
        width = max(len(what) for what, _ in rows)
        return "\n".join(f"  {what:<{width}}  {text}" for what, text in rows)


def ending_of(folder: Path, has_classifier: bool, has_report: bool) -> Ending:
    """`folder` is as it was typed, as the commands will be run from the same place."""
    whole, own = folder.absolute(), shlex.quote(str(folder))
    files = [("Labels", str(whole / LABELS_FILE))]
    if not has_classifier:
        return Ending(files, [])
    files += [("Classifier", str(whole)), *[("Report", str(whole / REPORT_FILE))] * has_report]
    commands = [
        (
            "Classify new pictures",
            f"cliptune predict NEW_FOLDER --classifier {own} --output answers.csv",
        ),
        ("Deploy it", f"cliptune export {own} --output classifier.onnx"),
    ]
    return Ending(files, commands)
