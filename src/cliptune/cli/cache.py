"""List or clear the features of pictures and prompts that are kept on disk."""

import shutil
from argparse import ArgumentParser, Namespace
from collections import Counter


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=("list", "clear"), default="list", help="default: list"
    )


def run(args: Namespace) -> None:
    from cliptune.data.folders.archives import archives_dir
    from cliptune.features.store import FeatureStore

    store = FeatureStore(limit_bytes=0)
    sizes = Counter(size for _, size, _ in store.entries())
    contents = f"{sizes.total():,} features in {sum(sizes.elements()) / 1e6:,.1f} MB"
    if args.action == "clear" and sizes:
        store.shrink_to(0)
    if args.action == "clear":
        shutil.rmtree(archives_dir(), ignore_errors=True)
    place = f"from {store.folder}" if args.action == "clear" else f"in {store.folder}"
    print(f"{'Removed' if args.action == 'clear' else 'There are'} {contents}, {place}.")
