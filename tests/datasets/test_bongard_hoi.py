import json
from pathlib import Path

import pytest
from data.helpers import build, encoded, put
from PIL import Image

from cliptune import CliptuneError
from cliptune.data import BongardImage, UnreadableImage, read_bongard_image
from support import SHARED, needs_shared

TEST_FILE = "bongard_hoi_test_unseen_obj_seen_act.json"


def one_task(root, folder="hcvrd", place=""):
    sides = [
        [{"im_path": f"./{folder}/{side}{i}.jpg", "crop_bbox": [0, 1, 4, 3]} for i in range(7)]
        for side in "pn"
    ]
    put(root / "bongard_hoi" / place, TEST_FILE, content=json.dumps([[*sides, "ride++horse"]]))
    return [record["im_path"] for side in sides for record in side]


def stems(images):
    return " ".join(Path(image.path).stem for image in images)


@needs_shared
def test_the_real_tasks_load_without_their_images(tmp_path):
    file = SHARED / "lists/bongard_hoi_val_seen_obj_unseen_act.json"
    put(tmp_path / "bongard_hoi", file.name, content=file.read_bytes())
    dataset = build("BongardHOI", tmp_path, NUM_SHOTS=16)
    assert [query.label for query in dataset.val] == [0, 1] * 40
    assert len({query.task for query in dataset.val}) == 40
    assert {query.group for query in dataset.val} == {"seen_obj_unseen_act"}
    task = dataset.val[0].task
    assert task.name == f"{file.stem}[0] release++bird"
    assert task.positives[0] == BongardImage(
        f"{tmp_path}/bongard_hoi/hake_images_20190730/HOI_PVP_00021056.jpg", (0, 0, 804, 611)
    )
    assert "lacks the val splits seen_obj_seen_act" in dataset.notes[0]
    with pytest.raises(UnreadableImage, match="missing"):
        dataset.read(dataset.val[0])
    with pytest.raises(CliptuneError, match=r"no bongard_hoi_test_\*"):
        _ = dataset.test


@pytest.mark.parametrize(
    ("protocol", "queries", "positives", "size"),
    [
        ("official", "p6 n6", "p0 p1 p2 p3 p4 p5", (4, 2)),
        ("tpt", "p3 n6", "p0 p1 p2 p4 p5 p6", (8, 6)),
    ],
)
def test_both_protocols(tmp_path, protocol, queries, positives, size):
    put(tmp_path / "bongard_hoi", *one_task(tmp_path))
    dataset = build("BongardHOI", tmp_path, BONGARD_PROTOCOL=protocol)
    positive, negative = dataset.test
    assert stems([positive.image, negative.image]) == queries
    assert [query.classname for query in dataset.test] == ["positive", "negative"]
    assert positive.task is negative.task
    assert stems(positive.task.positives) == positives
    assert stems(positive.task.negatives) == "n0 n1 n2 n3 n4 n5"
    assert dataset.read(positive).size == size


@pytest.mark.parametrize(
    ("tasks", "images"), [("", "images"), ("bongard_hoi_release", "hake/images")]
)
def test_images_are_found_wherever_they_were_unpacked(cli, tmp_path, tasks, images):
    paths = one_task(tmp_path, "pic/image/train", tasks)
    put(tmp_path / "bongard_hoi" / images, *paths[2:], paths[1].replace("train", "val"))
    checked = cli("data", "check", "bongard_hoi", "--root", tmp_path).out
    assert "14 images listed, 1 missing, 0 unreadable, 0 extra" in checked
    assert "p0.jpg" in checked


@pytest.mark.parametrize(("folder", "size"), [("openimages/images", (80, 44)), ("hcvrd", (50, 40))])
def test_boxes_are_scaled_for_openimages_and_truncated_files_are_read(tmp_path, folder, size):
    content = encoded(Image.radial_gradient("L").resize((100, 60)), "JPEG")[:-100]
    path = str(put(tmp_path / folder, "a.jpg", content=content) / "a.jpg")
    assert read_bongard_image(BongardImage(path, (10, 10, 60, 50))).size == size
    with pytest.raises(UnreadableImage, match="holds nothing"):
        read_bongard_image(BongardImage(path, (200, 0, 300, 50)))


def test_a_box_is_cut_from_the_upright_picture_and_a_whole_one_is_not_turned(tmp_path):
    stored, exif = Image.new("L", (32, 16)), Image.Exif()
    stored.paste(255, (0, 0, 16, 16))
    exif[274] = 6  # The stored left side, which is white, is the top.
    path = str(put(tmp_path, "a.jpg", content=encoded(stored, "JPEG", exif=exif)) / "a.jpg")
    top, bottom = (read_bongard_image(BongardImage(path, (0, y, 16, y + 16))) for y in (0, 16))
    assert (top.getcolors(), bottom.getcolors()) == ([(256, (255,) * 3)], [(256, (0,) * 3)])
    assert read_bongard_image(BongardImage(path, None)).size == (32, 16)


@pytest.mark.parametrize("content", ["[[[], [], 'a']]", '[[[], [], "a"]]', "{}", "[]"])
def test_a_malformed_file_is_named(tmp_path, content):
    put(tmp_path / "bongard_hoi", TEST_FILE, content=content)
    with pytest.raises(CliptuneError, match=TEST_FILE):
        _ = build("BongardHOI", tmp_path).test


@pytest.mark.parametrize("option", ["BONGARD_PROTOCOL", "SUBSAMPLE_CLASSES"])
def test_bad_options_are_named(tmp_path, option):
    one_task(tmp_path)
    with pytest.raises(CliptuneError, match=option):
        build("BongardHOI", tmp_path, **{option: "base"})
