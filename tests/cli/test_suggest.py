"""From a folder with no labels to a classifier, and searching that folder."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest

from cliptune import Classifier
from cliptune.backbone import ImageModel
from cliptune.report.runs import read_predictions, read_results

TOY = ("--backbone", "toy")


@pytest.fixture
def truth(sketches, tmp_path, monkeypatch):
    """Eighty pictures of four shapes in `photos`, and each one's shape by its path."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    copies = [shutil.copy(one, f"photos/={at}.png") for at, one in enumerate(sketches[:80])]
    return {copy: one.parent.name for copy, one in zip(copies, sketches, strict=False)}


def rows_of(file="labels.csv", separator=","):
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines(), delimiter=separator))


def fill_in(truth, separator=",", **more):
    """As a spreadsheet on Windows saves it."""
    rows = [row | more | {"class": truth[row["path"]]} for row in rows_of(separator=separator)]
    with Path("labels.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return rows


@pytest.fixture
def vit(tiny_vit):
    """The toy sees nothing but the shape, and would take most pictures for copies."""
    return "--backbone", tiny_vit


@pytest.mark.slow
def test_the_loop(truth, vit, cli, monkeypatch):
    first = cli("suggest", "photos", "--count", 8, *vit)
    assert first.out.endswith(f"cliptune fit labels.csv --pool photos --backbone {vit[1]}\n")
    assert [list(row.values())[1:4] for row in rows_of()] == [["", "", "typical"]] * 8
    assert "Fill in" in cli("fit", "labels.csv", *vit).err

    encode_images = ImageModel.encode_images
    monkeypatch.setattr(ImageModel, "encode_images", lambda *_, **__: pytest.fail("an image pass"))
    filled, fit = fill_in(truth, note="mine; all mine"), ("fit", "labels.csv", "--pool", "photos")
    done = cli(*fit, *vit)
    assert "Found 72 pictures without labels" in done.err and "+ pool\n" in done.out
    assert "cannot be estimated yet" in done.out and "Held out" not in done.out
    again = cli("fit", "classifier/predictions.csv", "--output", "again", *vit)
    assert "cannot be estimated yet" in again.out

    assert cli("suggest", "photos", "--count", 40, "--classifier", "classifier").code == 0
    rows = rows_of(separator=";")
    assert rows[:8] == filled and len({row["path"] for row in rows}) == 48
    assert sorted(row["reason"] for row in rows[8:]) == ["random"] * 10 + ["unsure"] * 30
    random = [row["path"] for row in fill_in(truth, ";") if row["reason"] == "random"]
    monkeypatch.setattr(ImageModel, "encode_images", encode_images)
    answers = Classifier.load("classifier").predict([row["path"] for row in rows[8:]])
    assert [row["guess"] for row in rows[8:]] == [one.name for one in answers]

    assert "from 10 pictures" in cli(*fit, *vit, "--overwrite").out
    assert [row.path for row in read_predictions(Path("classifier"))] == random
    assert read_results(Path("classifier"))["unlabelled"] == 32


@pytest.mark.slow
def test_nothing_is_suggested_twice_nor_a_copy_nor_what_is_labelled(truth, vit, cli):
    for at, (path, shape) in enumerate(truth.items()):
        shutil.copy(path, f"photos/copy {at}.png")
        if at % 20 < 5:
            Path("sorted", shape).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path("sorted", shape))
    assert cli("fit", "sorted", *vit).code == 0
    shutil.rmtree("sorted")
    for count, said in ((50, "has 50 new rows."), (50, "10 new rows, and 50 earlier ones are")):
        done = cli("suggest", "photos", "--count", count, "--classifier", "classifier")
        assert said in done.out
    assert sum(bool(row["class"]) for row in rows_of()) == 20  # The labels have followed.
    numbers = [int(re.sub(r"\D", "", row["path"])) for row in rows_of() if not row["class"]]
    assert sorted(numbers) == [at for at in range(80) if at % 20 >= 5] and "already" in done.err


@pytest.mark.slow
def test_labels_from_folders_are_carried_into_the_file(truth, vit, cli):
    for at, path in enumerate(list(truth)[::8]):
        (folder := Path("photos", "test" if at % 5 == 4 else "train", truth[path])).mkdir(
            parents=True, exist_ok=True
        )
        truth[shutil.move(path, folder)] = truth[path]
    assert cli("fit", "photos", *vit).code == 0
    for _ in range(2):
        done = cli("suggest", "photos", "--count", 30, "--classifier", "classifier")
    rows = rows_of()
    assert len({row["path"] for row in rows}) == len(rows) == 70
    assert all(row["class"] == truth[row["path"]] for row in rows[:10])
    assert [row["split"] for row in rows[7:11]] == ["train", "test", "test", "train"]
    fit = shlex.split(done.out.rpartition(": ")[2])
    assert "Found in train: 8 pictures" in cli(*fit[1:]).err


def test_a_table_of_ones_own_is_added_to_and_text_stays_text(truth, cli):
    shutil.move("photos", "=photos")
    Path("labels.csv").write_text("Mine\nSplit,Class,Path\ntest,circle,=photos/=0.png")
    assert cli("suggest", "=photos", "--count", 3, "--classes", "=a", "=b", *TOY).code == 0
    title, header, own, *new = Path("labels.csv").read_text().splitlines()
    assert (title, header) == ("Mine", "Split,Class,Path,guess,reason,checksum")
    assert own.startswith("test,circle,=photos/=0.png,,,sha-") and len(new) == 3
    assert all(line.startswith("train,,'=photos/") and ",'=" in line[9:] for line in new)
    new = [line.replace(",,", f",{name},", 1) for line, name in zip(new, "aba", strict=True)]
    Path("labels.csv").write_text("\n".join([header, *new]))
    assert "3 pictures of 2 classes" in cli("fit", "labels.csv", *TOY).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,class,classifier\nphotos/=0.png,circle,v2-0123456789\n", "answers of `predict`"),
        ('path,class\nphotos/=0.png,"circle\nphotos/=1.png,circle\n', "Check the quotes"),
        ("name,price\nnail,3\n", "lacks one of the columns"),
        ("path,class\nelsewhere/1.png,cat\n", "not there"),
    ],
)
def test_another_file_is_left_as_it_is(content, message, truth, cli):
    Path("labels.csv").write_text(content)
    assert message in cli("suggest", "photos", *TOY).err
    assert Path("labels.csv").read_text() == content


def test_search_by_words_and_by_a_picture(truth, cli):
    def found(*query):
        printed = cli("search", "photos", *query, "--format", "csv", "--count", 5, *TOY).out
        return [(row[0], float(row[1])) for row in csv.reader(printed.splitlines()[1:])]

    assert [truth[path] for path, _ in found("a", "sketch of a cross")] == ["cross"] * 5
    features = Classifier([*"ab"], "toy", "Auto").embed(list(truth))
    nearest = sorted(zip(features[1:] @ features[0], list(truth)[1:], strict=True))[::-1][:5]
    assert found("photos/=0.png") == [(path, pytest.approx(one, abs=1e-4)) for one, path in nearest]
    assert "no picture gone.jpg" in cli("search", "photos", "gone.jpg", *TOY).err
