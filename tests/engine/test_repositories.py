"""Code in the style of CoOp's descendants, with neither Dassl nor `clip` installed."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import open_clip
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from cliptune.backbone import load_clip
from cliptune.engine import TRAINER_REGISTRY, Trainer
from cliptune.engine.compat import clip as stand_in
from cliptune.engine.config.plugin_files import using_plugins
from cliptune.engine.config.plugin_imports import has_dassl
from cliptune.engine.run.job import Job, build_config
from cliptune.engine.training.epoch_store import EpochStore
from cliptune.errors import CliptuneError
from cliptune.prompts import open_checkpoint
from cliptune.report.runs import read_results
from runs import answers, run_toy, toy_trainer

pytestmark = pytest.mark.skipif(has_dassl(), reason="Dassl is installed, and is not stood in for")
SOFT = ("--trainer", "Soft", "--dataset-config-file", "toy")


@pytest.fixture
def paper(tmp_path, plugin_folders, monkeypatch):
    monkeypatch.setattr(TRAINER_REGISTRY, "overrides", {})
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(Path(__file__).with_name("paper"), tmp_path / "paper")


@pytest.fixture
def train(cli, paper):
    return lambda folder, *more: cli(
        "train", "--plugin", paper, *SOFT, "--output-dir", folder, *more
    )


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def context(folder):
    return open_checkpoint(folder).weights["ctx"]


@pytest.mark.slow
def test_it_learns_what_our_coop_learns_and_loads_through_its_own_code(train, paper, cli):
    files = set(paper.rglob("*"))
    assert train("theirs").code == 0
    same = ("TRAINER.COOP.CTX_INIT", "a photo of a", "OPTIM.MAX_EPOCH", 3, "OPTIM.LR", 0.004)
    run_toy("CoOp", "ours", *same)
    torch.testing.assert_close(context("theirs"), context("ours"), atol=1e-5, rtol=0)
    assert train("again", "--eval-only", "--model-dir", "theirs").code == 0
    assert answers(Path("again")) == answers(Path("theirs"))
    assert set(paper.rglob("*")) == files
    assert not {"dassl", "clip", "trainers"} & sys.modules.keys()


@pytest.mark.slow
def test_a_stopped_run_ends_as_a_whole_one_with_the_trainers_own_memory(train, monkeypatch):
    blend, save = ("TRAINER.SOFT.BLEND", 0.5), EpochStore.save

    def stop(store, checkpoint):
        save(store, checkpoint)
        if checkpoint.epoch == 2:
            raise KeyboardInterrupt

    train("whole", *blend)
    with monkeypatch.context() as patch:
        patch.setattr(EpochStore, "save", stop)
        assert train("stopped", *blend).code == 130
    assert "TRAINER.Soft.BLEND was 0.5" in train("stopped").err
    assert "Going on" in train("stopped", *blend).err
    assert context("stopped").equal(context("whole"))


SECOND_MODEL = """self.epochs, self.scale = [], nn.Linear(64, 64)
        self.register_model("scale", self.scale, torch.optim.Adam(self.scale.parameters()))"""
FORK = """
class TrainerBase:
    def own_backward_and_update(self, loss):
        self.model_backward_and_update(torch.square(loss))
"""


def test_two_models_its_own_test_and_its_fork_of_dassl_work_together(train, paper):
    file = paper / "trainers/soft.py"
    edit(file, "self.epochs = []", SECOND_MODEL)
    edit(file, "self.clip.visual(images)", "self.scale(self.clip.visual(images))")
    edit(file, "self.model_backward", "self.own_backward")
    edit(file, "def load_model", "def test(self): return super().test()\n    def unused")
    (paper / "dassl/engine").mkdir(parents=True)
    (paper / "dassl/engine/trainer.py").write_text(FORK)
    assert train("run", "OPTIM.MAX_EPOCH", 2).code == 0
    assert train("again", "--eval-only", "--model-dir", "run").code == 0
    assert answers(Path("again")) == answers(Path("run"))


def test_its_script_sets_what_was_not_typed(paper):
    def epochs(*overrides):
        return build_config(Job("Soft", "shapes", overrides=overrides)).OPTIM.MAX_EPOCH

    with using_plugins([paper]):
        one_shot = ("DATASET.NUM_SHOTS", "1")
        assert [epochs(), epochs(*one_shot), epochs(*one_shot, "OPTIM.MAX_EPOCH", 2)] == [3, 7, 2]
        with pytest.raises(CliptuneError, match="Unknown config key"):
            epochs("TRAINER.COOP.N_CTX", 2)


def test_its_name_wins_for_that_command_and_is_recorded(train, paper, cli, sketches):
    edit(paper / "trainers/soft.py", "class Soft", "class CoOp")
    flags = ("--trainer", "CoOp", "--config-file", "configs/trainers/Soft/toy.yaml")
    assert train("runs/theirs", *flags).code == 0
    assert read_results(Path("runs/theirs"))["plugins"] == {"trainer": f"{paper}/trainers/soft.py"}
    assert TRAINER_REGISTRY.get("CoOp").__module__ == "cliptune.trainers.coop"
    assert "with --plugin" in cli("predict", sketches[0], "--classifier", "runs/theirs").err
    run_toy("CoOp", "runs/ours")
    assert "CoOp [paper]" in cli("report", "runs").out
    edit(paper / "trainers/soft.py", "import torch\n", "import absent\n")
    assert "No module named 'absent'" in train("broken", *flags).err  # And ours is not run.


def test_its_dataset_draws_the_shots_and_leaves_no_pickle(train, own_folder, tmp_path):
    flags = ("--dataset-config-file", "shapes", "--root", own_folder["root"])
    assert "* total: 5" in train("run", *flags).out
    cache = tmp_path / "mine/shots.pkl"
    assert not cache.exists()
    cache.write_bytes(pickle.dumps(os.getcwd))
    assert "getcwd. Delete that cache" in train("other", *flags).err


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("TrainerX", "TrainerXU", "built on TrainerXU"),
        ("def load_model", "def train", "its own train"),
        ("self.epochs = []", "from dassl.data import DataManager; DataManager(0)", "DataManager"),
        ("NAME])))", "NAME])), {})", "changed clip/ folder"),
        ("def load_model", "def test(self): pass\n    def unused", "test image once"),
    ],
)  # fmt: skip
def test_what_cannot_be_honoured_is_refused_by_name(train, paper, old, new, said):
    edit(paper / "trainers/soft.py", old, new)
    assert said in train("run", "OPTIM.MAX_EPOCH", 1).err


def test_a_file_alone_runs_once_its_options_are_given(cli, paper, plugin_folders):
    shutil.copy(paper / "trainers/soft.py", plugin_folders / "trainers")
    sys.modules["cliptune.engine.config.registry"].discover.cache_clear()
    command = ("train", *SOFT, "--backbone", "toy", "OPTIM.MAX_EPOCH", 1, "DATASET.NUM_SHOTS", 1)
    assert "reads TRAINER.Soft.N_CTX, TRAINER.Soft.CSC" in cli(*command).err
    options = ("TRAINER.Soft.N_CTX", 2, "TRAINER.Soft.CSC", False, "TRAINER.Soft.BLEND", 0.0)
    assert "* accuracy" in cli(*command, *options, "TEST.MAX_SAMPLES", 4).out


OWN_CLIP = """
_MODELS = {"RN50": "https://example.invalid/RN50.pt"}
def _download(url): raise AssertionError
def build_model(weights): raise SystemExit(f"Built {len(weights['ln_final.weight'])} wide")
"""


def test_a_changed_clip_gets_our_weights_or_the_backbone_is_refused(train, paper, tmp_path):
    (paper / "clip").mkdir()
    (paper / "clip/clip.py").write_text(OWN_CLIP)
    assert "cannot build toy" in train("run").err
    vision = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}
    shape = {
        "embed_dim": 8,
        "vision_cfg": vision,
        "text_cfg": {"width": 64, "heads": 1, "layers": 1},
    }
    save_file(open_clip.CLIP(**shape).state_dict(), tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": shape}))
    with pytest.raises(SystemExit, match="Built 64 wide"):
        train("run", "--backbone", tmp_path)
    shape["text_cfg"] |= {"no_causal_mask": True, "pool_type": "last"}  # As SigLIP's.
    (folder := tmp_path / "unmasked").mkdir()
    shutil.copy(tmp_path / "open_clip_model.safetensors", folder)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": shape}))
    assert f"cannot use {folder}" in train("run", "--backbone", folder).err


def test_the_model_with_openais_calls_gives_the_backbones_features(backbone):
    (model, _), ours = stand_in.load(backbone), load_clip(backbone).model
    images, tokens = torch.randn(2, 3, 32, 32), stand_in.tokenize(["a star", "a red heart."])
    torch.testing.assert_close(model.encode_image(images), ours.encode_image(images))
    torch.testing.assert_close(model.encode_text(tokens), ours.encode_text(tokens))
    with pytest.raises(RuntimeError, match="more than 77"):
        stand_in.tokenize("star " * 80)


def test_our_own_model_refuses_openais_calls(register, tiny_vit):
    @register
    class Ported(Trainer):
        pass

    clip = toy_trainer("Ported", backbone=str(tiny_vit)).clip
    for tower, shape in ((clip.model, (77, 3, 32)), (clip.model.visual, (17, 3, 48))):
        with pytest.raises(CliptuneError, match="batch first"):
            tower.transformer(torch.zeros(shape))
    assert clip.fast_text and clip.model.encode_text(stand_in.tokenize("a star")).shape == (1, 64)


@pytest.fixture(scope="module")
def model():
    return stand_in.load("toy")[0].requires_grad_(False)


TOKENS = ["a photo of a " + "very " * (n % 4) + f"{n}." for n in range(40)]
READINGS = {
    "the end": lambda states, ends: states[torch.arange(len(ends)), ends],
    "the padding": lambda states, ends: states[torch.arange(len(ends)), ends + 30],
    "the last": lambda states, ends: states[torch.arange(len(ends)), ends * 0 - 1],
    "the mean": lambda states, ends: (2 * states).mean(1),
    "all joined": lambda states, ends: torch.cat([states, states], 1)[:, -1],
}


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("own_contexts", [1, len(TOKENS)])
def test_skipping_padding_changes_no_value_or_gradient(model, monkeypatch, reading, own_contexts):
    tokens = stand_in.tokenize(TOKENS)
    words = model.token_embedding(tokens)
    learned = words[:own_contexts, 1:5].clone().requires_grad_()  # Equal, and maybe not the same.

    def features(transformer):
        x = torch.cat([words[:, :1], learned.expand(len(words), -1, -1), words[:, 5:]], 1)
        states = transformer((x + model.positional_embedding).permute(1, 0, 2)).permute(1, 0, 2)
        found = READINGS[reading](model.ln_final(states).type(x.dtype), tokens.argmax(-1))
        return found, *torch.autograd.grad(found.sin().mean(), learned)

    expected, positions = features(model.transformer.resblocks), []
    torch.testing.assert_close(features(model.transformer), expected, atol=1e-4, rtol=1e-4)
    attend = F.multi_head_attention_forward
    monkeypatch.setattr(
        F,
        "multi_head_attention_forward",
        lambda x, *rest, **named: positions.append(x[..., 0].numel()) or attend(x, *rest, **named),
    )
    features(model.transformer)
    longest = int(tokens.argmax(-1).max()) + 1
    if reading == "the end":
        assert max(positions) <= len(TOKENS) * (longest if own_contexts > 1 else longest - 2)


def test_deep_prompts_in_a_list_are_cut_short_too():
    model, tokens, lengths = stand_in.load("toy")[0], stand_in.tokenize(TOKENS[:3]), []
    model.transformer._plain_blocks = False
    for block in model.transformer.resblocks:

        def forward(given, plain=block.forward):
            x, prompt = given
            lengths.append(len(x))
            return [plain(torch.cat([x[:1], prompt.expand(2, 3, -1), x[3:]])), prompt]

        block.forward = forward
    given = [model.token_embedding(tokens).permute(1, 0, 2), torch.randn(2, 1, 32)]
    found, expected = (
        one(given)[0].permute(1, 0, 2)[torch.arange(3), tokens.argmax(-1)]
        for one in (model.transformer, model.transformer.resblocks)
    )
    torch.testing.assert_close(found, expected)
    assert min(lengths) == tokens.argmax(-1).max() + 1


def test_blocks_that_depend_on_the_padding_are_found_out(caplog):
    model, tokens = stand_in.load("toy")[0], stand_in.tokenize(TOKENS[:3])
    block = model.transformer.resblocks[0]
    block.attention = lambda x: x.mean(0)
    first, second = model.encode_text(tokens), model.encode_text(tokens)
    model.transformer = model.transformer.resblocks
    assert first.equal(second) and first.equal(model.encode_text(tokens))
    assert "depends on its padding" in caplog.text
