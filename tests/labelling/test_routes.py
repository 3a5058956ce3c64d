"""The page's routes, its guards, and what is learned behind them."""

import io
import mimetypes
import re
import threading
import time
from dataclasses import replace

import pytest
import torch
from inspection import fit_flags, make_parts
from PIL import Image
from torch.testing import assert_close

from cliptune.classifier.fitting.report_page import write_run_report
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.head_model import HeadModel
from cliptune.classifier.model.loading import build_model, read_config
from cliptune.data.classes import Classes
from cliptune.data.labels.labels import Labels
from cliptune.heads import suggestions
from cliptune.labelling.server import build_app
from cliptune.labelling.session import Session
from cliptune.report.runs import read_results
from pages import CLASSES, change, rows_of, truth, wait_for


class Page:
    def __init__(self, session):
        self.session, self.http = session, build_app(session, "token", "ticket").test_client()

    def get(self, route):
        return self.http.get(f"/token/{route}").json

    def post(self, route, body):
        return self.http.post(f"/token/{route}", json=body)

    def cards(self, query):
        return self.get(f"pictures?count=60&{query}")["cards"]

    def when(self, condition):
        return wait_for(lambda: condition(state := self.get("state")) and state)

    def label(self, count, answer=lambda card: [truth(card["name"])]):
        for _ in range(count):
            card = self.when(lambda state: state["queue"])["queue"][0]
            assert self.post("labels", [change(card, answer(card), suggested=True)]).json[
                "revision"
            ]
        return self.when_saved()

    def when_saved(self):
        return self.when(lambda state: state["classifier"] == "saved")


@pytest.fixture
def open_page(photos, tmp_path):
    sessions = []

    def opened(classes=CLASSES, multi_label=False, names=None):
        config = ModelConfig(Classes.named(classes, names), "toy", AUTO)
        labels = Labels(tmp_path / "mine", sorted(photos.iterdir()), classes, multi_label)
        sessions.append(Session(build_model(config), labels))
        sessions[-1].start()
        page = Page(sessions[-1])
        page.when(lambda state: state["queue"])
        return page

    yield opened
    for session in sessions:
        session.finish()


@pytest.mark.slow
def test_a_quick_stop_leaves_the_classifier_its_whole_pool(
    open_page, photos, tmp_path, monkeypatch
):
    (page := open_page()).label(6)
    page.session.finish()
    whole, encode = read_results(tmp_path / "mine")["unlabelled"], HeadModel.encode

    def slowly(model, pictures):
        """The second batch comes only after a fit on the first."""
        for number, batch in enumerate(encode(model, pictures)):
            time.sleep(0.2)
            wait_for(lambda: not number or has_fitted.is_set())  # noqa: B023
            yield batch

    has_fitted, config = threading.Event(), page.session.project.config
    monkeypatch.setattr(HeadModel, "encode", slowly)
    model = build_model(replace(config, options={"DATALOADER.TEST.BATCH_SIZE": 8}))
    again = Session(model, Labels(tmp_path / "mine", sorted(photos.iterdir()), CLASSES, False))
    again.start()
    wait_for(lambda: again.fitted)
    assert read_results(tmp_path / "mine")["unlabelled"] == whole > 16 and not again.is_saved
    has_fitted.set()
    again.finish()
    assert read_results(tmp_path / "mine")["unlabelled"] == whole and again.is_saved


def logits_of(folder, pictures):
    model = build_model(read_config(folder))
    order = [model.config.classes.labels.index(name) for name in CLASSES]
    return torch.cat([batch.logits for batch in model.score(pictures)])[:, order]


@pytest.mark.slow
def test_it_begins_with_what_suggest_gives_and_ends_with_what_fit_gives(
    open_page, cli, photos, tmp_path
):
    page, mine = open_page(), tmp_path / "mine"
    flags = "--classes", *CLASSES, "--backbone", "toy"
    cli("suggest", photos, "--count", 12, "--output", tmp_path / "labels.csv", *flags)
    theirs = {row["path"].rpartition("/")[2]: row["guess"] for row in rows_of(tmp_path)}
    queue = page.when(lambda state: state["guessed_revision"])["queue"]
    ours = {card["name"]: card["guess"][0] for card in queue}
    assert len(ours) == 12 and len(ours.items() & theirs.items()) >= 6  # The order seeds k-means.

    state = page.label(24)
    assert {row["reason"] for row in rows_of(mine)} == {"typical", "unsure", "random"}
    drawn = sum(row["reason"] == "random" for row in rows_of(mine))
    assert state["estimate"] is None and state["random_needed"] == 10 - drawn
    page.post("random", {})
    estimate = page.label(10 - drawn)["estimate"]
    assert estimate["pictures"] == 10

    done = cli("fit", mine / "labels.csv", "--pool", photos, "--output", tmp_path / "fit", *flags)
    assert (
        "Estimate: {:.1f}% ({:.1f} to".format(estimate["accuracy"], *estimate["interval"])
        in done.out
    )
    pictures = sorted(photos.iterdir())
    ours, theirs = (logits_of(one, pictures).softmax(1) for one in (mine, tmp_path / "fit"))
    assert_close(ours, theirs, atol=0.02, rtol=0)


@pytest.mark.slow
def test_the_quick_refit_is_the_last_choice_and_follows_new_labels(open_page):
    page = open_page()
    page.label(15)
    session, features = page.session, page.session.gallery.features
    now, fit = session.labels.now, session.fitted.fit
    inputs = session._inputs(now, 1000)
    assert fit.choice.folds and fit.name.endswith("pool")
    assert_close(
        session.project.refit(inputs.train, inputs.pool, fit)(features), fit.head(features)
    )
    turned = [item._replace(labels=((item.labels[0] + 1) % 3,)) for item in inputs.train]
    head = session.project.refit(turned, inputs.pool, fit)
    assert not torch.equal(head(features).argmax(1), fit.head(features).argmax(1))


@pytest.mark.slow
def test_browsing_and_searching(open_page, cli, photos, tmp_path):
    page = open_page()
    labelled = page.label(20)["answers"]
    found, rest = (page.get(f"pictures?count=36&start={start}") for start in (0, 12))
    assert list(dict.fromkeys(card["section"] for card in found["cards"])) == CLASSES
    assert len({card["id"] for card in found["cards"] + rest["cards"]}) == 40
    assert len(rest["cards"]) == sum(found["more"].values())
    stars = page.cards("class=star")
    assert all(card["guess"] == ["star"] and str(card["id"]) not in labelled for card in stars)
    assert stars == sorted(stars, key=lambda card: -card["sureness"])
    assert {str(card["id"]) for card in page.cards("by=label&class=star")} == {
        index for index, answer in labelled.items() if answer == ["star"]
    }

    ours = [card["name"] for card in page.cards("words=a star&all=yes")[:12]]
    listed = cli("search", photos, "a star", "--backbone", "toy", "--count", 12).out
    assert ours == re.findall(r"[\w-]+\.png", listed)
    alike = page.cards(f"like={stars[0]['id']}")
    assert alike[0]["id"] == stars[0]["id"] and truth(alike[1]["name"]) == "star"

    drawn, sought = page.post("random", {}).json["queue"][:2]
    page.post("labels", [change(drawn, ["star"], suggested=True)])
    page.post("labels", [change(sought | {"guess": ["cross"]}, ["star"])])
    rows = {row["path"].rpartition("/")[2]: row for row in rows_of(tmp_path / "mine")}
    told = [(rows[one["name"]]["reason"], rows[one["name"]]["guess"]) for one in (drawn, sought)]
    assert sought["is_random"] and told == [("random", *drawn["guess"]), ("chosen", "cross")]
    assert [card["id"] for card in page.cards("by=time")[:2]] == [sought["id"], drawn["id"]]


@pytest.mark.slow
def test_several_labels_and_classes_that_come_only_on_the_page(open_page, cli, photos, tmp_path):
    page = open_page([], multi_label=True)
    assert page.get("state")["queue"][0]["guess"] is None
    for name in ("circle", "pointed"):
        assert page.post("classes", {"add": name}).status_code == 200
    assert "too long" in page.post("classes", {"add": "very " * 100}).json["refusal"]
    kinds = {"circle": ["circle"], "star": ["pointed", "circle"], "cross": []}
    state = page.label(12, lambda card: kinds[truth(card["name"])])
    assert state["labelled"] == 12 and not state["notices"]
    assert "circle|pointed" in cli("predict", photos, "--classifier", tmp_path / "mine").out


def test_skipped_and_unreadable_pictures_and_the_end_of_the_folder(open_page, photos):
    for picture in {*photos.iterdir()} - {*sorted(photos.iterdir())[::20]}:
        picture.unlink()
    (photos / "broken.png").write_text("no picture")
    page = open_page()
    page.label(3, lambda _: "skipped")
    state = page.when(lambda state: state["is_exhausted"])
    assert [state[key] for key in ("total", "skipped", "labelled", "queue")] == [3, 3, 0, []]
    assert "left out: 1." in state["notices"][0] and "broken.png" in state["notices"][0]


def test_the_guards(open_page, photos):
    page = open_page()
    card, http = page.get("state")["queue"][0], page.http
    body = [change(card, ["star"])]
    for route in (
        "/",
        "/state",
        "/toke/state",
        "/tokens/",
        "/é/",
        "//token/state",
        "/page/page.js",
    ):
        assert http.get(route).status_code == 403
    for headers in (
        {"Host": "example.com"},
        {"Host": "localhost.example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
    ):
        assert http.get("/token/state", headers=headers).status_code == 403
        assert http.post("/token/labels", json=body, headers=headers).status_code == 403
    for route in (
        *("page/../server.py", "page/%2e%2e/server.py", "labels.csv", f"pictures/{card['name']}"),
        *("pictures/60/tile", "pictures/-1/tile", "pictures/0/original", "pictures?like=-1"),
    ):
        assert http.get(f"/token/{route}").status_code == 404
    for bad in ({}, [3], [body[0] | {"answer": "star"}], [body[0] | {"answer": CLASSES}]):
        assert page.post("labels", bad).status_code == 400
    assert page.get("state")["labelled"] == 0

    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert http.post("/token/labels", json=body, headers=tunnel).status_code == 200
    assert page.post("labels", body).status_code == 200  # Sent again, as the reply was lost.
    assert page.post("labels", [change(card, ["cross"])]).status_code == 409
    assert [http.get("/ticket/").status_code for _ in range(2)] == [302, 403]
    thumbnail = Image.open(io.BytesIO(http.get(f"/token/pictures/{card['id']}/large").data))
    assert thumbnail.format == "JPEG" != Image.open(photos / card["name"]).format


def test_scripts_have_their_type_whatever_the_system_says(open_page):
    mimetypes.add_type("text/plain", ".js")
    assert open_page().http.get("/token/page/page.js").mimetype == "text/javascript"


@pytest.mark.slow
def test_the_report_has_all_labels_and_the_doubts_of_review(open_page, photos, tmp_path):
    Image.open(original := min(photos.iterdir())).save(copy := photos / "circle-copy.bmp")
    page, report = open_page(), tmp_path / "mine/report.html"
    twins = [card for card in page.cards("") if card["name"] in (original.name, copy.name)]
    page.post("labels", [change(card, ["circle"]) for card in twins])
    page.label(20)
    earlier = write_run_report(report.parent, report.parent).read_text()
    wrong = [page.cards(f"class={name}")[0] for name in CLASSES]
    page.post("labels", [change(card, [CLASSES[at - 1]]) for at, card in enumerate(wrong)])
    page.when_saved()
    page.post("labels", [change(wrong[0], ["star"], ["star"], confirms=True)])
    assert report.read_text() == earlier
    page.session.finish()
    review = [card["name"] for card in page.cards("view=review")]
    assert {*review} >= {card["name"] for card in wrong[1:]} and wrong[0]["name"] not in review
    text = report.read_text()
    doubted = text.split("probably wrong</h2>")[1].split("<h2>")[0]
    assert re.findall(r"<br>\S*?([\w-]+\.png)", doubted) == review
    assert "<b>25 labelled pictures</b>" in text
    assert copy.name in text.split("related pictures</h2>")[1].split("<h2>")[0]
    assert copy.name.encode() not in (tmp_path / "mine/classifier.pt").read_bytes()


def test_a_renamed_class_keeps_the_words_that_it_was_given(open_page, tmp_path):
    page = open_page(names={"star": ["a spiky shape"]})
    for old, new in (("star", "sun"), ("circle", "ring")):
        page.post("classes", {"rename": old, "to": new, "merge": False})
    page.when_saved()
    assert read_results(tmp_path / "mine")["names"] == [["ring"], ["cross"], ["a spiky shape"]]


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_later_round_asks_for_the_pictures_that_are_least_sure(
    open_page, monkeypatch, multi_label
):
    monkeypatch.setattr(suggestions, "UNSURE_A_SUGGESTION", 1)
    session = open_page(multi_label=multi_label).session
    pictures = len(session.gallery.pictures)
    wait_for(lambda: len(session.gallery.features) == pictures)
    logits = 20.0 * torch.eye(len(CLASSES))[torch.arange(pictures) % len(CLASSES)] - 10
    is_unsure = torch.arange(pictures) % 4 < 2
    logits[is_unsure] /= 100
    earlier = set(session.queue.reasons)
    session.queue.add_round(session.project, 4, logits)
    new = [at for at, why in session.queue.reasons.items() if why == "unsure" and at not in earlier]
    assert len(new) == 3 and is_unsure[new].all()


def test_a_heat_map_is_of_the_class_that_is_asked_for(open_page):
    page = open_page()
    page.when(lambda state: state["has_guesses"])
    first, second, unknown = (
        page.http.get(f"/token/pictures/0/map?class={name}") for name in (*CLASSES[:2], "tapir")
    )
    assert Image.open(io.BytesIO(first.data)).size == (448, 448) and first.data != second.data
    assert "tapir" in unknown.json["refusal"]


@pytest.mark.slow
def test_the_oddest_come_first_where_a_class_is_normal(tmp_path):
    files, dino = make_parts(tmp_path / "parts", good=26, dot=4), fit_flags(tmp_path / "dino")[-1]
    config = ModelConfig(Classes([], []), dino, AUTO).against("good", has_own_backbone=True)
    labels = Labels(tmp_path / "mine", files, ["dot", "good"], False)
    (page := Page(Session(build_model(config), labels))).session.start()
    queue = page.when(lambda state: state["queue"] and state["has_guesses"])["queue"]
    assert sum("dot" in card["name"] for card in queue[:3]) >= 2
    page.label(16, lambda card: [card["name"].split()[0]])
    assert page.post("classes", {"rename": "good", "to": "fine", "merge": False}).status_code == 200
    assert 14 <= page.when_saved()["random_needed"] < 19
    assert page.http.get(f"/token/pictures/{queue[0]['id']}/map?class=dot").status_code == 200
    assert {card["guess"][0] for card in page.cards("all=1")} == {"fine", "dot"}
    assert page.session.finish() and read_results(tmp_path / "mine")["normal"] == "fine"
    answers = build_model(read_config(tmp_path / "mine")).predict(files[:4])
    assert {one.name for _, one in answers} == {"anomalous"}


def test_a_refit_reads_no_picture_again(open_page, monkeypatch):
    (page := open_page()).label(4)
    page.session.jobs.stop()
    monkeypatch.setattr("cliptune.data.thumbnails.open_picture", None)
    page.session._guess()
