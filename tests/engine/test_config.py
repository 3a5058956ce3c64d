import pytest

from cliptune.engine import TRAINER_REGISTRY
from cliptune.engine.run.job import Job, build_config, run_job
from cliptune.engine.training.optimization import learning_rate
from cliptune.errors import CliptuneError
from cliptune.files import configs_dir
from runs import answers, run_toy, toy_trainer

IN_COOPS_STYLE = """\
DATALOADER: {TRAIN_X: {BATCH_SIZE: 8}, NUM_WORKERS: 8}
INPUT:
  SIZE: (224, 224)
  TRANSFORMS: ["random_resized_crop", "normalize"]
OPTIM: {LR: 1, WARMUP_CONS_LR: 2e-5, MAX_EPOCH: 7}
MODEL: {BACKBONE: {NAME: RN50}}
TRAINER: {COOP: {CTX_INIT: "1", CSC: true, PREC: fp16}}
"""


def config_of(tmp_path, text, **flags):
    (tmp_path / "method.yaml").write_bytes(text.encode())
    return build_config(Job("CoOp", "dtd", str(tmp_path / "method.yaml"), **flags))


def test_layers(tmp_path):
    cfg = config_of(
        tmp_path,
        IN_COOPS_STYLE,
        backbone="ViT-B/32",
        seed=3,
        overrides=("SEED", "4", "optim.lr", "1e-3"),
    )
    assert (cfg.DATASET.NAME, cfg.DATASET.NUM_SHOTS, cfg.INPUT.SIZE) == (
        "DescribableTextures",
        -1,
        (224, 224),
    )
    assert (cfg.OPTIM.LR, cfg.OPTIM.WARMUP_CONS_LR, cfg.OPTIM.MAX_EPOCH) == (1e-3, 2e-5, 7)
    assert (cfg.TRAINER.COOP.CTX_INIT, cfg.TRAINER.COOP.CSC) == ("1", True)
    assert cfg.OUTPUT_DIR == "output/dtd/CoOp/ViT-B-32/seed4"


def test_the_published_recipe_without_a_file():
    cfg = build_config(Job("CoOp", "configs/datasets/caltech101.yaml"))
    assert (cfg.DATASET.NUM_SHOTS, cfg.OPTIM.NAME, cfg.OPTIM.LR, cfg.OPTIM.MAX_EPOCH) == (
        16,
        "sgd",
        0.002,
        200,
    )
    assert cfg.OUTPUT_DIR == "output/caltech101/CoOp/ViT-B-16/seed1"


def test_files_as_people_save_them(tmp_path):
    typed = "\ufeff# notes\r\n\r\noptim:\r\n  lr: 0.5\r\nSEED: '7'\r\n"
    typed += "OPTIM:\r\n  NAME: sgd\r\nOPTIM.MOMENTUM: 0\r\n"
    cfg = config_of(tmp_path, typed)
    assert (cfg.OPTIM.LR, cfg.OPTIM.NAME, cfg.OPTIM.MOMENTUM, cfg.SEED) == (0.5, "sgd", 0, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OPTIM: {LR: 1}\noptim: {lr: 2}", "sets optim.lr twice"),
        ("OPTIM:\n  LR: 0,002", "OPTIM.LR is '0,002'. It must be a number"),
        ("OPTIM:\n\tLR: 1", "not valid YAML"),
        ("OPTIM: {MAX_EPOCHS: 1}", "Did you mean 'OPTIM.MAX_EPOCH'"),
        ("just words", "holds no settings"),
        ("OPTIM: &a {LR: *a}", "not valid YAML"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(CliptuneError, match=message):
        config_of(tmp_path, text)


def test_every_trainer_has_configs_and_they_all_load():
    for name in TRAINER_REGISTRY.registered_names():
        files = list((configs_dir() / "trainers" / name).glob("*.yaml"))
        assert files, name
        for file in files:
            assert build_config(Job(name, "toy", file.stem)).TRAINER.NAME == name


@pytest.mark.slow
def test_a_runs_own_config_repeats_it(tmp_path):
    run_toy("TPT", tmp_path / "first", "TRAINER.TPT.STEPS", 2)
    run_job(
        Job(config_file=str(tmp_path / "first/config.yaml"), output_dir=str(tmp_path / "again"))
    )
    assert answers(tmp_path / "again") == answers(tmp_path / "first")


@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        (("OPTIM.STEPSIZE", "(2,)"), [1, 1, 0.1, 0.1, 0.01]),
        (
            ("OPTIM.LR_SCHEDULER", "multi_step", "OPTIM.STEPSIZE", "[1, 4]"),
            [1, 0.1, 0.1, 0.1, 0.01],
        ),
        (("OPTIM.WARMUP_EPOCH", 4), [1e-5, 0.25, 0.5, 0.75, 1]),
    ],
)
def test_dassls_other_schedules(tmp_path, overrides, rates):
    settings = config_of(tmp_path, "OPTIM: {LR: 1}", overrides=overrides).OPTIM
    assert [learning_rate(settings, epoch, settings.LR) for epoch in range(5)] == pytest.approx(
        rates
    )


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (("INPUT.PIXEL_MEAN", "[0.5, 0.5, 0.5]"), "INPUT.PIXEL_MEAN [0.5, 0.5, 0.5] is not used"),
        (("TRAINER.COOP.N_CTX", 4), "has no effect"),
        (("TRAINER.TPT.N_CTX", 8), "not the 8 of N_CTX"),
        (("INPUT.INTERPOLATION", "bicubic"), ""),
    ],
)
def test_a_setting_without_effect_is_warned_of(caplog, overrides, warning):
    toy_trainer("TPT", *overrides)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in message for message in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("dataset", "in_file", "typed", "expected"),
    [
        ("stanford_cars", "", (), (7.0, 512)),
        ("eurosat", "", (), (0.01, 2048)),
        ("caltech101", "", (), (0.5, 512)),
        ("imagenet", "", ("TASK", "CD", "TRAINER.MMRL.REG_WEIGHT", 0.2), (0.2, 512)),
        ("folder", "", (), (1.0, 512)),
        ("", "DATASET: {NAME: EuroSAT}", (), (1.0, 512)),  # As a run's own config.yaml.
    ],
)
def test_mmrls_table_lies_between_its_authors_file_and_the_command_line(
    tmp_path, dataset, in_file, typed, expected
):
    file = tmp_path / "vit_b16.yaml"
    file.write_text("TRAINER: {MMRL: {REG_WEIGHT: 1.0, REP_DIM: 512}}\n" + in_file)
    options = build_config(Job("MMRL", dataset, str(file), overrides=typed)).TRAINER.MMRL
    assert (options.REG_WEIGHT, options.REP_DIM) == expected
