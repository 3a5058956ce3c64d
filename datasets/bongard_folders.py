"""Bongard problems of one's own, or Bongard-RWR's: --root holds PROBLEM/SIDE/picture."""

from pathlib import Path
from typing import Any

from cliptune.data.base import DatasetBase, Datum, Split
from cliptune.data.benchmarks.bongard import SIDES, BongardQuery, BongardTask
from cliptune.data.benchmarks.drawn_tasks import bongard_image
from cliptune.data.folders.listing import find_images, subfolders
from cliptune.data.viewing import scale_of
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError, some_of

SIDE_NAMES = (("left", "right"), ("positive", "negative"))


@DATASET_REGISTRY.register()
class BongardFolders(DatasetBase):
    """Every picture is a query in turn, together with one of the other side.

    If it went alone, its side would be the smaller among the supports, which gives the answer away.
    The tasks have the first pair of every problem, then the second, and so on.
    """

    can_train = False

    def __init__(self, cfg: Any, training: bool | None = None) -> None:
        self._count = getattr(cfg.DATASET, "BONGARD_TASKS", 0) or None
        if getattr(cfg.DATASET, "SUBSAMPLE_CLASSES", "all") != "all":
            raise CliptuneError("A problem has no base or new classes. Set SUBSAMPLE_CLASSES all.")
        super().__init__(cfg, training)

    def find_root(self, given: str) -> Path:
        if not given:
            raise CliptuneError(self.test_advice())
        self.folder = super().find_root(given)
        return self.folder

    def read_classnames(self) -> list[str]:
        return list(SIDES)

    def read_split(self, split: Split) -> list[BongardQuery]:
        if split != "test":
            return []
        problems = {folder.name: self._sides(folder) for folder in subfolders(self.root)}
        self.scale = scale_of(path for sides in problems.values() for one in sides for path in one)
        turns = sorted(
            (turn, name) for name, sides in problems.items() for turn in range(max(map(len, sides)))
        )
        return [
            query
            for turn, name in turns[: self._count]
            for query in self._task(name, problems[name], turn)
        ]

    def test_advice(self) -> str:
        names = ", or ".join(" and ".join(pair) for pair in SIDE_NAMES)
        return f"Give --root a folder with a folder for each problem, which holds two: {names}."

    def _sides(self, problem: Path) -> list[list[Path]]:
        """Pictures that lie beside the sides, such as Bongard-RWR's collages, are no part of it."""
        folders = subfolders(problem)
        names = sorted(folder.name.lower() for folder in folders)
        if not (pair := next((one for one in SIDE_NAMES if sorted(one) == names), None)):
            found = f"the folders {some_of(names)}" if names else "no folders"
            raise CliptuneError(f"{problem} holds {found}. {self.test_advice()}")
        folders.sort(key=lambda folder: pair.index(folder.name.lower()))
        sides = [find_images(folder) for folder in folders]
        if min(map(len, sides)) < 2:
            raise CliptuneError(f"Each side of {problem} needs two or more pictures. Add some.")
        return sides

    def _task(self, name: str, sides: list[list[Path]], turn: int) -> list[BongardQuery]:
        """A shorter side gives up a picture in every turn too, but is asked about each once."""
        supports = [[bongard_image(self, Datum(str(path), 0)) for path in side] for side in sides]
        left_out = [side.pop(turn % len(side)) for side in supports]
        task = BongardTask(f"{name}[{turn}]", *map(tuple, supports))
        return [task.ask(one, at) for at, one in enumerate(left_out) if turn < len(sides[at])]
