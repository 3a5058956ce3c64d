"""Reads a table of pictures and their classes: a user's own, a dataset's, or one of ours."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cliptune.config_files import read_config
from cliptune.data.base import Split
from cliptune.data.folders.class_folders import Listed, UnclearClasses
from cliptune.data.folders.folder_names import split_in, stem_of
from cliptune.data.folders.listing import is_named_as_image
from cliptune.data.folders.locating import (
    PictureIndex,
    checksum_in,
    follow,
    from_folder,
    is_file,
    locate,
)
from cliptune.data.labels.cells import (
    CHECKSUM,
    CHOSEN,
    GUESS,
    MISSING,
    NO_CLASS,
    ODD,
    RANDOM,
    REASON,
    REJECTED,
    TYPICAL,
    UNSURE,
    are_same_classes,
    is_missing,
    is_picked,
    labels_in_cell,
    reason_in,
)
from cliptune.data.labels.labels_file import journalled_sheet
from cliptune.data.labels.migrations import guess_by_ranks
from cliptune.data.names import label_key
from cliptune.data.pictures import Item
from cliptune.errors import CliptuneError, some_of
from cliptune.files import data_root, read_text
from cliptune.grouping import grouped
from cliptune.list_files import tidy
from cliptune.spreadsheet import unguarded

from .csv_files import Row
from .dialects import in_plain_form
from .sheets import (
    CLASS_HEADINGS,
    NUMBER,
    PATH_HEADINGS,
    NoList,
    Sheet,
    columns_named,
    read_sheet,
)

logger = logging.getLogger(__name__)

SPLIT_HEADINGS = ("split", "set|subset")
# These name the split only where every cell does.
OTHER_SPLIT_HEADINGS = ("dataset|datasplit|partition|usage|phase|stage|fold|mode|type",)
BOOKKEEPING = re.compile(
    r"|id|index|unnamed\d+|k?fold|annotationid|annotator|createdat|updatedat|leadtime|agreement"
)
DESCRIPTION = re.compile(
    r"text|caption|prompt|description|(note|comment|remark)s?|width|height|size|date|url|licen[cs]e"
)
OUR_BOOKKEEPING = "guess|status|checksum|revision"
OUR_HEADINGS = {"prediction", "predictionname", "familiarity", "classifier", "top1"}
YES = re.compile(r"1([.,]0+)?(e\+0+)?|true|y(es)?|x", re.IGNORECASE)
NO = re.compile(r"|0([.,]0+)?(e\+0+)?|false|no?", re.IGNORECASE)
CODE = re.compile("[A-Z]{2,3}")
MIN_FLAG_SHARE = 0.75


class Reading(NamedTuple):
    """What the user has said of how to read their labels."""

    classes: Sequence[str] = ()  # They tell which folders or columns have the labels.
    literal: bool = False  # Keep every row and know fewer headings, as the first releases did.
    multi_label: bool = False


class Manifest:
    """`split` is the one that the table is for. `sheet` has its rows, if it is no plain table."""

    def __init__(
        self, file: Path, reading: Reading, split: Split | None = None, sheet: Sheet | None = None
    ) -> None:
        self._pictures = PictureIndex(file.parent)
        sheet = sheet or journalled_sheet(file) or read_sheet(file, self._pictures)
        self._sheet = sheet if reading.literal else in_plain_form(sheet)
        self.file, _, self._headings, self._rows, vouched = self._sheet
        self._vouched = set(map(label_key, (*vouched, *reading.classes)))
        self._classes = set(map(label_key, reading.classes))
        _, self._literal, self._multi_label = reading
        self._split = split or split_in(file.stem) or "train"
        self.is_ours = not OUR_HEADINGS.isdisjoint(self._headings)
        self.names_its_classes = bool(columns_named(CLASS_HEADINGS, self._headings))
        self._used: set[int] = set()

    def listed(self) -> list[Listed]:
        """With the pictures that have no label yet."""
        if (at_path := self._column("path", PATH_HEADINGS)) is None or not self._rows:
            raise NoList(f"{self.file} lists no images. It needs a row for each, with its `path`.")
        at_split, at_group = self._split_column(), self._column("group", ("group",))
        paths = self._locate(at_path, at_split)
        self._rows = [row for row in self._rows if row.line in paths]
        was_picked = self._picker()
        labels_of = self._labeller(paths)
        listed: dict[Path, Listed] = {}
        repeated = []
        for row in self._rows:
            path, split = paths[row.line], self._split_of(row, at_split)
            group = "" if at_group is None else self._text(row, at_group)
            item = Item(path, labels_of(row), group, was_picked(row), *self._guess(row))
            if len(item.labels) > 1 and not self._multi_label:
                raise _several_labels(f"{row.where} gives one picture", item.labels)
            if path in listed:
                repeated += [row.line] * (listed[path][1].labels == item.labels)
                item = self._joined(listed[path], (split, item), row.where, row.cells[at_path])
            listed[path] = split, item
        if not any(item.labels for _, item in listed.values()):
            raise NoList(f"{self.file} gives no picture a class. Fill in a column `class`.")
        self._report(repeated)
        return list(listed.values())

    def _joined(self, earlier: Listed, later: Listed, where: str, name: str) -> Item[str]:
        """Of two rows for one picture."""
        (split, first), (later_split, second) = earlier, later
        if (split, first.group) != (later_split, second.group):
            raise CliptuneError(
                f"{where}: {name} is listed before with another split or group. Keep one of the "
                "rows."
            )
        labels = {label_key(label): label for label in (*second.labels, *first.labels)}
        if len(labels) > 1 and not self._multi_label:
            both = first.labels + second.labels
            raise _several_labels(f"{where}: {name} is listed before, and so has", both)
        return first._replace(labels=tuple(labels.values()))

    def _picker(self) -> Callable[[Row], bool]:
        """Whether a row's picture was picked, and not drawn at random."""
        for at in columns_named((REASON,), self._headings):
            reasons = {cell.lower() for cell in self._cells(at)}
            if GUESS in self._headings or reasons <= {TYPICAL, UNSURE, ODD, RANDOM, CHOSEN, ""}:
                self._used.update([at, *columns_named((OUR_BOOKKEEPING,), self._headings)])
                return lambda row: is_picked(reason_in(self._by_heading(row)))
        picked = _recorded_picks(self.file.parent) if self.is_ours else set()
        has_lost_reasons = GUESS in self._headings and not self.is_ours
        return lambda row: has_lost_reasons or not picked.isdisjoint(row.cells)

    def _guess(self, row: Row) -> tuple[tuple[str, ...] | None, bool]:
        """And whether the row is an answer of `predict` that nobody has corrected."""
        cells = self._by_heading(row)
        is_answer = bool(cells.get("classifier", cells.get("top1")))
        guess = cells.get(GUESS) or (guess_by_ranks(cells) if is_answer else "")
        is_own = is_answer and are_same_classes(guess, cells.get("class", ""))
        return labels_in_cell(tidy(unguarded(guess)), self._vouched), is_own

    def _by_heading(self, row: Row) -> dict[str, str]:
        return dict(zip(self._headings, row.cells, strict=False))

    def _report(self, repeated: list[int]) -> None:
        logger.info("Reading the list of images in %s", self.file)
        if unused := [h for at, h in enumerate(self._headings) if h and at not in self._used]:
            logger.info("Columns that are not used: %s.", some_of(dict.fromkeys(unused)))
        if repeated:
            logger.warning("Lines that repeat an earlier one count once: %s.", some_of(repeated))

    def _column(self, what: str, patterns: tuple[str, ...]) -> int | None:
        if len(found := columns_named(patterns, self._headings)) > 1:
            raise CliptuneError(self._could_be_any(what, found))
        self._used.update(found)
        return found[0] if found else None

    def _could_be_any(self, what: str, columns: list[int]) -> str:
        titles = some_of([self._sheet.titles[at].strip() for at in columns])
        return (
            f"In {self.file}, the {what} could be any of the columns {titles}. Name just one "
            f"`{what}`."
        )

    def _cells(self, column: int) -> set[str]:
        cells = {row.cells[column] for row in self._rows}
        return {"" if is_missing(cell, self._vouched) else cell for cell in cells}

    def _text(self, row: Row, column: int, clean: Callable[[str], str] = tidy) -> str:
        if "\n" in (cell := row.cells[column]):
            raise CliptuneError(f"{row.where}: a cell runs on into the next row. Check the quotes.")
        is_guarded = (self.is_ours or GUESS in self._headings) and not self._literal
        return clean(unguarded(cell) if is_guarded else cell)

    def _split_column(self) -> int | None:
        if (column := self._column("split", SPLIT_HEADINGS)) is not None or self._literal:
            return column
        for column in columns_named(OTHER_SPLIT_HEADINGS, self._headings):
            if all(split_in(cell) and not stem_of(cell) for cell in self._cells(column)):
                self._used.add(column)
                return column
        return None

    def _split_of(self, row: Row, column: int | None) -> Split | None:
        if column is None:
            return None
        if not (cell := self._text(row, column)):
            raise CliptuneError(f"{row.where}: the split is empty. Fill it in or remove the row.")
        if not (split := split_in(cell)) or stem_of(cell) in ("no", "not", "non"):
            raise CliptuneError(f"{row.where}: the split {cell!r} is not train, val or test.")
        return split

    def _locate(self, at_path: int, at_split: int | None) -> dict[int, Path]:
        """Each line's picture. Names are searched for only if no path is right as it stands:
        otherwise a missing picture would be replaced by another of its name.
        """
        folder = self.file.parent
        typed = {row.line: self._text(row, at_path, str) for row in self._rows}
        if any(
            checksums := [checksum_in(self._by_heading(r).get(CHECKSUM, "")) for r in self._rows]
        ):
            return self._followed(typed, checksums)
        for base in (*_recorded_roots(folder), folder) if self.is_ours else (folder,):
            paths = {line: from_folder(locate(cell, base), folder) for line, cell in typed.items()}
            if any(map(is_file, paths.values())):
                for row in self._rows:
                    _check_is_picture(row, typed[row.line], paths[row.line])
                return paths
        at_class = columns_named(CLASS_HEADINGS, self._headings)[:1]
        found = {}
        for row in self._rows:
            split = (at_split is not None and split_in(row.cells[at_split])) or self._split
            labels = [row.cells[at] for at in at_class]
            if path := self._pictures.search(typed[row.line], row.where, split, *labels):
                found[row.line] = path
        if not found:
            raise NoList(
                f"None of the images in {self.file} exists; the first would be "
                f"{next(iter(paths.values()))}, or have that name in a folder below. Paths start "
                "from the file's own folder, or are absolute."
            )
        if lost := [f"{typed[line]!r} (line {line})" for line in typed if line not in found]:
            logger.warning("No picture below %s has the name of %s.", folder, some_of(lost))
        return found

    def _followed(self, typed: dict[int, str], checksums: list[str]) -> dict[int, Path]:
        """In a file of ours, a row belongs to the content that it was written for."""
        folder = self.file.parent
        paths = [locate(cell, folder) for cell in typed.values()]
        found = follow(list(zip(paths, checksums, strict=True)), folder)
        for row, path, checksum in zip(self._rows, paths, checksums, strict=True):
            if not checksum:
                _check_is_picture(row, typed[row.line], path)
        lost = [cell for cell, path in zip(typed.values(), found, strict=True) if not path]
        problem = (
            f"These pictures of {self.file} are gone, or their content has changed: "
            f"{some_of(lost)}. Correct a row's path; or empty its checksum, to give its label to "
            "the file that has the name now."
        )
        if not any(found):
            raise NoList(problem)
        if lost:
            logger.warning("%s Until then they are left out.", problem)
        return {
            at: from_folder(path, folder) for at, path in zip(typed, found, strict=True) if path
        }

    def _labeller(self, paths: dict[int, Path]) -> Callable[[Row], tuple[str, ...]]:
        """From a column of classes, or from a column of 0 and 1 for each class."""
        named = columns_named(CLASS_HEADINGS, self._headings)
        free = [
            at
            for at, heading in enumerate(self._headings)
            if at not in self._used and not BOOKKEEPING.fullmatch(heading)
        ]
        others = [at for at in free if not DESCRIPTION.fullmatch(self._headings[at])]
        if flags := self._flag_columns(free, others):
            self._used.update(flags)
            rest = [self._sheet.titles[at].strip() for at in others if at not in flags]
            if rest and not self._classes:
                logger.warning(
                    "Columns that are no class, as they hold more than 0 and 1: %s.", some_of(rest)
                )
            return lambda row: self._flagged(row, flags)
        column = self._class_column(named, others)
        self._used.add(column)
        self._vouch_for_words(column, paths)
        ranks = columns_named((r"top\d+",), self._headings)
        is_a_class = self._literal or any(REJECTED in self._cells(at) for at in ranks)
        none = REJECTED if self._is_label_file and not is_a_class else ""
        return lambda row: (
            () if none and label_key(row.cells[column]) == none else self._labels(row, column)
        )

    def _vouch_for_words(self, column: int, paths: dict[int, Path]) -> None:
        """A word for "missing" is a class if a classifier has it, if its pictures' folder has that
        name, or if it is one of several codes, as NA is beside EU and SA.
        """
        ours = columns_named((r"top\d+|labelname|predictionname",), self._headings) * self.is_ours
        self._vouched |= {label_key(row.cells[at]) for at in ours for row in self._rows}
        rows = grouped(self._rows, lambda row: row.cells[column])
        others = [cell for cell in rows if cell and not MISSING.fullmatch(cell)]
        for word in () if self._literal else filter(MISSING.fullmatch, rows):
            if {paths[row.line].parent.name for row in rows[word]} == {word}:
                self._vouched.add(label_key(word))
            elif label_key(word) in self._vouched or not word.isalpha() or word == "NaN":
                continue
            elif not self._classes and others and all(map(CODE.fullmatch, (word, *others))):
                self._vouched.add(label_key(word))
                logger.warning(
                    "In %s, %s is taken as a class, like %s. Empty its cells if it is none.",
                    *(self.file, word, some_of(others)),
                )
            else:
                logger.warning(
                    "In %s, %s is taken to mean no label, in %d of the rows. If it is a class, "
                    "list all the classes with --classes.",
                    *(self.file, word, len(rows[word])),
                )

    @property
    def _is_label_file(self) -> bool:
        return "class" in self._headings and (self.is_ours or "probability" in self._headings)

    def _class_column(self, named: list[int], others: list[int]) -> int:
        if "labelname" in self._headings and self.is_ours and "class" not in self._headings:
            return self._headings.index("labelname")
        if len(named) != 1 or not columns_named(CLASS_HEADINGS[:1], self._headings):
            fitting = [at for at in others if self._classes & set(map(label_key, self._cells(at)))]
            named = named if set(named) & set(fitting) and len(fitting) > 1 else fitting or named
        columns = named or others
        # A class's number often stands beside its name.
        in_words = [at for at in columns if not all(map(NUMBER.fullmatch, self._cells(at) - {""}))]
        if len(columns) > 1 and not named:  # Whole numbers may as well be the classes.
            in_words = in_words and [at for at in others if not self._is_measure(at)]
        columns = in_words or columns
        if not named and all(map(self._is_measure, columns)):
            raise NoList(f"{self.file} has no column of classes. Add one, and name it `class`.")
        if len(columns) > 1:
            raise UnclearClasses(self._could_be_any("class", columns))
        return columns[0]

    def _flag_columns(self, free: list[int], others: list[int]) -> list[int]:
        """Those of 0 and 1, if each is a class. One may be called `text`, or even `target`."""

        if columns_named(CLASS_HEADINGS[:2], self._headings):
            return []
        flags = []
        for at in free:
            cells = [row.cells[at] for row in self._rows]
            share = sum(map(_is_flag, cells)) / len(cells)
            # A stray value is named later, and does not make it a column of another kind.
            if share >= (MIN_FLAG_SHARE if at in others else 1):
                flags.append(at)
        named = [at for at in flags if label_key(self._sheet.titles[at]) in self._classes]
        if len(named) > 1 and not set(others) <= set(flags):
            return named
        is_clear = set(others) <= set(flags) or (self._multi_label and not self.names_its_classes)
        if len(flags) < 2 or not is_clear:
            return []
        is_one_hot = self._multi_label or all(len(_raised(row, flags)) == 1 for row in self._rows)
        return flags if is_one_hot or not self.names_its_classes else []

    def _is_measure(self, column: int) -> bool:
        cells = self._cells(column) - {""}
        are_whole = (label_key(cell).lstrip("-").isdecimal() for cell in cells)
        return all(map(NUMBER.fullmatch, cells)) and not (cells and all(are_whole))

    def _labels(self, row: Row, column: int) -> tuple[str, ...]:
        label = self._text(row, column)
        if self._literal:
            return (label,) if label else ()
        if not label and self._multi_label and self._is_label_file:
            return (NO_CLASS,)
        labels = labels_in_cell(label, self._vouched)
        return () if labels is None else labels or (NO_CLASS,) * self._multi_label

    def _flagged(self, row: Row, columns: list[int]) -> tuple[str, ...]:
        """A row of zeros says that the picture has none, and a row of blanks says nothing."""
        if strays := [row.cells[at] for at in columns if not _is_flag(row.cells[at])]:
            raise CliptuneError(f"{row.where}: {strays[0]!r} is neither 0 nor 1. Correct it.")
        labels = tuple(tidy(self._sheet.titles[at]) for at in _raised(row, columns))
        if any(re.fullmatch("unlabel+ed", label_key(label)) for label in labels):  # Roboflow's.
            return ()
        if labels or all(is_missing(row.cells[at]) for at in columns):
            return labels
        if not self._multi_label and self._split != "test":  # There it may hide the label.
            raise CliptuneError(
                f"{row.where} has 0 for every class. If the picture has no label yet, empty those "
                "cells. If it shows none of the classes, use `fit --multi-label`."
            )
        return (NO_CLASS,) * self._multi_label


def _check_is_picture(row: Row, typed: str, path: Path) -> None:
    if not typed:
        raise CliptuneError(f"{row.where}: the path is empty. Fill it in or remove the row.")
    if not (is_named_as_image(typed) or is_file(path)):
        raise CliptuneError(
            f"{row.where}: {typed!r} is not an image's path. Correct it or remove the row."
        )


def _is_flag(cell: str) -> bool:
    return bool(YES.fullmatch(cell) or NO.fullmatch(cell) or is_missing(cell))


def _raised(row: Row, flags: list[int]) -> list[int]:
    return [at for at in flags if YES.fullmatch(row.cells[at])]


def _several_labels(subject: str, labels: Sequence[str]) -> CliptuneError:
    return CliptuneError(
        f"{subject} several classes: {some_of(labels)}. Keep one, or use `fit --multi-label`."
    )


def _recorded_picks(folder: Path) -> set[str]:
    """The paths of a fit's picked pictures, as its predictions have them."""
    with suppress(CliptuneError, ValueError, LookupError, TypeError):
        examples = json.loads(read_text(folder / "results.json"))["examples"]
        return {one["path"] for one in examples if one["picked"]}
    return set()


def _recorded_roots(folder: Path) -> list[Path]:
    """Where the pictures of a fit or of a run lay: its predictions' paths start from there."""
    roots = []
    with suppress(CliptuneError, ValueError, LookupError, TypeError):
        roots.append(Path(json.loads(read_text(folder / "results.json"))["root"]))
    with suppress(CliptuneError, LookupError):  # The first release's results do not say.
        roots.append(data_root(read_config(folder / "config.yaml")["DATASET.ROOT"]))
    return [(root.parent if root.is_file() else root).absolute() for root in roots]
