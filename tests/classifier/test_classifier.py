import copy
import io
import pickle
from enum import Enum
from unittest import mock

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image, ImageSequence

from cliptune import Classifier, CliptuneError
from cliptune.backbone.names import TOY_FOLDER
from cliptune.data.classes import check_classnames
from cliptune.data.toy_pictures import SHAPES, toy_folder
from cliptune.engine import TRAINER_REGISTRY
from cliptune.report.runs import read_predictions
from runs import NEED_A_VIT, needed_options, run_toy

NAMES = list(SHAPES)
FEW_VIEWS = {"N_VIEWS": 12}


def probabilities(classifier, pictures):
    return np.stack([prediction.probabilities for prediction in classifier.predict(pictures)])


def test_every_form_of_a_picture_gives_one_answer_in_silence(sketches, capfd):
    classifier = Classifier(NAMES, "toy", options=FEW_VIEWS)
    path = sketches[170]
    array = np.array(Image.open(path))
    forms = [
        path,
        str(path),
        path.read_bytes(),
        memoryview(path.read_bytes()),
        io.BytesIO(path.read_bytes()),
        Image.open(path),
        array,
        array / 255,
        torch.tensor(array).permute(2, 0, 1),
    ]
    first = classifier.predict(path)
    assert (probabilities(classifier, iter(forms)) == first.probabilities).all()
    assert (probabilities(classifier, np.stack([array] * 2)) == first.probabilities).all()
    assert first.top(2)[0] == (first.name, first.probability) and NAMES[first.label] == first.name
    assert first.probabilities.sum() == pytest.approx(1)
    assert classifier.predict([]) == []
    assert capfd.readouterr() == ("", "")


@pytest.fixture(scope="module")
def zero_shot():
    return Classifier(NAMES, "toy", "ZeroshotCLIP")


def test_an_upload_is_one_picture(zero_shot, sketches):
    written = io.BytesIO()
    Image.open(sketches[40]).save(written, "PNG")
    with sketches[40].open("rb") as file:
        for upload in (written, written.getvalue(), bytearray(written.getvalue()), file, file):
            assert zero_shot.predict(upload).name == "cross"


def test_each_frame_of_an_iterator_gets_its_own_answer(zero_shot, sketches, tmp_path):
    paths = [sketches[0], sketches[40], sketches[1]]
    first, *others = frames = [Image.open(path).convert("RGB") for path in paths]
    first.save(tmp_path / "film.tif", save_all=True, append_images=others)

    def one_buffer():
        buffer = np.array(first)
        for frame in frames:
            buffer[:] = frame
            yield buffer

    def closed_in_turn(open_it):
        for path in paths:
            with open_it(path) as opened:
                yield opened

    for pictures in (
        ImageSequence.Iterator(Image.open(tmp_path / "film.tif")),
        one_buffer(),
        closed_in_turn(Image.open),
        closed_in_turn(lambda path: path.open("rb")),
        np.array([str(path) for path in paths]),
    ):
        assert [p.name for p in zero_shot.predict(pictures)] == ["circle", "cross", "circle"]


def test_one_unread_image_many_times(zero_shot, sketches):
    assert {p.name for p in zero_shot.predict([Image.open(sketches[40])] * 16)} == {"cross"}


def test_pictures_that_cannot_be_read_say_why(zero_shot, sketches):
    with Image.open(sketches[0]) as unread, sketches[0].open() as text:
        pass
    for picture, message in (
        (unread, "closed before"),
        (text, "'rb'"),
        (Image.open(io.BytesIO(sketches[0].read_bytes()[:200])), "truncated"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (Image.new("La", (4, 4)), "Cannot read"),
        (b"<html>", "<in memory> is not a picture"),
        (sketches[0].parent, "is a folder.*find_images"),
    ):
        with pytest.raises(CliptuneError, match=message):
            zero_shot.predict(picture)


@pytest.mark.slow
def test_it_answers_as_a_run_does(tmp_path, coop_run):
    run_toy("TPT", tmp_path, model_dir=str(coop_run))
    rows = read_predictions(tmp_path)
    classifier = Classifier(NAMES, "toy", prompt=coop_run, options=FEW_VIEWS)
    ours = classifier.predict([toy_folder() / row.path for row in rows])
    assert [p.probability for p in ours] == pytest.approx(
        [row.confidence for row in rows], abs=1e-6
    )


@pytest.mark.parametrize(
    "method",
    [
        name
        for name in TRAINER_REGISTRY.registered_names()
        if name not in NEED_A_VIT and not TRAINER_REGISTRY.get(name).solves_tasks
    ],
)
def test_any_registered_method(method, sketches, coop_run):
    options = {"MODELS": [coop_run]} if method == "Ensemble" else needed_options(method)
    classifier = Classifier(["circle", "cross"], "toy", method, options=options)
    if TRAINER_REGISTRY.get(method).trains:
        with pytest.raises(CliptuneError, match="learned nothing yet"):
            classifier.predict(sketches[0])
        classifier.fit(sketches[1:5] + sketches[41:45], ["circle"] * 4 + [1] * 4, epochs=5)
    assert [p.name for p in classifier.predict([sketches[0], sketches[40]])] == ["circle", "cross"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("TPT", FEW_VIEWS),
        ("CoOp", {"CSC": True, "CLASS_TOKEN_POSITION": "middle"}),
        ("CoCoOp", {}),
        ("LinearProbe", {}),
    ],
)
def test_fit_save_and_load(tmp_path, sketches, method, options):
    examples = sketches[::10]
    fitted = Classifier(NAMES, "toy", method, options=options)
    fitted.fit(examples, [path.parent.name for path in examples], epochs=3).save(
        tmp_path / "prompt"
    )
    loaded = Classifier(
        NAMES, "toy", method, tmp_path / "prompt", options=FEW_VIEWS if method == "TPT" else {}
    )
    expected = probabilities(fitted, sketches[1::50])
    assert (probabilities(loaded, sketches[1::50]) == expected).all()

    (tmp_path / "prompt").unlink()
    for twin in (pickle.loads(pickle.dumps(loaded)), copy.deepcopy(fitted)):
        assert (probabilities(twin, sketches[1::50]) == expected).all()


def test_fitting_a_copy_leaves_the_original(sketches):
    original = Classifier(NAMES, "toy", options=FEW_VIEWS)
    before = probabilities(original, sketches[:1])
    twin = copy.copy(original).fit([sketches[0], sketches[40]], ["star", "heart"], epochs=3)
    assert (probabilities(twin, sketches[:1]) != before).any()
    assert (probabilities(original, sketches[:1]) == before).all()


def test_numpys_names_and_labels_survive_saving(tmp_path, sketches):
    names, labels = np.unique(["cross", "circle"], return_inverse=True)
    fitted = Classifier(names, np.str_("toy"), "CoOp")
    fitted.fit(np.array([sketches[40], sketches[0]]), labels.astype(bool), epochs=1)
    fitted.save(tmp_path / "prompt")
    about = torch.load(tmp_path / "prompt", weights_only=True)["about"]
    assert (about["classnames"], about["backbone"]) == (["circle", "cross"], "toy")


@pytest.mark.parametrize(
    "classes",
    [
        {1: "cross", 0: "circle"},
        {"1": "cross", "0": "circle"},
        {"cross": np.int64(1), "circle": np.int64(0)},
        Enum("Shape", {"ROUND": "circle", "PLUS": "cross"}, type=str),
    ],
)
def test_dicts_and_enums_of_names(classes):
    assert [repr(name) for name in check_classnames(classes)] == ["'circle'", "'cross'"]


def test_a_name_given_twice_is_warned_of(caplog):
    assert Classifier(["cross", "cross", "heart"], "toy").classnames == ["cross", "cross", "heart"]
    assert "cross, cross" in caplog.text


@pytest.mark.slow
def test_fit_teaches_names_that_mean_nothing(sketches):
    labels = ["star"] * 8 + ["circle"] * 8  # The wrong way round.
    classifier = Classifier(["circle", "star"], "toy", "CoOp", options={"CSC": True})
    classifier.fit(sketches[:8] + sketches[160:168], labels)
    assert [p.name for p in classifier.predict([sketches[10], sketches[170]])] == ["star", "circle"]


@pytest.mark.slow
def test_a_model_that_the_user_holds(sketches):
    model = open_clip.create_model(f"local-dir:{TOY_FOLDER}")
    held, named = (Classifier(NAMES, backbone, options=FEW_VIEWS) for backbone in (model, "toy"))
    assert (probabilities(held, sketches[:2]) == probabilities(named, sketches[:2])).all()
    unpickled = pickle.loads(pickle.dumps(held))
    assert (probabilities(unpickled, sketches[:2]) == probabilities(named, sketches[:2])).all()

    model.logit_scale.data += 1
    assert (
        probabilities(copy.deepcopy(held), sketches[:2]) == probabilities(named, sketches[:2])
    ).all()
    with pytest.raises(CliptuneError, match="has changed"):
        pickle.loads(pickle.dumps(held))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: Classifier("cat dog", "toy"), "each on its own"),
        (lambda c: Classifier(["cat", " "], "toy"), "blank"),
        (lambda c: Classifier(None, "toy"), "each on its own"),
        (lambda c: Classifier({"n1": "cat", "n2": "dog"}, "toy"), "keys or its values"),
        (lambda c: c.fit(["a.jpg"], {0: "star"}), "labels as a list"),
        (lambda c: c.fit(["a.jpg"], np.eye(2)[:1]), "Give one, or multi_label"),
        (lambda c: Classifier(NAMES, "toy", "tpt"), "Did you mean 'TPT'"),
        (lambda c: Classifier(NAMES, "toy", options={"VIEWS": 3}), "N_VIEWS"),
        (lambda c: Classifier(NAMES, "toy", "BongardTPT"), "solve_bongard"),
        (lambda c: c.predict("nowhere.jpg"), "nowhere.jpg"),
        (lambda c: c.predict(np.full((8, 8, 3), -1.5)), "not normalised"),
        (lambda c: c.predict(np.zeros((8, 8, 7), np.uint8)), "shape"),
        (lambda c: c.predict(5), "not a picture"),
        (lambda c: c.fit(["a.jpg"], ["starr"]), "Did you mean 'star'"),
        (lambda c: c.fit(["a.jpg"], [0, 1]), "1 pictures and 2 labels"),
        (lambda c: Classifier(c.classnames, "toy", "CoOp").save("unwritten"), "learned nothing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(CliptuneError, match=message):
        call(Classifier(NAMES, "toy"))


def test_under_a_callers_inference_mode(sketches):
    with torch.inference_mode():
        classifier = Classifier(NAMES, "toy", options=FEW_VIEWS)
        inside = probabilities(classifier, sketches[:1])
    assert (probabilities(classifier, sketches[:1]) == inside).all()


def test_a_linear_probes_run_folder(tmp_path, sketches):
    run_toy("LinearProbe", tmp_path, "TRAINER.LINEARPROBE.C", 1)
    assert Classifier(NAMES, "toy", "LinearProbe", tmp_path).predict(sketches[40]).name == "cross"


def test_evaluating_leaves_an_online_methods_memory_as_it_was(sketches):
    plain, evaluated = (Classifier(NAMES, "toy", "TDA") for _ in range(2))
    assert (probabilities(plain, sketches[::20]) == probabilities(evaluated, sketches[::20])).all()
    evaluated.evaluate(sketches[1::10], [0] * 20)
    later = probabilities(plain, sketches[2::20])
    assert (probabilities(evaluated, sketches[2::20]) == later).all()
    evaluated.reset()
    assert (probabilities(evaluated, sketches[2::20]) != later).any()


def test_a_pickle_holds_what_was_learned_on_the_cpu_and_no_optimizer(sketches):
    fitted = Classifier(["a", "b"], "toy", "CoOp").fit(sketches[:2], [0, 1], epochs=1)
    learned = fitted._model.config.learned
    on_a_gpu = mock.Mock(**{"cpu.return_value": learned.weights["ctx"]})
    learned.weights["ctx"] = on_a_gpu
    twin = pickle.loads(pickle.dumps(fitted))._model.config.learned
    assert twin.optimizer is None and twin.weights["ctx"].equal(on_a_gpu.cpu())
