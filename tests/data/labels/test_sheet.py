import pytest

from cliptune.data.labels.sheet import EditableSheet
from cliptune.errors import CliptuneError

COLUMNS, CORRECTED = ("path", "class"), "path,class\na.jpg,a cat\n"


@pytest.mark.parametrize("when", ["before a save", "during a rewrite"])
def test_what_another_program_has_saved_is_never_overwritten(tmp_path, when):
    (file := tmp_path / "labels.csv").write_text("path,class\na.jpg,dog\n")
    sheet = EditableSheet(file, COLUMNS)
    sheet.add({"path": "b.jpg"})
    with pytest.raises(CliptuneError, match="Another program has saved"):
        if when == "before a save":
            file.write_text(CORRECTED)
            sheet.save()
        else:
            sheet.rewrite(lambda _: file.write_text(CORRECTED))
    assert file.read_text() == CORRECTED and list(tmp_path.iterdir()) == [file]
