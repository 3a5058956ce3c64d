"""List the datasets, download them, or check their files."""

import argparse
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cliptune.config_files import read_config
from cliptune.errors import CliptuneError, unknown_name
from cliptune.files import configs_dir, data_root
from cliptune.report.table import table

MAX_EXTRAS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "download", "check"), help="what to do")
    parser.add_argument(
        "datasets",
        nargs="*",
        metavar="DATASET",
        help="as in `cliptune data list`, or `folder` for your own; by default, list shows all "
        "and check takes all that are present",
    )
    parser.add_argument("--root", default="", help="the data root (default: $DATA, else ./data)")
    parser.add_argument("--quick", action="store_true", help="check without decoding the images")
    parser.add_argument("--all-extras", action="store_true", help="name every unlisted image")


def run(args: argparse.Namespace) -> int:
    from cliptune.data.benchmarks.benchmark import Benchmark
    from cliptune.engine import DATASET_REGISTRY

    names = sorted((stem or name, name) for name, stem in dataset_configs().items())
    known: dict[str, Any] = {stem: DATASET_REGISTRY.get(name) for stem, name in names}
    public = {name: cls for name, cls in known.items() if issubclass(cls, Benchmark)}
    chosen = dict(_choose(name, known) for name in args.datasets)
    root = data_root(args.root).absolute()
    if args.action == "check":
        chosen = chosen or {name: cls for name, cls in public.items() if cls.locate(root)}
        if not chosen:
            raise CliptuneError(
                f"There is no dataset in {root}. Correct --root or $DATA; for your own images, run "
                "`cliptune data check folder --root DIR`."
            )
        return max([_check(name, cls, args) for name, cls in chosen.items()])
    if private := sorted(chosen.keys() - public.keys()):
        raise CliptuneError(
            f"{private[0]} is not a public dataset; `cliptune data list` has those."
        )
    if args.action == "list":
        _list(chosen or public, root)
        return 0
    if not chosen:
        raise CliptuneError(f"Name the datasets to download. Choose from: {', '.join(public)}.")
    for name, cls in chosen.items():
        cls.download(root)
        print(f"{name} is in {cls.locate(root)}")
    return 0


def dataset_configs() -> dict[str, str]:
    """Each registered dataset's bundled config file, by name; "" if it has none."""
    from cliptune.engine import DATASET_REGISTRY

    files = (configs_dir() / "datasets").glob("*.yaml")
    stems = {read_config(file).get("DATASET.NAME"): file.stem for file in files}
    return {name: stems.get(name, "") for name in DATASET_REGISTRY.registered_names()}


def _choose(typed: str, known: dict[str, Any]) -> tuple[str, Any]:
    for name, cls in known.items():
        if typed.lower().replace("-", "_") in (name.lower(), cls.__name__.lower()):
            return name, cls
    raise unknown_name("dataset", typed, known)


def _list(datasets: dict[str, Any], root: Path) -> None:
    rows = []
    for name, cls in datasets.items():
        folder, lacking = cls.locate(root), next(cls.missing(root), None)
        if folder is None:
            status = "missing" if cls.sources else f"missing; register at {cls.homepage}"
        else:
            status = f"in {folder.relative_to(root)}" + (
                f"; lacks {lacking.what}" if lacking else ""
            )
        sizes = f"{cls.size.classes:,}", f"{cls.size.test:,}", f"{cls.gigabytes:.1f}"
        rows.append((name, *sizes, status))
    print(table(("dataset", "classes", "test images", "GB", f"under {root}"), rows))


def _check(name: str, cls: Any, args: argparse.Namespace) -> int:
    """Prints the findings. Returns the exit status, which extra files do not affect."""
    from cliptune.data.benchmarks.benchmark import Benchmark
    from cliptune.data.benchmarks.check import check

    root = data_root(args.root).absolute()
    options = SimpleNamespace(ROOT=args.root, NUM_SHOTS=-1)
    try:
        if issubclass(cls, Benchmark):  # Building it would start a download.
            for download in cls.missing(root):
                if not download.optional:
                    raise cls.absent(download, root)
        dataset = cls(SimpleNamespace(SEED=1, DATASET=options), training=False)
        found = check(dataset, decode=not args.quick)
    except CliptuneError as error:
        print(f"{name}: {error}")
        return 1
    unreadable = "none decoded" if args.quick else f"{len(found.unreadable):,} unreadable"
    print(
        f"{name}: {found.listed:,} images listed, {len(found.missing):,} missing, {unreadable}, "
        f"{len(found.extra):,} extra"
    )
    extras = found.extra if args.all_extras else found.extra[:MAX_EXTRAS_SHOWN]
    kinds = {"note": dataset.notes, "missing": found.missing, "unreadable": found.unreadable}
    for kind, lines in {**kinds, "extra": extras}.items():
        for line in lines:
            print(f"  {kind}: {line}".encode(errors="backslashreplace").decode())
    if len(extras) < len(found.extra):
        print(
            f"  and {len(found.extra) - len(extras):,} more extra images (--all-extras names them)"
        )
    return int(bool(found.missing or found.unreadable))
