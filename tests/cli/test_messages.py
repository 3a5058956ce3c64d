"""What a user reads when something is wrong."""

import logging
import warnings

import pytest

from cliptune import Classifier, CliptuneError
from cliptune.backbone import image_tower, load_clip
from cliptune.cli import cache
from cliptune.cli.main import main
from cliptune.files import cache_dir


def test_a_repeated_warning_is_printed_once_and_counted(cli, monkeypatch):
    def run(_):
        warnings.simplefilter("always")
        for number in range(81):
            logging.getLogger("cliptune.any").warning("Picture %d is odd.", number // 80)
            warnings.warn("A library's.", stacklevel=1)

    monkeypatch.setattr(cache, "run", run)
    assert cli("cache").err.splitlines() == [
        "warning: Picture 0 is odd.",
        "warning: A library's.",
        "warning: Picture 1 is odd.",
        'The warning "Picture 0 is odd." came 80 times.',
        'The warning "A library\'s." came 81 times.',
    ]


def test_an_unexpected_failure_is_a_message_with_its_traceback_in_a_file(capsys, monkeypatch):
    monkeypatch.setattr(cache, "run", lambda _: {}["key"])
    assert main(["cache"]) == 1
    printed, file = capsys.readouterr().err, cache_dir() / "last-error.txt"
    assert "KeyError: 'key'" in printed and str(file) in printed and "Traceback" not in printed
    assert "Traceback" in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": 3}, "type int is not a backbone"),
        ({"names": ["x", "y"]}, "The names are a list"),
        ({"prompt": 2.5}, "type float is not a path"),
        ({"options": ["N_VIEWS"]}, "`options` is a list"),
        ({"method": 5}, "Unknown trainer"),
    ],
)
def test_a_wrong_type_is_named_as_one(arguments, message):
    with pytest.raises(CliptuneError, match=message):
        Classifier(["a", "b"], **{"backbone": "toy"} | arguments)


def test_a_file_of_another_kind_is_not_called_damaged_or_missing(cli, sketches):
    assert "is a .png file" in cli("predict", sketches[0], "--classifier", sketches[0]).err
    assert "is a folder" in cli("predict", sketches[0], "--classes", sketches[0].parent).err


def test_a_classifier_describes_itself_and_keeps_its_summary(sketches, tmp_path):
    fitted = Classifier(["a", "b"], "toy", "Auto")
    fitted.fit(sketches[:5] + sketches[20:25], [0] * 5 + [1] * 5, recall={"a": 0.5})
    fitted.save(tmp_path / "mine.pt")
    loaded = Classifier.load(tmp_path / "mine.pt")
    assert repr(loaded) == "Classifier(['a', 'b'], backbone='toy', method='Auto')"
    for name in ("chosen", "candidates", "estimate", "notes", "thresholds"):
        assert getattr(loaded.summary, name) == getattr(fitted.summary, name)
    assert fitted.summary.thresholds and "tensor" not in repr(fitted.summary)


@pytest.mark.parametrize(("fastest", "lines"), [("bf16", 1), ("fp32", 0)])
def test_fast_bf16_is_mentioned_once(monkeypatch, caplog, fastest, lines):
    monkeypatch.setattr(image_tower, "fastest_precision", lambda _: fastest)
    monkeypatch.setattr(image_tower, "SLOW_TOWER", 0)
    image_tower._mention_bf16.cache_clear()
    with caplog.at_level(logging.INFO, "cliptune"):
        load_clip("toy"), load_clip("toy")
    assert caplog.text.count("--precision bf16") == lines
