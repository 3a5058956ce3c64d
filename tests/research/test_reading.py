import pytest

from cliptune.errors import CliptuneError
from cliptune.research.protocols.reading import read_protocol

CLEAN = """\
datasets: [imagenet_a, dtd]
seeds: [1, 2]
methods:
  CoOp:
    trainer: CoOp
    options: {N_CTX: 4, DATASET.NUM_SHOTS: 2}
    train_on: [imagenet]
  Tuned:
    trainer: TPT
    start_from: CoOp
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "mine.yaml").write_bytes(text.encode())
        return read_protocol(str(tmp_path / "mine.yaml"))

    return read


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n\r\n"),
        ("datasets:", "\ufeff# Mine\n---\nDatasets:"),
        ("[imagenet_a, dtd]", "ImageNet-A, DTD"),
        ("[1, 2]", "1 2"),
        ("[1, 2]", "['1', '2', 2]"),
        ("train_on: [imagenet]", "Train-On: imagenet"),
        ("start_from: CoOp", "start_from: coop\n    options:"),
        ("N_CTX: 4, DATASET.NUM_SHOTS: 2", "TRAINER.COOP.N_CTX: 4, dataset: {num_shots: 2}"),
    ],
)
def test_a_file_as_people_type_it_reads_as_the_clean_one(read, clean, typed):
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("N_CTX: 4", "N_CTX: 4, TRAINER.COOP.N_CTX: 8", "N_CTX` is set twice"),
        ("N_CTX: 4", "DATASET: {NUM_SHOTS: 8}", "NUM_SHOTS` is set twice"),
        ("    train_on", "    train-on: dtd\n    train_on", "`train_on` is set twice"),
        ("[1, 2]", "!!bool perhaps", "not valid YAML"),
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("[1, 2]", "1-3", "whole number"),
        ("dtd", "dtt", "Did you mean 'dtd'"),
        ("Tuned", "CoOp", "sets CoOp twice (line 8)"),
        ("    trainer: TPT\n", "", "method 'Tuned': `trainer` is missing"),
        ("start_from: CoOp", "start_from: Tuned", "listed above"),
        ("[imagenet]", "[imagenet, dtd]", "several models"),
        ("start_from: CoOp", "sweep: {N_VIEWS: 8}", "a list of values"),
        ("start_from: CoOp", "datasets: [eurosat]", "Add it to the protocol's"),
        ("start_from: CoOp", "one_seed: 1", "true or false"),
        ("N_CTX: 4", "SEED: 4", "Use `seeds`"),
        ("N_CTX: 4", "N_CTX:4", "a space after the colon"),
        ("N_CTX: 4", "TEMPLATES: [a {}.]", "quotes"),
        ("seeds", "format: 2\nseeds", "format 2"),
        ("[1, 2]", "&loop [*loop]", "not valid YAML"),
        ("[1, 2]", f"[&a [{'1,' * 400}], {'*a,' * 400}]", "more than 100,000"),
        ("[1, 2]", "!!python/object/apply:os.getcwd []", "not valid YAML"),
        (CLEAN, "", "name: value"),
    ],
)
def test_a_mistake_is_named(read, clean, typed, message):
    with pytest.raises(CliptuneError, match=r"mine\.yaml") as error:
        read(CLEAN.replace(clean, typed))
    assert message in str(error.value)


def test_a_bundled_protocol_is_found_by_name_in_any_spelling():
    assert read_protocol("Base-to-New") == read_protocol("base_to_new.yaml")
    with pytest.raises(CliptuneError, match="Did you mean 'few_shot'"):
        read_protocol("fewshots")
