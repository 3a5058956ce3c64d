"""`label`'s labels.csv: a view of the journal, which the user may edit, replace or remove."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from cliptune.data.folders.locating import checksum_in, checksum_of, follow, is_file
from cliptune.data.names import JOINER, label_key
from cliptune.data.tables.sheets import Sheet
from cliptune.errors import CliptuneError, some_of
from cliptune.grouping import grouped

from .cells import (
    CHECKSUM,
    CHOSEN,
    CONFIRMED,
    GUESS,
    NONE_OF_THESE,
    REASON,
    REVISION,
    SKIPPED,
    STATUS,
    Answer,
    cell_of_names,
    names_in_cell,
    reason_in,
)
from .journal import JOURNAL_FILE, Entry, Journal, renamed
from .sheet import EditableSheet, Row

logger = logging.getLogger(__name__)

LABELS_FILE = "labels.csv"
COLUMNS = ("path", "class", GUESS, REASON, STATUS, CHECKSUM, REVISION)


class LabelsFile:
    """Each row has the revision that it shows, so that an edit can be told from a stale copy.

    `places` has the checksum of each picture that was found. One stays where it was first found,
    as the page has its features under that path.
    """

    def __init__(self, journal: Journal, pictures: Sequence[Path]) -> None:
        self.path, self._journal = journal.file.with_name(LABELS_FILE), journal
        self.places: dict[Path, str] = {}
        self.disputes: dict[str, str] = {}  # By checksum: what a row said, and was not taken.
        self._pictures, self._looked_for = pictures, set[tuple[Path, str]]()

    @property
    def multi_label(self) -> bool:
        answers = (entry.answer for entry in self._journal.entries.values())
        has_several = any(isinstance(one, tuple) and len(one) > 1 for one in answers)
        return self._journal.asks_for_several or has_several

    def pictures_by_checksum(self) -> dict[str, list[Path]]:
        return grouped(self.places, self.places.__getitem__)

    def read(self) -> dict[str, Any]:
        """The event that takes the file's edits into the journal. It is empty if there are none."""
        journal = self._journal
        columns = [*COLUMNS, *["group"] * any(one.group for one in journal.entries.values())]
        sheet = EditableSheet(self.path, columns)
        if sheet.has("classifier") or sheet.has("split"):
            raise sheet.refusal("has a column `split`, or holds the answers of `predict`")
        known = dict.fromkeys((sheet.picture_at(path), one) for path, one in journal.paths)
        rows = grouped(sheet.rows, lambda row: self._identity(sheet, row, known))
        event = self._edits(sheet, rows)
        self.sheet, self._rows = sheet, dict[str, dict[Path, list[Row]]]()
        for (path, checksum), own in rows.items():
            self._rows.setdefault(checksum, {})[path] = own
        self._find([*rows], known)
        there = set(self.places.values())
        labelled = (one for one, own in rows.items() if sheet.text(own[0], "class"))
        self.missing = [path for path, checksum in labelled if checksum not in there]
        paths = [(sheet.cell_of(one[0]), one[1]) for one in self.places.items() if one not in known]
        return event | ({"paths": paths} if paths else {})

    @property
    def notices(self) -> list[str]:
        missing = (
            f"These pictures of {LABELS_FILE} are gone, or their content has changed, so their "
            f"labels wait for them: {some_of([path.name for path in self.missing])}. To give a "
            "label to the file that has the name now, empty its checksum. Or delete its row."
        )
        disputes = (
            f"{LABELS_FILE} disagrees with answers that were given since it was opened, or to a "
            f"picture's copy. Those stay: {some_of(self.disputes.values())}. To change one, open "
            "the file again."
        )
        return [missing] * bool(self.missing) + [disputes] * bool(self.disputes)

    def show(self, checksums: Collection[str] | None = None) -> None:
        """Brings the rows of these pictures or of all up to date, and adds any that is lacking."""
        sheet, multi_label = self.sheet, self.multi_label
        places = self.pictures_by_checksum()
        for checksum in {**self._rows, **places} if checksums is None else checksums:
            entry, rows = self._journal.entries.get(checksum), self._rows.setdefault(checksum, {})
            strays = [path for path in rows if path not in places.get(checksum, ())]
            for path in (one for one in places.get(checksum, ()) if one not in rows):
                if strays or (entry and entry.answer is not None):
                    rows[path] = rows.pop(strays.pop()) if strays else [sheet.add({})]
                    for row in rows[path]:
                        sheet.update(row, {"path": sheet.cell_of(path)})
            if entry:
                stamp = {CHECKSUM: checksum, REVISION: f"rev-{self._journal.revisions[checksum]}"}
                for row in chain(*rows.values()):
                    sheet.update(row, _cells_of(entry, multi_label) | stamp)

    def _find(self, rows: list[tuple[Path, str]], known: Collection[tuple[Path, str]]) -> None:
        """The pictures of the rows, and those that only the journal has."""
        placed = set(self.places.values())
        listed = [one for one in rows if one[1] not in placed]
        listed += (one for one in (*rows, *known) if checksum_of(one[0]) == one[1])
        unlisted = self._journal.entries.keys() - placed - {checksum for _, checksum in listed}
        listed += {one[1]: one for one in known if one[1] in unlisted}.values()  # The last paths.
        new = [one for one in dict.fromkeys(listed) if one[1] and one not in self._looked_for]
        self._looked_for.update(new)
        found = follow(new, self.path.parent, self._pictures)
        for path, (_, checksum) in zip(found, new, strict=True):
            if path:
                self.places.setdefault(path, checksum)

    def _identity(
        self, sheet: EditableSheet, row: Row, known: Collection[tuple[Path, str]]
    ) -> tuple[Path, str]:
        path, checksum = sheet.picture_of(row), checksum_in(sheet.text(row, CHECKSUM))
        # A row that was copied, and given another path, is about the picture at that path.
        is_copied = checksum in self._journal.entries and (path, checksum) not in known
        if is_copied and is_file(path) and checksum_of(path) != checksum:
            sheet.update(row, dict.fromkeys((CHECKSUM, REVISION, GUESS), "") | {REASON: CHOSEN})
            checksum = ""
        return path, checksum or checksum_of(path)

    def _edits(
        self, sheet: EditableSheet, rows: Mapping[tuple[Path, str], list[Row]]
    ) -> dict[str, object]:
        """A merge of three: what a row showed when we wrote it, what it says, and the journal."""
        journal, entries, edits = self._journal, dict[str, Entry](), []
        self.disputes = {}
        for checksum, path, revision, theirs in self._entries_in(sheet, rows):
            before = journal.entries.get(checksum, Entry())
            ours = entries.get(checksum, before)  # A copy's row may just have changed it.
            shown = self._shown(checksum, revision, theirs.answer)
            if is_edit := theirs.answer != shown and ours.answer in (shown, theirs.answer):
                edits.append((checksum, revision or 0, theirs.answer))
            elif theirs.answer not in (before.answer, ours.answer) and (theirs.answer or shown):
                self.disputes[checksum] = f"{path} is {_words(ours)}, not {_words(theirs)}"
            is_current = revision == journal.revisions.get(checksum, -1) and ours is before
            if is_edit and ours.answer is None:
                ours = theirs._replace(reason=theirs.reason or CHOSEN * bool(journal.entries))
            elif is_edit and theirs.answer != ours.answer:
                ours = ours._replace(answer=theirs.answer, is_confirmed=False)
            elif is_current:
                ours = theirs._replace(reason=theirs.reason or ours.reason, guess=ours.guess)
            if (ours := ours._replace(group=theirs.group or before.group)) != before:
                entries[checksum] = ours
        answers = (entry.answer for entry in (journal.entries | entries).values())
        classes = journal.classes_with(chain(*(one for one in answers if isinstance(one, tuple))))
        is_news = entries or edits or classes != journal.classes
        return {"entries": entries, "edits": edits, "classes": classes} if is_news else {}

    def _shown(self, checksum: str, revision: int | None, says: Answer) -> Answer:
        """What a row had before the user last touched it."""
        journal, key = self._journal, (checksum, revision or 0)
        if key in journal.written:  # A spreadsheet that stays open saves this revision again.
            written = journal.written[key]
            return written if says == written else journal.edited.get(key, written)
        is_added = revision is not None and revision <= journal.revisions.get(checksum, 0)
        latest = journal.entries.get(checksum, Entry()).answer
        return journal.edited.get(key, None if is_added else latest)

    def _entries_in(
        self, sheet: EditableSheet, rows: Mapping[tuple[Path, str], list[Row]]
    ) -> Iterator[tuple[str, str, int | None, Entry]]:
        """With each one's checksum, path, and revision: None if the file has lost that column."""
        journal = self._journal
        spelled = {label_key(name): name for name in journal.classes}
        newest = max((_revision(sheet, row) for row in sheet.rows), default=0) or journal.revision
        renamings = [names for revision, *names in journal.renamings if revision > newest]
        may_have_several = self.multi_label or any(
            JOINER in sheet.text(row, "class").strip(JOINER) for row in sheet.rows
        )
        for (_, checksum), own in rows.items():
            entry = _entry_in(cells := [sheet.cells(row) for row in own], spelled, renamings)
            if isinstance(entry.answer, tuple) and len(entry.answer) > 1 and not may_have_several:
                raise CliptuneError(
                    f"{self.path} gives {cells[0]['path']} several classes: "
                    f"{some_of(entry.answer)}. Keep one, or add --multi-label."
                )
            revision = max(_revision(sheet, row) for row in own) if REVISION in cells[0] else None
            if checksum:
                yield checksum, cells[0]["path"], revision, entry


def journalled_sheet(file: Path) -> Sheet | None:
    """If it is `label`'s file: its rows as `label` would leave them. Nothing is written."""
    if file.name != LABELS_FILE or not file.with_name(JOURNAL_FILE).exists():
        return None
    labels = LabelsFile(journal := Journal(file.parent.resolve(), is_read_only=True), ())
    journal.append(**labels.read())
    labels.show()
    if labels.disputes:
        logger.warning("%s", labels.notices[-1])
    rows = [dict(zip(labels.sheet.headings, row, strict=False)) for row in labels.sheet.rows]
    return Sheet.of(file, rows, "row")._replace(classes=tuple(journal.classes))


def _entry_in(
    rows: Sequence[Mapping[str, str]], spelled: dict[str, str], renamings: Sequence[Sequence[str]]
) -> Entry:
    """Of the rows for one picture. A class that only the file has is added to `spelled`."""

    def names_in(column: str) -> tuple[str, ...] | None:
        cells = [names_in_cell(row.get(column, ""), spelled) for row in rows]
        if all(cell is None for cell in cells):
            return None
        names = tuple(name for cell in cells for name in cell or ())
        for old, new in renamings:  # The file is from before those.
            names = renamed(names, old, new)
        return tuple(sorted({spelled.setdefault(label_key(name), name) for name in names}))

    status, names = label_key(rows[0].get(STATUS, "")), names_in("class")
    blank: Answer = SKIPPED if status == SKIPPED else () if status == NONE_OF_THESE else None
    answer, group = blank if names is None else names, rows[0].get("group", "")
    return Entry(answer, reason_in(rows[0]), names_in(GUESS), status == CONFIRMED, group)


def _cells_of(entry: Entry, multi_label: bool) -> dict[str, str]:
    names, status = None, SKIPPED * (entry.answer == SKIPPED)
    if entry.answer == () and not multi_label:
        status = NONE_OF_THESE
    elif isinstance(entry.answer, tuple):
        names, status = entry.answer, CONFIRMED * entry.is_confirmed
    shown = {"class": cell_of_names(names), GUESS: cell_of_names(entry.guess), STATUS: status}
    return shown | {REASON: entry.reason, "group": entry.group}


def _revision(sheet: EditableSheet, row: Row) -> int:
    number = sheet.text(row, REVISION).removeprefix("rev-")
    return int(number) if number.isdecimal() else 0


def _words(entry: Entry) -> str:
    return cell_of_names(entry.answer) if isinstance(entry.answer, tuple) else "unlabelled"
