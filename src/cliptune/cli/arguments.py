"""Arguments that several commands take."""

import logging
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cliptune.errors import CliptuneError, unknown_name

if TYPE_CHECKING:
    from cliptune.classifier.model.base import Model
    from cliptune.classifier.model.config import ModelConfig
    from cliptune.classifier.model.goals import Goals
    from cliptune.data.classes import Classes
    from cliptune.heads.task import Task
    from cliptune.prompts.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

# The backbone for one's own pictures, where no classifier or prompt says another.
SIGLIP = "google/siglip-base-patch16-224"
NUMBER_FORMATS = ("fp32", "bf16", "fp16", "int8")
NOT_WITH_NORMAL = "encoder", "names", "templates", "linear", "methods", "pool", "unlabelled"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def share(text: str) -> float:
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        value = -1
    if not 0 <= value < 1:
        raise ArgumentTypeError(f"{text!r} is not a share such as 0.05, or 5%")
    return value


def add_classes(parser: ArgumentParser, default: str = "those of the learned prompt") -> None:
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="NAME",
        help=f"the class names, or a file that lists them (default: {default})",
    )
    parser.add_argument(
        "--names", metavar="FILE", help="JSON or CSV: the words to read for each label"
    )


def add_exclude(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATTERN",
        help="leave out these folders and files, such as old or '*_copy.jpg'",
    )


def add_backbone(parser: ArgumentParser) -> None:
    parser.add_argument("--backbone", help=f"the model: a name, folder or file (default: {SIGLIP})")


def add_task(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--multi-label", action="store_true", help="a picture may have several classes, or none"
    )


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        nargs=2,
        action="append",
        default=[],
        metavar=("OPTION", "VALUE"),
        help="one of the method's options or a config key, such as --set N_VIEWS 32",
    )


def add_templates(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--templates",
        nargs="+",
        metavar="TEXT",
        help='prompts with {} for the name, or a file of them (default: "a photo of a {}.")',
    )


def add_hardware(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=_device,
        default="auto",
        help="cpu, cuda, cuda:N or mps (default: CUDA if there is one)",
    )
    parser.add_argument(
        "--precision",
        type=_number_format,
        choices=NUMBER_FORMATS,
        help="the encoders' number format; all but fp32 are approximate (default: fp32)",
    )


def _number_format(text: str) -> str:
    if re.search(r"=|^[\d.]+%?$", text):
        raise ArgumentTypeError(f"it is the number format. For a goal, give --min-precision {text}")
    return text.lower()


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", text.lower()):
        raise ArgumentTypeError(f"{text!r} is not auto, cpu, cuda, cuda:N or mps")
    return text.lower()


def add_head_arguments(parser: ArgumentParser, default_classes: str) -> None:
    """What `head_config` reads."""
    add_classes(parser, default_classes)
    add_task(parser)
    parser.add_argument(
        "--normal", metavar="CLASS", help="learn what this class looks like, and flag all else"
    )
    add_backbone(parser)
    parser.add_argument(
        "--encoder",
        metavar="NAME",
        help="a second image encoder: timm/NAME, a model of transformers', or none (default: "
        "facebook/dinov2-small)",
    )
    parser.add_argument("--seed", type=int, help="decides every random draw (default: 1)")
    add_options(parser)


def typed_options(args: Namespace) -> dict[str, Any]:
    """Those of --set, and of the flags that stand for one."""
    flags = {"precision": "PREC", "encoder": "ENCODER", "templates": "TEMPLATES"}
    given = vars(args)
    return dict(args.set) | {name: given[flag] for flag, name in flags.items() if given.get(flag)}


def hardware_settings(args: Namespace) -> dict[str, str]:
    """--device and --precision as config keys, for the commands that make runs."""
    given = {"DEVICE": args.device, "MODEL.PREC": args.precision}
    return {key: value for key, value in given.items() if value not in (None, "auto")}


def add_goals(parser: ArgumentParser) -> None:
    """What `typed_goals` reads."""
    add, words = parser.add_argument, "set a class's threshold for this {}, such as defect=0.95"
    add(
        "--prior", help="the classes' shares: even (the default), labelled, pool, or a file of them"
    )
    for flag, measure in (("--recall", "recall"), ("--min-precision", "precision")):
        add(flag, type=_goal, action="append", metavar="CLASS=SHARE", help=words.format(measure))
    add(
        "--false-alarms",
        type=share,
        metavar="SHARE",
        help="with --normal: the share of normal pictures that may be flagged (default: 0.05)",
    )
    add(
        "--reject",
        type=share,
        metavar="SHARE",
        help='answer "unknown" below the familiarity that turns away this share of known pictures',
    )


def _goal(text: str) -> tuple[str, float]:
    """With no class, it is for every one."""
    label, _, value = text.rpartition("=")
    return label.strip(), share(value.strip())


def typed_goals(args: Namespace, config: "ModelConfig") -> "Goals":
    """Its own, with what the command line changes of them."""
    from cliptune.classifier.model.goals import PRIORS
    from cliptune.data.tables.shares import read_shares

    prior = args.prior and args.prior.lower().replace("labeled", "labelled")
    if prior not in (None, *PRIORS):
        if not (file := Path(args.prior).expanduser()).is_file():
            raise unknown_name(
                "prior", args.prior, PRIORS, "Or give a file with each class's share."
            )
        prior = read_shares(file)
    recall, precision = (one and dict(one) for one in (args.recall, args.min_precision))
    recall = recall if args.false_alarms is None else recall or {}
    goals = config.goals.changed(
        prior=prior, recall=recall, precision=precision, reject=args.reject
    )
    return goals.with_false_alarms(args.false_alarms, config.normal)


def with_goals(args: Namespace, config: "ModelConfig") -> "ModelConfig":
    """If they are new, it says what they come to."""
    decided = config.deciding(goals := typed_goals(args, config))
    if goals != config.goals and decided.summary:
        for line in (*decided.summary.thresholds, *decided.summary.remarks):
            logger.info("%s", line)
    return decided


def model_for(args: Namespace, config: "ModelConfig") -> "Model":
    """The commands keep features in the cache."""
    from cliptune.classifier.model.loading import build_model

    return build_model(config, args.device, uses_cache=True)


def add_what_a_prompt_knows(parser: ArgumentParser, without_prompt: str = "ViT-B/16") -> None:
    parser.add_argument(
        "--load-epoch", type=int, metavar="N", help="the epoch to load (default: best, else last)"
    )
    add_classes(parser)
    parser.add_argument(
        "--backbone",
        help=f"a name, folder or file (default: the learned prompt's, else {without_prompt})",
    )


def add_method_arguments(parser: ArgumentParser, without_prompt: str = "ViT-B/16") -> None:
    add_what_a_prompt_knows(parser, without_prompt)
    parser.add_argument("--prompt", metavar="PATH", help="a run folder or checkpoint to start from")
    parser.add_argument("--seed", type=int, help="decides the views (default: 1)")
    add_options(parser)
    add_hardware(parser)


def open_prompt(args: Namespace) -> "Checkpoint":
    from cliptune.prompts.checkpoints import open_checkpoint

    return open_checkpoint(args.prompt, args.load_epoch)


def backbone_name(args: Namespace, checkpoint: "Checkpoint | None", default: str = "") -> str:
    """The original code's files do not name theirs, and were not trained on SigLIP."""
    from cliptune.backbone import DEFAULT_BACKBONE

    stored = checkpoint and (checkpoint.metadata.get("backbone") or DEFAULT_BACKBONE)
    return args.backbone or stored or default or SIGLIP


def typed_labels(args: Namespace) -> list[str]:
    """Those of --classes, if any."""
    from cliptune.data import read_class_names
    from cliptune.data.classes import check_classnames

    match args.classes:
        case None:
            return []
        case [file]:
            return check_classnames(read_class_names(Path(file).expanduser()))
    return check_classnames(name.strip().removesuffix(",") for name in args.classes)


def classes_from(args: Namespace, checkpoint: "Checkpoint | None") -> "Classes":
    from cliptune.data.classes import Classes, check_classnames
    from cliptune.data.tables.names_file import read_names

    labels = typed_labels(args) or (checkpoint.labels if checkpoint else [])
    if not (labels or args.names):
        raise CliptuneError("Name the classes: --classes cat dog, or --classes FILE.")
    labels = labels or check_classnames(list(read_names(args.names)))
    return Classes.for_prompt(labels, args.names, checkpoint.metadata if checkpoint else {})


def config_from(args: Namespace, method: str, backbone: str = "") -> "ModelConfig":
    """The classifier that `add_method_arguments` describes. `backbone` replaces the default."""
    from cliptune.classifier.model.config import ModelConfig
    from cliptune.classifier.model.loading import with_its_prompt
    from cliptune.classifier.model.method import trainer_class

    checkpoint = open_prompt(args) if args.prompt else None
    classes, backbone = classes_from(args, checkpoint), backbone_name(args, checkpoint, backbone)
    if trainer_class(method).trains and not checkpoint:
        raise CliptuneError(f"{method} needs what it learned. Give --prompt a finished run.")
    seed = 1 if args.seed is None else args.seed
    config = ModelConfig(classes, backbone, method, typed_options(args), seed, checkpoint)
    return with_its_prompt(config)


def typed_task(args: Namespace) -> "Task":
    from cliptune.heads.task import task_for

    return task_for(vars(args).get("multi_label", False))


def head_config(args: Namespace, classes: "Classes | None" = None) -> "ModelConfig":
    """Of a head that has learned nothing. It has no classes if none are given."""
    from cliptune.classifier.model.config import AUTO, ModelConfig
    from cliptune.data.classes import Classes

    given = vars(args)
    if (normal := given.get("normal")) is not None:
        classes = Classes([], [])
        if flags := [one for one in NOT_WITH_NORMAL if given.get(one)]:
            raise CliptuneError(f"--{flags[0]} has no use with --normal. Leave it out.")
    if classes is None:
        classes = classes_from(args, None) if args.classes or args.names else Classes([], [])
    options = typed_options(args)
    backbone, seed = backbone_name(args, None), 1 if args.seed is None else args.seed
    config = ModelConfig(classes, backbone, AUTO, options, seed, task=typed_task(args))
    return config.against(normal, bool(args.backbone))


def stored_config(args: Namespace) -> "ModelConfig":
    """That of --classifier."""
    from cliptune.classifier.model.loading import read_config

    given = vars(args)
    its_own = "method", "prompt", "classes", "names", "encoder", "templates", "normal"
    if flags := [one for one in its_own if given.get(one)]:
        raise CliptuneError(f"A --classifier has its own {flags[0]}. Leave --{flags[0]} out.")
    config = read_config(Path(args.classifier).expanduser(), given.get("load_epoch"))
    if typed_task(args).flags and typed_task(args) is not config.task:
        raise CliptuneError(
            f"{args.classifier} gives one class a picture. Fit it with --multi-label."
        )
    return as_typed(args, config)


def as_typed(args: Namespace, stored: "ModelConfig") -> "ModelConfig":
    """A finished classifier, with what the command line changes of it."""
    return replace(
        stored,
        backbone=args.backbone or stored.backbone,
        options=stored.options | typed_options(args),
        seed=stored.seed if args.seed is None else args.seed,
    )


def refuse_to_replace(output: Path, source: Path) -> None:
    if output.exists() and output.samefile(source):
        raise CliptuneError(f"--output would replace {source}. Give another name.")


def add_approximate(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--approximate",
        action="store_true",
        help="for test-time methods: spend work only where the answer is in doubt",
    )


def override_pairs(words: Sequence[str]) -> dict[str, Any]:
    if len(words) % 2:
        raise CliptuneError(
            f"Overrides come in pairs, such as OPTIM.MAX_EPOCH 5, but got: {' '.join(words)}."
        )
    return {key.upper(): value for key, value in zip(words[::2], words[1::2], strict=True)}
