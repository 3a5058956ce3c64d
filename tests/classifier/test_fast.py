"""`predict --fast`, held to plain `predict`. The small network is the toy, on blurred pictures."""

import csv
import json
import math
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import pytest
import torch
from scipy.stats import poisson
from torch.nn import functional as F

from cliptune import Classifier
from cliptune.backbone import load_clip
from cliptune.backbone.quick_loading import Network
from cliptune.classifier.fast import cascade, small, whole
from cliptune.cli.main import main
from cliptune.data.toy_pictures import COLOURS, draw
from cliptune.errors import CliptuneError

SHAPES, EACH = ["circle", "flower", "star"], 90
MOST_CHANGED = poisson.ppf(0.999, cascade.BUDGET * 3 * EACH)


class Blurred(torch.nn.Module):
    def __init__(self, toy):
        super().__init__()
        self.visual, self.size = toy.model.visual, toy.preprocess.size

    def forward(self, images):
        return self.visual(F.interpolate(F.avg_pool2d(images, 4), self.size, mode="bilinear"))


def stand_in_for_the_small_network(patch):
    toy = load_clip("toy")
    network = Network(Blurred(toy), (98, 98), toy.preprocess.mean, toy.preprocess.std)
    patch(small, "load_student", lambda *_: network)
    patch(sys.modules["cliptune.backbone.image_tower"], "SLOW_TOWER", 0)
    for name, value in {"MIN_PICTURES": 50, "MIN_LEARNED": 90, "STRETCH": 64}.items():
        patch(cascade, name, value)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("archive"), Random(0)
    for folder, count in (("labelled", 12), ("new", EACH)):
        for shape in SHAPES:
            (root / folder / shape).mkdir(parents=True)
            for at in range(count):
                picture = draw(shape, "sketch", rng.choice(list(COLOURS)), rng)
                picture.save(root / folder / shape / f"{at:02}.png", compress_level=0)
    return root


@pytest.fixture(autouse=True)
def folder(drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    stand_in_for_the_small_network(monkeypatch.setattr)
    shutil.copytree(drawn, tmp_path, dirs_exist_ok=True)


ZERO_SHOT = "--backbone", "toy", "--classes", *SHAPES


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def fast_and_plain(cli, *flags):
    done = cli("predict", "new", *flags, "--fast", "--output", "fast.csv")
    assert done.code == cli("predict", "new", *flags, "--output", "plain.csv").code == 0
    fast, plain = rows_of("fast.csv"), rows_of("plain.csv")
    assert [row["path"] for row in fast] == [row["path"] for row in plain]
    pairs = zip(fast, plain, strict=True)
    differing = Counter(one["answered_by"] for one, two in pairs if one["class"] != two["class"])
    return done.err, Counter(row["answered_by"] for row in fast), differing


@pytest.mark.parametrize(
    "flags",
    [
        None,
        pytest.param([], marks=pytest.mark.slow),
        pytest.param(["--reject", "0.2"], marks=pytest.mark.slow),
        pytest.param(["--multi-label"], marks=pytest.mark.slow),
    ],
)
def test_the_small_model_answers_many_and_changes_few(cli, flags):
    if flags is not None:
        assert cli("fit", "labelled", "--backbone", "toy", *flags).code == 0
    given = ZERO_SHOT if flags is None else ("--classifier", "classifier")
    said, models, differing = fast_and_plain(cli, *given)
    assert models["small"] > 30 and models["whole"] > 30
    assert differing.keys() <= {"small"} and differing["small"] <= MOST_CHANGED
    assert f"The small model gave {models['small']} answers" in said
    assert ("unknown", "small") not in {(r["class"], r["answered_by"]) for r in rows_of("fast.csv")}


@pytest.mark.slow
def test_a_promised_class_that_it_has_hardly_seen_is_left_to_the_whole_classifier(cli):
    for file in sorted(Path("new/star").iterdir())[5:]:
        file.unlink()
    assert cli("fit", "labelled", "--backbone", "toy", "--recall", "star=0.9").code == 0
    assert fast_and_plain(cli, "--classifier", "classifier")[1].keys() == {"whole"}


@pytest.mark.parametrize("tolerated", [cascade.TOLERATED, math.inf])
def test_checks_catch_a_folder_that_it_takes_for_another(cli, monkeypatch, tolerated):
    """No picture of the last folder was in its sample, and each looks like a circle to it."""
    encode, draw_sample = small.Small.encode, cascade.Cascade._draw

    def mistaking(self, pictures, cached=False):
        seen = encode(self, [Path(str(one).replace("star", "circle")) for one in pictures])
        return {at: own + 1e-2 * torch.randn_like(own) for at, own in seen.items()}

    def without_stars(self, archive, own):
        return draw_sample(self, [one for one in archive if "star" not in str(one)], own)

    monkeypatch.setattr(small.Small, "encode", mistaking)
    monkeypatch.setattr(cascade.Cascade, "_draw", without_stars)
    monkeypatch.setattr(cascade, "STRETCH", EACH)
    monkeypatch.setattr(cascade, "TOLERATED", tolerated)
    said, models, differing = fast_and_plain(cli, *ZERO_SHOT)
    assert models["small"] > 10 and differing.total() <= MOST_CHANGED
    assert " 0 differed" not in said


def test_it_guesses_less_when_its_scores_are_further_off_than_it_expected(cli, monkeypatch):
    """No check need fail for that."""

    def guessed():
        shutil.rmtree("cache", ignore_errors=True)
        return cli("predict", "new", *ZERO_SHOT, "--fast", "--format", "csv").out.count(",small")

    monkeypatch.setattr(cascade, "STRETCH", 3 * EACH)
    usual = guessed()
    monkeypatch.setattr(small.Small, "error", lambda *_: 20.0)
    assert guessed() < usual / 2


def test_int8_leaves_close_calls_to_the_whole_classifier(cli, tiny_vit, monkeypatch):
    if not small.weight_steps():
        pytest.skip("no int8 on this processor")

    def refuse(*_):
        raise CliptuneError("There is no network.")

    monkeypatch.setattr(small, "load_student", refuse)
    monkeypatch.setattr(whole, "MAX_RISK", 0)
    monkeypatch.setattr("cliptune.backbone.int8.STEPS", 3)  # So that it does change answers.
    flags = "--backbone", tiny_vit, "--multi-label", "--classes", *SHAPES, "house", "a", "b"
    said, models, differing = fast_and_plain(cli, *flags)
    assert "without the small model" in said
    assert models["int8"] > 10
    assert cli("predict", "new", *flags, "--precision", "int8", "--output", "int8.csv").code == 0
    pairs = zip(rows_of("int8.csv"), rows_of("plain.csv"), strict=True)
    assert sum(one["class"] != two["class"] for one, two in pairs) > 3 * differing.total() + 2


def test_it_continues_a_plain_file_but_not_the_other_way_round(cli):
    output = *ZERO_SHOT, "--output", "answers.csv"
    assert cli("predict", "new/circle", *output).code == 0
    before = rows_of("answers.csv")
    Path("new/flower/broken.png").write_text("no picture")
    done = cli("predict", "new", *output, "--fast")
    assert done.code and "broken.png" in done.err
    rows = rows_of("answers.csv")
    assert rows[:EACH] == [row | {"answered_by": ""} for row in before]
    assert len(rows) == 3 * EACH and "small" in {row["answered_by"] for row in rows}
    assert "only --fast continues" in cli("predict", "new", *output).err
    assert rows_of("answers.csv") == rows


def test_where_it_would_not_pay_the_whole_classifier_answers(cli, monkeypatch):
    def reason(*flags, pictures="new/star"):
        done = cli("predict", pictures, *ZERO_SHOT, *flags, "--fast", "--format", "csv")
        assert {row["answered_by"] for row in csv.DictReader(done.out.splitlines())} == {"whole"}
        return done.err.partition("would not pay. ")[2]

    assert "Fewer than 50" in reason(pictures="labelled")
    assert "for zero-shot" in reason("--method", "TDA")
    assert cli("predict", "new/star", *ZERO_SHOT).code == 0
    assert "yet to be encoded" in reason()
    monkeypatch.setattr("cliptune.backbone.image_tower.SLOW_TOWER", 10**9)
    assert "small already" in reason(pictures="new/circle")


def test_a_small_model_that_is_never_sure_is_given_up(cli, monkeypatch):
    monkeypatch.setattr(cascade, "BUDGET", -1)
    monkeypatch.setattr(cascade, "PATIENCE", 64)
    done = cli("predict", "new", *ZERO_SHOT, "--fast")
    assert "left out now" in done.err and "answered_by" in done.out and " small" not in done.out


def test_python_gives_the_command_its_answers(cli):
    records = json.loads(cli("predict", "new", *ZERO_SHOT, "--fast", "--format", "json").out)
    shutil.rmtree("cache")
    classifier = Classifier(SHAPES, "toy", "ZeroshotCLIP")
    found = classifier.predict([one["path"] for one in records], fast=True)
    assert [(one.name, one.answered_by) for one in found] == [
        (one["class"], one["answered_by"]) for one in records
    ]


def test_a_long_plain_run_mentions_it(cli, monkeypatch):
    assert "--fast" not in cli("predict", "labelled", *ZERO_SHOT).err
    monkeypatch.setattr("cliptune.cli.predict.SECONDS_OF_A_LONG_RUN", 0)
    assert cli("predict", "new/star", *ZERO_SHOT).err.count("--fast") == 1


@pytest.mark.slow
def test_two_processes_share_the_pictures(cli):
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    arguments = "predict", "new", *ZERO_SHOT, "--fast", "--output", "shared.csv"
    said = subprocess.run([*launcher, __file__, *arguments], capture_output=True, text=True).stderr
    assert cli("predict", "new", *ZERO_SHOT, "--output", "plain.csv").code == 0
    shared, plain = rows_of("shared.csv"), rows_of("plain.csv")
    assert (
        sum(one["class"] != two["class"] for one, two in zip(shared, plain, strict=True))
        <= MOST_CHANGED
    )
    count = sum(row["answered_by"] == "small" for row in shared)
    assert count > 30 and said.count(f"The small model gave {count} answers") == 1


if __name__ == "__main__":
    stand_in_for_the_small_network(setattr)
    sys.exit(main(sys.argv[1:]))
