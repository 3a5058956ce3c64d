"""The one way from a classifier's file, `fit`'s folder, a run or a checkpoint to a model."""

from contextlib import suppress
from pathlib import Path

from cliptune.errors import CliptuneError
from cliptune.prompts import open_checkpoint
from cliptune.prompts.checkpoints import CLASSIFIER_FILE
from cliptune.report.runs import CONFIG_FILE, RUN_FILE, read_results

from .config import AUTO, ModelConfig, OwnBackbone
from .head_model import HeadModel
from .model import Model
from .summary import FitSummary


def is_run(place: Path) -> bool:
    return (place / RUN_FILE).is_file() and (place / CONFIG_FILE).is_file()


def read_config(place: Path, epoch: int | None = None) -> ModelConfig:
    if is_run(place):
        from .run_config import config_of_run  # It needs the engine.

        return config_of_run(place, epoch)
    if not place.exists():
        raise CliptuneError(
            f"{place} does not exist. Give the --output of `fit` or `label`, or a run folder."
        )
    return ModelConfig.of_checkpoint(open_checkpoint(place, epoch))


def read_summary(config: ModelConfig) -> FitSummary | None:
    """The second release has it only in the results beside the classifier's file."""
    if not config.learned or not (own := config.learned.metadata.get("classifier")):
        return None
    record = own.get("summary")
    if "summary" not in own and config.learned.path.name == CLASSIFIER_FILE:
        with suppress(CliptuneError):
            record = read_results(config.learned.path.parent)
    return FitSummary.from_record(record) if record and "chosen" in record else None


def build_model(
    config: ModelConfig, backbone: OwnBackbone | None = None, device: str = "auto"
) -> Model:
    if config.method == AUTO:
        return HeadModel(config, backbone, device)
    from .trainer_model import TrainerModel  # It needs the engine.

    return TrainerModel(config, backbone, device)
