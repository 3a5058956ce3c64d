"""`cliptune label` on toy pictures: in this process, or in one of its own."""

import csv
import re
import shutil
import time

import requests

from runs import start_command

CLASSES = ["circle", "cross", "star"]


def copy_pictures(sketches, folder, each=20, first=0):
    """A file's name begins with its class."""
    folder.mkdir(exist_ok=True)
    for name in CLASSES:
        for picture in [one for one in sketches if one.parent.name == name][first:each]:
            shutil.copy(picture, folder / f"{name}-{picture.name}")
    return folder


def truth(name):
    return name.rpartition("/")[2].partition("-")[0]


def rows_of(folder):
    with (folder / "labels.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def classes_on_disk(folder):
    return {row["path"].rpartition("/")[2]: row["class"] for row in rows_of(folder) if row["class"]}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def change(card, answer, was=None, **more):
    return {"id": card["id"], "was": was, "answer": answer, "guess": card["guess"], **more}


class Server:
    def __init__(self, pictures, output, *flags):
        self.log = output.with_name(f"{time.monotonic_ns()}.log")
        words = ["label", pictures, "--output", output, "--backbone", "toy", "--no-browser"]
        self.process, self.http = start_command([*words, *flags], self.log), requests.Session()
        self.http.trust_env = False  # No proxy stands between a test and loopback.
        wait_for(lambda: self.printed or not self.process.is_alive())
        self.address = "".join(re.findall(r"https?://\S+", self.printed))

    @property
    def printed(self):
        file = self.log.with_suffix(".out")
        return file.read_text() if file.exists() else ""

    def state(self):
        return self.http.get(f"{self.address}state").json()

    def kill(self):
        self.process.kill()
        self.process.join()
