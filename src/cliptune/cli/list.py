"""Show the trainers, datasets, backbones and protocols."""

from argparse import ArgumentParser, Namespace

from cliptune.config_files import bundled_names
from cliptune.report.table import table

from .data import dataset_configs


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=KINDS, help="default: all")


def run(args: Namespace) -> None:
    print("\n\n".join(KINDS[kind]() for kind in ([args.kind] if args.kind else KINDS)))


def _trainers() -> str:
    from cliptune.engine import TRAINER_REGISTRY

    names = TRAINER_REGISTRY.registered_names()
    summaries = [(TRAINER_REGISTRY.get(name).__doc__ or "").partition("\n")[0] for name in names]
    return table(["Trainer", "What it does"], zip(names, summaries, strict=True))


def _datasets() -> str:
    return table(["Dataset", "--dataset-config-file"], dataset_configs().items())


def _backbones() -> str:
    from cliptune.backbone.names import BACKBONE_NAMES, OTHER_BACKBONES

    others = [f"or {OTHER_BACKBONES}", "for MEMO also torchvision/NAME or timm/NAME"]
    return "\n".join([table(["Backbone"], [[name] for name in BACKBONE_NAMES]), *others])


def _protocols() -> str:
    return table(["Protocol"], [[name] for name in bundled_names("protocols")])


KINDS = {
    "trainers": _trainers,
    "datasets": _datasets,
    "backbones": _backbones,
    "protocols": _protocols,
}
