"""`cliptune fit`'s folder: the classifier, its held-out predictions, its results and its report."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cliptune.data.collection import FitInputs
from cliptune.data.pictures import identity_of
from cliptune.errors import CliptuneError, some_of
from cliptune.files import bytes_digest, content_digest, digest, write_files
from cliptune.heads.training_set import targets_of
from cliptune.prompts.checkpoints import CLASSIFIER_FILE, checkpoint_bytes
from cliptune.report.runs import (
    LABELLING,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    predictions_text,
    read_results,
    results_text,
)

from ..model.base import Model
from ..model.storage import is_saved_classifier
from ..project import fit
from .fitter import FitResult
from .results import results_of, test_results

LOCK_FILE = ".label.lock"
OWN_FILES = (CLASSIFIER_FILE, RESULTS_FILE, PREDICTIONS_FILE, REPORT_FILE)


def fit_into(
    folder: Path,
    model: Model,
    inputs: FitInputs,
    methods: Sequence[str],
    epochs: int,
    overwrite: bool,
) -> dict[str, Any]:
    """Returns what results.json has."""
    targets = targets_of(list({item.labels for item in inputs.train}), len(inputs.classes.labels))
    if model.config.task.is_untaught(targets):
        raise CliptuneError(
            f"All the labels are of one class, {inputs.classes.labels[inputs.train[0].labels[0]]}, "
            "and there is nothing to tell it from. Label a picture of another class; or, to go by "
            "the names alone, give a folder with --unlabelled. To find what is unlike it, name it "
            "with --normal."
        )
    given = [
        f"{identity_of(one.picture)} {one[1:-1]}{one.kind}" for one in (*inputs.train, *inputs.pool)
    ]
    request = digest([ascii((model.config, methods, epochs, len(inputs.train))), *given])
    with alone_in(folder):
        _claim(folder, request, inputs.source, overwrite)
        result = fit(model, inputs.train, inputs.pool, methods, epochs)
        return write_fit(folder, result, inputs, request)


def write_fit(
    folder: Path,
    result: FitResult,
    inputs: FitInputs,
    request: str,
    with_report: bool = True,
    confirmed: Container[object] = (),
) -> dict[str, Any]:
    """The labels of the `confirmed` pictures are not doubted."""
    results, rows = results_of(result, inputs, confirmed)
    results["test"], notes = test_results(result, inputs)
    results["notes"] = [*results["notes"], *notes]
    classifier = checkpoint_bytes(result.model.checkpoint(folder / CLASSIFIER_FILE))
    predictions = predictions_text(rows)
    results |= {"fit": request, "predictions": digest([predictions])}
    results["classifier"] = bytes_digest(classifier)
    files: dict[str, str | bytes] = {CLASSIFIER_FILE: classifier, PREDICTIONS_FILE: predictions}
    if with_report:
        from .report_page import report_page  # Matplotlib takes a second to import.

        files[REPORT_FILE] = report_page(results, rows, inputs.root, result.model, result.fit)
    files[RESULTS_FILE] = results_text(results)
    write_files({folder / name: content for name, content in files.items()})
    return results


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Only one `fit` or `label` at a time works on a folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise CliptuneError(
            f"Another `cliptune label` or `cliptune fit` is using {folder}. Let it end, or give "
            "another --output."
        ) from error
    except OSError as error:
        raise CliptuneError(f"Cannot use {folder} as --output: {error.strerror}.") from error
    with held:
        yield


def results_in(folder: Path) -> dict[str, Any]:
    """Nothing if they are missing or damaged."""
    with suppress(CliptuneError):
        return read_results(folder.parent if folder.name == CLASSIFIER_FILE else folder)
    return {}


def pictures_of(folder: Path) -> list[Path]:
    """Those that the classifier in this folder has learned from, labelled or not."""
    results = results_in(folder)
    paths = [one["path"] for one in results.get("examples", ()) if one["split"] == "train"]
    return [Path(results["root"], path) for path in (*paths, *results.get("pool", ()))]


def count_learned_from(folder: Path) -> int:
    """Unlike `pictures_of`, it includes the part of a large pool that is not listed."""
    results = results_in(folder)
    return len(results.get("examples", ())) + results.get("unlabelled", 0)


def check_folder(folder: Path, is_labelling: bool) -> None:
    """For `label`, which replaces only a classifier that it has made itself."""
    if not is_labelling and (taken := _taken_in(folder)):
        raise CliptuneError(f"{folder} has a {taken[0]} already. Give another --output.")
    results = results_in(folder)
    if results.get("fit", LABELLING) != LABELLING or _was_saved_over(folder, results):
        raise CliptuneError(
            f"{folder} holds a classifier from `cliptune fit` or from Python, which labelling "
            f"would replace. To keep it, move {some_of(_taken_in(folder))} to another folder; or "
            "delete them."
        )


def _taken_in(folder: Path) -> list[str]:
    return [name for name in (*OWN_FILES, RUN_FILE) if (folder / name).exists()]


def _was_saved_over(folder: Path, results: dict[str, Any]) -> bool:
    now = content_digest(folder / CLASSIFIER_FILE)
    return bool(now) and results.get("classifier", now) != now


def _claim(folder: Path, request: str, source: Path, overwrite: bool) -> None:
    """Before the work. The same request again replaces nothing but its own result."""
    results, taken, predictions = results_in(folder), _taken_in(folder), folder / PREDICTIONS_FILE
    is_ours = "fit" in results or is_saved_classifier(folder / CLASSIFIER_FILE)
    if RUN_FILE in taken or (taken and not is_ours):
        raise CliptuneError(
            f"{folder} has a {taken[-1]} that `fit` did not write. Give another --output."
        )
    if overwrite or not taken:
        return
    if results.get("fit") != request or _was_saved_over(folder, results):
        raise CliptuneError(
            f"{folder} holds a classifier from other pictures, settings or another release. "
            "Give another --output, which `cliptune compare` can then set against it, or add "
            "--overwrite."
        )
    text = predictions.read_bytes().decode(errors="replace") if predictions.exists() else None
    if text is not None and results.get("predictions") != digest([text]):
        remedy = "Move those pictures to their folders" if source.is_dir() else "Correct them"
        raise CliptuneError(
            f"{predictions} has been edited since `fit` wrote it, and may hold only some of your "
            f"labels. {remedy} in {source}, and add --overwrite, which drops these edits."
        )
