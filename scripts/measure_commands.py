"""Times the commands for one's own pictures, less their encoders, for docs/performance.md.

python scripts/measure_commands.py 200 10000

The backbone is the toy, and the pictures are its sketches under fresh noise, that many of them. The
figures are this process's processor seconds. With $PROFILE, each case that begins so is profiled.
"""

import cProfile
import io
import os
import pstats
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from cliptune import Classifier, ImageClassifier
from cliptune.classifier.model.config import AUTO, ModelConfig
from cliptune.classifier.model.loading import build_model
from cliptune.cli.main import main
from cliptune.data.classes import Classes
from cliptune.data.labels.labels import Labels
from cliptune.data.toy_pictures import toy_folder
from cliptune.labelling.server import build_app
from cliptune.labelling.session import Session
from cliptune.report.table import table

FEW, ANSWERS, NOISE = 100, 10, 40
COMMANDS = {
    "predict, the first time": "predict all --backbone toy --classes classes.txt --format csv",
    "fit on 100 labels": "fit few.csv --backbone toy --output few",
    "fit with a pool": "fit few.csv --pool all --backbone toy --output pooled",
    "fit on all": "fit all --backbone toy --output whole",
    "predict, as a table": "predict all --classifier few",
    "predict, as JSON": "predict all --classifier few --format json",
    "predict --output": "predict all --classifier few --output answers.csv",
    "predict, with nothing left": "predict all --classifier few --output answers.csv",
    "suggest": "suggest all --classifier few --output next.csv",
    "suggest --random": "suggest all --classifier few --random",
    "search": "search all star --backbone toy",
    "report --html": "report whole --html",
    "compare": "compare few pooled",
    "explain": "explain all/star/0.png --classifier whole",
    "export": "export whole --output whole.onnx",
}


def write_pictures(count: int) -> list[Path]:
    rng, sketches = np.random.default_rng(0), sorted(toy_folder().glob("*/*/*.png"))
    pixels, pictures = [np.array(Image.open(one).convert("RGB")) for one in sketches], []
    for number, at in enumerate(rng.integers(len(sketches), size=count)):
        noisy = (pixels[at] + rng.normal(0, NOISE, pixels[at].shape)).clip(0, 255)
        pictures.append(Path("all", sketches[at].parent.name, f"{number}.png"))
        pictures[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noisy.astype(np.uint8)).save(pictures[-1], compress_level=0)
    rows = ["path,class", *(f"{one},{one.parent.name}" for one in pictures)]
    Path("few.csv").write_text("\n".join(rows[: FEW + 1]))
    Path("page").mkdir()
    Path("page/labels.csv").write_text("\n".join(rows[: count // 2]).replace("\n", "\n../"))
    Path("classes.txt").write_text("\n".join({one.parent.name: 0 for one in pictures}))
    return pictures


def cases(pictures: list[Path]) -> Iterator[tuple[str, Callable[[], object]]]:
    def command(words: str) -> None:
        star = next(one for one in pictures if one.parent.name == "star")
        assert not main(words.replace("all/star/0.png", str(star)).split()), words

    yield from ((name, partial(command, words)) for name, words in COMMANDS.items())
    names, labels = (
        sorted(Path("classes.txt").read_text().splitlines()),
        [one.parent.name for one in pictures],
    )
    classifier = Classifier(names, "toy", AUTO)
    yield "Python's fit on 100 labels", partial(classifier.fit, pictures[:FEW], labels[:FEW])
    yield "Python's predict", partial(classifier.predict, pictures)
    yield "Python's predict, 100 singly", lambda: list(map(classifier.predict, pictures[:FEW]))
    yield "Python's count", partial(classifier.count, "all")
    yield (
        "Python's estimator on all",
        partial(ImageClassifier(backbone="toy").fit, pictures, labels),
    )

    sessions: list[Session] = []

    def start() -> None:
        model = build_model(ModelConfig(Classes.named(names), "toy", AUTO), uses_cache=True)
        sessions.append(Session(model, Labels(Path("page"), pictures, names, False)))
        sessions[0].gallery.fill()

    yield "label, starting with half labelled", start
    page, session = build_app(sessions[0], "token", "ticket").test_client(), sessions[0]

    def answer() -> None:
        for at in range(len(pictures) - ANSWERS, len(pictures)):
            change = {"id": at, "was": None, "answer": names[:1], "guess": None}
            assert page.post("/token/labels", json=[change]).status_code == 200

    stamp = partial(page.get, "/token/state")
    yield "label, the first refit", session._guess
    yield "label, 10 answers", answer
    yield "label, 10 looks at the state", lambda: [stamp() for _ in range(ANSWERS)]
    yield "label, a further refit", session._guess
    yield "label, a whole fit", session._fit
    yield "label, Browse", partial(page.get, "/token/pictures?count=60")


def timed(count: int) -> dict[str, str]:
    seconds, only = {}, tuple(os.environ.get("PROFILE", "").split(";"))
    with TemporaryDirectory() as folder, chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        for name, case in cases(write_pictures(count)):
            profile, started = cProfile.Profile(time.process_time), time.process_time()
            is_profiled = any(only) and name.startswith(only)
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                profile.runcall(case) if is_profiled else case()
            seconds[name] = f"{time.process_time() - started:.2f}"
            if is_profiled:
                pstats.Stats(profile).sort_stats("cumtime").print_stats("cliptune", 25)
    return seconds


if __name__ == "__main__":
    timed(2 * FEW)  # For the imports.
    columns = [timed(int(count)) for count in sys.argv[1:]]
    print(
        table(["", *sys.argv[1:]], ([name, *(one[name] for one in columns)] for name in columns[0]))
    )
