import pytest
from data.helpers import PICTURE, build, put, rows, small_split, tarred, zipped

from cliptune import CliptuneError
from cliptune.files import cache_dir

SPLIT, PATHS = small_split()
SPLIT_NAME = "split_zhou_Caltech101.json"
IMAGES = "caltech-101/101_ObjectCategories"


def pictures(prefix):
    return {f"{prefix}/{path}": PICTURE for path in PATHS}


def serve_caltech(web):
    inner = tarred(pictures("101_ObjectCategories"))
    web.files["Caltech101-sources-0"] = zipped({"caltech-101/101_ObjectCategories.tar.gz": inner})
    web.files["Caltech101-split"] = SPLIT


def serve_mirror(web):
    files = {**pictures(IMAGES), f"caltech-101/{SPLIT_NAME}": SPLIT}
    web.files["Caltech101-sources-1"] = zipped(files)


def test_download_then_list_then_check(cli, web, tmp_path):
    serve_caltech(web)
    root = tmp_path / "new"
    assert cli("data", "download", "caltech101", "--root", root).code == 0
    listing = {
        line.split()[0]: line for line in cli("data", "list", "--root", root).out.splitlines()
    }
    assert IMAGES in listing["caltech101"]
    assert "missing" in listing["dtd"]
    checked = cli("data", "check", "--root", root)
    assert checked.code == 0
    assert "6 images listed, 0 missing, 0 unreadable, 0 extra" in checked.out
    assert cli("data", "download", "Caltech101", "--root", root).code == 0
    assert len(web.requests) == 2


def test_the_mirror_brings_its_split_file(cli, web, tmp_path):
    serve_mirror(web)
    assert cli("data", "download", "caltech101", "--root", tmp_path).code == 0
    assert [name for name, _ in web.requests] == ["Caltech101-sources-0", "Caltech101-sources-1"]
    assert (tmp_path / "caltech-101" / SPLIT_NAME).read_bytes() == SPLIT


@pytest.mark.parametrize(
    ("name", "inside", "placed"),
    [
        ("ImageNetSketch", "sketch/n01440764/a.jpg", "imagenet-sketch/images/n01440764/a.jpg"),
        ("ImageNetA", "imagenet-a/n01498041/a.jpg", "imagenet-adversarial/imagenet-a/n01498041"),
        ("FGVCAircraft", "fgvc-aircraft-2013b/data/images/a.jpg", "fgvc_aircraft/variants.txt"),
        ("BongardHOI", "hake/images/hake_images_20190730/a.jpg", "bongard_hoi/images"),
    ],
)
def test_archives_are_put_in_coops_layout(cli, web, tmp_path, name, inside, placed):
    web.files[f"{name}-sources-0"] = tarred(
        {inside: PICTURE, "fgvc-aircraft-2013b/data/variants.txt": b"A300"}
    )
    web.files[f"{name}-annotations-0"] = tarred({"bongard_hoi_test_seen_obj_seen_act.json": b"[]"})
    assert cli("data", "download", name, "--root", tmp_path).code == 0
    assert (tmp_path / placed).exists()


def test_check_names_missing_extra_and_unreadable_files(cli, tmp_path):
    put(tmp_path / IMAGES, *PATHS[1:], "wasp/extra.jpg", ".DS_Store")
    put(tmp_path / IMAGES, "bee/test.jpg", content="not a picture")
    put(tmp_path / "caltech-101", SPLIT_NAME, content=SPLIT)
    checked = cli("data", "check", "caltech101", "--root", tmp_path)
    assert checked.code == 1
    assert "1 missing, 1 unreadable, 1 extra" in checked.out
    for kind, path in {"missing": PATHS[0], "unreadable": "bee/test", "extra": "wasp/"}.items():
        assert f"{kind}: {tmp_path / IMAGES}/{path}" in checked.out


def test_check_takes_a_users_own_folder(cli, tmp_path):
    put(put(tmp_path, "cat/a.png"), "dog/b.heic", content="?")
    checked = cli("data", "check", "folder", "--root", tmp_path)
    assert checked.code == 1
    assert "b.heic" in checked.out
    assert cli("data", "check", "folder", "--quick", "--root", tmp_path).code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["download", "caltec"], "Did you mean 'caltech101'"),
        (["download"], "Name the datasets"),
        (["download", "imagenet"], "image-net.org"),
        (["download", "folder"], "not a public dataset"),
        (["check"], "no dataset in"),
        (["check", "dtd"], "cliptune data download"),
    ],
)
def test_mistakes_get_a_message_and_no_download(cli, web, tmp_path, arguments, message):
    result = cli("data", *arguments, "--root", tmp_path)
    assert result.code == 1
    assert message in result.out + result.err
    assert web.requests == []


def test_a_run_fetches_into_a_root_that_exists(web, tmp_path):
    serve_caltech(web)
    assert rows(build("Caltech101", tmp_path))[1] == (f"{IMAGES}/bee/test.jpg", "bee")


def test_a_run_fetches_into_the_default_root(web, tmp_path, monkeypatch):
    serve_caltech(web)
    monkeypatch.chdir(tmp_path)
    assert build("Caltech101", "").folder == tmp_path / "data" / IMAGES


@pytest.mark.parametrize(
    ("name", "root", "message"),
    [
        ("Caltech101", "mistyped", "nothing was downloaded.*cliptune data download"),
        ("OxfordPets", "oxford_pets", "should be the folder above"),
        ("SUN397", "", "too large.*cliptune data download SUN397"),
        ("BongardHOI", "", "too large"),
        ("ImageNet", "", "registration.*image-net.org"),
    ],
)
def test_otherwise_a_run_says_what_to_do(web, tmp_path, name, root, message):
    put(tmp_path, "oxford_pets/images/a.jpg")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(CliptuneError, match=message):
        build(name, tmp_path / root)
    assert (web.requests, set(tmp_path.rglob("*"))) == ([], before)


def test_a_users_files_are_never_replaced(web, tmp_path):
    serve_caltech(web)
    put(tmp_path / IMAGES, "notes.txt", content="mine")
    with pytest.raises(CliptuneError, match="in the way"):
        build("Caltech101", tmp_path)
    assert (web.requests, (tmp_path / IMAGES / "notes.txt").read_text()) == ([], "mine")


def test_an_offline_run_fetches_nothing(web, tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPTUNE_OFFLINE", "1")
    with pytest.raises(CliptuneError, match="CLIPTUNE_OFFLINE"):
        build("Caltech101", tmp_path)
    assert web.requests == []


@pytest.mark.parametrize("serve", [serve_caltech, serve_mirror])
def test_a_missing_split_file_is_fetched_into_the_cache(web, tmp_path, serve):
    serve(web)
    before = set(put(tmp_path / "Caltech101", *PATHS).parent.rglob("*"))
    assert rows(build("Caltech101", tmp_path))[0] == ("Caltech101/ant/test.jpg", "ant")
    assert (cache_dir() / "splits" / SPLIT_NAME).read_bytes() == SPLIT
    assert set(tmp_path.rglob("*")) == before


def test_no_split_is_ever_invented(web, tmp_path):
    web.files["Caltech101-split"] = b"Too many users have viewed this file"
    put(tmp_path / IMAGES, *PATHS)
    with pytest.raises(CliptuneError, match=rf"(?s)split file.*not JSON.*{SPLIT_NAME}"):
        build("Caltech101", tmp_path)
