"""A plugin may do what it likes to its backbone. It is honoured, and harms no other run."""

import pytest
import torch
from torch.testing import assert_close

from cliptune.adaptation import descend
from cliptune.backbone import Precision
from cliptune.trainers.view_average import ViewAverage
from cliptune.trainers.zeroshot_clip import ZeroshotCLIP
from runs import logits_of, toy_trainer


def first_convolution(clip):
    return clip.model.visual.conv1


def override_encode_images(clip):
    plain = clip.encode_images
    clip.encode_images = lambda *arguments: plain(*arguments).roll(1, -1)


def write_in_place(clip):
    with torch.no_grad():
        first_convolution(clip).weight.neg_()


EDITS = {
    "a hook": lambda clip: first_convolution(clip).register_forward_hook(lambda _, __, x: -x),
    "a hook on the tower": lambda clip: clip.model.visual.register_forward_hook(
        lambda _, __, x: -x
    ),
    "a write": write_in_place,
    "a write through data": lambda clip: first_convolution(clip).weight.data.neg_(),
    "another forward": lambda clip: setattr(
        clip.model.visual, "forward", lambda x: x.flatten(1)[:, : clip.feature_width] + 1
    ),
    "another method": override_encode_images,
    "a hook on a text block": lambda clip: clip.text.blocks[0].register_forward_hook(
        lambda _, __, x: x.roll(1, -1)
    ),
    "another scale": lambda clip: setattr(clip, "logit_scale", 1.0),
}


@pytest.mark.parametrize("base", [ZeroshotCLIP, ViewAverage])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_counts_for_its_plugin_alone(
    register, tmp_path, monkeypatch, own_folder, base, edit
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    @register
    class Meddler(base):
        def build_model(self):
            super().build_model()
            EDITS[edit](self.clip)

    def run(trainer):
        return logits_of(trainer, trainer.dataset.test[::4])

    def build(name, *settings):
        return toy_trainer(name, *settings, **own_folder)

    plain = run(build(base.__name__, "CACHE.ENABLED", False))
    bystander = build(base.__name__)
    edited = run(build("Meddler"))
    assert (edited - plain).abs().max() > 0.1
    assert_close(run(bystander), plain)
    assert_close(run(build(base.__name__)), plain)
    assert_close(run(build("Meddler")), edited)  # The cache now holds the plain features.


def test_a_write_of_one_value_is_not_stored(tmp_path, monkeypatch, own_folder):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    trainer = toy_trainer("ZeroshotCLIP", **own_folder)
    first_convolution(trainer.clip).weight.data.view(-1)[1] += 1
    trainer.encode_wordings()  # The text tower is as it was loaded, so its features are stored.
    texts = set(tmp_path.glob("cache/cliptune/features/*/*/*"))
    logits_of(trainer, trainer.dataset.test)
    assert set(tmp_path.glob("cache/cliptune/features/*/*/*")) == texts


@pytest.mark.parametrize("overflowing", [[0], [0, 1]])
def test_an_image_whose_gradient_overflows_takes_no_step(overflowing):
    fp16 = Precision("cpu", "fp16")
    contexts, alone = torch.ones(2, 3, requires_grad=True), torch.ones(1, 3, requires_grad=True)
    optimizer, its_own = (torch.optim.AdamW([tuned], 0.1) for tuned in (contexts, alone))
    weights = torch.ones(2, 3)
    weights[overflowing, 0] = 1e36
    for _ in range(2):
        descend(optimizer, (weights * contexts).sum(1), fp16)
        descend(its_own, alone.sum(1), fp16)
    assert (contexts[overflowing] == 1).all()
    assert len(overflowing) == 2 or torch.equal(contexts[1], alone[0])
    assert all(value.isfinite().all() for value in optimizer.state[contexts].values())
