"""`suggest`'s CSV file. Rows are only ever added to it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cliptune.classifier.label_sheet import EditableSheet, Row
from cliptune.classifier.suggesting import Suggestion
from cliptune.data.locating import is_file, locate
from cliptune.data.manifest import GUESS, NO_CLASS, REASON, TYPICAL
from cliptune.report.runs import RESULTS_FILE, read_results


class SuggestionsFile:
    """If the folder `fit` was made from other labels than this file's, it gets those too, so that
    the next fit has them all.
    """

    def __init__(self, path: Path, fit: Path | None) -> None:
        self._path = path
        has_results = fit and (fit := fit.expanduser()).joinpath(RESULTS_FILE).is_file()
        results = read_results(fit) if fit and has_results else {}
        self.is_source = Path(results.get("source", "")).resolve() == path.resolve()
        examples = [] if self.is_source else results.get("examples", [])
        columns = ["path", "class", GUESS, REASON]
        columns += ["split"] * any(one["split"] == "test" for one in examples)
        columns += ["group"] * any(one["group"] for one in examples)
        self._sheet = sheet = EditableSheet(path, columns, needed=("path", "class"))
        if sheet.has("classifier"):
            raise sheet.refusal("holds the answers of `predict`")
        if sheet.rows and not self.pictures:
            raise sheet.refusal("lists only pictures that are not there")
        self.carried = self._carry(Path(results.get("root", "")), examples)

    @property
    def pictures(self) -> list[Path]:
        return list(filter(is_file, map(self._picture_of, self._sheet.rows)))

    @property
    def empty(self) -> int:
        return sum(not self._sheet.text(row, "class") for row in self._sheet.rows)

    def save_with(self, suggestions: Iterable[Suggestion]) -> None:
        sheet = self._sheet
        for picture, reason, guess in suggestions:
            guessed = guess and (guess.name or NO_CLASS)
            sheet.add({"path": sheet.cell_of(picture), GUESS: guessed, REASON: reason})
        for row in sheet.rows if sheet.has("split") else ():
            sheet.update(row, {} if sheet.text(row, "split") else {"split": "train"})
        sheet.save()

    def _carry(self, root: Path, examples: list[dict[str, Any]]) -> int:
        sheet, count = self._sheet, 0
        labelled = (row for row in sheet.rows if sheet.text(row, "class"))
        known = {self._picture_of(row).resolve() for row in labelled}
        for one in examples:
            if is_file(picture := root / one["path"]) and picture.resolve() not in known:
                row = {key: one[key] for key in ("class", "split", "group") if sheet.has(key)}
                sheet.add(row | {"path": sheet.cell_of(picture), REASON: TYPICAL * one["picked"]})
            count += is_file(picture)
        return count

    def _picture_of(self, row: Row) -> Path:
        return locate(self._sheet.text(row, "path"), self._path.parent.absolute())
