import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy.stats import hmean

from cliptune.report.wording import without_paths


def means(rows):
    return {key: float(row["mean"]) for key, row in rows.items()}


def loaded(folder, trainer="CoOp"):
    return [
        {"path": str(folder / "prompt_learner/model.pth.tar-5"), "trainer": trainer, "epoch": 5}
    ]


def test_seeds_give_mean_and_spread_and_datasets_their_averages(make_run, report):
    correct = {"ImageNet": [18, 16, 17], "ImageNetA": [8, 12, 7], "ImageNetR": [14, 14, 11]}
    for dataset, seeds in correct.items():
        for seed, count in enumerate(seeds):
            make_run(f"{dataset}/{seed}", count, dataset=dataset, seed=seed)
    percent = 5 * np.array(list(correct.values()))

    rows = report()

    for column, values in {
        "ImageNetA": percent[1],
        "Average": percent.mean(axis=0),
        "OOD average": percent[1:].mean(axis=0),
    }.items():
        row = rows["CoOp", column, ""]
        assert float(row["mean"]) == pytest.approx(values.mean(), abs=1e-4)
        assert float(row["std"]) == pytest.approx(values.std(ddof=1), abs=1e-4)
        assert (row["seeds"], row["published"]) == ("3", "")


def test_a_row_with_a_gap_has_no_average(make_run, report):
    make_run("a", 10, dataset="Pets")
    make_run("b", 20, dataset="Cars")
    make_run("c", 20, dataset="Cars", trainer="TPT")
    rows = report()
    assert means(rows)["CoOp", "Average", ""] == 75
    assert ("TPT", "Average", "") not in rows


def test_base_and_new_runs_meet_in_a_harmonic_mean_also_after_a_move(make_run, report, tmp_path):
    for dataset, base, new in [("Pets", 18, 10), ("Cars", 12, 16)]:
        source = make_run(f"old/base/{dataset}", base, dataset=dataset, classes="base")
        make_run(
            f"old/new/{dataset}",
            new,
            dataset=dataset,
            classes="new",
            started_from=loaded(source),
            config={"OPTIM": {"LR": "not used in an evaluation"}},
        )
    shutil.move(tmp_path / "old", tmp_path / "moved")
    rows = means(report())
    assert rows["CoOp", "Pets", "H"] == pytest.approx(hmean([90, 50]), abs=1e-4)
    assert rows["CoOp", "Average", "H"] == pytest.approx(hmean([75, 65]), abs=1e-4)


def test_different_experiments_never_share_a_cell(make_run, report):
    make_run("a", 10, options={"N_CTX": 4}, config={"OPTIM": {"MAX_EPOCH": 5}})
    make_run("b", 12, options={"N_CTX": 4}, config={"OPTIM": {"MAX_EPOCH": 50}}, seed=2)
    make_run("c", 14, options={"N_CTX": 8}, seed=3)
    make_run("d", 16, options={"N_CTX": 8}, seed=4, max_samples=20)
    make_run("e", 18, trainer="TPT")
    make_run("f", 20, trainer="TPT")
    assert {method: mean for (method, *_), mean in means(report()).items()} == {
        "CoOp (N_CTX 4, MAX_EPOCH 5)": 50,
        "CoOp (N_CTX 4, MAX_EPOCH 50)": 60,
        "CoOp (N_CTX 8)": 70,
        "CoOp (N_CTX 8, max_samples 20)": 80,
        "TPT [e]": 90,
        "TPT [f]": 100,
    }


def test_a_transferred_model_has_one_row_and_a_tuned_one_another(make_run, report):
    source = make_run("source", 18, dataset="ImageNet")
    make_run("target", 10, started_from=loaded(source))
    make_run("tuned", 12, trainer="TPT", started_from=loaded(source))
    make_run("plain", 11, trainer="TPT")
    assert means(report()) == {
        ("CoOp (trained on ImageNet)", "ImageNet", ""): 90,
        ("CoOp (trained on ImageNet)", "Pets", ""): 50,
        ("CoOp (trained on ImageNet)", "Average", ""): 70,
        ("TPT + CoOp", "Pets", ""): 60,
        ("TPT", "Pets", ""): 55,
    }


def test_two_folders_of_a_users_pictures_are_two_columns(make_run, report):
    for seed, root in enumerate(["birds", "moths"]):
        config = {"DATASET": {"NAME": "Folder", "ROOT": root}}
        make_run(root, 10, dataset="Folder", official_data=False, config=config, seed=seed)
    assert {dataset for _, dataset, _ in report()} == {
        "Folder (birds)",
        "Folder (moths)",
        "Average",
    }


def edit(folder, old, new):
    for path in (folder / "predictions.csv", folder / "results.json"):
        path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("fields", "change", "described"),
    [
        ({"total": 12, "max_samples": 12}, ("", ""), "12 images of 4 classes for TPT"),
        ({"official_data": False}, ("7.jpg", "other.jpg"), "20 images of 4 classes for TPT"),
        ({}, ("bee", "wasp"), "20 images of 4 classes for TPT"),
        ({"num_classes": 9}, ("", ""), "20 images of 9 classes for TPT"),
        ({"official_data": False}, ("", ""), None),
    ],
    ids=["a subset", "other images", "other names", "more classes", "the same"],
)
def test_results_on_different_test_sets_get_a_note(
    make_run, cli, report, tmp_path, fields, change, described
):
    make_run("a", 10)
    make_run("b", 10, dataset="Cars")
    edit(make_run("c", 10, trainer="TPT", **fields), *change)
    rows = report()
    columns = {method: data for method, data, _ in rows if data.startswith("Pets")}
    is_apart = "total" in fields or "jpg" in change[0]
    assert (columns["CoOp"] != columns["TPT"]) == is_apart
    note = rows["CoOp", columns["CoOp"], ""]["note"]
    assert not rows["CoOp", "Cars", ""]["note"]
    assert described in note if described else not note
    for style in ("terminal", "markdown", "latex"):
        assert note in cli("report", tmp_path, "--format", style).out


def test_subsets_that_differ_by_seed_are_fair_only_if_every_row_has_them(make_run, report):
    def add(trainer, seed):
        run = make_run(f"{trainer}{seed}", 10, trainer=trainer, seed=seed, max_samples=20)
        edit(run, ".jpg", f"-{seed}.jpg")

    for trainer, seed in [("CoOp", 1), ("CoOp", 2), ("TPT", 1)]:
        add(trainer, seed)
    assert "different images" in report()["TPT", "Pets", ""]["note"]
    add("TPT", 2)
    assert not report()["TPT", "Pets", ""]["note"]


def test_groups_have_their_own_table(make_run, report):
    make_run("run", 17, groups=["land"] * 15 + ["water"] * 5)
    assert means(report()) == {
        ("CoOp", "Pets", ""): 85,
        ("CoOp", "Pets", "land"): 100,
        ("CoOp", "Pets", "water"): 40,
        ("CoOp", "Pets", "Group average"): 70,
        ("CoOp", "Pets", "Worst group"): 40,
    }
    assert means(report("--metric", "worst_group_accuracy")) == {("CoOp", "Pets", ""): 40}


def test_unofficial_results_are_marked_and_intervals_shown(make_run, cli, tmp_path):
    make_run("run", 15, official_data=False, notes=["Only 20 images were found."])
    out = cli("report", tmp_path, "--intervals").out
    assert "75.00* [53.1, 88.8]" in out
    assert "Only 20 images were found." in out


def test_a_wide_table_is_split_to_fit_the_terminal(make_run, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    for index in range(9):
        make_run(str(index), 10 + index, dataset=f"Dataset{index}")
    lines = [line for line in cli("report", tmp_path).out.splitlines() if line.startswith("CoOp")]
    assert max(map(len, lines)) <= 60
    assert len(re.findall(r"\d+\.00", "".join(lines))) == 10


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("terminal", r"=a|b_$x$ <i>&\n\x1b[2J"),
        ("markdown", r"=a\|b\_\$x\$ \<i\>\&\\n\\x1b\[2J"),
        ("csv", "'=a|b_$x$ <i>&"),
        ("latex", r"=a\textbar{}b\_\$x\$ \ensuremath{<}i\ensuremath{>}\&\textbackslash{}n"),
    ],
)
def test_a_users_text_stays_text(make_run, cli, tmp_path, style, expected):
    make_run("run", 15, trainer="=a|b_$x$ <i>&\n\x1b[2J")
    assert expected in cli("report", tmp_path, "--format", style).out


def test_a_damaged_run_is_named_and_spoils_no_other(make_run, cli, tmp_path):
    make_run("good", 15)
    (make_run("bad", 10, seed=2) / "results.json").write_text("{")
    (tmp_path / "protocol.json").write_text('{"somebody": "else"}')
    (tmp_path / "loop").symlink_to(tmp_path)
    result = cli("report", tmp_path)
    assert result.code == 0
    assert "75.00" in result.out
    assert "bad/results.json is damaged" in result.err


def test_a_folder_without_runs_is_an_error(cli, tmp_path):
    assert "no finished run" in cli("report", tmp_path).err
    assert "does not exist" in cli("report", tmp_path / "typo").err


@pytest.mark.slow
def test_every_file_and_kind_of_plot_is_written(make_run, cli, tmp_path):
    for dataset in ("Pets", r"$\broken{$"):
        make_run(f"{dataset}/zero", 9, dataset=dataset, trainer="ZeroshotCLIP")
        for views in (8, 64):
            options = {"N_VIEWS": views}
            make_run(
                f"{dataset}/{views}",
                views // 8 + 9,
                dataset=dataset,
                trainer="TPT",
                options=options,
            )
        source = make_run(f"{dataset}/source", 19, dataset=dataset)
        make_run(f"{dataset}/target", 8, dataset="Cars", started_from=loaded(source))

    assert cli("report", tmp_path, "--output-dir", tmp_path / "out").code == 0

    plots = ["class_gain", "curves_n_views", "reliability", "transfer"]
    files = ["report.csv", "report.md", "report.tex", *(f"runs_mine_{p}.png" for p in plots)]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == files
    for path in (tmp_path / "out").glob("*.png"):
        assert np.asarray(Image.open(path).convert("L")).std() > 10


def test_latex_is_fit_for_a_paper_and_cost_is_a_metric(make_run, cli, tmp_path):
    backbone = str(tmp_path / "models" / "tuned")
    make_run("a", 10, trainer="ZeroshotCLIP", backbone=backbone, seconds_per_image=0.02)
    make_run("b", 12, trainer="TPT", backbone=backbone, seconds_per_image=1.5)
    make_run("c", 11, trainer="ZERO", backbone=backbone, seconds_per_image=None)
    assert cli("report", tmp_path, "--output-dir", tmp_path / "out").code == 0
    latex = (tmp_path / "out/report.tex").read_text()
    assert latex.count(r"\textbf") == 1 and r"\textbf{60.00}" in latex and "/" not in latex
    assert all(word in latex for word in (r"\toprule", r"\bottomrule", r"\label{tab:"))
    assert all(path.name.startswith("runs_tuned_") for path in tmp_path.glob("out/*.png"))
    costs = cli("report", tmp_path, "--format", "latex", "--metric", "seconds_per_image").out
    assert r"\textbf{0.0200}" in costs and "(s)" in costs and "ZERO" not in costs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/me/models/tuned: accuracy", "tuned: accuracy"),
        (r"Runs in C:\Users\me\out", "Runs in out"),
        ("ViT-B/16:../w/epoch.pt, (~/a/b/)", "ViT-B/16:epoch.pt, (b)"),
        ("google/siglip-base-patch16-224, ViT-B/16", "google/siglip-base-patch16-224, ViT-B/16"),
    ],
)
def test_paths_are_cut_to_their_ends(text, expected):
    assert without_paths(text) == expected


@pytest.mark.parametrize(
    "name", ["report.md", "report.csv", "report.tex", "runs_mine_reliability.png"]
)
def test_a_report_replaces_its_own_files_and_no_others(make_run, cli, tmp_path, name):
    command = ("report", make_run("run", 15), "--output-dir", tmp_path / "out")
    assert cli(*command).code == cli(*command).code == 0
    (tmp_path / "out" / name).write_text("# My report")
    assert f"{name} exists" in cli(*command).err
    assert (tmp_path / "out" / name).read_text() == "# My report"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on the PATH")
def test_a_wide_table_of_awkward_names_compiles_and_fits_the_page(make_run, cli, tmp_path):
    for number in range(11):
        for at, name in enumerate(
            ['My_method & 5% #1 [a] "q"', "Caf\xe9~^{}<>|\\ \u03b1\u2013\u03b2"]
        ):
            make_run(f"{number}-{at}", 10 + at, trainer=name, dataset=f"Dataset {number}")
    (tmp_path / "table.tex").write_text(cli("report", tmp_path, "--format", "latex").out)
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    paper += r"\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-interaction=nonstopmode", paper]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
