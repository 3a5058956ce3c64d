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


def ending_of(folder: Path, has_classifier: bool) -> Ending:
    """`folder` is as it was typed, as the commands will be run from the same place."""
    files, own = [("Labels", str(folder.absolute() / LABELS_FILE))], shlex.quote(str(folder))
    if not has_classifier:
        return Ending(files, [])
    files += [
        ("Classifier", str(folder.absolute())),
        ("Report", str(folder.absolute() / REPORT_FILE)),
    ]
    commands = [
        (
            "Classify new pictures",
            f"cliptune predict NEW_FOLDER --classifier {own} --output answers.csv",
        ),
        ("Deploy it", f"cliptune export {own} --output classifier.onnx"),
    ]
    return Ending(files, commands)
