"""FGVC-Aircraft (Maji et al. 2013), by variant. It comes with its own split."""

from cliptune.data.base import Datum, Split
from cliptune.data.benchmarks.benchmark import Benchmark
from cliptune.data.benchmarks.sources import Origin, Size, mirror
from cliptune.engine import DATASET_REGISTRY
from cliptune.errors import CliptuneError
from cliptune.files import read_text


@DATASET_REGISTRY.register()
class FGVCAircraft(Benchmark):
    template = "a photo of a {}, a type of aircraft."
    places = ("fgvc_aircraft",)
    size = Size(classes=100, train=3_334, val=3_333, test=3_333)
    gigabytes = 2.8
    sources = (
        Origin(
            "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz"
        ),
        mirror("fgvc_aircraft.zip"),
    )
    marker = "variants.txt"

    def read_classnames(self) -> list[str]:
        return self._lines("variants.txt")

    def read_split(self, split: Split) -> list[Datum]:
        labels = {name: label for label, name in enumerate(self.read_classnames())}
        file, data = f"images_variant_{split}.txt", []
        for line in self._lines(file):
            image, _, name = line.partition(" ")
            if name not in labels:
                raise CliptuneError(
                    f"In {self.folder / file}, {line!r} is not an image's id, a space and a name "
                    "from variants.txt. Restore both files from the archive."
                )
            data.append(Datum(f"{self.folder}/images/{image}.jpg", labels[name], classname=name))
        return data

    def _lines(self, name: str) -> list[str]:
        if not (file := self.folder / name).is_file():
            raise CliptuneError(
                f"{file} is missing. {self.folder} should be the archive's `data` folder, renamed."
            )
        return [" ".join(line.split()) for line in read_text(file).splitlines() if line.strip()]
