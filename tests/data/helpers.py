"""Small datasets on the disk, and a web server on loopback that stands in for every source."""

import io
import json
import os
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import gdown
import pytest
from PIL import Image

from cliptune.data.benchmarks import download
from cliptune.data.benchmarks.benchmark import Benchmark
from cliptune.engine import DATASET_REGISTRY


def build(name, root, training=False, seed=1, **options):
    options = {"ROOT": str(root), "NUM_SHOTS": -1, "SUBSAMPLE_CLASSES": "all", **options}
    cfg = SimpleNamespace(SEED=seed, DATASET=SimpleNamespace(**options))
    return DATASET_REGISTRY.get(name)(cfg, training)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


PICTURE = encoded(Image.new("RGB", (8, 6), "red"))


def put(folder, *names, content=PICTURE):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def put_many(folder, names):
    """Hard links, which are much quicker to make than files."""
    first, *others = (folder / name for name in names)
    put(first.parent, first.name)
    for parent in {path.parent for path in others}:
        parent.mkdir(parents=True, exist_ok=True)
    for path in others:
        os.link(first, path)


def rows(dataset, split="test"):
    """(path from the root, class name) of each image."""
    data = getattr(dataset, split)
    return [(os.path.relpath(d.impath, dataset.root), dataset.classnames[d.label]) for d in data]


def small_split():
    names = {0: "ant", 1: "bee"}
    content = {
        split: [[f"{name}/{split}.jpg", label, name] for label, name in names.items()]
        for split in ("train", "val", "test")
    }
    return json.dumps(content).encode(), [row[0] for part in content.values() for row in part]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, links=None):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, end in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, end
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.requests.append((name, start))
        if name not in server.files:
            self.send_error(404)
            return
        content = server.files[name]
        if start and server.refusals:
            self.send_error(server.refusals.pop(0))
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(content[start : server.drops.pop(0) if server.drops else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def web(server, monkeypatch, tmp_path):
    """Points every source at a server on loopback, so that no test can reach a public one.

    It serves `files` by name: Caltech101's sources are `Caltech101-sources-0` and `-1`, its split
    file `Caltech101-split`. The next responses break off at the byte positions in `drops`.
    The next requests to resume get a web page, with the statuses in `refusals`.
    """
    server.files, server.requests, server.drops, server.resumes = {}, [], [], True
    server.refusals = []
    monkeypatch.setenv("XDG_CACHE_HOME", f"{tmp_path}-cache")
    return server


@pytest.fixture(scope="module")
def server():
    server, monkeypatch = ThreadingHTTPServer(("127.0.0.1", 0), Handler), pytest.MonkeyPatch()
    server.url = f"http://127.0.0.1:{server.server_port}/"

    def local(source, name):
        return replace(source, url=server.url + name, checksum="")

    for name in DATASET_REGISTRY.registered_names():
        cls = DATASET_REGISTRY.get(name)
        if not issubclass(cls, Benchmark):
            continue
        for field in {"sources", "annotations"} & set(dir(cls)):
            sources = [local(s, f"{name}-{field}-{i}") for i, s in enumerate(getattr(cls, field))]
            monkeypatch.setattr(cls, field, tuple(sources))
        if hasattr(cls, "split_source"):
            monkeypatch.setattr(cls, "split_source", local(cls.split_source, f"{name}-split"))

    def guarded(url, *arguments, fetch=gdown.download, **options):
        if not url.startswith(server.url):
            pytest.fail(f"a test tried to download {url}")
        return fetch(url, *arguments, **options)

    monkeypatch.setattr(gdown, "download", guarded)
    monkeypatch.setattr(download, "RETRIES", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("CLIPTUNE_OFFLINE", raising=False)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    monkeypatch.undo()
    server.shutdown()
    server.server_close()
