import pytest
import torch
from safetensors.torch import load_file


@pytest.fixture
def class_specific(toy, tmp_path):
    """A prompt for three classes, whose contexts are one word each."""
    words = torch.stack([toy.text.embed(toy.text.tokenize(word)) for word in ("red", "big", "old")])
    about = {"classnames": ["cat", "dog", "ant"], "backbone": "toy"}
    torch.save({"state_dict": {"ctx": words}, "about": about}, tmp_path / "prompt")
    return tmp_path / "prompt"


def test_a_class_specific_context_follows_its_classes_into_another_order(
    cli, class_specific, tmp_path
):
    def exported(*classes):
        cli("export", class_specific, "--output", tmp_path / "out", "--classes", *classes)
        return load_file(tmp_path / "out")["weight"].clone()

    reordered = exported("dog", "ant", "cat")
    torch.testing.assert_close(reordered, exported("cat", "dog", "ant")[[1, 2, 0]])
    out = cli("interpret", class_specific, "--top-k", 1, "--classes", "dog", "ant", "cat").out
    assert [line.split()[2] for line in out.splitlines()[2:]] == ["big", "old", "red"]
    assert "other classes" in cli("export", class_specific, "--classes", "dog", "ant", "bee").err
