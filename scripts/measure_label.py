"""Measures `cliptune label`, for docs/results.md and docs/performance.md.

    python scripts/measure_label.py accuracy google/siglip-base-patch16-224 trashnet
    python scripts/measure_label.py speed google/siglip-base-patch16-224 10000

`accuracy` answers the page's routes with the true labels, beside the same loop through `suggest`
and `fit`. `speed` presses keys in Chromium, on that many generated pictures of 20 classes, whose
features are made up and as wide as the real ones. It needs an idle machine.
"""

import io
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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

from cliptune.classifier.config import OwnBackbone
from cliptune.classifier.head_model import HeadModel
from cliptune.classifier.loading import read_config
from cliptune.cli.main import main
from cliptune.data.labels.labels import Labels
from cliptune.features.encoding import Encoded
from cliptune.labelling.server import build_app
from cliptune.labelling.session import Session

STOPS = (12, 24, 48, 96)
CLASSES = (
    *("apple", "bicycle", "boat", "bridge", "chair", "cloud", "dog", "door", "fish", "flower"),
    *("guitar", "hat", "horse", "house", "key", "lamp", "mountain", "shoe", "train", "tree"),
)
PRESSES, SECONDS_TO_LOOK = 80, 0.7
# From the key to the first frame that has the next picture, decoded. In milliseconds.
PRESS = """async () => {
  const picture = () => document.querySelector("figure img");
  const [before, started] = [picture()?.src, performance.now()];
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  do await new Promise(requestAnimationFrame);
  while (picture()?.src === before || !picture()?.complete);
  return performance.now() - started;
}"""


def until(read: Callable[[], Any], holds: Callable[[Any], Any]) -> Any:
    while not holds(state := read()):
        time.sleep(0.05)
    return state


def through_the_page(bench: Bench, pool: Sequence[Any], seed: int, folder: Path) -> Iterator[float]:
    names = bench.data.classes.labels
    truth = {item.picture.name: names[item.labels[0]] for item in pool}
    model = bench.model.with_config(replace(bench.model.config, seed=seed))
    session = Session(model, Labels(folder, [item.picture for item in pool], names, False))
    session.start()
    page = build_app(session, "token", "ticket").test_client()

    def state() -> Any:
        return page.get("/token/state").json

    for count in range(1, STOPS[-1] + 1):
        now = until(state, lambda now: now["queue"] and now["guessed_revision"] == now["revision"])
        card = now["queue"][0]
        page.post("/token/labels", json=[card | {"was": None, "answer": [truth[card["name"]]]}])
        if count in STOPS:
            until(state, lambda now: now["is_saved"])
            yield bench.accuracy(model.with_config(read_config(folder)))
    session.finish()


def accuracy(backbone: str, dataset: str) -> None:
    bench = Bench(OwnBackbone(backbone), backbone, dataset)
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


def speed(backbone: str, count: str) -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        (photos := Path(folder, "photos")).mkdir()
        Image.linear_gradient("L").resize((512, 384)).save(content := io.BytesIO(), "JPEG")
        for number in range(int(count)):  # What follows its end marker makes each file differ.
            name = f"{number % len(CLASSES):02}-{number}.jpg"
            (photos / name).write_bytes(content.getvalue() + name.encode())
        words = [
            __file__,
            "serve",
            str(photos),
            "--output",
            f"{folder}/mine",
            "--backbone",
            backbone,
        ]
        server: Any = subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True)
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            _press_keys(browser.new_page(), server.stdout.readline().split()[-1])
            status = Path(f"/proc/{server.pid}/status").read_text().splitlines()
            print(*(line for line in status if line.startswith(("VmHWM", "RssAnon"))), sep="\n")
        finally:
            server.kill()


def _press_keys(tab: Any, address: str) -> None:
    def state() -> Any:
        return tab.request.get(f"{address}state").json()

    until(state, lambda now: now["ready"] == now["total"] and now["queue"] and now["is_saved"])
    tab.goto(address)
    seconds: dict[str, list[float]] = {"next picture": [], "new guesses": [], "browsing": []}
    for _ in range(PRESSES):
        time.sleep(SECONDS_TO_LOOK)
        tab.fill("#find", CLASSES[int(tab.get_attribute("figure", "title")[:2])])
        before, started = state()["revision"], time.perf_counter()
        seconds["next picture"].append(tab.evaluate(PRESS) / 1000)
        until(lambda: state()["guessed_revision"], before.__lt__)
        seconds["new guesses"].append(time.perf_counter() - started)
    for query in ("class=dog", "words=a dog", "like=0"):
        started = time.perf_counter()
        tab.request.get(f"{address}pictures?{query}")
        seconds["browsing"].append(time.perf_counter() - started)
    for name, own in seconds.items():
        slow = sorted(own)[len(own) * 19 // 20]
        print(f"{name}: median {median(own):.3f} s, 19 in 20 {slow:.3f} s, most {max(own):.3f} s")


if __name__ == "__main__":
    {"accuracy": accuracy, "speed": speed, "serve": serve}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
