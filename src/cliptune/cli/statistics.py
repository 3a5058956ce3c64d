"""Compute PromptAlign's source statistics: image tokens' means and variances under a prompt."""

import io
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_hardware, backbone_name, open_prompt

# The authors' names.
MEANS_FILE, VARIANCES_FILE = "ImgNetpre_vis_means.pt", "ImgNetpre_vis_vars.pt"
INPUTS = ("prompt",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="RUN", help="a run folder or checkpoint, such as MaPLe's")
    parser.add_argument("--load-epoch", type=int, metavar="N", help="default: best, else last")
    parser.add_argument("--dataset-config-file", default="imagenet", help="default: imagenet")
    parser.add_argument("--root", default="", help="the data folder (default: $DATA, else ./data)")
    parser.add_argument("--backbone", help="default: that of the learned prompt, else ViT-B/16")
    parser.add_argument("--shots", type=int, default=-1, help="images a class (default: all)")
    folder = Path("output/features")
    parser.add_argument("--output-dir", type=Path, default=folder, help=f"default: {folder}")
    add_hardware(parser)


def run(args: Namespace) -> None:
    import torch

    from cliptune.adaptation.statistics import token_statistics
    from cliptune.backbone import Precision, load_clip
    from cliptune.backbone.preprocessing import centre_pixels
    from cliptune.engine.run.dataset_source import build_dataset
    from cliptune.engine.run.job import Job, build_config
    from cliptune.features.loop import batches, prefetch
    from cliptune.files import check_replaceable, write_files
    from cliptune.progress import progress_bar
    from cliptune.prompts import stored_model
    from cliptune.ranks import own_device

    files = {args.output_dir / name: io.BytesIO() for name in (MEANS_FILE, VARIANCES_FILE)}
    for path in files:
        check_replaceable(path, _is_ours)
    checkpoint = open_prompt(args)
    shots = ("DATASET.NUM_SHOTS", args.shots)
    cfg = build_config(
        Job("PromptAlign", args.dataset_config_file, root=args.root, overrides=shots)
    )
    dataset = build_dataset(cfg, training=True)
    precision = Precision.choose(args.precision or "fp32", own_device(asked=args.device))
    clip = load_clip(backbone_name(args, checkpoint), precision)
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
    print(*files, sep="\n")


def _is_ours(path: Path) -> bool:
    """The authors' files have these names too, but only one saved to memory has this entry."""
    return b"archive/.data/serialization_id" in path.read_bytes()
