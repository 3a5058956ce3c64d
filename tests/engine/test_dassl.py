"""With a small fake of Dassl, which always runs, and with Dassl itself where it is installed."""

import io
import logging
import sys
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import pytest
import torch
from yacs.config import CfgNode

import cliptune
from cliptune.data.toy_pictures import toy_folder
from cliptune.engine import TRAINER_REGISTRY
from cliptune.errors import CliptuneError
from cliptune.files import configs_dir
from runs import answers, run_toy

SMALL = [
    *("DATASET.NAME", "Toy", "MODEL.BACKBONE.NAME", "toy", "TEST.MAX_SAMPLES", "20"),
    *("TRAINER.TPT.N_VIEWS", "12", "TRAINER.TPT.AUGMIX", "True"),
]


class FakeRegistry(dict):
    def register(self, cls):
        assert cls.__name__ not in self
        self[cls.__name__] = cls

    def registered_names(self):
        return list(self)


@pytest.fixture
def fake(monkeypatch):
    registries = SimpleNamespace(
        trainers=FakeRegistry(), datasets=FakeRegistry(), evaluators=FakeRegistry()
    )
    for name, contents in {
        "dassl": {},
        "dassl.engine": {"TRAINER_REGISTRY": registries.trainers},
        "dassl.data.datasets": {"DATASET_REGISTRY": registries.datasets},
        "dassl.evaluation": {"EVALUATOR_REGISTRY": registries.evaluators},
    }.items():
        module = ModuleType(name)
        vars(module).update(contents, __spec__=ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module)
    return registries


def two_shapes(split, datum):
    folders = [toy_folder() / split / name for name in ("heart", "star")]
    return [
        datum(impath=str(path), label=label, domain=0, classname=folder.name)
        for label, folder in enumerate(folders)
        for path in sorted(folder.iterdir())
    ]


def test_registering_is_asked_for_and_the_hosts_names_win(fake, capsys):
    hosts_coop = type("CoOp", (), {})
    fake.trainers.register(hosts_coop)
    ours = TRAINER_REGISTRY.get("CoOp")
    assert list(fake.trainers) == ["CoOp"]
    cliptune.register_with_dassl()
    assert "already has the trainer CoOp" in capsys.readouterr().err
    assert fake.trainers["CoOp"] is hosts_coop and TRAINER_REGISTRY.get("CoOp") is ours
    assert "Caltech101" in fake.datasets and "Classification" in fake.evaluators


def test_our_messages_outlive_the_import_of_dassl(fake, capsys):
    logging.disable(logging.WARNING)  # As its WILDS datasets do.
    cliptune.register_with_dassl()
    logging.getLogger("cliptune.data").warning("Left out")
    assert "warning: Left out" in capsys.readouterr().err


@pytest.mark.slow
def test_a_hosts_config_builds_and_runs_our_trainer(fake, tmp_path):
    cfg = CfgNode({"SEED": -1, "OUTPUT_DIR": str(tmp_path / "host"), "MINE": {"KEY": 1}})
    cliptune.register_with_dassl()
    cliptune.extend_cfg(cfg)
    cfg.merge_from_list(SMALL)
    cfg.freeze()
    assert fake.trainers["TPT"](cfg).test() == run_toy("TPT", tmp_path / "ours")["accuracy"]
    assert answers(tmp_path / "host") == answers(tmp_path / "ours")


def test_a_hosts_dataset_and_evaluator_serve_our_trainer(fake, tmp_path):
    class Shapes:
        num_classes, val = 2, None

        def __init__(self, cfg):
            self.lab2cname = {0: "heart", 1: "star"}
            self.train_x, self.test = (
                two_shapes(split, SimpleNamespace) for split in ("train", "test")
            )

    class Counter:
        def __init__(self, cfg, lab2cname):
            self.seen = 0

        def process(self, logits, labels):
            self.seen += logits.numel()

        def evaluate(self):
            return {"logits_seen": self.seen}

    fake.datasets.register(Shapes)
    fake.evaluators.register(Counter)
    results = run_toy("CoOp", tmp_path, "DATASET.NAME", "Shapes", "TEST.EVALUATOR", "Counter")
    assert (results["num_classes"], results["evaluator"]) == (2, {"logits_seen": 40})


@contextmanager
def spare_stdout():
    """Dassl's logger takes over stdout, and closes it at the end."""
    with redirect_stdout(io.StringIO()):
        yield


@pytest.fixture
def dassl():
    for name in ("config", "engine", "utils", "data.datasets"):
        pytest.importorskip(f"dassl.{name}")
    return sys.modules["dassl"]


@spare_stdout()
def test_real_dassl_drives_our_trainers_as_coops_train_py_does(dassl, tmp_path):
    def build(trainer, *overrides):
        cfg = dassl.config.get_cfg_default()
        cliptune.extend_cfg(cfg)
        cfg.merge_from_file(configs_dir() / "trainers/CoOp/rn50_ctxv1.yaml")
        folder = str(tmp_path / trainer)
        cfg.merge_from_list([*SMALL, "TRAINER.NAME", trainer, "OUTPUT_DIR", folder, *overrides])
        cfg.freeze()
        dassl.utils.setup_logger(cfg.OUTPUT_DIR)
        return dassl.engine.build_trainer(cfg)

    cliptune.register_with_dassl()
    build("CoOp", "OPTIM.MAX_EPOCH", 2).train()
    tpt = build("TPT")
    tpt.load_model(str(tmp_path / "CoOp"), epoch=2)
    assert tpt.test() > 50
    sys.stdout.flush()
    assert (tmp_path / "TPT/log.txt").read_text().count("* accuracy:") == 1
    with pytest.raises(CliptuneError, match=r"OPTIM\.STAGED_LR"):
        build("CoOp", "OPTIM.STAGED_LR", True)


def test_a_real_dassl_dataset_feeds_our_trainer(dassl, tmp_path):
    datasets = dassl.data.datasets

    @datasets.DATASET_REGISTRY.register()
    class TwoShapes(datasets.DatasetBase):
        def __init__(self, cfg):
            super().__init__(
                two_shapes("train", datasets.Datum), test=two_shapes("test", datasets.Datum)
            )

    results = run_toy("CoOp", tmp_path, "DATASET.NAME", "TwoShapes")
    assert results["num_classes"] == 2 and results["accuracy"] > 50


@spare_stdout()
def test_a_real_dassl_trainer_runs_from_our_command(dassl, cli, tmp_path):
    @dassl.engine.TRAINER_REGISTRY.register()
    class OnPixels(dassl.engine.TrainerX):
        def build_model(self):
            self.model = torch.nn.Sequential(
                torch.nn.Flatten(), torch.nn.Linear(192, self.num_classes)
            )
            self.register_model("model", self.model, torch.optim.SGD(self.model.parameters(), 0.1))

        def forward_backward(self, batch):
            loss = torch.nn.functional.cross_entropy(self.model(batch["img"]), batch["label"])
            self.model_backward_and_update(loss)
            return {"loss": loss.item()}

    flags = ("--trainer", "OnPixels", "--dataset-config-file", "toy", "--output-dir", tmp_path)
    done = cli(
        "train", *flags, "INPUT.SIZE", "(8, 8)", "OPTIM.MAX_EPOCH", 1, "DATALOADER.NUM_WORKERS", 0
    )
    sys.stdout.flush()
    assert done.code == 0 and "* total: 200" in (tmp_path / "log.txt").read_text()
    assert (tmp_path / "model/model.pth.tar-1").exists()
