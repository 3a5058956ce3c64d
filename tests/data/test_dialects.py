"""Other tools' tables, and their words for a missing label."""

import pytest
from data.helpers import put

from cliptune import CliptuneError
from cliptune.data.collection import read_inputs
from cliptune.data.tables.manifest import Reading


def read(root, pictures, tables, given=None, **reading):
    """Each picture's classes by its path, and None for one in the pool."""
    for picture in pictures.split():
        put(root, f"{picture}.png", content=picture)
    for name, text in tables.items():
        put(root, name, content=text)
    inputs = read_inputs(
        root / (next(iter(tables)) if given is None else given), Reading(**reading)
    )
    found = {item.picture: None for item in inputs.pool}
    for item in inputs.train:
        found[item.picture] = "+".join(inputs.classes.labels[at] for at in item.labels)
    return {str(one.resolve().relative_to(root).with_suffix("")): found[one] for one in found}


@pytest.mark.parametrize("word", ["NA", "<NA>", "nan", "null", "n/a", "\\N", "?", "#NV", "#DIV/0!"])
def test_a_word_for_missing_is_no_class_unless_it_is_listed(word, tmp_path, caplog):
    table = {"l.csv": f"file,number,species\n1.png,1,cat\n2.png,2,dog\n3.png,{word},{word}\n"}
    assert read(tmp_path, "1 2 3", table) == {"1": "cat", "2": "dog", "3": None}
    assert (f"{word} is taken to mean no label" in caplog.text) == word.isalpha()
    assert read(tmp_path, "1 2 3", table, classes=["cat", "dog", word])["3"] == word


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('"file","region"\n"1.png","Asia"\n"2.png","NA"\n"NA/3.png",NA\n', ["Asia", "NA", None]),
        (
            '"","file","class"\n"1","1.png","EU"\n"2","2.png","SA"\n"3","NA/3.png",NA',
            ["EU", "SA", None],
        ),
        ("file,class\n1.png,EU\n2.png,NA\nNA/3.png,NA\n", ["EU", "NA", "NA"]),
        ("file,class\n1.png,cat\n2.png,None\nNA/3.png,NA\n", ["cat", "None", "NA"]),
        ("path,class,top1\n1.png,cat,NA\n2.png,NA,cat\nNA/3.png,,cat\n", ["cat", "NA", None]),
        ("file,cat,dog\n1.png,1,0\n2.png,0,1\nNA/3.png,NA,NA\n", ["cat", "dog", None]),
    ],
)
def test_a_class_that_is_really_called_na_is_kept(table, expected, tmp_path):
    found = read(tmp_path, "1 2 NA/3", {"l.csv": table})
    assert found == dict(zip(["1", "2", "NA/3"], expected, strict=True))


@pytest.mark.parametrize("given", ["l.csv", ""])
@pytest.mark.parametrize(
    "table",
    [
        "RootFolder,File,RelativePath,DateTime,DeleteFlag,Animal\n"
        "s,1.png,,2024,false,fox\ns,1.png,A\\May,2024,false,deer\ns,1.png,B\\May,2024,false,fox\n"
        "s,2.MP4,B\\May,2024,false,hare\n",
        "file,folder,class\n1.png,,fox\n1.png,A/May,deer\n1.png,B/May,fox\n",
    ],
)
def test_a_folder_and_a_name_in_two_columns_are_one_path(table, given, tmp_path):
    found = read(tmp_path, "1 A/May/1 B/May/1", {"l.csv": table}, given)
    assert found == {"1": "fox", "A/May/1": "deer", "B/May/1": "fox"}


OPEN_IMAGES = "ImageID,Source,LabelName,Confidence\n" + "".join(
    "{},verification,/m/0{},{}\n".format(*row)
    for row in ["ac1", "ad0", "bd1", "bc1", "bd1", "cc0", "dc0", "dd0", "ec0", "ed1"]
)


@pytest.mark.parametrize(
    ("table", "names"),
    [("l.csv", "oidv7-class-descriptions.csv"), ("labels/l.csv", "metadata/classes.csv")],
)
def test_open_images_rows_say_what_is_there_and_what_is_not(table, names, tmp_path):
    tables = {table: OPEN_IMAGES, names: "/m/0c,Cat\n/m/0d,Dog\n/m/0e,Eel\n"}
    pictures = "data/a data/b data/c data/d data/e"
    found = read(tmp_path, pictures, tables, multi_label=True)
    assert [found[one] for one in pictures.split()] == ["Cat", "Cat+Dog", None, "", "Dog"]
    with pytest.raises(CliptuneError, match="line 4 gives one picture several classes"):
        read(tmp_path, pictures, tables)


def test_one_class_of_open_images_stands_against_its_absence(tmp_path):
    table = "ImageID,LabelName,Confidence\na,cat,1\nb,cat,0\n"
    assert read(tmp_path, "a b", {"l.csv": table}) == {"a": "cat", "b": "no cat"}


@pytest.mark.parametrize("line", ["{}.png, {}, {}\n", "{}.png {} {}\n", "{}.png\t{}\n"])
def test_a_list_of_numbers_needs_no_header(line, tmp_path):
    table = "".join(map(line.format, "abc", "012", "001"))
    assert read(tmp_path, "a b c", {"l.txt": table}) == {"a": "0", "b": "1", "c": "2"}


@pytest.mark.parametrize(
    "rows", [("0 1", "1 0"), ("640 480", "480 640"), ("0 0 9 9 1", "1 1 9 9 2"), ("1 5", "1 7")]
)
def test_numbers_that_may_be_flags_sizes_or_boxes_need_a_header(rows, tmp_path):
    with pytest.raises(CliptuneError, match="no header"):
        read(tmp_path, "a b", {"l.txt": "a.png {}\nb.png {}\n".format(*rows)})
