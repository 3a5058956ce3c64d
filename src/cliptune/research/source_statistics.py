"""PromptAlign's source statistics, of a dataset's training images under a learned prompt."""

import io
from pathlib import Path

import torch
from yacs.config import CfgNode

from cliptune.adaptation.statistics import token_statistics
from cliptune.backbone import Precision, load_clip
from cliptune.backbone.preprocessing import centre_pixels
from cliptune.engine.run.dataset_source import build_dataset
from cliptune.features.loop import batches, prefetch
from cliptune.files import check_replaceable, write_files
from cliptune.progress import progress_bar
from cliptune.prompts import Checkpoint, stored_model

FILES = "ImgNetpre_vis_means.pt", "ImgNetpre_vis_vars.pt"  # The authors' names.


def write_statistics(
    cfg: CfgNode, checkpoint: Checkpoint, backbone: str, precision: Precision, folder: Path
) -> list[Path]:
    files = {folder / name: io.BytesIO() for name in FILES}
    for path in files:
        check_replaceable(path, _is_ours)
    dataset, clip = build_dataset(cfg, training=True), load_clip(backbone, precision)
    model = stored_model(checkpoint, clip, dataset.classnames)

    size, items = cfg.DATALOADER.TEST.BATCH_SIZE, progress_bar(dataset.train_x, unit="image")
    pixels = prefetch(
        lambda datum: centre_pixels(dataset.read(datum), clip.preprocess),
        *(items, cfg.DATALOADER.NUM_WORKERS, size),
    )
    images = (clip.normalize(torch.stack(batch)) for batch in batches(pixels, size))
    for tensor, content in zip(token_statistics(model, images), files.values(), strict=True):
        torch.save(tensor, content)
    write_files({path: content.getvalue() for path, content in files.items()}, replaces=_is_ours)
    return list(files)


def _is_ours(path: Path) -> bool:
    """The authors' files have these names too, but only one saved to memory has this entry."""
    return b"archive/.data/serialization_id" in path.read_bytes()
