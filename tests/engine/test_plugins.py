from dataclasses import dataclass, field
from typing import Literal, Optional

import numpy as np
import pytest

from cliptune.engine import TRAINER_REGISTRY, Options, Trainer, option
from cliptune.engine.run.job import Job, build_config
from cliptune.errors import CliptuneError
from runs import toy_trainer

PLUGIN = """
from cliptune.engine import TRAINER_REGISTRY
from cliptune.trainers.zeroshot_clip import ZeroshotCLIP

@TRAINER_REGISTRY.register()
class {name}(ZeroshotCLIP):
    "Says hello."
"""


def test_a_file_or_an_entry_point_is_found_and_a_broken_one_is_named(
    plugin_folders, monkeypatch, cli
):
    (plugin_folders / "trainers/dropped.py").write_text(PLUGIN.format(name="Dropped"))
    (plugin_folders / "trainers/a_broken.py").write_text("import no_such_package")
    (plugin_folders / "trainers/clash.py").write_text(PLUGIN.format(name="TPT"))
    site = plugin_folders / "site"
    (site / "theirs-1.dist-info").mkdir(parents=True)
    (site / "theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    (site / "theirs-1.dist-info/entry_points.txt").write_text(
        "[cliptune.plugins]\na = their_method\n"
    )
    (site / "their_method.py").write_text(PLUGIN.format(name="Installed"))
    monkeypatch.syspath_prepend(site)

    done = cli("list", "trainers")
    assert done.out.count("Says hello.") == 2 and "Dropped" in done.out and "Installed" in done.out
    assert "a_broken is broken" in done.err and "no_such_package" in done.err
    assert "already has the trainer TPT" in done.err
    assert TRAINER_REGISTRY.get("TPT").__module__ == "cliptune.trainers.tpt"
    assert "a_broken" in cli("train", "--trainer", "Missing").err


def test_a_bad_annotation_spoils_only_its_own_trainer(register):
    @register
    class Careless(Trainer):
        options: "Misspelt"  # noqa: F821

    @register
    class Typed(Trainer):
        helper: "OnlyForTheTypeChecker"  # noqa: F821

    assert toy_trainer("ZeroshotCLIP") and toy_trainer("Typed")
    with pytest.raises(CliptuneError, match=r"Careless\.options: name 'Misspelt'"):
        build_config(Job("Careless"))


@dataclass(frozen=True)
class ManyOptions(Options):
    MAYBE: float | None = None
    USUALLY: "float | None" = option(0.5, above=0)  # noqa: RUF009
    OLD_STYLE: Optional[str] = None  # noqa: UP045
    WHOLE_DEFAULT: float = 1
    KIND: Literal["near", "far"] = "near"
    LAYERS: list[int] = field(default_factory=lambda: [1])


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("MAYBE", "2", 2.0),
        ("MAYBE", np.float32(0.25), 0.25),
        ("USUALLY", "none", None),
        ("USUALLY", "-1", CliptuneError),
        ("MAYBE", "many", CliptuneError),
        ("OLD_STYLE", "7", "7"),
        ("WHOLE_DEFAULT", "0.5", 0.5),
        ("KIND", "far", "far"),
        ("KIND", "middle", CliptuneError),
        ("LAYERS", "[2, 3]", [2, 3]),
        ("LAYERS", np.arange(2), [0, 1]),
    ],
)
def test_an_option_is_read_as_it_is_annotated(register, name, typed, value):
    @register
    class Many(Trainer):
        options: ManyOptions

    if value is CliptuneError:
        with pytest.raises(CliptuneError, match=name):
            toy_trainer("Many", f"TRAINER.MANY.{name}", typed)
    else:
        options = toy_trainer("Many", f"TRAINER.MANY.{name}", typed).options
        assert options == ManyOptions(**{name: value}) and type(getattr(options, name)) is type(
            value
        )


OWN_METHOD = """
from cliptune.engine import TRAINER_REGISTRY
from cliptune.trainers.coop import CoOp
from {helper} import WORDS

@TRAINER_REGISTRY.register()
class Mine(CoOp):
    __doc__ = WORDS
"""


@pytest.mark.parametrize(
    ("file", "helper", "given"),
    [
        ("mine.py", ".own_words", "mine.py"),
        ("json.py", "own_words", ""),
        ("trainers/my-method.py", "..own_words", ""),
    ],
)
def test_a_plugin_of_ones_own_is_listed_trains_and_predicts(
    cli, tmp_path, plugin_folders, sketches, file, helper, given
):
    folder, run = tmp_path / "my code", tmp_path / "run"
    (folder / "trainers").mkdir(parents=True)
    (folder / file).write_text(OWN_METHOD.format(helper=helper))
    (folder / "own_words.py").write_text("WORDS = 'A method of my own.'")
    (folder / "train.py").write_text("raise SystemExit('A script was run.')")
    train = ("train", "--trainer", "Mine", "--dataset-config-file", "toy", "--backbone", "toy")
    assert "--plugin" in cli(*train).err

    plugin = ("--plugin", folder / given)
    assert "A method of my own." in cli("list", "trainers", *plugin).out
    short = ("OPTIM.MAX_EPOCH", 1, "DATASET.NUM_SHOTS", 1, "TEST.MAX_SAMPLES", 2)
    assert "accuracy" in cli(*train, "--output-dir", run, *short, *plugin).out
    assert sketches[0].name in cli("predict", sketches[0], "--classifier", run, *plugin).out


@pytest.mark.parametrize(
    ("name", "text", "given", "said"),
    [
        ("a.py", "\nimport no_such_package", "a.py", "no_such_package' (a.py, line 2)"),
        ("a.py", "def (", "a.py", "SyntaxError"),
        ("a.py", PLUGIN.format(name="TPT"), "", "already has the trainer TPT"),
        ("a.py", "", "", "registers anything"),
        ("a.py", "", "b.py", "does not exist"),
        ("a.txt", "", "a.txt", "my_method.py"),
    ],
)
def test_a_plugin_that_was_asked_for_and_fails_stops_the_command(
    cli, tmp_path, plugin_folders, name, text, given, said
):
    (tmp_path / name).write_text(text)
    done = cli("list", "--plugin", tmp_path / given)
    assert done.code == 1 and said in done.err
