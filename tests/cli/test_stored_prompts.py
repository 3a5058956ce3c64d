import pytest
import torch
from safetensors.torch import load_file

from cliptune.prompts.checkpoints import open_checkpoint
from cliptune.prompts.stored import stored_prompt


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


def test_an_export_is_not_named_as_another_format(cli, class_specific, tmp_path):
    done = cli("export", class_specific, "--output", tmp_path / "x.NPY")
    assert done.code == 1 and "x.safetensors" in done.err
    assert not (tmp_path / "x.NPY").exists()


@pytest.mark.parametrize("bias", [0.0, -12.5])
def test_an_export_gives_the_backbones_logits(
    cli, toy, class_specific, tmp_path, monkeypatch, bias
):
    monkeypatch.setattr(toy, "logit_bias", bias)
    monkeypatch.setattr("cliptune.classifier.model.runtime.load_clip", lambda *_: toy)
    prompt = stored_prompt(open_checkpoint(class_specific), toy, ["cat", "dog", "ant"])
    cli("export", class_specific, "--output", tmp_path / "out")
    stored, features = load_file(tmp_path / "out"), torch.eye(toy.feature_width)
    logits = stored["logit_scale"] * features @ stored["weight"].T + stored.get("logit_bias", 0)
    torch.testing.assert_close(logits, prompt.logits(features))
    assert ("logit_bias" in stored) == bool(bias)
