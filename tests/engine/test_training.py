"""What a training plugin may rely on: Dassl's hooks, its own rates, the two halves of a step."""

import math
import os
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.backbone import Precision
from cliptune.engine import (
    FewShotTrainer,
    build_lr_scheduler,
    build_optimizer,
    compute_accuracy,
    load_checkpoint,
)
from cliptune.engine.training.optimization import Stepper
from cliptune.prompts import PromptLearner, unit
from cliptune.trainers.coop import CoOp
from runs import answers, confidences, logits_of, run_toy, toy_trainer

FOUR_WORDS = ("TRAINER.COOP.CTX_INIT", "a photo of a")
SCHEDULE = ("OPTIM.MAX_EPOCH", 4, "DATALOADER.TRAIN_X.BATCH_SIZE", 8)


class Stop(Exception):
    pass


def context_in(folder, epoch):
    return torch.load(folder / f"prompt_learner/model.pth.tar-{epoch}")["state_dict"]["ctx"]


class CustomCLIP(nn.Module):
    def __init__(self, clip, classnames):
        super().__init__()
        self.clip = clip
        words = clip.text.embed(clip.text.tokenize("a photo of a"))
        self.prompt_learner = PromptLearner(clip, classnames, words)

    def forward(self, image):
        return self.clip.logits(unit(self.clip.encode_images(image)), self.prompt_learner()[0])


class InCoOpsStyle(FewShotTrainer):
    """It uses only what a trainer on Dassl's engine would."""

    stop_in_epoch = None

    def check_cfg(self, cfg):
        assert cfg.OPTIM.NAME == "sgd"

    def build_model(self):
        self.model = CustomCLIP(self.clip, self.dm.dataset.classnames)
        self.optim = build_optimizer(self.model.prompt_learner, self.cfg.OPTIM)
        self.sched = build_lr_scheduler(self.optim, self.cfg.OPTIM)
        self.register_model("prompt_learner", self.model.prompt_learner, self.optim, self.sched)

    def forward_backward(self, batch):
        if self.epoch == self.stop_in_epoch:
            raise Stop
        image, label = self.parse_batch_train(batch)
        output = self.model(image)
        loss = F.cross_entropy(output, label)
        self.model_backward_and_update(loss)
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return {"loss": loss.item(), "acc": compute_accuracy(output, label)[0].item()}

    def load_model(self, directory, epoch=None):
        for name in self.get_model_names() if directory else ():
            stored = load_checkpoint(os.path.join(directory, name, f"model.pth.tar-{epoch}"))  # noqa: PTH118
            self._models[name].load_state_dict(stored["state_dict"], strict=False)


@pytest.mark.slow
def test_a_trainer_in_coops_style_trains_resumes_and_loads_as_ours(register, tmp_path, monkeypatch):
    register(InCoOpsStyle)
    ours, ported = tmp_path / "ours", tmp_path / "ported"
    run_toy("CoOp", ours, *FOUR_WORDS, *SCHEDULE)
    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(InCoOpsStyle, "stop_in_epoch", 2)
        run_toy("InCoOpsStyle", ported, *SCHEDULE)
    run_toy("InCoOpsStyle", ported, *SCHEDULE)
    assert_close(context_in(ported, 4), context_in(ours, 4))
    loaded = {"model_dir": str(ported), "load_epoch": 4, "eval_only": True}
    assert run_toy("InCoOpsStyle", tmp_path / "again", **loaded)["started_from"][0]["epoch"] == 4
    assert answers(ours) == answers(ported) == answers(tmp_path / "again")


def test_top_k_accuracy():
    logits, labels = torch.tensor([[3.0, 2, 1]] * 4), torch.tensor([0, 1, 1, 2])
    assert compute_accuracy(logits, labels, (1, 2)) == [25, 75]


def test_the_hooks_come_in_order_and_what_the_last_does_is_saved(register, tmp_path, caplog):
    calls = []

    @register
    class Hooked(CoOp):
        def before_train(self):
            calls.append("start")

        def before_epoch(self):
            calls.append(f"({self.epoch}")

        def forward_backward(self, batch):
            calls.append(f"{self.batch_idx}/{self.num_batches}")
            return super().forward_backward(batch)

        def after_epoch(self):
            calls.append(")")

        def after_train(self):
            calls.append("end")
            self.prompt_learner.ctx.data.fill_(0.01)

        def save_model(self):
            pass

    run_toy("Hooked", tmp_path, "DATALOADER.TRAIN_X.BATCH_SIZE", 8)
    assert " ".join(calls) == "start (0 0/2 1/2 ) (1 0/2 1/2 ) end"
    assert (context_in(tmp_path, 2) == 0.01).all()
    assert "Hooked.save_model is a hook of Dassl's that is never called" in caplog.text


def test_each_group_follows_the_schedule_from_its_own_rate(register):
    rates = []

    @register
    class TwoRates(FewShotTrainer):
        def build_model(self):
            layer = nn.Linear(1, 1)
            groups = [{"params": [layer.weight], "lr": 0.1}, {"params": [layer.bias]}]
            self.register_model("layer", layer, torch.optim.SGD(groups, lr=0.004))

        def forward_backward(self, batch):
            rates.extend(group["lr"] for group in self.optim.param_groups)
            return {}

    toy_trainer("TwoRates", "OPTIM.MAX_EPOCH", 3).fit()
    decay = (1 + math.cos(math.pi / 3)) / 2
    assert rates == pytest.approx([1e-5, 1e-5, 0.1, 0.004, 0.1 * decay, 0.004 * decay])


@pytest.mark.slow
def test_a_subclass_with_its_own_step_is_tested_on_the_prompt_as_it_is(register):
    @register
    class OwnStep(CoOp):
        def forward_backward(self, batch):
            loss = F.cross_entropy(self.model_inference(batch["img"]), batch["label"])
            return {"loss": self.model_backward_and_update(loss)}

    trainer, plain = (toy_trainer(name, *SCHEDULE) for name in ("OwnStep", "CoOp"))
    items = plain.dataset.test[::20]
    untrained = logits_of(trainer, items)
    trainer.fit()
    plain.fit()
    assert_close(logits_of(trainer, items), logits_of(plain, items), atol=1e-4, rtol=0)
    assert (logits_of(trainer, items) - untrained).abs().max() > 0.1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gradients_may_be_edited_before_they_are_applied(precision):
    trainer = toy_trainer("CoOp", "OPTIM.MOMENTUM", 0, "OPTIM.WEIGHT_DECAY", 0, "OPTIM.LR", 0.5)
    trainer.stepper = Stepper(Precision("cpu", precision))
    context = trainer.prompt_learner.ctx
    before, squares = context.detach().clone(), context.square()
    first = trainer.gradients(squares.sum(), retain_graph=True)
    second = trainer.gradients(3 * squares.sum())
    assert_close((first[context], second[context]), (2 * before, 6 * before))
    trainer.apply_gradients({context: second[context] - first[context]})
    assert_close(context.detach(), -before)


def test_the_loss_scale_is_restored(register, tmp_path):
    scales = []

    @register
    class Overflows(CoOp):
        stop_in_epoch = 2

        def build_model(self):
            super().build_model()
            self.stepper = Stepper(replace(self.precision, name="fp16"))

        def forward_backward(self, batch):
            if self.epoch == self.stop_in_epoch:
                raise Stop
            scales.append(self.stepper.scaler.get_scale())
            return {"loss": self.model_backward_and_update(1e36 * self.prompt_learner.ctx.sum())}

    with pytest.raises(Stop):
        run_toy("Overflows", tmp_path, "OPTIM.MAX_EPOCH", 3)
    Overflows.stop_in_epoch = None
    run_toy("Overflows", tmp_path, "OPTIM.MAX_EPOCH", 3)
    assert scales == [2**16, 2**15, 2**14]
    assert confidences(tmp_path).isfinite().all()
