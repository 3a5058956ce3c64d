"""Tables whose rows mean more than they seem to, as Timelapse's and Open Images' do."""

import re
from collections import Counter
from pathlib import Path

from cliptune.data.folders.listing import is_named_as_image
from cliptune.data.folders.locating import is_file, locate
from cliptune.data.labels.cells import MISSING
from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.grouping import grouped

from .annotations import UNMARKED
from .csv_files import Row, rows_of
from .sheets import NUMBER, PATH_HEADINGS, Sheet, as_cell, columns_named

FOLDER_HEADINGS = ("(sub|image|img|file)?(folder|dir|directory)(name|path)?",)
# The columns that Timelapse fills in itself, and the usual one of how many animals there are.
OF_TIMELAPSE = re.compile(
    "(root)?folder|relativepath|date|(date)?time|imagequality|deleteflag|count"
)
FILM = re.compile(r".*\.(mp4|avi|asf|mov|wmv)", re.IGNORECASE)
MACHINE_ID = re.compile(r"/[mg]/\w+")  # Open Images' code for a class.


def in_plain_form(sheet: Sheet) -> Sheet:
    """With a whole path in one column, and only classes that are in the picture."""
    if is_of_timelapse(sheet.headings):
        return _from_timelapse(sheet)
    if {"imageid", "labelname", "confidence"} <= {*sheet.headings}:
        return _from_open_images(sheet)
    return _with_folders(sheet)


def is_of_timelapse(headings: list[str]) -> bool:
    return {"file", "relativepath"} <= {*headings} and "path" not in headings


def _from_timelapse(sheet: Sheet) -> Sheet:
    """Each camera counts its files from 1, so a name alone says little."""
    at_name, at_folder = map(sheet.headings.index, ("file", "relativepath"))
    rows = [_joined(row, at_folder, at_name) for row in sheet.rows]
    return sheet._replace(
        headings=["" if OF_TIMELAPSE.fullmatch(one) else one for one in sheet.headings],
        rows=[row for row in rows if not FILM.fullmatch(row.cells[at_name])],
    )


def _with_folders(sheet: Sheet) -> Sheet:
    """A column of folders belongs before the names if more pictures are then found."""
    names, folders = (
        columns_named(one, sheet.headings) for one in (PATH_HEADINGS, FOLDER_HEADINGS)
    )
    if len(names) != 1 or not folders:
        return sheet

    def found(rows: list[Row]) -> int:
        return len({*filter(is_file, (locate(r.cells[names[0]], sheet.file.parent) for r in rows))})

    joined = ([_joined(row, at, names[0]) for row in sheet.rows] for at in folders)
    return sheet._replace(rows=max(sheet.rows, *joined, key=found))


def _joined(row: Row, at_folder: int, at_name: int) -> Row:
    cells, folder = [*row.cells], row.cells[at_folder]
    if folder and not MISSING.fullmatch(folder):
        cells[at_name] = folder if is_named_as_image(folder) else f"{folder}/{cells[at_name]}"
    return row._replace(cells=cells)


def _from_open_images(sheet: Sheet) -> Sheet:
    """A row is a tag or a box, and a confidence of 0 says that its class is not in the picture."""
    at_id, at_class, at_confidence = map(
        sheet.headings.index, ("imageid", "labelname", "confidence")
    )

    def is_present(row: Row) -> bool:
        if not NUMBER.fullmatch(cell := row.cells[at_confidence] or "1"):
            raise CliptuneError(
                f"{row.where}: the confidence {cell!r} is not a number. Correct it."
            )
        return float(cell.replace(",", ".")) >= 0.5

    codes = {row.cells[at_class] for row in sheet.rows} - {""}
    names, rows = _described(codes, sheet.file.parent), []
    for own in grouped(sheet.rows, lambda row: row.cells[at_id]).values():
        judged = [row for row in own if row.cells[at_class]]
        present = dict.fromkeys(names[row.cells[at_class]] for row in judged if is_present(row))
        # Nothing is known of a class that has no row for the picture.
        shows_none = bool(judged) and {row.cells[at_class] for row in judged} == codes
        cells = [*own[0].cells]
        cells[at_class] = as_cell([*present]) if present else UNMARKED * shows_none
        rows.append(own[0]._replace(cells=cells))
    return sheet._replace(rows=rows)


def _described(codes: set[str], folder: Path) -> dict[str, str]:
    """Each code's name, from a file of descriptions nearby; or else the code itself."""
    names = {code: code for code in codes}
    if any(map(MACHINE_ID.fullmatch, codes)):
        files = [*folder.glob("*class*descriptions*.csv"), *folder.glob("../metadata/classes.csv")]
        rows = (row for file in sorted(files) for _, row in rows_of(read_text(file), ","))
        names |= {row[0]: row[1].strip() for row in rows if row[0] in codes and len(row) > 1}
    counts = Counter(names.values())
    return {code: name if counts[name] == 1 else f"{name} ({code})" for code, name in names.items()}
