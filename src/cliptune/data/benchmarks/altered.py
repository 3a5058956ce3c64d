"""Pictures that are changed as they are read, so that any dataset can be shifted without a copy."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from cliptune.data.base import DatasetBase, Datum
from cliptune.errors import CliptuneError

Alteration = Callable[[Image.Image], Image.Image]


@dataclass(frozen=True, kw_only=True)
class AlteredDatum(Datum):
    original: Datum
    alteration: Alteration


def altered(datum: Datum, alteration: Alteration, group: str | None = None) -> AlteredDatum:
    """`group` replaces the picture's own."""
    if type(datum) not in (Datum, AlteredDatum):
        raise CliptuneError("DATASET.CUE and DATASET.CORRUPTION need a dataset of single pictures.")
    fields = datum.impath, datum.label, datum.domain, datum.classname, group or datum.group
    return AlteredDatum(*fields, original=datum, alteration=alteration)


def replace_split(dataset: DatasetBase, split: str, data: list[AlteredDatum]) -> None:
    """From now on the dataset has these as that split, and alters them when it reads them."""
    read = dataset.read

    def read_altered(datum: Datum) -> Image.Image:
        if isinstance(datum, AlteredDatum):
            return datum.alteration(read_altered(datum.original))
        return read(datum)

    vars(dataset).update({split: data, "read": read_altered})
