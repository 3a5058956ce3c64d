import collections
import os
import shutil

import pytest
import torch

from cliptune.backbone import load_clip
from cliptune.errors import CliptuneError
from cliptune.prompts.checkpoints import find_checkpoint, read_checkpoint
from cliptune.prompts.stored import stored_prompt
from runs import run_toy, toy_trainer


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_no_code_runs_and_the_tensors_still_load(tmp_path):
    weight = torch.nn.Parameter(torch.arange(12.0).view(3, 4))
    optimizer = torch.optim.SGD([weight], 0.1)
    stored = {
        "state_dict": collections.OrderedDict(ctx=weight.detach().half().T[1:]),
        "scheduler": {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)},
        "extra": MakesAFolder(tmp_path / "ran"),
    }
    torch.save(stored, tmp_path / "file")
    assert torch.equal(read_checkpoint(tmp_path / "file").weights["ctx"], weight.T[1:])
    assert not (tmp_path / "ran").exists()


def test_ours_load_as_the_original_code_loads_them(coop_run, cocoop_run):
    stored = torch.load(coop_run / "prompt_learner/model.pth.tar-5", weights_only=True)
    assert (stored["epoch"], stored["format"], list(stored["state_dict"])) == (5, 1, ["ctx"])
    assert (coop_run / "prompt_learner/checkpoint").read_text() == "model.pth.tar-5\n"
    stored = torch.load(cocoop_run / "prompt_learner/model.pth.tar-2", weights_only=True)
    layers = {f"meta_net.linear{n}.{part}" for n in (1, 2) for part in ("weight", "bias")}
    assert set(stored["state_dict"]) == {"ctx", *layers}


@pytest.mark.parametrize("share", [0, 0.3, 0.99])
def test_a_file_cut_short(tmp_path, coop_run, share):
    content = find_checkpoint(coop_run).read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    with pytest.raises(CliptuneError, match="cut short"):
        read_checkpoint(tmp_path / "cut")


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ([1, 2], "not a checkpoint"),
        ({"state_dict": {}, "format": 2}, "newer cliptune"),
        ({"state_dict": {"ctx": torch.tensor([torch.nan])}}, "not finite"),
    ],
)
def test_other_files(tmp_path, stored, message):
    torch.save(stored, tmp_path / "file")
    with pytest.raises(CliptuneError, match=message):
        read_checkpoint(tmp_path / "file")


def test_the_best_else_the_last_and_it_says_which(tmp_path, caplog):
    caplog.set_level("INFO", "cliptune")
    with pytest.raises(CliptuneError, match="no checkpoint in"):
        find_checkpoint(tmp_path)
    folder = tmp_path / "prompt_learner"
    folder.mkdir()
    for epoch in (9, 10):
        (folder / f"model.pth.tar-{epoch}").touch()
    assert find_checkpoint(tmp_path).name == "model.pth.tar-10" and "the last" in caplog.text
    (folder / "model-best.pth.tar").touch()
    assert find_checkpoint(tmp_path).name == "model-best.pth.tar" and "the best" in caplog.text
    assert find_checkpoint(tmp_path, 9).name == "model.pth.tar-9"
    with pytest.raises(CliptuneError, match=r"one of \[9, 10\]"):
        find_checkpoint(tmp_path, 5)


def test_another_backbone_of_the_same_width(toy, coop_run):
    other = load_clip(toy.model)
    torch.nn.init.normal_(other.text.embedding.weight, std=0.02)
    with pytest.raises(CliptuneError, match="trained on toy"):
        stored_prompt(read_checkpoint(find_checkpoint(coop_run)), other, ["a", "b"])


def test_an_original_class_specific_context_knows_its_classes(toy, tmp_path):
    suffixes = torch.stack([toy.text.embed(toy.text.tokenize(f"{n}. x")) for n in ("cat", "dog")])
    weights = {"ctx": torch.ones(2, 4, toy.text.width), "token_suffix": suffixes.half()}
    torch.save({"state_dict": weights}, tmp_path / "file")
    checkpoint = read_checkpoint(tmp_path / "file")
    assert stored_prompt(checkpoint, toy, ["cat", "dog"]).class_specific
    for others in (["dog", "cat"], ["cat", "dog", "ant"]):
        with pytest.raises(CliptuneError, match="class-specific"):
            stored_prompt(checkpoint, toy, others)


@pytest.mark.parametrize(
    ("trainer", "overrides", "message"),
    [
        ("CoOp", (), "this run's N_CTX 16. Set TRAINER.COOP.N_CTX 4"),
        ("CoOp", ("TRAINER.COOP.N_CTX", 4, "TRAINER.COOP.CSC", True), "CSC False"),
        ("KgCoOp", ("TRAINER.KGCOOP.CLASS_TOKEN_POSITION", "front"), "CLASS_TOKEN_POSITION 'end'"),
        ("CoOp", ("TRAINER.COOP.CTX_INIT", "a"), "N_CTX 4 TRAINER.COOP.CTX_INIT ''"),
        ("CoCoOp", (), "holds a prompt of CoOp"),
        ("TPT", ("TRAINER.TPT.N_CTX", 8), "context length is 4"),
        ("LinearProbe", (), "does not fit"),
        ("ZeroshotCLIP", (), "learns nothing"),
    ],
)
def test_a_mismatch_is_named(tmp_path, coop_run, trainer, overrides, message):
    with pytest.raises(CliptuneError, match=message):
        run_toy(trainer, tmp_path, *overrides, model_dir=str(coop_run), eval_only=True)


def test_class_specific_context_does_not_carry_to_new_classes(tmp_path):
    specific = ("TRAINER.COOP.CSC", True, "DATASET.SUBSAMPLE_CLASSES")
    run_toy("CoOp", tmp_path / "base", *specific, "base")
    with pytest.raises(CliptuneError, match="for other classes"):
        run_toy(
            "CoOp", tmp_path, *specific, "new", model_dir=str(tmp_path / "base"), eval_only=True
        )


def test_nothing_is_evaluated_untrained(tmp_path, coop_run):
    with pytest.raises(CliptuneError, match="has not been trained"):
        run_toy("CoOp", tmp_path, eval_only=True)
    shutil.copytree(coop_run, tmp_path / "run", ignore=shutil.ignore_patterns("model.*"))
    with pytest.raises(CliptuneError, match="no checkpoint"):
        run_toy("TPT", tmp_path / "tpt", model_dir=str(tmp_path / "run"))


@pytest.mark.slow
def test_an_unfinished_run_has_to_be_asked_for_by_epoch(tmp_path):
    run_toy("CoOp", tmp_path / "run", "TRAIN.CHECKPOINT_FREQ", 1)
    (tmp_path / "run/prompt_learner/model.pth.tar-2").unlink()
    with pytest.raises(CliptuneError, match="has done 1 of its 2 epochs"):
        run_toy("TPT", tmp_path / "tpt", model_dir=str(tmp_path / "run"))
    results = run_toy("TPT", tmp_path / "tpt", model_dir=str(tmp_path / "run"), load_epoch=1)
    assert results["started_from"][0]["epoch"] == 1


def test_the_name_position_of_an_original_checkpoint_can_be_given(toy, tmp_path):
    torch.save({"state_dict": {"ctx": torch.ones(4, toy.text.width)}}, tmp_path / "file")
    front = ("TRAINER.TPT.CLASS_TOKEN_POSITION", "front")
    assert (
        toy_trainer("TPT", *front, model_dir=str(tmp_path / "file")).start.learner.position
        == "front"
    )


def test_a_checkpoint_of_kgcoops_authors_is_its_context_alone(toy, tmp_path):
    context = torch.randn(4, toy.text.width)
    layer = {"meta_net.linear1.weight": torch.eye(8), "meta_net.linear1.bias": torch.ones(8)}
    unused = {"bias_vectors": torch.ones(1, 8), **layer}
    torch.save({"state_dict": {"ctx": context, **unused}}, tmp_path / "theirs")
    kgcoop, tpt = (toy_trainer(name, model_dir=tmp_path / "theirs") for name in ("KgCoOp", "TPT"))
    for learner in (kgcoop.prompt_learner, tpt.start.learner):
        assert learner.meta_net is None and torch.equal(learner.ctx, context)

    torch.save({"state_dict": {"ctx": context, **layer}}, tmp_path / "half of CoCoOp's")
    with pytest.raises(CliptuneError, match="not a CoOp or CoCoOp prompt"):
        toy_trainer("TPT", model_dir=tmp_path / "half of CoCoOp's")
