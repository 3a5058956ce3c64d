"""Show the trainers, datasets, backbones and protocols."""

from argparse import ArgumentParser, Namespace

KINDS = ("trainers", "datasets", "backbones", "protocols")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=KINDS, help="default: all")


def run(args: Namespace) -> None:
    sections = dict(zip(KINDS, (_trainers, _datasets, _backbones, _protocols), strict=True))
    print("\n\n".join(sections[kind]() for kind in ([args.kind] if args.kind else KINDS)))


def _trainers() -> str:
    from cliptune.engine import TRAINER_REGISTRY

    from .table import table

    names = TRAINER_REGISTRY.registered_names()
    summaries = [(TRAINER_REGISTRY.get(name).__doc__ or "").partition("\n")[0] for name in names]
    return table(["Trainer", "What it does"], zip(names, summaries, strict=True))


def _datasets() -> str:
    from cliptune.config_files import read_config
    from cliptune.engine import DATASET_REGISTRY
    from cliptune.files import configs_dir

    from .table import table

    files = (configs_dir() / "datasets").glob("*.yaml")
    configs = {read_config(file).get("DATASET.NAME"): file.stem for file in files}
    rows = [(name, configs.get(name, "")) for name in DATASET_REGISTRY.registered_names()]
    return table(["Dataset", "--dataset-config-file"], rows)


def _backbones() -> str:
    from cliptune.backbone.loading import BACKBONE_NAMES, OTHER_BACKBONES

    from .table import table

    others = [f"or {OTHER_BACKBONES}", "for MEMO also torchvision/NAME or timm/NAME"]
    return "\n".join([table(["Backbone"], [[name] for name in BACKBONE_NAMES]), *others])


def _protocols() -> str:
    from cliptune.protocols import protocol_names

    from .table import table

    return table(["Protocol"], [[name] for name in protocol_names()])
