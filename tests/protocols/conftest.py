import json

import pytest
import yaml
from data.helpers import put, small_split

from cliptune.data.imagenet import read_wnids
from cliptune.engine.registry import DATASET_REGISTRY
from cliptune.files import configs_dir


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("CLIPTUNE_OFFLINE", "1")


@pytest.fixture(scope="session")
def small_root(tmp_path_factory):
    """A data root with a few pictures of each benchmark that the tests ask for."""
    root = tmp_path_factory.mktemp("data")
    split, paths = small_split()
    for config in ("caltech101", "dtd"):
        settings = yaml.safe_load((configs_dir() / "datasets" / f"{config}.yaml").read_text())
        dataset = DATASET_REGISTRY.get(settings["DATASET"]["NAME"])
        put(root / dataset.places[0], *paths)
        put(dataset.top_folder(root), f"split_zhou_{dataset.__name__}.json", content=split)

    first, *_, last = read_wnids("imagenet_a")
    for place in ("imagenet/images/train", "imagenet/images/val", "imagenet-a"):
        put(root / place, f"{first}/1.jpg", f"{last}/1.jpg")

    sides = [
        [{"im_path": f"hcvrd/{s}{i}.jpg", "crop_bbox": [0, 0, 4, 4]} for i in range(7)]
        for s in "pn"
    ]
    put(root / "bongard_hoi", *(record["im_path"] for side in sides for record in side))
    tasks = json.dumps([[*sides, "ride++horse"]])
    put(root / "bongard_hoi", "bongard_hoi_test_seen_obj_seen_act.json", content=tasks)
    return root
