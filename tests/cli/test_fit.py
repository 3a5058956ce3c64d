"""From a folder to a classifier, its predictions and its report, as a user goes about it."""

import csv
import errno
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from cliptune import Classifier
from cliptune.backbone import ImageModel
from cliptune.cli.main import main
from cliptune.data.classes import Classes
from cliptune.data.toy_pictures import SHAPES, toy_folder
from cliptune.heads import Head, choice, copies, one_label
from cliptune.heads.unlabelled import adapt
from cliptune.prompts import open_checkpoint, template_features, templates, unit
from cliptune.report.metrics import accuracy_interval
from cliptune.report.runs import read_predictions, read_results
from cliptune.trainers.linear_probe import LinearProbe
from release.frozen import RELEASES
from runs import run_toy

NAMES = {"01": "circle", "02": ["cross", "plus sign"], "03": "star"}
TOY = ("--backbone", "toy")


def pictures_of(shape, split="test"):
    return sorted((toy_folder() / split / shape).iterdir())


@pytest.fixture(scope="module")
def home(private_cache, tmp_path_factory):
    """Numbered folders of six pictures each, their names, and `mine` fitted to them."""
    home = tmp_path_factory.mktemp("home")
    for label, shape in zip(NAMES, ("circle", "cross", "star"), strict=True):
        (home / "photos" / label).mkdir(parents=True)
        for path in pictures_of(shape)[:6]:
            shutil.copy(path, home / "photos" / label)
    (home / "names.json").write_text(json.dumps(NAMES))
    command = ["fit", home / "photos", "--names", home / "names.json", "--output", home / "mine"]
    assert main([*map(str, command), *TOY]) == 0
    return home


@pytest.fixture
def fit(cli, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(home / "photos", "photos")
    shutil.copy(home / "names.json", ".")
    return lambda *more: cli("fit", "photos", "--names", "names.json", *TOY, *more)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_outputs_keep_the_labels(home):
    classifier = Classifier.load(home / "mine")
    new = [pictures_of(shape)[0] for shape in ("circle", "cross", "star")]
    assert [one.name for one in classifier.predict(new)] == list(NAMES)
    assert classifier.evaluate(new, ["01", "02", "01"])["correct"] == 2
    assert {row.label_name for row in read_predictions(home / "mine")} == {*NAMES}
    assert (
        torch.load(home / "mine/classifier.pt", weights_only=True)["about"]["classifier"]["format"]
        == 3
    )


@pytest.mark.slow
def test_a_second_fit_encodes_nothing_and_new_words_no_picture(
    fit, cli, home, tmp_path, monkeypatch
):
    texts, encoder = [], templates.text_encoder
    monkeypatch.setattr(ImageModel, "encode_images", lambda *_: pytest.fail("an image pass"))
    monkeypatch.setattr(
        templates, "text_encoder", lambda c, p, **k: texts.extend(p) or encoder(c, p, **k)
    )
    assert fit().code == 0 and texts == []
    assert read_predictions(tmp_path / "classifier") == read_predictions(home / "mine")

    (tmp_path / "names.json").write_text(json.dumps(NAMES | {"03": "a pentagram"}))
    assert "--overwrite" in fit().err
    assert fit("--output", "other").code == 0 and len(texts) == 8
    assert json.loads(cli("compare", "classifier", "other", "--json").out)["images"] == 18


@pytest.mark.slow
def test_shots_count_validation_and_the_test_split_changes_nothing(fit, tmp_path):
    (tmp_path / "photos").rename("train")
    (tmp_path / "photos").mkdir()
    (tmp_path / "train").rename("photos/train")
    for split, at in (("val", 6), ("test", 7)):
        for label, shape in (("01", "circle"), ("02", "star")):
            (tmp_path / "photos" / split / label).mkdir(parents=True)
            shutil.copy(pictures_of(shape)[at], tmp_path / "photos" / split / label)
    Image.open(pictures_of("circle")[0]).save("photos/test/01/00.png", "BMP")
    done = fit("--shots", 3)
    assert len(open_checkpoint("classifier").metadata["trained_on"]) == 9
    assert "Test split: 50.0%" in done.out
    assert "copies of training pictures: 1 (test/01/00.png)" in done.out
    shutil.rmtree("photos/test")
    fit("--shots", 3, "--output", "other")
    first, second = (
        torch.load(f"{f}/classifier.pt")["state_dict"] for f in ("classifier", "other")
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_one_label_a_class_and_a_class_with_none(fit, cli, tmp_path):
    out = fit("--shots", 1, "--output", "one").out
    assert (
        "not known" in out and "%" not in out and "accuracy" not in read_results(tmp_path / "one")
    )
    assert "has no estimate" in cli("compare", "one", "one").err
    (tmp_path / "names.json").write_text(json.dumps(NAMES | {"04": "heart"}))
    done = fit()
    assert "no picture: 04" in done.err and "Estimate on 3 of the 4 classes: " in done.out
    assert "of 3 of the 4 classes" in Page(tmp_path / "classifier/report.html").text
    answers = Classifier.load("classifier").predict(pictures_of("heart"))
    assert np.mean([one.name == "04" for one in answers]) > 0.6


@pytest.mark.slow
def test_without_labels_it_learns_and_claims_nothing(cli, toy, tmp_path, sketches):
    command = ("fit", toy_folder() / "test", "--classes", *SHAPES, *TOY, "--output", tmp_path)
    done = cli(*command, "--unlabelled")
    assert (
        "not known" in done.out and "%" not in done.out and "accuracy" not in read_results(tmp_path)
    )
    truth = [path.parent.name.replace("_", " ") for path in sketches]
    learned, plain = Classifier.load(tmp_path), Classifier(list(SHAPES), "toy", "ZeroshotCLIP")
    assert (
        learned.evaluate(sketches, truth)["correct"] >= plain.evaluate(sketches, truth)["correct"]
    )
    features = torch.tensor(plain.embed(sketches))
    by_names = Head.linear(toy.logit_scale * template_features(toy, ["a photo of a {}."], SHAPES))
    expected = adapt(by_names, features)[1](features[:9])
    assert (expected - by_names(features[:9])).abs().max() > 1
    ours = np.stack([one.logits for one in learned.predict(sketches[:9])])
    assert ours == pytest.approx(expected.numpy(), abs=0.01)


@pytest.mark.slow
def test_a_trained_method_is_tried_and_kept_if_it_wins(monkeypatch, tmp_path):
    pictures = pictures_of("circle")[1:3] + pictures_of("star")[:2]
    classifier = Classifier(["circle", "star"], "toy", "Auto")
    monkeypatch.setattr("cliptune.heads.choice.winner", lambda names: list(names)[-1])
    classifier.fit(pictures, [0, 0, 1, 1], epochs=2, methods=["CoOp"]).save(tmp_path / "it")
    assert classifier.summary.chosen == "CoOp"
    raw = Classifier(["circle", "star"], "toy", "CoOp").fit(pictures, [0, 0, 1, 1], epochs=2)
    factor = torch.load(tmp_path / "it")["about"]["confidence"]["logit_factor"]
    for twin in (
        Classifier.load(tmp_path / "it", reject=0.1),
        pickle.loads(pickle.dumps(classifier)),
    ):
        ours, theirs = (one.predict(pictures[0]).logits for one in (twin, raw))
        assert factor != 1 and ours == pytest.approx(factor * theirs)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--methods", "TPT"), "not trained on labels"),
        (("--classes", "01", "02", "3 "), None),
        (("--classes", "01", "02", "04"), "lacks 03, and has 04"),
        (("--set", "DATASET.NUM_SHOTS", 3), "--shots"),
        (("--unlabelled", "--shots", 1), "have none"),
        (("--seed", -1), None),
        (("--seed", 2**32), "seed is 4294967296"),
        (("--set", "INPUT.CUTOUT_N", 2), "cannot honour"),
        (("--output", "photos/01/00.png"), "Cannot use"),
    ],
)
def test_bad_requests(fit, flags, message):
    done = fit(*flags)
    assert (done.code == 0) if message is None else (done.code == 1 and message in done.err)


def test_it_replaces_no_run_and_survives_a_broken_picture(fit, coop_run, tmp_path):
    assert "did not write" in fit("--output", coop_run, "--overwrite").err
    (tmp_path / "photos/01/broken.png").write_bytes(b"no")
    done = fit()
    assert "broken.png" in done.err and "could not be read: 1" in done.out
    assert fit("--set", "DATASET.SKIP_UNREADABLE", False, "--output", "strict").code == 1


@pytest.mark.slow
def test_the_same_fit_again_keeps_corrected_predictions(fit, tmp_path):
    assert fit().code == fit().code == 0
    file = tmp_path / "classifier/predictions.csv"
    file.write_text(corrected := file.read_text().replace(",01,", ",02,", 1))
    assert "has been edited" in fit().err and file.read_text() == corrected


def test_strangers_are_unknown(cli, home):
    noise = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
    classifier = Classifier.load(home / "mine", reject=0.1)
    assert {(one.name, one.label) for one in classifier.predict(noise)} == {("unknown", -1)}
    assert sum(one.name == "01" for one in classifier.predict(pictures_of("circle")[6:])) >= 9
    classifier.reject = 0
    assert "unknown" not in {one.name for one in classifier.predict(noise)}
    done = cli("predict", home / "photos", "--classes", "a", "b", *TOY, "--reject", "5%")
    assert "cliptune fit" in done.err


def test_the_scores_are_those_of_the_features(toy, monkeypatch, sketches):
    monkeypatch.setattr(toy, "logit_bias", -9.0)
    monkeypatch.setattr("cliptune.classifier.model.runtime.load_clip", lambda *_: toy)
    names = {"a": ["circle", "This is a drawing of a ring."], "b": "star"}
    classifier = Classifier(["a", "b"], "toy", "ViewAverage", names=names, options={"N_VIEWS": 2})
    texts = ["a photo of a circle.", names["a"][1], "a photo of a star."]
    first, second, star = template_features(toy, ["{}"], texts)
    cosines = torch.stack([unit(first + second), star]) @ torch.tensor(
        classifier.embed(sketches[0])
    )
    answer = classifier.predict(sketches[0])
    assert answer.familiarity == pytest.approx(float(cosines.max()), abs=1e-5)
    expected = (toy.logit_scale * cosines[answer.label] - 9).sigmoid()
    assert answer.sigmoid == pytest.approx(float(expected), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "trainer", ["ZeroshotCLIP", "LinearProbe", "TPT", "TransCLIP", "Ensemble", "MEMO", "Auto"]
)
def test_a_finished_run_predicts_what_it_measured(trainer, tmp_path, coop_run):
    (tmp_path / "names.csv").write_text("label,name\nstar,pentagram\nstar,star")
    own = {
        "TransCLIP": ("DATASET.NUM_SHOTS", 2),
        "Ensemble": ("TRAINER.ENSEMBLE.MODELS", [coop_run]),
    }.get(trainer, ())
    start = {"model_dir": str(coop_run)} if trainer == "TPT" else {}
    settings = ("DATASET.NAMES", tmp_path / "names.csv", "TEST.MAX_SAMPLES", 8, *own)
    run_toy(trainer, tmp_path / "run", *settings, seed=3, **start)
    (tmp_path / "names.csv").unlink()
    assert_as_measured(tmp_path / "run", toy_folder())


def assert_as_measured(run, root):
    rows = read_predictions(run)
    ours = Classifier.load(run).predict([root / row.path for row in rows])
    assert [one.name for one in ours] == [row.prediction_name for row in rows]
    assert [one.probability for one in ours] == pytest.approx(
        [r.confidence for r in rows], abs=1e-4
    )


@pytest.mark.parametrize("run", sorted(RELEASES[0].glob("finished/*")), ids=lambda run: run.name)
def test_so_does_a_run_of_the_first_release(run):
    assert_as_measured(run, RELEASES[0] / "pictures")


def test_another_backbone_is_refused(home, toy):
    tuned = toy.scratch_copy().model
    next(tuned.visual.parameters()).data += 1e-3
    with pytest.raises(Exception, match="other weights"):
        Classifier.load(home / "mine", tuned)


def test_output_goes_on_from_any_byte(cli, home, tmp_path):
    file = tmp_path / "labels.csv"
    command = ("predict", home / "photos/01", "--classifier", home / "mine", "--output", file)
    cli(*command)
    whole, expected = file.read_bytes(), rows_of(file)
    assert [row["class"] for row in expected] == ["01"] * 6
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for length in (
        0,
        ends[0] + 1,
        ends[0] + 9,
        ends[2] - 4,
        ends[2] - 1,
        ends[2],
        ends[2] + 30,
        len(whole),
    ):
        file.write_bytes(whole[:length])
        assert cli(*command).code == 0
        assert [(r["path"], r["class"]) for r in rows_of(file)] == [
            (r["path"], "01") for r in expected
        ]

    assert "another classifier" in cli(*command, "--reject", 0.5).err
    file.write_text("my,own,table\n1,2,3")
    assert cli(*command).code == 1 and file.read_text() == "my,own,table\n1,2,3"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_a_wrong_label_and_keeps_names_as_text(fit, tmp_path):
    name = "<script>alert(1)&amp;"
    (tmp_path / "photos/03").rename(f"photos/{name}")
    (tmp_path / "names.json").write_text(json.dumps({"01": "circle", "02": "cross", name: "star"}))
    for label, shape in (("01", "circle"), ("02", "cross"), (name, "star")):
        for path in pictures_of(shape)[6:]:
            shutil.copy(path, tmp_path / "photos" / label)
    Image.open(pictures_of("star", "train")[0]).save("photos/01/planted.png")
    fit()
    page = Page(tmp_path / "classifier/report.html")
    assert "script" not in page.tags and name in page.text
    assert len(page.links) > 2 and all(link.startswith("data:image/") for link in page.links)
    assert "01/planted.png" in page.text.partition("probably wrong")[2].partition("The names")[0]


def test_any_run_has_a_report_even_without_its_pictures(cli, tmp_path):
    run = RELEASES[0] / "finished/tpt"
    errors = [row.path for row in read_predictions(run) if row.label != row.prediction]
    for root in (tmp_path, RELEASES[0] / "pictures"):
        done = cli("report", run, "--html", "--output-dir", tmp_path, "--root", root)
        assert done.code == 0 and ("lacks" in done.err) == (root == tmp_path and bool(errors))
        assert all(path in Page(tmp_path / "report.html").text for path in errors)


def test_pictures_of_one_name_in_two_working_folders_are_two(cli, home, tmp_path, monkeypatch):
    for label in ("01", "03"):
        monkeypatch.chdir(home / "photos" / label)
        cli("predict", "00.png", "--classifier", home / "mine", "--output", tmp_path / "out.csv")
    assert [row["class"] for row in rows_of(tmp_path / "out.csv")] == ["01", "03"]
    with (tmp_path / "out.csv").open("a") as file:
        file.write("extra.png,my own note")
    done = cli("predict", "01.png", "--classifier", home / "mine", "--output", tmp_path / "out.csv")
    assert done.code == 1 and (tmp_path / "out.csv").read_text().endswith("my own note")


def test_a_classifier_needs_none_of_the_files_that_it_was_fitted_with(fit, tmp_path, sketches):
    (tmp_path / "templates.txt").write_text("a sketch of a {}.")
    (tmp_path / "config.yaml").write_text("my: own")
    assert fit("--templates", "templates.txt", "--output", ".").code == 0
    for name in ("templates.txt", "names.json"):
        (tmp_path / name).unlink()
    assert Classifier.load(tmp_path).predict(sketches[0]).name == "01"


def test_a_prompt_keeps_its_names_beside_a_new_class(home):
    prompt = open_checkpoint(home / "mine")
    assert Classes.for_prompt(["03", "heart"], None, prompt.metadata).names == [
        ("star",),
        ("heart",),
    ]


@pytest.mark.slow
def test_fit_predict_and_export_never_import_the_engine(home, tmp_path):
    commands = [
        ["fit", home / "photos", "--names", home / "names.json", *TOY, "--set", "PREC", "fp32"],
        ["predict", home / "photos/01", "--classifier", "classifier", "--output", "labels.csv"],
        ["export", RELEASES[1] / "fitted/linear", "--reject", 0, "--output", "a.safetensors"],
    ]
    program = f"""
import sys
from cliptune.cli.main import main
assert not any(map(main, {[list(map(str, command)) for command in commands]}))
import cliptune.classifier.export.graph
print(*sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    modules = printed.splitlines()[-1].split()
    assert "cliptune.heads" in modules and len(rows_of(tmp_path / "labels.csv")) == 6
    research = ("cliptune.engine", "cliptune.trainers", "cliptune.adaptation", "yacs")
    assert [name for name in modules if name.startswith(research)] == []


def test_the_trainer_auto_makes_the_same_classifier(home, tmp_path):
    shutil.copytree(home / "photos", tmp_path / "data/train")
    shutil.copytree(home / "photos", tmp_path / "data/test")
    own = {"dataset_config_file": "folder", "root": str(tmp_path / "data")}
    names = ("DATASET.NAMES", home / "names.json", "DATASET.NUM_SHOTS", -1)
    run_toy("Auto", tmp_path / "run", *names, "TEST.NO_TEST", True, **own)
    ours, theirs = (open_checkpoint(one).weights for one in (home / "mine", tmp_path / "run"))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_full_disk_leaves_the_old_classifier_whole(fit, home, tmp_path, monkeypatch):
    def contents():
        return {file.name: file.read_bytes() for file in (tmp_path / "classifier").iterdir()}

    def fill_up(descriptor):
        if os.fstat(descriptor).st_size > 30_000:  # The report, and neither of the others.
            raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree(home / "mine", "classifier")
    before = contents()
    monkeypatch.setattr(os, "fsync", fill_up)
    done = fit("--shots", 3, "--overwrite")
    assert done.code == 1 and "No space left" in done.err and contents() == before


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("PREC", "fp8", "fp16"), ("OPTIM.LRR", 1, "OPTIM.LR"), ("CACHE.LIMIT_GB", 0, "above 0")],
)
def test_a_mistyped_setting_is_refused(fit, key, value, message):
    assert message in fit("--set", key, value).err


def test_small_copies_are_found_where_their_features_differ(fit, monkeypatch):
    for name in ("COPY_SHARE", "FRAME_SHARE"):
        monkeypatch.setattr(copies, name, 0)
    Image.open("photos/03/00.png").rotate(90).save("photos/03/turned.png")
    assert "related pictures: 1, with 2 pictures" in fit().out


@pytest.mark.slow
def test_copies_and_given_groups_are_held_out_whole(fit, cli, tmp_path, monkeypatch):
    for file in sorted((tmp_path / "photos").glob("*/00.png")):
        Image.open(file).save(file.with_name("again.bmp"))
    shutil.copy("photos/01/01.png", "photos/03/misfiled.png")
    rows = [
        f"{file},{file.parent.name},{'film' * (file.stem in ('04', '05') and '02' in file.parts)}"
        for file in sorted(Path("photos").glob("*/*"))
    ]
    Path("list.csv").write_text("\n".join(["path,class,group", *rows]))
    folds, split = [], one_label.cross_validation
    monkeypatch.setattr(
        one_label, "cross_validation", lambda *a, **k: folds.extend(split(*a, **k)) or folds
    )
    out = cli("fit", "list.csv", "--names", "names.json", *TOY).out
    fold_of = {rows[at].split(",")[0][7:]: n for n, f in enumerate(folds) for at in f.held_out}
    for one, other in [
        *((f"{label}/00.png", f"{label}/again.bmp") for label in NAMES),
        *[("01/01.png", "03/misfiled.png"), ("02/04.png", "02/05.png")],
    ]:
        assert fold_of[one] == fold_of[other]
    assert re.search(r"of related pictures: \d", out)
    assert re.search(r"labels differ: .*01/01.png and \S*03/misfiled.png", out)
    results = read_results(tmp_path / "classifier")
    assert results["accuracy_ci95"][0] < accuracy_interval(results["correct"], 22)[0] - 2


@pytest.fixture
def trainings(register, monkeypatch, tmp_path):
    """The sizes that `Fickle` was trained on. It raises what `errors` has for a turn."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    seen = SimpleNamespace(sizes=[], errors={})

    @register
    class Fickle(LinearProbe):
        def fit_features(self, train):
            seen.sizes.append(len(train.labels))
            if error := seen.errors.get(len(seen.sizes)):
                raise error
            self.model.weight.data = train.views.features[:: len(train.labels) // 2, 0]

    monkeypatch.setattr(choice, "winner", lambda names: list(names)[-1])
    return seen


def fit_fickle():
    pictures = pictures_of("circle", "train")[:3] + pictures_of("star", "train")[:3]
    classifier = Classifier(["circle", "star"], "toy", "Auto")
    return classifier.fit(pictures, [0, 0, 0, 1, 1, 1], methods=["Fickle"]).summary


@pytest.mark.slow
@pytest.mark.parametrize("turn", [2, 4])
def test_a_method_that_fails_in_a_fold_or_at_last_is_left_out(trainings, turn):
    trainings.errors[turn] = RuntimeError("out of luck")
    summary = fit_fickle()
    assert summary.chosen == "Zero-shot + Gaussian" and len(trainings.sizes) == turn
    assert "Fickle failed, and was left out: out of luck" in summary.notes
    assert (summary.candidates[-1].name, summary.candidates[-1].accuracy) == ("Fickle", None)


@pytest.mark.slow
def test_a_stopped_fit_keeps_the_folds_that_it_has_trained(trainings):
    trainings.errors[3] = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        fit_fickle()
    assert fit_fickle().chosen == "Fickle" and trainings.sizes == [4, 4, 4, 4, 6]


@pytest.mark.slow
def test_a_method_that_changes_the_tower_rejects_the_share_asked(register, monkeypatch):
    @register
    class Memoriser(LinearProbe):
        """Pulls its own training pictures onto their classes' names, and no others."""

        def fit_features(self, train):
            known[:] = train.views.features[:, 0], self.encode_wordings()[train.labels]

        def learned_encoder(self):
            def encode(images):
                features = unit(self.clip.encode_images(images))
                return features + ((features @ known[0].T > 1 - 1e-5).float() @ known[1]) * 9

            return encode if hasattr(self, "_chosen") else None

    known = []
    monkeypatch.setattr(choice, "winner", lambda names: list(names)[-1])
    old, new = (pictures_of("circle")[at::2] + pictures_of("star")[at::2] for at in (0, 1))
    classifier = Classifier(["circle", "star"], "toy", "Auto", options={"CACHE.ENABLED": False})
    classifier.fit(old, [0] * 10 + [1] * 10, methods=["Memoriser"]).reject = 0.2
    assert classifier.summary.chosen == "Memoriser"
    assert 1 <= sum(one.name == "unknown" for one in classifier.predict(new)) <= 8


def test_the_device_is_the_one_asked_for(fit, cli, home, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    picture = home / "photos/01/00.png"
    for how in (("--classifier", home / "mine"), ("--classes", "a", "b", *TOY)):
        assert "no CUDA GPU" in cli("predict", picture, *how, "--device", "cuda").err
    assert "no CUDA GPU" in fit("--device", "cuda:1").err
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert cli("predict", picture, "--classifier", home / "mine", "--device", "cpu").code == 0
    assert Classifier.load(home / "mine", use_cuda=False).predict(picture).name == "01"


def test_a_misspelt_class_is_named(cli, tmp_path):
    pictures = [sorted(toy_folder().glob(f"test/{name}/*"))[:4] for name in ("circle", "cross")]
    rows = [f"{one},{one.parent.name}" for own in pictures for one in own]
    (table := tmp_path / "labels.csv").write_text("\n".join(["path,class", *rows])[:-1])
    done = cli("fit", table, "--backbone", "toy", "--output", tmp_path / "mine")
    assert "may be misspelt: 'cros' for 'cross'" in done.out
