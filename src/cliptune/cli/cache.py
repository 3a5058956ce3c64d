"""List or clear the image features that test-time methods keep on disk."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")


def run(args: Namespace) -> None:
    from datetime import datetime

    from cliptune.features.store import FeatureStore

    cache = FeatureStore(limit_bytes=0)
    entries = cache.entries()
    contents = f"{len(entries):,} images, {sum(size for _, size, _ in entries) / 1e6:,.1f} MB"
    if args.action == "clear":
        cache.shrink_to(0)
        print(f"Removed the features of {contents}, from {cache.folder}.")
        return
    print(f"{cache.folder}: {contents}")
    if entries:
        oldest, newest = (datetime.fromtimestamp(entries[end][0]) for end in (0, -1))
        print(f"Last used between {oldest:%Y-%m-%d %H:%M} and {newest:%Y-%m-%d %H:%M}")
