"""The files that a release wrote still open, and give the answers that they gave then."""

import csv
import json
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors import safe_open
from torch.testing import assert_close

import cliptune
from cliptune.engine import TRAINER_REGISTRY
from manual import browsing, paint_patches, tiny_students
from release.frozen import RELEASES, exported_answers, python_answers, stored

ROUNDING = 1e-4  # Of a probability, from one machine to another.


def each(section):
    """Runs a test for every entry, as `name`, in a section of each release's commands.json."""
    cases = [
        pytest.param(release, name, id=f"{release.name}-{name.split('--top-k 4 ')[-1]}")
        for release in RELEASES
        for name in stored(release, "commands.json").get(section, ())
    ]
    return pytest.mark.parametrize(("release", "name"), cases)


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(autouse=True)
def commands(release, tmp_path, monkeypatch):
    """Moves into a copy of the release's folder, and gives its commands.json."""
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    return stored(release, "commands.json")


@pytest.fixture
def run(cli):
    def run(command):
        done = cli(*shlex.split(command))
        assert done.code == 0, done.err
        return done.out

    return run


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def rows_of(table):
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_rows_kept(before, table):
    after = {row["path"]: row for row in rows_of(table)}
    assert len(after) == len(rows_of(table))
    for row in before:
        assert row.items() <= after[row["path"]].items()


def predictions_of(folder):
    """Each test picture's predicted class and its probability."""
    rows = rows_of(Path(folder, "predictions.csv"))
    return {(row["path"], row["prediction_name"]): float(row["confidence"]) for row in rows}


def assert_same_answers(folder, expected):
    assert predictions_of(folder) == pytest.approx(predictions_of(expected), abs=ROUNDING)
    assert results_of(folder)["accuracy"] == results_of(expected)["accuracy"]


def probabilities(printed):
    return {
        (one["path"], top["class"]): top["probability"] for one in printed for top in one["top"]
    }


def read_export(path):
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118


@each("runs")
def test_a_finished_run_is_accepted_and_left_as_it_is(name, commands, run):
    folder = Path("finished", name)
    work = [folder / "results.json", folder / "predictions.csv", *folder.glob("*/model*")]
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in work]
    printed = run(f"{commands['runs'][name]} --output-dir {folder}")
    assert f"* accuracy: {results_of(folder)['accuracy']:.1f}%" in printed
    assert [(file.read_bytes(), file.stat().st_mtime_ns) for file in work] == before


@each("runs")
def test_a_finished_run_is_refused_for_another_seed(name, commands, cli):
    done = cli(
        *shlex.split(commands["runs"][name]), "--output-dir", f"finished/{name}", "--seed", 2
    )
    assert done.code == 1 and "SEED" in done.err


@each("stopped")
def test_a_stopped_run_does_only_what_was_left(name, commands, run):
    stop, resumed, whole = commands["stopped"][name], Path("stopped", name), Path("finished", name)
    trainer = TRAINER_REGISTRY.get(stop["trainer"])
    original = getattr(trainer, stop["hook"])
    with mock.patch.object(trainer, stop["hook"], autospec=True, side_effect=original) as hook:
        run(f"{commands['runs'][name]} --output-dir {resumed}")
    assert hook.call_count == stop["left"]
    assert_same_answers(resumed, whole)
    for checkpoint in whole.glob("*/model*"):
        ours = torch.load(resumed / checkpoint.relative_to(whole))
        assert_close(ours["state_dict"], torch.load(checkpoint)["state_dict"])


@each("runs")
def test_evaluating_again_gives_the_same_answers(name, commands, run):
    folder = Path("finished", name)
    learned = f"--model-dir {folder}" if any(folder.glob("*/model*")) else ""
    run(f"{commands['runs'][name]} --eval-only {learned} --output-dir again")
    assert_same_answers("again", folder)


@each("runs")
def test_a_finished_run_is_reported(name, run):
    results = results_of(f"finished/{name}")
    (row,) = csv.DictReader(run(f"report finished/{name} --format csv").splitlines())
    assert results["trainer"] in row["method"]
    assert float(row["mean"]) == pytest.approx(results["accuracy"], abs=0.01)


@each_release
def test_two_runs_are_compared(run):
    first, second = (results_of(f"finished/{name}") for name in ("zero_shot", "linear_probe"))
    compared = json.loads(run("compare finished/zero_shot finished/linear_probe --json"))
    assert compared["fixed"] - compared["broken"] == second["correct"] - first["correct"] != 0


@each("predictions")
def test_predict_gives_the_same_answers(name, commands, run):
    now, then = json.loads(run(name)), commands["predictions"][name]
    assert probabilities(now) == pytest.approx(probabilities(then), abs=ROUNDING)
    for ours, theirs in zip(now, then, strict=True):
        plain = {key: value for key, value in theirs.items() if key != "top"}
        assert {key: ours[key] for key in plain} == pytest.approx(plain, abs=ROUNDING)


@each("loaded")
def test_python_gives_the_same_answers(name, commands):
    folder, then = (commands["loaded"][name][key] for key in ("pictures", "answers"))
    now = python_answers(name, folder)
    assert now.keys() == then.keys()
    for picture, answer in then.items():
        assert now[picture]["name"] == answer["name"]
        assert now[picture]["numbers"] == pytest.approx(answer["numbers"], abs=ROUNDING)


@each("loaded")
def test_saved_again_it_gives_the_same_answers(name, commands):
    cliptune.Classifier.load(name).save("again.pt")
    folder, then = (commands["loaded"][name][key] for key in ("pictures", "answers"))
    for picture, answer in python_answers("again.pt", folder).items():
        assert answer["name"] == then[picture]["name"]
        assert answer["numbers"] == pytest.approx(then[picture]["numbers"], abs=ROUNDING)


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda release: release.name)
@pytest.mark.parametrize("name", ["numbers.pt", "fitted/proker", "fitted/two_encoders"])
def test_an_estimator_gives_the_same_answers(name, commands):
    then = commands["loaded"][name]["answers"]
    estimator = cliptune.ImageClassifier.load(name)
    assert list(map(str, estimator.predict(list(then)))) == [one["name"] for one in then.values()]
    for row, answer in zip(estimator.predict_proba(list(then)), then.values(), strict=True):
        expected = [answer["numbers"][str(label)] for label in estimator.classes_]
        assert row == pytest.approx(expected, abs=ROUNDING)


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda release: release.name)
@pytest.mark.parametrize("name", ["fitted/proker", "fitted/thresholds"])
def test_more_is_learned_beside_the_examples_that_it_keeps(name):
    shutil.rmtree("photos")
    classifier = cliptune.Classifier.load(name)
    classifier.add(sorted(Path("pictures/test").glob("*/0.png")), classifier.classnames)
    assert classifier.summary.held_out == len(results_of(name)["examples"]) + 4


@each_release
def test_a_saved_classifier_gives_the_same_answers_in_python(commands):
    (printed,) = (out for name, out in commands["predictions"].items() if "prompt saved" in name)
    names = sorted(top["class"] for top in printed[0]["top"])
    classifier = cliptune.Classifier(names, "toy", "CoOp", prompt="saved.pt")
    ours = {
        (one["path"], name): probability
        for one in printed
        for name, probability in classifier.predict(one["path"]).top(len(names))
    }
    assert ours == pytest.approx(probabilities(printed), abs=ROUNDING)


def assert_same_matrix(path, expected):
    (tensors, metadata), (stored_tensors, stored_metadata) = map(read_export, (path, expected))
    assert_close({name: tensors[name] for name in stored_tensors}, stored_tensors)
    assert stored_metadata.items() <= metadata.items()


@pytest.mark.parametrize("release", RELEASES[:1])
def test_the_first_releases_export_is_as_it_was(run):
    run("export finished/coop --output again.safetensors")
    assert_same_matrix("again.safetensors", "exported.safetensors")


@pytest.mark.slow
@each("exports")
def test_an_export_is_as_it_was_and_may_be_replaced(name, release, commands, run):
    run(f"{commands['exports'][name]} --output {name}")
    if not name.endswith(".onnx"):
        return assert_same_matrix(name, release / name)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    now, then = map(onnxruntime.InferenceSession, (name, release / name))
    names = [output.name for output in then.get_outputs()]
    assert_close(*(one.run(names, {"pixels": pixels}) for one in (now, then)))
    now, then = (one.get_modelmeta().custom_metadata_map for one in (now, then))
    assert now.items() >= then.items()


@pytest.mark.slow
@each("whole_exports")
def test_a_whole_export_gives_the_same_answers(name, commands, run):
    run(f"{name} --output whole.onnx")
    now, then = exported_answers("whole.onnx"), commands["whole_exports"][name]
    for output in ("probabilities", "familiarity"):
        assert_close(now[output], then[output], atol=ROUNDING, rtol=0)
    for key, value in then["metadata"].items():
        ours, theirs = json.loads(now["metadata"][key]), json.loads(value)
        assert ours == (pytest.approx(theirs, abs=ROUNDING) if type(theirs) is float else theirs)


@pytest.mark.slow
@each("small_exports")
def test_a_small_export_runs_and_may_be_replaced(name, commands, run):
    command, then = (commands["small_exports"][name][key] for key in ("command", "answers"))
    assert_close(exported_answers(name)["probabilities"], then["probabilities"], atol=0.01, rtol=0)
    paint_patches(Path("pool"))
    with tiny_students():
        run(f"{command} --pool pool --output {name}")
    for key in ("labels", "resize"):
        assert exported_answers(name)["metadata"][key] == then["metadata"][key]


@each("fits")
def test_a_fit_is_reported_and_replaced_only_when_asked(name, release, commands, run, cli):
    run(f"report fitted/{name} --html")
    assert results_of(f"fitted/{name}")["chosen"] in Path("fitted", name, "report.html").read_text()
    summary, results = (
        cliptune.Classifier.load(f"fitted/{name}").summary,
        results_of(f"fitted/{name}"),
    )
    assert summary.chosen == results["chosen"]
    accuracy = pytest.approx(results.get("accuracy"), abs=1e-10)  # The two are summed apart.
    assert (summary.estimate and summary.estimate.accuracy) == accuracy
    again = f"{commands['fits'][name]} --output fitted/{name}"
    # The last release's very request may count as today's own, so another is made of it.
    seed = ["--seed", 2] * (release == RELEASES[-1])
    assert "another release" in cli(*shlex.split(again), *seed).err
    if name == "linear":
        assert "Chosen: " in run(f"{again} --overwrite")


@each("label_files")
def test_a_label_file_is_continued_with_its_rows_kept(name, commands, run):
    before = rows_of(name)
    run(f"predict pictures/test {commands['label_files'][name]} --output {name}")
    assert len(before) == 4 and len(rows_of(name)) == 8
    for row in before:
        del row["classifier"]
    assert_rows_kept(before, name)


def assert_learns_the_same_labels(table, folder, run):
    """As the classifier in `folder` did, and with the same ones counted as picked."""

    def labels(results):
        return {
            Path(results["root"], one["path"]).resolve(): (
                {*one["class"].split("|")},
                one["picked"],
            )
            for one in results["examples"]
        }

    run(f"fit {table} --pool photos --backbone toy --output again")
    assert labels(results_of("again")) == labels(results_of(folder))


@pytest.mark.slow
@each("suggestions")
def test_suggestions_are_learned_from_and_continued(name, commands, run):
    assert_learns_the_same_labels(name, "fitted/suggested", run)
    before = rows_of(name)
    paint_patches(Path("photos/new"))
    run(f"{commands['suggestions'][name]} --classifier fitted/suggested --count 4")
    assert len(rows_of(name)) == len(before) + 4
    assert_rows_kept(before, name)


@pytest.mark.slow
@each("labelled")
def test_labelling_goes_on_with_every_label(name, commands, run):
    folder = Path("labelled", name)
    before, results = rows_of(folder / "labels.csv"), results_of(folder)
    with browsing():
        printed = run(f"{commands['labelled'][name].partition(' --classes')[0]} --output {folder}")
    assert f"Labelled pictures: {len(results['examples'])}." in printed
    assert_rows_kept(before, folder / "labels.csv")
    assert cliptune.Classifier.load(folder).classnames == results["labels"]


@each("labelled")
def test_the_labels_of_the_page_are_learned_from(name, run):
    flags = " --multi-label" * (name == "several")
    assert_learns_the_same_labels(f"labelled/{name}/labels.csv{flags}", f"labelled/{name}", run)
