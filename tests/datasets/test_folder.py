import csv
from pathlib import Path

import pytest
from data.helpers import build, encoded, put, rows
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cliptune import CliptuneError

TEN_EACH = [f"{name}/{index}.png" for name in ("cat", "dog") for index in range(10)]


def test_a_folder_as_people_have_it(tmp_path, caplog):
    wanted = [
        ("cat/A.JPG", "cat"),
        ("cat/2020/b.png", "cat"),
        ("Cre\u0300me x/c d.jpeg", "Crème x"),
    ]
    photos = put(tmp_path / "photos", *[path for path, _ in wanted], "cat/._A.JPG", "cover.png")
    put(photos, "README.md", ".DS_Store", "cat/notes.txt", "docs/a.txt", content="text")
    dataset = build("Folder", photos)
    assert sorted(rows(dataset)) == sorted(wanted)
    assert (dataset.classnames, dataset.notes) == (["cat", "Crème x"], [])
    assert not dataset.official
    assert "cover.png" in caplog.text


def test_the_level_that_unzipping_adds_is_passed(tmp_path):
    put(tmp_path, "pets/cat/a.png", "pets/dog/b.png", "__MACOSX/pets/cat/._a.png")
    assert rows(build("Folder", tmp_path)) == [("pets/cat/a.png", "cat"), ("pets/dog/b.png", "dog")]


def test_users_pictures_stand_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    put(tmp_path, "a/a.jpg", "b/b.jpg", content=encoded(Image.new("L", (4, 2)), "JPEG", exif=exif))
    dataset = build("Folder", tmp_path)
    assert dataset.read(dataset.test[0]).size == (2, 4)


def test_splits_share_their_labels(tmp_path):
    put(tmp_path, "Train/cat/a.png", "Train/hot_dog/b.png", "valid/cat/c.png", "test/Hot Dog/d.png")
    put(tmp_path, "unlabelled/e.png")
    dataset = build("Folder", tmp_path, True)
    assert dataset.classnames == ["cat", "hot_dog"]
    assert [[d.label for d in s] for s in (dataset.train_x, dataset.val, dataset.test)] == [
        [0, 1],
        [0],
        [1],
    ]


def test_doubtful_names_are_warned_of(tmp_path, caplog):
    build("Folder", put(tmp_path, "n00000001/a.png", "n00000002/b.png"))
    assert "WordNet ids: n00000001" in caplog.text


def test_train_can_be_a_class(tmp_path):
    assert build("Folder", put(tmp_path, "bus/a.png", "train/b.png")).classnames == ["bus", "train"]


def test_validation_images_stand_in_for_a_test_split(tmp_path):
    dataset = build("Folder", put(tmp_path, "train/a/1.png", "train/b/1.png", "val/b/2.png"), True)
    assert (rows(dataset), dataset.val) == ([("val/b/2.png", "b")], [])
    assert "validation images are the test set" in dataset.notes[0]


def test_without_splits_only_a_method_that_trains_holds_images_out(tmp_path):
    root = put(tmp_path / "here", *TEN_EACH)
    everything, trained = build("Folder", root), build("Folder", root, True)
    assert len(everything.test) == 20
    assert sorted(rows(trained) + rows(trained, "train_x")) == rows(everything)
    assert [name for _, name in rows(trained)] == ["cat", "cat", "dog", "dog"]
    assert "4 of the 20 images are held out" in trained.notes[0]
    assert rows(build("Folder", put(tmp_path / "copy", *TEN_EACH), True, seed=2)) == rows(trained)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png", "b.png"], "no class folders"),
        (["cat/a.png"], "only one class"),
        (["train/cat/a.png", "bus/a.png"], "a split or a class"),
        (
            [f"{top}/{s}/{c}/a.png" for top in "xy" for s in ("train", "test") for c in "ab"],
            "holds splits",
        ),
        (["cat/a.png", "dog/a.png"], "at least two images"),
        ([], "does not exist"),
    ],
)
def test_folders_that_cannot_be_read_say_why(tmp_path, files, message):
    with pytest.raises(CliptuneError, match=message):
        build("Folder", put(tmp_path / "root", *files), True)


def from_csv(folder, content):
    put(put(folder, "img/a.png", "img/é b.png"), "list.csv", content=content)
    return build("Folder", folder / "list.csv")


@pytest.mark.parametrize(
    "content",
    [
        "path,class\nimg/a.png,cat\nimg/é b.png,dog\n",
        "\ufeffsep=;\r\nPath;Class;;\r\nimg\\a.png;cat;;\r\n;;;\r\nimg\\é b.png;dog;;\r\n",
        "My pets, 2024\n\nLabel\tnotes\tFile Name\n cat \tx\t./img/a.png\ndog\t\timg/e\u0301 b.png",
        '"path", "class"\n"img/a.png", "cat"\n# more\npath,class\n"img/é b.png", "dog"\n',
        'path,class,note\nimg/a.png,"cat" ,"two, or\nthree lines"\nimg/é b.png,dog,12" wide\n',
        ",path,label,class\n0,img/a.png,7,cat\n1,img/é b.png,3,dog\n2,img/a.png,7,cat\n",
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, content):
    expected = [("img/a.png", "cat"), ("img/é b.png", "dog")]
    assert rows(from_csv(tmp_path, content)) == expected
    assert rows(build("Folder", tmp_path)) == expected


def test_a_csv_gives_splits_groups_and_paths_elsewhere(tmp_path):
    put(tmp_path, "far/c.png")
    dataset = from_csv(
        tmp_path / "near",
        "path,class,split,group\nimg/a.png,cat,Train,land\nimg/é b.png,dog,TEST,Land\n"
        f"{tmp_path}/far/c.png,cat,test,water\n",
    )
    assert rows(dataset, "train_x") == [("img/a.png", "cat")]
    assert [datum.group for datum in dataset.test] == ["land", "water"]
    assert Path(dataset.test[1].impath) == dataset.root / "../far/c.png"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("img/a.png,cat,train\n", "no header row"),
        ("path,class\n", "lists no images"),
        ("path,class\nimg/a.png,cat, tabby\n", "line 2: there are more cells"),
        ("path,class\n\nimg/a.png,\n", "gives no picture a class"),
        ('path,class\nimg/a.png,"cat\nimg/é b.png,dog\n', "line 2.*quotes"),
        ('path,class,note\nimg/a.png,cat,"dim\nimg/é b.png,dog,ok\n', "line 2.*quotes"),
        ('path,class,note\nimg/a.png,cat,"dim\nimg/é b.png,dog,12"\n', "line 2.*quotes"),
        ('path,class,note\nimg/a.png,cat,"\nimg/é b.png,dog,ok\n', "line 2.*quotes"),
        ('note,path,class\n"dim,img/a.png,cat\n12",img/é b.png,dog\n', "line 2.*quotes"),
        ('path,class,"note\nimg/a.png,cat,12"\nimg/é b.png,dog,ok\n', "line 1.*quotes"),
        ("img/a.png,cat\npath,class\nimg/é b.png,dog\n", "line 1 stands above the header"),
        ("path,class,note\nimg/a.png,cat,\0\0\0\0\n", "zero bytes"),
        (f"path,class\n{'a' * 300},cat\nimg/a.png,dog\n", "line 2.*not an image"),
        ("path,class,split\nimg/a.png,cat,1\n", "line 2: the split '1'"),
        ("path,class\nimg/a.png,cat\nimg/a.png,dog\n", "line 3.*listed before"),
        ("path,class\nimg/a.png,cat\nTotal,1\n", "line 3: 'Total' is not an image"),
        ("path,label,category\nimg/a.png,cat,pet\n", "could be any of"),
        ("path,class\nc.png,cat\n", "None of the images"),
        ("path,class\nimg/é b.png,dog\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_csv_that_is_ambiguous_says_where(tmp_path, content, message):
    with pytest.raises(CliptuneError, match=message):
        from_csv(tmp_path, content)


def test_a_row_that_starts_like_a_comment_counts_if_it_lists_an_image(tmp_path):
    put(tmp_path, "no extension")
    dataset = from_csv(tmp_path, "class,path\n#1,no extension\n# so, then\n#2,img/a.png\n")
    assert rows(dataset) == [("no extension", "#1"), ("img/a.png", "#2")]


def test_other_csv_files_do_not_pass_for_the_list(tmp_path):
    put(tmp_path, "cat/a.png", "dog/b.png")
    put(tmp_path, "predictions.csv", content="path,label,prediction\ncat/a.png,0,1\n")
    assert build("Folder", tmp_path).classnames == ["cat", "dog"]
    put(tmp_path, "mine.csv", "yours.csv", content="path,class\ncat/a.png,cat\n")
    with pytest.raises(CliptuneError, match="several lists"):
        build("Folder", tmp_path)


@pytest.mark.slow
@given(
    # A dash alone means that the picture has no label.
    names=st.lists(
        st.text("ab1-,;|\"'é#[", min_size=1).filter("-".__ne__), min_size=2, max_size=5, unique=True
    ),
    separator=st.sampled_from(",;\t"),
)
def test_any_names_survive_a_csv(tmp_path_factory, names, separator):
    expected = [(f"{name}.png", name) for name in names]
    folder = put(tmp_path_factory.mktemp("csv"), *dict(expected))
    with (folder / "list.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("class", "path"), *map(reversed, expected)]
        )
    assert rows(build("Folder", folder)) == expected
