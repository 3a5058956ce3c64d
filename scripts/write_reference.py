"""Writes the manual's reference pages from the code: python scripts/write_reference.py"""

import argparse
import importlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cliptune.cli.data import dataset_configs
from cliptune.cli.main import COMMANDS, command_parser
from cliptune.config_files import bundled_names
from cliptune.data.benchmarks.corruptions import BENCHMARK_KINDS, VALIDATION_KINDS
from cliptune.engine import DATASET_REGISTRY, TRAINER_REGISTRY
from cliptune.engine.config import defaults
from cliptune.engine.config.options import declared_options, options_class
from cliptune.engine.config.settings import default_settings
from cliptune.files import configs_dir
from cliptune.values import Setting

DOCS = Path(__file__).resolve().parents[1] / "docs"
GENERATED = "<!-- scripts/write_reference.py writes this page from the code. Do not edit it. -->"
# These keep working in later releases. After a class come those of its members that do.
PUBLIC = {
    "cliptune": """
        Classifier(load,predict,evaluate,embed,fit,add,remove,decide,suggest,search,
            reset,save,export)
        Prediction(top,to_dict) Suggestion
        ImageClassifier(load,fit,partial_fit,remove,suggest,search,export)
        solve_bongard CliptuneError register_with_dassl extend_cfg""",
    "cliptune.engine": """TRAINER_REGISTRY DATASET_REGISTRY EVALUATOR_REGISTRY load_plugin
        Trainer(build_model,classify_features,model_inference,automatic_options,features_of,score)
        FewShotTrainer(load_weights) EpochLoop(forward_backward,before_train,before_epoch,
        after_epoch,after_train,register_model,model_backward_and_update,gradients,apply_gradients)
        PromptTrainer(build_prompt,loss) ModelTrainer
        FittedTrainer(fit_features,validation_examples,augmented_features)
        AdaptiveTrainer(adapt,untuned_logits,answer_reach) OnlineTrainer(initial_state,step)
        TransductiveTrainer(transduce) Options ContextOptions ViewOptions AdaptiveOptions
        UnlabelledOptions option Examples Scored Skipped batches read_batches build_optimizer
        build_lr_scheduler compute_accuracy load_checkpoint
        BongardTrainer(rule,margins) BongardOptions""",
    "cliptune.trainers.coop": "CoOp(loss) CoOpOptions",
    "cliptune.prompts": """unit expand_templates template_features LearnedModel WrittenPrompts
        PromptModule Prompts PromptLearner ConfiguredModel written_prompts context_prompts
        partly_learned INITIAL_STD NAME_POSITIONS Checkpoint open_checkpoint stored_model""",
    "cliptune.adaptation": """Views ViewMaker entropy log_mean_probability marginal_entropy
        most_confident take vote_counts leaders vote_logits Episode(logits,class_features,step)
        prompt_episode ShiftEpisode WeightsEpisode WEIGHT_GROUPS reach_of_tuning descend
        blending_statistics Bank LabelTokenTuner
        Sides(standardised,margins) nearest_mean linear_svm""",
    "cliptune.backbone": """Clip(normalize,encode_images,logits,update_projections) ImageModel
        is_imagenet_classifier load_imagenet_classifier imagenet_indices_of""",
    "cliptune.data": """DatasetBase Datum find_images read_image read_descriptions UnreadableImage
        BongardTask BongardQuery BongardImage read_bongard_image""",
    "cliptune.heads": """Head TrainingSet(of) fit_head Fit find_groups logistic_regression affinity
        cache_votes Mixture nearest Clusters neighbour_graph discriminant ridge_discriminant Span
        Confidence Familiarity""",
}
CONSTANTS = {
    "INITIAL_STD": "The standard deviation of a random context.",
    "NAME_POSITIONS": "Where a class name may stand in a context.",
    "WEIGHT_GROUPS": "The groups of weights that a `WeightsEpisode` can tune.",
}
REGISTRY = "`register()` is a class decorator. `get(name)` and `registered_names()` look them up."


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "Every command takes `--plugin PATH`, for [your own methods or datasets](extending.md)."
    yield _table(
        ["Command", "What it does"], ([f"[`{n}`](#{n})", text] for n, text in COMMANDS.items())
    )
    for name in COMMANDS:
        parser = command_parser(name)
        shown = [
            action
            for action in parser._actions
            if action.dest not in ("help", "plugin") and action.help != argparse.SUPPRESS
        ]
        yield from (f"## {name}", _paragraph(parser.description))
        rows = ([f"`{_usage(one)}`", (one.help or "") % vars(one)] for one in shown)
        yield _table(["Argument", "Meaning"], rows)


def _usage(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    value = "{" + ",".join(action.choices) + "}" if action.choices else value
    words = [value] if isinstance(value, str) else list(value)
    repeats = ["..."] * (action.nargs in ("+", "*"))
    return " ".join([*action.option_strings[:1], *(words * (action.nargs != 0)), *repeats])


def options_page() -> Iterator[str]:
    yield "# Config keys, methods, datasets and protocols"
    yield "## Config keys"
    yield "Give one as `KEY VALUE` after the flags of `train`, or in a YAML file."
    comments = _comments(inspect.getsource(defaults))
    rows = (_setting(key, one, comments.get(key, "")) for key, one in defaults.SETTINGS.items())
    yield _table(["Key", "Default", "Meaning"], rows)
    yield "## Methods"
    yield (
        "Set an option as `TRAINER.<METHOD>.<OPTION> VALUE`, in upper case. Every method also has "
        "[`PREC`](runs.md#precision). A default of `auto` depends on the dataset or the backbone."
    )
    for name in TRAINER_REGISTRY.registered_names():
        yield from _method(TRAINER_REGISTRY.get(name))
    yield "## Datasets"
    yield "The folders lie under the data root. The first of each is CoOp's, and the next TPT's."
    yield _table(["Name", "What it is", "Classes", "Test images", "GB", "Folders"], _datasets())
    yield (
        f"The corruptions are {_listed(BENCHMARK_KINDS)}. For choosing settings, so that those "
        f"stay unseen, there are {_listed(VALIDATION_KINDS)}."
    )
    yield "## Protocols"
    files = {name: configs_dir() / f"protocols/{name}.yaml" for name in bundled_names("protocols")}
    rows = ([f"`{n}`", file.read_text().partition("\n")[0][2:]] for n, file in files.items())
    yield _table(["Protocol", "What it compares"], rows)


def _method(trainer: Any) -> Iterator[str]:
    yield f"### {trainer.__name__}"
    yield f"{_paragraph(sys.modules[trainer.__module__].__doc__)} {_paragraph(trainer.__doc__)}"
    recipe = trainer.recipe(default_settings(trainer) | {"DATASET.NUM_SHOTS": 16})
    keys = "OPTIM.NAME", "OPTIM.LR", "OPTIM.MAX_EPOCH", "DATALOADER.TRAIN_X.BATCH_SIZE"
    schedule = " At 16 shots it trains with {} at {} for {} epochs, in batches of {}."
    values = [(defaults.DEFAULTS | recipe)[key] for key in keys]
    trains = "OPTIM.MAX_EPOCH" in recipe
    yield f"Its default backbone is {trainer.default_backbone}.{schedule.format(*values) * trains}"
    comments: dict[str, str] = {}
    for base in reversed(options_class(trainer).__mro__[:-1]):
        comments |= _comments(inspect.getsource(base))
    options = {key: one for key, one in declared_options(trainer).items() if key != "PREC"}
    if rows := [_setting(key, one, comments.get(key, "")) for key, one in options.items()]:
        yield _table(["Option", "Default", "Meaning"], rows)


def _comments(source: str) -> dict[str, str]:
    """By the name on each line: the comment after it, or else the one above it."""
    found = re.findall(r'^((?:    # .*\n)*)    "?([A-Z][\w.]*)"?:.*?(?:  # (.*))?$', source, re.M)
    texts = {
        name: _paragraph(above.replace("#", "")) or after.partition("type: ")[0]
        for above, name, after in found
    }
    return {name: text for name, text in texts.items() if text}


def _setting(name: str, setting: Setting, comment: str) -> list[str]:
    default = "auto" if setting.default is None else setting.default
    default = f"{default:g}" if isinstance(default, float) else default
    choices = f"One of {_listed(setting.choices)}." if len(setting.choices) > 1 else ""
    return [f"`{name}`", f"`{default}`" if default not in ("", ()) else "", f"{comment} {choices}"]


def _datasets() -> Iterator[list[str]]:
    for name, config in dataset_configs().items():
        dataset = DATASET_REGISTRY.get(name)
        size, gigabytes = getattr(dataset, "size", None), getattr(dataset, "gigabytes", "")
        counts = [
            f"{count:,}" if count else ""
            for count in (getattr(size, "classes", 0), getattr(size, "test", 0))
        ]
        about = _paragraph(sys.modules[dataset.__module__].__doc__)
        yield [f"`{config}`", about, *counts, gigabytes, _listed(getattr(dataset, "places", ()))]


def names_page() -> Iterator[str]:
    yield "# Python reference"
    yield (
        "These names keep working in later releases, as do the methods' own classes, such as "
        "`cliptune.trainers.tpt.TPT`. [Python](python-api.md) and [extending](extending.md) show "
        "them in use. In the shapes, B counts images, N views, C classes and D features."
    )
    for module, names in PUBLIC.items():
        rows = []
        for name, members in re.findall(r"(\w+)(?:\(([^)]*)\))?", names):
            rows.append(_described(name, found := getattr(importlib.import_module(module), name)))
            rows += [
                _described(f"{name}.{one}", getattr(found, one))
                for one in re.findall(r"\w+", members)
            ]
        yield from (f"## `{module}`", _table(["Name", "What it is"], rows))


def _described(name: str, found: Any) -> list[str]:
    if not callable(found):
        return [f"`{name}`", CONSTANTS.get(name, REGISTRY)]
    signature = inspect.Signature() if _is_error(found) else inspect.signature(found)
    parameters = [
        one.replace(annotation=one.empty, default=_shown(one.default))
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    is_class = isinstance(found, type)
    text = (found.__doc__ or "").partition(":\n\n    ")[0] if is_class else found.__doc__
    return [f"`{name}{inspect.Signature(parameters)}`".replace("Ellipsis", "..."), _paragraph(text)]


def _shown(default: Any) -> Any:
    is_plain = isinstance(default, str | int | float | tuple | None)
    return default if is_plain or default is inspect.Parameter.empty else ...


def _is_error(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, Exception)


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _paragraph(text: str | None) -> str:
    return " ".join((text or "").split())


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([str(cell).strip().replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def pages() -> dict[Path, str]:
    parts = {"commands": commands_page, "options": options_page, "plugin-reference": names_page}
    return {
        DOCS / f"{name}.md": "\n\n".join([GENERATED, *page()]) + "\n"
        for name, page in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
