"""Measures `cliptune label`, for docs/results.md and docs/performance.md.

    python scripts/measure_label.py accuracy google/siglip-base-patch16-224 trashnet
    python scripts/measure_label.py speed google/siglip-base-patch16-224 10000
    python scripts/measure_label.py clicks google/siglip-base-patch16-224 "$DATA/trashnet" 0

`accuracy` answers the page's routes with the true labels, beside the same loop through `suggest`
and `fit`. `speed` presses keys in Chromium, on that many generated pictures of 20 classes, whose
features are made up and as wide as the real ones. It needs an idle machine. `clicks` counts the
keys and clicks that label 200 pictures rightly, drawn with that seed from a folder for each class.
"""

import csv
import io
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from fit_data import MAX_POOL, SEEDS
from measure_fit import Bench
from PIL import Image
from playwright.sync_api import sync_playwright

from cliptune.classifier.model.head_model import HeadModel
from cliptune.classifier.model.loading import read_config
from cliptune.classifier.model.runtime import Networks, Runtime
from cliptune.cli.main import main
from cliptune.data.labels.labels import Labels
from cliptune.features.encoding import Encoded
from cliptune.grouping import grouped
from cliptune.labelling.server import build_app
from cliptune.labelling.session import Session

STOPS = (12, 24, 48, 96)
CLASSES = (
    *("apple", "bicycle", "boat", "bridge", "chair", "cloud", "dog", "door", "fish", "flower"),
    *("guitar", "hat", "horse", "house", "key", "lamp", "mountain", "shoe", "train", "tree"),
)
PRESSES, SECONDS_TO_LOOK, TO_LABEL = 80, 0.7, 200
# From the key to the first frame that has the next picture, decoded. In milliseconds.
PRESS = """async () => {
  const picture = () => document.querySelector("figure img");
  const [before, started] = [picture()?.src, performance.now()];
  const enter = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
  document.activeElement.dispatchEvent(enter);
  do await new Promise(requestAnimationFrame);
  while (picture()?.src === before || !picture()?.complete);
  return performance.now() - started;
}"""
OPEN_TILES = """tiles => tiles.map((tile) => [tile.title, tile.querySelector("b").textContent])"""


def until(read: Callable[[], Any], holds: Callable[[Any], Any]) -> Any:
    while not holds(state := read()):
        time.sleep(0.05)
    return state


def through_the_page(bench: Bench, pool: Sequence[Any], seed: int, folder: Path) -> Iterator[float]:
    names = bench.data.classes.labels
    truth = {item.picture.name: names[item.labels[0]] for item in pool}
    model = bench.model.with_config(seed=seed)
    session = Session(model, Labels(folder, [item.picture for item in pool], names, False))
    session.start()
    page = build_app(session, "token", "ticket").test_client()

    def state() -> Any:
        return page.get("/token/state").json

    for count in range(1, STOPS[-1] + 1):
        now = until(state, lambda now: now["queue"] and now["guessed_revision"] == now["revision"])
        card = now["queue"][0] | {"was": None, "suggested": True}
        page.post("/token/labels", json=[card | {"answer": [truth[card["name"]]]}])
        if count in STOPS:
            until(state, lambda now: now["classifier"] == "saved")
            yield bench.accuracy(HeadModel(read_config(folder), model.runtime))
    session.finish()


def accuracy(backbone: str, dataset: str) -> None:
    bench = Bench(Runtime(Networks(backbone), uses_cache=True), backbone, dataset)
    print("seed,labels,page,suggest_and_fit")
    for seed in SEEDS:
        pool, items = Random(seed).sample(bench.data.part, MAX_POOL), list[Any]()
        with TemporaryDirectory() as folder:
            ours = through_the_page(bench, pool, seed, Path(folder))
            for stop, on_the_page in zip(STOPS, ours, strict=True):
                items = list(bench.suggested(items, pool, stop - len(items), seed))
                theirs = bench.labelled(items, seed, pool)["fit"]
                print(f"{seed},{stop},{on_the_page:.1f},{theirs:.1f}", flush=True)


def made_up(model: HeadModel, pictures: Sequence[Path]) -> Iterator[Encoded]:
    """In place of `HeadModel.encode`. A file's name begins with its class's number."""
    torch.manual_seed(0)
    centres = {name: torch.randn(len(CLASSES), 768) for one in model.encoders for name in one.names}
    for positions in torch.arange(len(pictures)).split(256):
        labels = [int(pictures[at].name[:2]) for at in positions]
        noise = 6 * torch.randn(len(centres), len(labels), 768)
        features = {name: own[labels] + noise[at] for at, (name, own) in enumerate(centres.items())}
        yield Encoded(positions.tolist(), features, {})


def serve(*arguments: str) -> None:
    HeadModel.encode = made_up  # type: ignore[method-assign, assignment]
    main(["label", *arguments, "--no-browser", "--classes", *CLASSES])


@contextmanager
def opened(words: Sequence[object], folder: str, backbone: str) -> Iterator[tuple[Any, str, int]]:
    """Python with these words serves the page. Gives a tab, the address and the server's id."""
    words = [sys.executable, *words, "--output", f"{folder}/mine", "--backbone", backbone]
    server: Any = subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            tab = browser.new_page(viewport={"width": 1366, "height": 650})
            address = server.stdout.readline().split()[-1]
            until(
                lambda: tab.request.get(f"{address}state").json(),
                lambda now: now["ready"] == now["total"] and now["classifier"] == "saved",
            )
            tab.goto(address)
            tab.wait_for_selector("figure")
            yield tab, address, server.pid
    finally:
        server.kill()


def speed(backbone: str, count: str) -> None:
    with TemporaryDirectory() as folder:
        (photos := Path(folder, "photos")).mkdir()
        Image.linear_gradient("L").resize((512, 384)).save(content := io.BytesIO(), "JPEG")
        for number in range(int(count)):  # What follows its end marker makes each file differ.
            name = f"{number % len(CLASSES):02}-{number}.jpg"
            (photos / name).write_bytes(content.getvalue() + name.encode())
        with opened([__file__, "serve", photos], folder, backbone) as (tab, address, server):
            _press_keys(tab, address)
            status = Path(f"/proc/{server}/status").read_text().splitlines()
            print(*(line for line in status if line.startswith(("VmHWM", "RssAnon"))), sep="\n")


def clicks(backbone: str, dataset: str, seed: str) -> None:
    """In the Grid, as its hint says. It looks for a moment at each screenful."""
    drawn = Random(int(seed)).sample(sorted(Path(dataset).glob("*/*.jpg")), TO_LABEL)
    truth = {picture.name: picture.parent.name for picture in drawn}
    names, count = sorted({*truth.values()}), 0
    with TemporaryDirectory() as folder:
        (photos := Path(folder, "photos")).mkdir()
        for picture in drawn:
            shutil.copy(picture, photos)
        words = ["-m", "cliptune", "label", photos, "--no-browser", "--classes", *names]
        with opened(words, folder, backbone) as (tab, _, _):

            def act(action: Callable[[str], None], what: str) -> None:
                nonlocal count
                action(what)
                count += 1

            act(tab.keyboard.press, "g")
            while not tab.inner_text("#tally").startswith(f"{TO_LABEL} of"):
                time.sleep(3 * SECONDS_TO_LOOK)
                tiles = tab.locator("figure.guessed").evaluate_all(OPEN_TILES)
                if tab.get_by_text("Nothing is left to suggest").count():  # But copies.
                    act(tab.keyboard.press, "b")
                wrong = [name for name, guess in tiles if guess != f"{truth[name]}?"]
                for label, own in grouped(wrong, truth.__getitem__).items():
                    for name in own:
                        act(tab.click, f'figure[title="{name}"]')
                    act(tab.keyboard.press, str(names.index(label) + 1))
                if len(wrong) < len(tiles):
                    act(tab.keyboard.press, "a")
                time.sleep(SECONDS_TO_LOOK)
        with Path(folder, "mine/labels.csv").open(newline="") as file:
            right = sum(
                truth[Path(row["path"]).name] == row["class"] for row in csv.DictReader(file)
            )
    print(f"{right} of {TO_LABEL} are labelled rightly, with {count} keys and clicks.")


def _press_keys(tab: Any, address: str) -> None:
    def state() -> Any:
        return tab.request.get(f"{address}state").json()

    seconds: dict[str, list[float]] = {"next picture": [], "new guesses": [], "browsing": []}
    for _ in range(PRESSES):
        time.sleep(SECONDS_TO_LOOK)
        tab.fill("#find", CLASSES[int(tab.get_attribute("figure", "title")[:2])])
        before, started = state()["revision"], time.perf_counter()
        seconds["next picture"].append(tab.evaluate(PRESS) / 1000)
        until(lambda: state()["guessed_revision"], before.__lt__)
        seconds["new guesses"].append(time.perf_counter() - started)
    for query in ("view=browse", "words=a dog", "like=0"):
        started = time.perf_counter()
        tab.request.get(f"{address}pictures?count=600&{query}")
        seconds["browsing"].append(time.perf_counter() - started)
    for name, own in seconds.items():
        slow = sorted(own)[len(own) * 19 // 20]
        print(f"{name}: median {median(own):.3f} s, 19 in 20 {slow:.3f} s, most {max(own):.3f} s")


if __name__ == "__main__":
    {"accuracy": accuracy, "speed": speed, "clicks": clicks, "serve": serve}[sys.argv[1]](
        *sys.argv[2:]
    )  # type: ignore[operator]
