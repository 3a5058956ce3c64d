import pytest
from data.helpers import build, put, put_many, rows
from PIL import Image

from cliptune import CliptuneError
from cliptune.data.benchmarks import imagenet
from cliptune.data.names import read_wnids
from cliptune.datasets.imagenet_a import ImageNetA
from cliptune.engine import DATASET_REGISTRY
from support import SHARED, needs_shared

V2 = "imagenetv2-matched-frequency-format-val"
TENCH, GOLDFISH, STINGRAY, GOLDFINCH = "n01440764", "n01443537", "n01498041", "n01531178"


@needs_shared
@pytest.mark.parametrize(
    ("name", "place", "subset", "numbered"),
    [
        ("ImageNet", "imagenet/images/val", None, False),
        ("ImageNet", "ImageNet/val", None, False),
        ("ImageNetV2", f"imagenetv2/{V2}", None, True),
        ("ImageNetV2", V2, None, False),
        ("ImageNetSketch", "imagenet-sketch/images", None, False),
        ("ImageNetSketch", "ImageNet-Sketch", None, False),
        ("ImageNetA", "imagenet-adversarial/imagenet-a", "a", False),
        ("ImageNetA", "imagenet-a", "a", False),
        ("ImageNetR", "imagenet-rendition/imagenet-r", "r", False),
        ("ImageNetR", "imagenet-r", "r", False),
    ],
)
def test_real_photographs_keep_their_labels(tmp_path, name, place, subset, numbered):
    lines = (SHARED / "lists/imagenet_classnames.txt").read_text().splitlines()
    names = dict(line.split(" ", 1) for line in lines)
    indices = {wnid: index for index, wnid in enumerate(names)}
    wnids = (SHARED / f"lists/imagenet_{subset}_wnids.txt").read_text().split() if subset else names
    put(tmp_path / place, "README.txt", content="about")
    for wnid in wnids:
        link = tmp_path / place / (str(indices[wnid]) if numbered else wnid)
        link.symlink_to(SHARED / "data/imagenet/images/val" / wnid)

    dataset = build(name, tmp_path)
    shown = [datum.impath.rsplit("/", 1)[1][:9] for datum in dataset.test]  # Named by their class.
    assert shown == list(wnids)
    assert [datum.label for datum in dataset.test] == list(range(len(wnids)))
    assert dataset.classnames == [names[wnid] for wnid in wnids]
    assert dataset.imagenet_indices == [indices[wnid] for wnid in wnids]
    assert dataset.test[0].impath.startswith(f"{tmp_path / place}/")
    assert dataset.family == ("imagenet" if name == "ImageNet" else "imagenet_shift")


def test_stray_and_missing_folders_are_named_and_shift_nothing(tmp_path, caplog):
    put(tmp_path / "imagenet-a", f"{GOLDFINCH}/a.jpg", f"{TENCH}/a.jpg", "backup/a.jpg")
    dataset = build("ImageNetA", tmp_path)
    assert [(datum.label, datum.classname) for datum in dataset.test] == [(1, "goldfinch")]
    assert f"left out: backup, {TENCH}" in caplog.text
    assert f"199 of ImageNetA's 200 classes: {STINGRAY}" in dataset.notes[0]
    assert not dataset.can_train


def test_classes_of_one_name_stay_apart_and_classnames_txt_is_not_read(tmp_path):
    put(tmp_path, "imagenet/images/val/n03773504/a.JPEG", "imagenet/images/val/n04008634/a.JPEG")
    put(tmp_path, "imagenet/classnames.txt", content="n03773504 rocket")
    dataset = build("ImageNet", tmp_path, SUBSAMPLE_CLASSES="new")
    assert [(d.label, d.classname) for d in dataset.test] == [(157, "missile"), (244, "missile")]
    assert dataset.imagenet_indices == list(range(500, 1000))


def test_a_flat_validation_folder_is_explained(tmp_path):
    put(tmp_path, "imagenet/images/val/ILSVRC2012_val_00000001.JPEG")
    with pytest.raises(CliptuneError, match=r"is flat.*devkit"):
        _ = build("ImageNet", tmp_path).test


def test_only_training_needs_the_training_folder(tmp_path):
    put(tmp_path, f"imagenet/images/val/{GOLDFISH}/a.JPEG")
    dataset = build("ImageNet", tmp_path, True, NUM_SHOTS=16)
    assert (rows(dataset)[0][1], dataset.val) == ("goldfish", [])
    with pytest.raises(CliptuneError, match="imagenet/images/train"):
        _ = dataset.train_x


@pytest.mark.parametrize(
    ("folders", "message"), [(["1000"], "from 1"), (["0", TENCH], "one class")]
)
def test_v2_folders_that_would_mislead_are_refused(tmp_path, folders, message):
    put(tmp_path / V2, *[f"{folder}/a.jpeg" for folder in folders])
    with pytest.raises(CliptuneError, match=message):
        _ = build("ImageNetV2", tmp_path).test


def test_16_shots_of_each_of_imagenets_classes_open_no_image(tmp_path, monkeypatch):
    wnids = read_wnids("imagenet")
    put_many(
        tmp_path / "imagenet", [f"{s}/{wnid}/a.JPEG" for s in ("train", "val") for wnid in wnids]
    )

    def listing(folder):
        count = 2 if folder.parent.name == "val" else 20
        return (f"{folder}/{index}.JPEG" for index in range(count))

    kind = DATASET_REGISTRY.get("ImageNet")
    assert kind.size == (1000, 1_281_167, 0, 50_000)
    monkeypatch.setattr(kind, "size", kind.size._replace(train=20_000, test=2_000))
    monkeypatch.setattr(imagenet, "named_images", listing)
    monkeypatch.setattr(Image.Image, "__init__", lambda _: pytest.fail("an image was opened"))
    dataset = build("ImageNet", tmp_path, True, NUM_SHOTS=16)
    assert [datum.label for datum in dataset.train_x] == sorted(list(range(1000)) * 16)
    assert dataset.official


def test_dassls_own_data_manager_takes_a_test_only_set(tmp_path, monkeypatch):
    manager = pytest.importorskip("dassl.data.data_manager")
    from dassl.config import get_cfg_default

    put(tmp_path / "imagenet-a", f"{GOLDFINCH}/a.jpg")
    cfg = get_cfg_default()
    cfg.merge_from_list(["DATASET.ROOT", str(tmp_path), "DATALOADER.NUM_WORKERS", 0])
    monkeypatch.setattr(manager, "build_dataset", ImageNetA)
    data = manager.DataManager(cfg)
    assert next(iter(data.test_loader))["label"].tolist() == [1]
    assert (data.num_classes, data.lab2cname[1]) == (200, "goldfinch")
    with pytest.raises(CliptuneError, match="no training images"):
        next(iter(data.train_loader_x))
