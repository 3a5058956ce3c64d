"""`suggest`'s CSV file. Rows are only ever added to it, and follow their pictures."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from cliptune.data.folders.locating import checksum_in, checksum_of, follow, is_file, real_path

from .cells import CHECKSUM, GUESS, NO_CLASS, REASON, TYPICAL, reason_in
from .sheet import EditableSheet


class SuggestionsFile:
    """If the fit whose `results` these are was made from other labels than this file's, it gets
    those too, so that the next fit has them all. Moved pictures are sought among `pictures` first.
    """

    def __init__(self, path: Path, pictures: Collection[Path], results: Mapping[str, Any]) -> None:
        self._folder, self._candidates = path.parent, pictures
        self.is_source = Path(results.get("source", "")).resolve() == path.resolve()
        examples = [] if self.is_source else results.get("examples", [])
        columns = ["path", "class", GUESS, REASON]
        columns += ["split"] * any(one["split"] == "test" for one in examples)
        columns += ["group"] * any(one["group"] for one in examples)
        self._sheet = sheet = EditableSheet(path, [*columns, CHECKSUM])
        if sheet.has("classifier"):
            raise sheet.refusal("holds the answers of `predict`")
        self.pictures = self._follow_rows()
        if sheet.rows and not self.pictures:
            raise sheet.refusal("lists only pictures that are not there")
        self.carried = self._carry(Path(results.get("root", "")), examples)

    @property
    def empty(self) -> int:
        return sum(not self._sheet.text(row, "class") for row in self._sheet.rows)

    def without_a_row(self, pictures: Iterable[Path]) -> list[Path]:
        listed = set(self.pictures)
        return [picture for picture in pictures if real_path(picture) not in listed]

    def save_with(self, suggestions: Iterable[tuple[Path, str, str | None]]) -> None:
        """Each is a picture, its reason, and its guessed classes joined, or None for no guess."""
        sheet = self._sheet
        for picture, reason, guess in suggestions:
            self._add(picture, {GUESS: NO_CLASS if guess == "" else guess, REASON: reason})
        for row in sheet.rows:
            sheet.update(row, {"split": sheet.text(row, "split") or "train"})
        sheet.save()

    def _follow_rows(self) -> list[Path]:
        sheet = self._sheet
        listed = [(sheet.picture_of(r), checksum_in(sheet.text(r, CHECKSUM))) for r in sheet.rows]
        found = follow(listed, self._folder, self._candidates)
        for row, (path, _), now in zip(sheet.rows, listed, found, strict=True):
            if now and now != path:
                sheet.update(row, {"path": sheet.cell_of(now)})
            elif now and not sheet.text(row, CHECKSUM):
                sheet.update(row, {REASON: reason_in(sheet.cells(row)), CHECKSUM: checksum_of(now)})
        cells = zip(found, (sheet.text(row, "class") for row in sheet.rows), strict=True)
        self.labels = [(picture, cell) for picture, cell in cells if picture and cell]
        self._labelled = {checksum_of(picture) for picture, _ in self.labels}
        return [path for path in found if path and is_file(path)]

    def _carry(self, root: Path, examples: list[dict[str, Any]]) -> int:
        listed = [(root / one["path"], one.get(CHECKSUM, "")) for one in examples]
        found = zip(follow(listed, self._folder, self._candidates), examples, strict=True)
        there = [(picture, one) for picture, one in found if picture and is_file(picture)]
        for picture, one in there:
            if checksum_of(picture) not in self._labelled:
                cells = {key: one.get(key) for key in ("class", GUESS, "split", "group")}
                self._add(picture, cells | {REASON: TYPICAL * one["picked"]})
        return len(there)

    def _add(self, picture: Path, cells: Mapping[str, object]) -> None:
        path, checksum = self._sheet.cell_of(picture), checksum_of(picture)
        self._sheet.add({"path": path, CHECKSUM: checksum, **cells})
        self.pictures.append(picture)
