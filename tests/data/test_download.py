import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from data.helpers import tarred, zipped

from cliptune import CliptuneError
from cliptune.data.benchmarks import download
from cliptune.data.benchmarks.download import install
from cliptune.data.benchmarks.sources import Download, Origin

CONTENT = random.Random(0).randbytes(1_500_000)
GOOD = tarred({"top/images/a.jpg": CONTENT})
MEGABYTE = 2**20


@pytest.fixture
def target(tmp_path):
    return tmp_path / "root" / "set" / "images"


def fetch(web, target, *contents, checksum=""):
    web.files.update({str(index): content for index, content in enumerate(contents)})
    sources = tuple(Origin(web.url + name, checksum) for name in web.files)
    install(Download("the set", target, sources))


def files_below(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_download_is_verified_and_leaves_nothing_else(web, target, tmp_path, algorithm):
    fetch(web, target, GOOD, checksum=f"{algorithm}:{hashlib.new(algorithm, GOOD).hexdigest()}")
    assert files_below(tmp_path) == [target / "a.jpg"]
    assert (target / "a.jpg").read_bytes() == CONTENT


def test_a_dropped_connection_is_resumed_at_once(web, target, monkeypatch):
    monkeypatch.setattr(download, "RETRIES", 1)
    web.drops = [MEGABYTE]
    fetch(web, target, GOOD)
    assert web.requests == [("0", 0), ("0", MEGABYTE)]
    assert (target / "a.jpg").read_bytes() == CONTENT


@pytest.mark.parametrize("resumes", [True, False])
def test_the_next_run_finishes_a_broken_download(web, target, resumes):
    web.drops, web.resumes = [MEGABYTE], resumes
    with pytest.raises(CliptuneError, match="again to resume"):
        fetch(web, target, GOOD)
    assert not target.exists()
    fetch(web, target, GOOD)
    assert web.requests[-1] == ("0", MEGABYTE if resumes else 0)
    assert (target / "a.jpg").read_bytes() == CONTENT


@pytest.mark.parametrize("refusals", [[503], [503] * 2, [429] * 2, [200] * 3])
def test_a_busy_server_costs_nothing_that_was_received(web, target, refusals):
    web.drops, web.refusals = [MEGABYTE], list(refusals)
    for _ in range(min(len(refusals), 2)):
        with pytest.raises(CliptuneError, match="again to resume"):
            fetch(web, target, GOOD)
    fetch(web, target, GOOD)
    assert (web.refusals, web.requests[-1]) == ([], ("0", MEGABYTE))
    assert (target / "a.jpg").read_bytes() == CONTENT


def test_a_part_that_the_server_has_no_rest_for_is_fetched_afresh(web, target):
    web.drops, web.refusals = [MEGABYTE], [416] * 2
    with pytest.raises(CliptuneError, match="again to resume"):
        fetch(web, target, GOOD)
    fetch(web, target, GOOD)
    assert web.requests[-1] == ("0", 0)
    assert (target / "a.jpg").read_bytes() == CONTENT


def test_a_wrong_checksum_is_refused_and_the_file_is_not_kept(web, target, tmp_path):
    with pytest.raises(CliptuneError, match="md5 checksum is"):
        fetch(web, target, GOOD, checksum="md5:" + "0" * 32)
    assert files_below(tmp_path) == []


BAD = {
    "web page": b"\n<!DOCTYPE html><html>Quota exceeded</html>",
    "not a zip or tar": b"Not found",
    "damaged: Compressed": GOOD[:MEGABYTE],
    "damaged: File is not": zipped({"images/a.jpg": CONTENT})[:MEGABYTE],
    "holds no images": zipped({"other/a.jpg": b"a"}),
    "'../../../x' leaves": tarred({"images/a.jpg": b"a", "../../../x": b"x"}),
    "'images/../../../x' leaves": zipped({"images/a.jpg": b"a", "images/../../../x": b"x"}),
    "unsafe": tarred({"images/a.jpg": b"a", "up/x": b"x"}, links={"up": "../../.."}),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_and_the_mirror_takes_over(web, target, tmp_path, message):
    with pytest.raises(CliptuneError, match=message):
        fetch(web, target, BAD[message])
    assert files_below(tmp_path) == []
    fetch(web, target, BAD[message], GOOD)
    assert files_below(tmp_path) == [target / "a.jpg"]


def test_an_absolute_path_in_an_archive_is_refused(web, target, tmp_path):
    with pytest.raises(CliptuneError, match="leaves the folder"):
        fetch(web, target, tarred({"images/a.jpg": b"a", str(tmp_path / "x"): b"x"}))
    assert files_below(tmp_path) == []


def test_pickles_are_not_unpacked(web, target, tmp_path):
    fetch(web, target, zipped({"images/a.jpg": b"a", "images/split_fewshot/shot_1.pkl": b"."}))
    assert files_below(tmp_path) == [target / "a.jpg"]


def test_runs_that_start_together_download_once(web, target):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: fetch(web, target, GOOD), range(3)))
    assert len(web.requests) == 1
    assert (target / "a.jpg").read_bytes() == CONTENT
