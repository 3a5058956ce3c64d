"""Save a learned prompt as a classifier matrix with its class names, in safetensors."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.errors import CliptuneError

from .arguments import add_stored_prompt, backbone_name, classnames, open_prompt, refuse_to_replace

# Endings that promise another format.
OTHER_FORMATS = (
    *(".onnx", ".pt", ".pth", ".ckpt", ".pkl", ".npy", ".npz", ".h5", ".pb", ".tflite", ".gguf"),
    *(".mlmodel", ".mlpackage", ".engine", ".mat", ".json", ".csv", ".txt", ".zip", ".tar"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_stored_prompt(parser)
    default = Path("classifier.safetensors")
    parser.add_argument("--output", type=Path, default=default, help=f"default: {default}")
    parser.add_argument(
        "--position",
        choices=("end", "middle", "front"),
        default="end",
        help="where the class name stood, for the original code's files (default: end)",
    )


def run(args: Namespace) -> None:
    if args.output.suffix.lower() in OTHER_FORMATS:
        raise CliptuneError(
            f"`export` writes safetensors, and cannot write {args.output.suffix}. "
            f"Give --output {args.output.with_suffix('.safetensors')}."
        )

    from cliptune.backbone import load_clip
    from cliptune.prompts.export import export_classifier
    from cliptune.prompts.stored import stored_prompt

    checkpoint = open_prompt(args)
    refuse_to_replace(args.output, checkpoint.path)
    names = classnames(args, checkpoint)
    clip = load_clip(backbone_name(args, checkpoint))
    export_classifier(stored_prompt(checkpoint, clip, names, args.position), args.output)
    print(args.output)
