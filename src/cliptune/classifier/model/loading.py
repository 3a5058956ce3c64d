"""The one way to a model from its file, `fit`'s folder, a run, a checkpoint or an export."""

from dataclasses import replace
from pathlib import Path

from cliptune.backbone.names import BackboneSource
from cliptune.data.viewing import Viewing
from cliptune.errors import CliptuneError
from cliptune.prompts import open_checkpoint
from cliptune.report.runs import CONFIG_FILE, RUN_FILE

from .anomaly_model import AnomalyModel
from .base import Model
from .config import AUTO, ModelConfig
from .exported import ExportConfig, ExportedModel
from .head_model import HeadModel
from .onnx_file import names_onnx
from .runtime import Networks, Runtime
from .storage import of_checkpoint


def is_run(place: Path) -> bool:
    return (place / RUN_FILE).is_file() and (place / CONFIG_FILE).is_file()


def read_config(place: Path, epoch: int | None = None) -> ModelConfig:
    if is_run(place):
        from .run_config import config_of_run  # It needs the engine.

        measured = config_of_run(place, epoch)
        viewing = Viewing.recorded(measured.learned.metadata if measured.learned else {})
        return _as_stored(measured) or replace(measured, viewing=viewing)
    if not place.exists():
        raise CliptuneError(
            f"{place} does not exist. Give the --output of `fit` or `label`, or a run folder."
        )
    if names_onnx(place) and place.is_file():
        return ExportConfig.read(place)
    return of_checkpoint(open_checkpoint(place, epoch))


def with_its_prompt(config: ModelConfig) -> ModelConfig:
    """A fitted classifier that is given as the prompt for its own method and classes is itself."""
    if stored := _as_stored(config):
        return stored
    if config.learned and sorted(config.learned.labels) == sorted(config.classes.labels):
        config.learned.check_has_no_decision()
    return (
        replace(config, viewing=Viewing.recorded(config.learned.metadata))
        if config.learned
        else config
    )


def _as_stored(config: ModelConfig) -> ModelConfig | None:
    if not (config.learned and config.learned.metadata.get("confidence")):
        return None
    stored = of_checkpoint(config.learned)
    theirs, ours = ((one.method, one.classes.labels, one.classes.names) for one in (stored, config))
    if theirs != ours:
        return None
    options = stored.options | config.options
    return replace(stored, backbone=config.backbone, options=options, seed=config.seed)


def build_model(
    config: ModelConfig,
    device: str = "auto",
    backbone: BackboneSource | None = None,
    uses_cache: bool = False,
) -> Model:
    """`backbone` is for one that has no name to be loaded by."""
    networks = Networks(config.backbone if backbone is None else backbone)
    return model_of(config, Runtime(networks, device, uses_cache))


def model_of(config: ModelConfig, runtime: Runtime) -> Model:
    if isinstance(config, ExportConfig):
        return ExportedModel(config, runtime)
    if config.method == AUTO:
        return (AnomalyModel if config.normal else HeadModel)(config, runtime)
    from .trainer_model import TrainerModel  # It needs the engine.

    return TrainerModel(config, runtime)
