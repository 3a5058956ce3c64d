"""Domains, and tables of several folders."""

import csv
import shutil
from pathlib import Path

import pytest
from data.helpers import put

from cliptune.engine.run.dataset_source import build_dataset
from cliptune.engine.run.job import Job, build_config
from cliptune.errors import CliptuneError
from cliptune.report.runs import read_predictions, read_results
from cliptune.research.sheet import Row, write_index
from runs import run_toy

COOP = "{trainer: CoOp, options: {OPTIM.MAX_EPOCH: 1, DATASET.NUM_SHOTS: 1}"


@pytest.fixture
def domains(tmp_path, sketches, monkeypatch):
    """Three folders of ten pictures. In them 0, 2 and 4 lie in the other class's folder."""
    monkeypatch.chdir(tmp_path)
    classes = sketches[:15], sketches[20:35]
    for wrong, domain in enumerate("abc"):
        for own, other in (classes, classes[::-1]):
            for number, path in enumerate(own[5 * wrong :][:5]):
                folder = Path("all", domain, (other if number < wrong else own)[0].parent.name)
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / f"{path.parent.name}{path.name}")


def dataset(name, root, sources=(), targets=()):
    chosen = "DATASET.SOURCE_DOMAINS", sources, "DATASET.TARGET_DOMAINS", targets
    return build_dataset(
        build_config(Job("ZeroshotCLIP", name, root=str(root), overrides=chosen)), True
    )


def listed(data):
    return [
        [f"{Path(one.impath).stem} {one.classname}" for one in split]
        for split in (data.train_x, data.val, data.test)
    ]


def reproduce(cli, datasets, *methods, more=""):
    rows = "".join(f"\n  {method}" for method in ("CLIP: {trainer: ZeroshotCLIP}", *methods))
    Path("mine.yaml").write_text(f"backbones: [toy]\ndatasets: {datasets}\n{more}\nmethods:{rows}")
    done = cli("reproduce", "mine.yaml", "--output-dir", "out", "--root", "elsewhere")
    assert done.code == 0, done.err
    with Path("out/mine/report.csv").open(encoding="utf-8-sig") as file:
        return {(row["method"], row["dataset"]): row for row in csv.DictReader(file)}


def test_the_benchmarks_have_dassls_layouts_and_splits(tmp_path):
    put(tmp_path / "pacs/images", "photo/dog/a.jpg")
    for domain in ("photo", "sketch"):
        for part in ("train", "crossval"):
            lines = f"{domain}/dog/{domain}_{part}.jpg 1\r\n"
            lines += "sketch/dog/n02103406_4068-1.png 1\n" * (domain == "sketch")
            put(tmp_path / "pacs/splits", f"{domain}_{part}_kfold.txt", content=lines)
    pacs = dataset("pacs", tmp_path, ["photo"], ["sketch"])
    assert listed(pacs) == [
        ["photo_train dog"],
        ["photo_crossval dog"],
        ["sketch_train dog", "sketch_crossval dog"],
    ]
    assert not pacs.official

    parts = ("train", "crossval", "test")
    put(tmp_path / "VLCS", *(f"{d}/{p}/3/{d}_{p}.jpg" for d in ("SUN", "PASCAL") for p in parts))
    assert listed(dataset("vlcs", tmp_path, ["sun"], ["pascal"])) == [
        ["SUN_train dog"],
        ["SUN_crossval dog"],
        ["PASCAL_test dog"],
    ]

    names = [f"{d}/{p}/Pen/{d}_{p}.jpg" for d in ("art", "product") for p in ("train", "val")]
    put(tmp_path / "office_home_dg", *names)
    assert listed(dataset("office_home_dg", tmp_path, ["art"], ["product"])) == [
        ["art_train pen"],
        ["art_val pen"],
        ["product_train pen", "product_val pen"],
    ]

    for domain in ("real", "sketch"):
        put(tmp_path / "domainnet", f"{domain}/ant/a.jpg")
        for part in ("train", "test"):
            lines = f"{domain}/Zoo/{domain}_{part}.jpg 1\n" + "real/ant/a.jpg 0" * (
                domain == "real"
            )
            put(tmp_path / "domainnet/splits", f"{domain}_{part}.txt", content=lines)
    net = dataset("domainnet", tmp_path, ["real"], ["sketch"])
    assert listed(net) == [
        ["real_train Zoo", "a ant"],
        ["real_test Zoo", "a ant"],
        ["sketch_test Zoo"],
    ]
    assert net.classnames == ["ant", "Zoo"]


def test_a_folders_classes_go_by_name_and_its_sources_are_the_other_domains(tmp_path):
    put(tmp_path, "a/ant/1.jpg", "a/sea_lion/2.jpg", "b/Sea Lion/3.jpg", "c/ant/4.jpg")
    data = dataset("folder", tmp_path, targets=["b"])
    assert [one.label for one in data.train_x] == [0, 1, 0] and [
        one.label for one in data.test
    ] == [1]
    assert [one.group for one in dataset("folder", tmp_path, ["a"]).test] == ["b", "c"]
    for name, sources, targets, said in (
        ("folder", ["a"], ["a"], "a source and a target"),
        ("folder", [], ["d"], "Unknown domain"),
        ("toy", [], ["a"], "has no domains"),
    ):
        with pytest.raises(CliptuneError, match=said):
            dataset(name, tmp_path, sources, targets)


@pytest.mark.slow
@pytest.mark.usefixtures("domains")
def test_each_domain_is_left_out_once_and_has_a_column(cli):
    rows = reproduce(cli, "[all]", f"CoOp: {COOP}}}", more="leave_one_domain_out: true")
    assert [float(rows["CLIP", f"all, {name}"]["mean"]) for name in "abc"] == [100, 80, 60]
    assert not any(row["note"] for row in rows.values())
    for shots in Path("out").rglob("shots.json"):
        (target,) = read_results(shots.parent)["domains"]["target"]
        assert f'"{target}/' not in shots.read_text()
        assert {row.path[0] for row in read_predictions(shots.parent)} == {target}
    command = cli("reproduce", "leave_one_domain_out", "--datasets", "pacs", "--dry-run").out
    assert command.count("DATASET.TARGET_DOMAINS") == 4 * (1 + 3 * 3)


@pytest.mark.slow
@pytest.mark.usefixtures("domains")
def test_each_folder_has_a_column_and_all_its_rows_the_same_pictures(cli):
    Path("c.yaml").write_text("DATASET: {NAME: Folder, ROOT: all/c}")
    rows = reproduce(cli, "[all/a, all/b, c.yaml]", f"CoOp: {COOP}, train_on: all/a}}")
    assert [float(rows["CLIP", name]["mean"]) for name in "bc"] == [80, 60]
    assert {name for _, name in rows} == {"a", "b", "c", "Average"}
    totals = {
        (Path(one["root"]).name, one["total"])
        for one in (read_results(file.parent) for file in Path("out").rglob("results.json"))
    }
    assert totals == {("a", 2), ("b", 10), ("c", 10)}


@pytest.mark.usefixtures("domains")
def test_loose_runs_on_other_pictures_get_other_columns(report):
    on = {name: {"dataset_config_file": "folder", "root": f"all/{name}"} for name in "ab"}
    run_toy("CoOp", "runs/trained", **on["a"])
    for name, flags in on.items():
        run_toy("ZeroshotCLIP", f"runs/clip_{name}", **flags)
    run_toy("CoOp", "runs/moved", eval_only=True, model_dir="runs/trained", **on["b"])
    assert {place[:2] for place in report(folder="runs")} == {
        ("ZeroshotCLIP", "Folder (a) (10 images)"),
        ("ZeroshotCLIP", "Folder (b)"),
        ("CoOp (trained on a)", "Folder (a) (2 images)"),
        ("CoOp (trained on a)", "Folder (b)"),
    }


def test_two_runs_that_a_protocol_puts_in_one_cell_both_show(make_run, report, tmp_path):
    cells = [
        (Row("CoOp"), "pets", str(make_run(name, right))) for name, right in (("x", 5), ("y", 10))
    ]
    write_index(tmp_path, cells, name="p", title="p", baseline="")
    assert {place[0]: float(row["mean"]) for place, row in report().items()} == {
        "CoOp [x]": 25,
        "CoOp [y]": 50,
    }
