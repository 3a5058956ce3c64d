"""`--normal`, with the older features. test_routes.py compares the routes' answers."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from inspection import fit_flags, make_parts, part
from PIL import Image
from sklearn.metrics import get_scorer
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune import Classifier, CliptuneError, ImageClassifier
from cliptune.backbone import Precision
from cliptune.backbone.image_only import load_patch_model
from cliptune.classifier.fitting import anomaly_fitter
from cliptune.features.patches import PatchEncoder, tiles_for
from cliptune.features.store import FeatureStore
from cliptune.report.runs import read_results


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    return fit_flags(tmp_path_factory.mktemp("patches") / "dino")[-1]


@pytest.fixture(autouse=True)
def good(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_parts("parts", good=20)


@pytest.fixture
def unfitted(dino):
    return lambda **more: Classifier(["good"], dino, normal="good", **more)


def test_patches_are_transformers_own_tile_by_tile(dino):
    model, pixels = load_patch_model(dino, Precision()), 255 * torch.rand(2, 3, 672, 1008)
    grid = PatchEncoder(model, "2x3", dict, ()).patches(pixels)
    theirs = transformers.Dinov2Model.from_pretrained(dino)
    states = theirs(model.normalize(pixels[1:, :, 336:, 336:672]), output_hidden_states=True)
    each = [F.normalize(theirs.layernorm(one[0, 1:]), dim=1) for one in states.hidden_states[1:]]
    assert_close(grid[1, 6:, 6:12].flatten(0, 1), torch.cat(each, 1) / 2**0.5)


@pytest.mark.parametrize(
    "size, tiles",
    [
        ((1, 1), "1x1"),
        ((768, 300), "1x1"),
        ((2048, 1024), "2x3"),
        ((6000, 4000), "3x5"),
        ((30000, 9), "1x16"),
    ],
)
def test_tiles_follow_the_usual_size(size, tiles):
    assert tiles_for([Image.new("1", one) for one in (size, size, (900, 900))]) == tiles


@pytest.mark.parametrize("size", [(48, 48), (6, 6), (1800, 12)])
def test_a_defect_in_the_very_corner_is_found_and_shown(size, unfitted):
    rng = np.random.default_rng(0)
    *normal, bad = (part(rng, kind, (5, 0)).resize(size, 0) for kind in ["good"] * 8 + ["dot"])
    classifier = unfitted().fit(normal)
    heat = classifier.explain(bad).values
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert classifier.predict(bad).name == "anomalous"
    assert (row, 6 * column // heat.shape[1]) == (5, 0)


def test_the_map_of_a_picture_that_it_has_learned_is_as_if_that_were_new(good, unfitted):
    odd = part(np.random.default_rng(1), "dot", (2, 3))
    heat = unfitted().fit([*good, odd]).explain(odd).values
    assert heat.argmax() == 2 * 6 + 3 and heat.max() > 1


def test_deep_pictures_share_one_scale(unfitted):
    rng = np.random.default_rng(0)
    values = [np.array(part(rng), "uint16")[..., 1] * 16 for _ in range(9)]
    for at, one in enumerate([*values, values[0] // 4]):
        Image.fromarray(one).save(f"{at}.png")
    classifier = unfitted().fit([f"{at}.png" for at in range(9)])
    assert [one.name for one in classifier.predict(["0.png", "9.png"])] == ["good", "anomalous"]


def test_copies_and_groups_do_not_lower_the_threshold(good, unfitted):
    def held_out(classifier):
        own = classifier._model.config
        return (
            own.held_out.logits[:, 1] * own.learned.weights["spread"]
            + own.learned.weights["centre"]
        )

    plain = held_out(unfitted().fit(good))
    resaved = [Image.eval(Image.open(one), lambda value: value + 1) for one in good[:10]]
    copies = unfitted().fit([*good, *good[:5], *resaved])
    assert copies.summary.held_out == 20 and held_out(copies).min() > 0.8 * plain.min()
    shifted = [np.roll(Image.open(one), 8, 0) for one in good]
    apart, together = (
        held_out(unfitted().fit([*good, *shifted], groups=groups))
        for groups in (range(40), [*range(20)] * 2)
    )
    assert apart.mean() < 0.9 * together.mean()
    assert "all of one group" in str(unfitted().fit(good, groups=["a"] * 20).summary.notes)


def test_further_pictures_set_the_threshold_and_take_no_room(unfitted, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(anomaly_fitter, "NORMAL_LEARNED", (6, 1))
    files = make_parts("parts", seed=1, good=20)
    classifier = unfitted().fit(files)
    assert classifier.summary.held_out == 40 and len([*FeatureStore(1).entries()]) == 6
    assert len(classifier._model.detector.bank) == 6 * 36
    now = torch.tensor([one.anomaly for one in classifier.predict(files)])
    then = classifier._model.config.held_out.logits[6:, 1]
    assert (then[:, None] - now).abs().amin(1).max() < 0.05  # Those were rounded to fp16.


def test_kinds_and_numbers_in_python(good, dino):
    files = make_parts("parts", dot=3, bar=3)
    names = [one.parent.name for one in files]
    new = make_parts("new", seed=1, dot=2, bar=2)
    fitted = ImageClassifier(backbone=dino, normal="good").fit(files, names)
    assert [one.kind for one in fitted.classifier_.predict(new)] == ["bar", "bar", "dot", "dot"]
    assert fitted.score(new, ["bar", "bar", "dent", "good"]) == 0.75
    assert fitted.classifier_.evaluate(new, ["bar", "bar", "dent", "good"])["accuracy"] == 75
    numbered = ImageClassifier(backbone=dino, normal=0).fit(good)
    assert numbered.predict([good[0], new[0]]).tolist() == [0, 1]
    for refused in (
        lambda: fitted.partial_fit(new, ["good"] * 4),
        lambda: fitted.search(new, "dot"),
    ):
        with pytest.raises(CliptuneError, match="normal"):
            refused()


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--multi-label", "--normal or --multi-label"),
        ("--methods CoOp", "--methods has no use"),
        ("--pool parts", "--pool has no use"),
        ("--linear", "--linear has no use"),
        ("--reject 0.1", "Leave --reject out"),
        ("--prior labelled", "in place of --prior"),
        ("--recall 0.9", "no picture of anomalous"),
        ("--recall 0.9 --false-alarms 0.1", "one threshold"),
        ("--false-alarms 0", "Give one such as 0.05"),
        ("--normal god", "Did you mean 'good'"),
        ("--normal anomalous", "Rename it"),
        ("--shots 2", "It takes 3 different"),
        ("--set TILES 9x9", "up to 64 tiles"),
        ("--backbone parts", "is a DINOv2"),
    ],
)
def test_refusals(flags, words, cli, dino):
    done = cli("fit", "parts", *fit_flags(dino), *flags.split())
    assert done.code and words in done.err and not Path("classifier/classifier.pt").exists()


def test_subfolders_of_the_normal_one_are_no_classes(cli, dino):
    for day in (1, 2):
        make_parts("line/good", day, good=3)
        Path("line/good/good").rename(f"line/good/day {day}")
    assert "of 6 held-out" in cli("fit", "line", *fit_flags(dino)).out


def test_a_plain_fit_of_one_class_names_the_flag(cli):
    for arguments in (["parts"], ["parts/good"], ["parts", "--classes", "good", "bad"]):
        assert "--normal" in cli("fit", *arguments, "--backbone", "toy").err
    with pytest.raises(CliptuneError, match="TILES are for a classifier with --normal"):
        Classifier(["a", "b"], "toy", "Auto", options={"TILES": "2x2"})


@pytest.mark.slow
def test_the_loop_of_suggest_and_fit(cli, dino):
    assert (
        "too few for 1%" in cli("fit", "parts/good", *fit_flags(dino), "--false-alarms", "1%").out
    )
    assert (
        "its own TILES"
        in cli("predict", "parts", "--classifier", "classifier", "--set", "TILES", "2x2").err
    )
    assert "lose the patches" in cli("export", "classifier", "--small").err
    assert "a matrix cannot hold" in cli("export", "classifier", "--output", "a.safetensors").err
    make_parts("new", seed=1, good=30, dot=3, bar=3)
    for name, flags in (("cold", fit_flags(dino)), ("warm", ("--classifier", "classifier"))):
        assert cli("suggest", "new", *flags, "--count", 8, "--output", f"{name}.csv").code == 0
        rows = list(csv.DictReader(Path(f"{name}.csv").read_text("utf-8-sig").splitlines()))
        rows = [row for row in rows if not row["class"]]
        # With no labels, two defects of the pool that are alike pass for normal.
        assert sum("good" not in row["path"] for row in rows) >= {"cold": 5, "warm": 6}[name]
        assert [row["reason"] for row in rows] == ["odd", "odd", "odd", "random"] * 2
    table = [
        f"{one},{one.parent.name},{'test' if 'new' in one.parts else 'train'}"
        for one in Path().glob("*/*/*.png")
    ]
    shutil.copy("parts/good/good 0 0.png", "copy.png")
    Path("all.csv").write_text("\n".join(["path,class,split", *table, "copy.png,good,test"]))
    assert cli("fit", "all.csv", *fit_flags(dino), "--output", "tested").code == 0
    test = read_results(Path("tested"))["test"]
    assert test["total"] == 36 and test["accuracy"] > 80


def test_a_defect_among_the_normal_pictures_is_named(cli, dino):
    assert "far odder" not in cli("fit", "parts", *fit_flags(dino)).out
    part(np.random.default_rng(1), "bar").save("parts/good/oops.png")
    said = cli("fit", "parts", *fit_flags(dino), "--overwrite").out
    assert "far odder than the others: 1 (oops.png)" in said
    [doubt] = read_results(Path("classifier"))["doubts"]
    assert doubt["path"] == "good/oops.png" and doubt["confidence"] > 0.8


def test_scikit_learn_scores_it_by_the_users_own_two_labels(dino):
    files = make_parts("parts", dot=3)
    names = ["scratch" if "dot" in one.name else "good" for one in files]
    fitted = ImageClassifier(backbone=dino, normal="good").fit(files, names)
    assert [get_scorer(one)(fitted, files, names) for one in ("roc_auc", "accuracy")] == [1, 1]


def test_checks_may_have_the_name_of_the_only_bad_folder(good, unfitted):
    files = make_parts("parts", dot=3)
    checked = {one: one.parent.name for one in files}
    classifier = unfitted().fit(files, checked.values())
    assert classifier.count(files, checked)["anomalous"].estimate == 3
    assert classifier.predict(files[0]).kind is None


def test_a_test_split_has_both_errors_and_the_printed_answers_their_scores(cli, dino):
    make_parts("set/train", good=20, dot=1, bar=1)
    make_parts("set/test", seed=1, dot=2)
    make_parts("set/test", seed=1, good=1)
    part(np.random.default_rng(2)).save("set/test/dot/sound.png")
    said = cli("fit", "set", *fit_flags(dino)).out
    assert "In the test split it flags 0 of 1 good pictures, and 2 of 3 others. The AUROC" in said
    table, text = (
        cli("predict", "set/test", "--classifier", "classifier", "--format", one).out.splitlines()
        for one in ("table", "csv")
    )
    rows = list(csv.DictReader(text))
    assert [row["kind"] for row in rows] == ["dot", "dot", "", ""]
    assert table[2].split()[-2:] == [f"{float(rows[0]['anomaly']):.1f}", "dot"]


def test_the_normal_folder_may_lie_in_batches_or_have_any_name(cli, dino):
    make_parts("days/monday", 1, good=3)
    make_parts("days/tuesday", 2, good=3, dot=2)
    assert "(dot 2, good 6)" in cli("fit", "days", *fit_flags(dino), "--output", "a").err
    Path("parts/good").rename("loose")
    assert "(good 20)" in cli("fit", "loose", *fit_flags(dino), "--output", "b").err
