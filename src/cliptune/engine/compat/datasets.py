"""What a dataset that was written for Dassl builds on."""

import io
import pickle
import random
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import IO, Any

from cliptune.errors import CliptuneError, unknown_name
from cliptune.grouping import grouped


class Datum:
    """The attributes have the names that Dassl's pickles hold."""

    impath, label = property(attrgetter("_impath")), property(attrgetter("_label"))
    domain, classname = property(attrgetter("_domain")), property(attrgetter("_classname"))

    def __init__(self, impath: str = "", label: int = 0, domain: int = 0, classname: str = ""):
        self._impath, self._label, self._domain, self._classname = impath, label, domain, classname


class DatasetBase:
    dataset_dir = ""
    domains: Sequence[str] = ()

    train_x, train_u = property(attrgetter("_train_x")), property(attrgetter("_train_u"))
    val, test = property(attrgetter("_val")), property(attrgetter("_test"))
    lab2cname, classnames = property(attrgetter("_lab2cname")), property(attrgetter("_classnames"))
    num_classes = property(attrgetter("_num_classes"))

    def __init__(self, train_x: Any = None, train_u: Any = None, val: Any = None, test: Any = None):
        self._train_x, self._train_u, self._val, self._test = train_x, train_u, val, test
        self._lab2cname = dict(sorted((datum.label, datum.classname) for datum in train_x))
        self._classnames = list(self._lab2cname.values())
        self._num_classes = max(self._lab2cname) + 1

    def generate_fewshot_dataset(
        self, *data_sources: Any, num_shots: int = -1, repeat: bool = False
    ) -> Any:
        def draw(items: list[Datum]) -> list[Datum]:
            if len(items) >= num_shots:
                return random.sample(items, num_shots)
            return random.choices(items, k=num_shots) if repeat else items

        drawn = [
            [one for items in self.split_dataset_by_label(data).values() for one in draw(items)]
            if num_shots > 0
            else data
            for data in data_sources
        ]
        return drawn[0] if len(drawn) == 1 else drawn

    def split_dataset_by_label(self, data_source: Sequence[Datum]) -> dict[int, list[Datum]]:
        return grouped(data_source, attrgetter("label"))

    def split_dataset_by_domain(self, data_source: Sequence[Datum]) -> dict[int, list[Datum]]:
        return grouped(data_source, attrgetter("domain"))

    def check_input_domains(self, source_domains: Any, target_domains: Any) -> None:
        if not (source_domains and target_domains):
            raise CliptuneError(f"{type(self).__name__} needs --target-domains.")
        self.is_input_domain_valid([*source_domains, *target_domains])

    def is_input_domain_valid(self, input_domains: Sequence[str]) -> None:
        if wrong := [name for name in input_domains if name not in self.domains]:
            raise unknown_name("domain", wrong[0], self.domains)

    def download_data(self, url: str, dst: str, from_gdrive: bool = True) -> None:
        raise CliptuneError(f"Cannot find {self.dataset_dir}. Correct --root, or unpack {url}.")


class _CacheReader(pickle.Unpickler):
    """Such datasets keep their lists in pickles. Reading one runs no code from it."""

    def find_class(self, module: str, name: str) -> Any:
        known = {kind.__name__: kind for kind in (Datum, OrderedDict, defaultdict, list, dict)}
        if name not in known:
            raise CliptuneError(f"A dataset's pickle holds a {module}.{name}. Delete that cache.")
        return known[name]


def open_without_caching(file: Any, mode: str = "r", *rest: Any, **named: Any) -> IO[Any]:
    """A pickle of our `Datum` would be left in the data folder for Dassl to fail on."""
    if mode == "wb" and str(file).endswith(".pkl"):
        return io.BytesIO()
    return open(file, mode, *rest, **named)  # noqa: PTH123


safe_pickle = SimpleNamespace(**vars(pickle) | {"load": lambda file: _CacheReader(file).load()})
