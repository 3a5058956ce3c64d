"""Draw what TPT does with one picture: its views, those it keeps, and the effect of tuning."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cliptune.file_kinds import Kind, refuse_misplaced

from .arguments import add_method_arguments, blueprint_from, refuse_to_replace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    add_method_arguments(parser)
    parser.add_argument(
        "--output", type=Path, default=Path("explanation.png"), help="default: explanation.png"
    )


def run(args: Namespace) -> None:
    import torch

    from cliptune.adaptation import entropy, most_confident
    from cliptune.api.built import Built
    from cliptune.api.pictures import open_picture
    from cliptune.engine.evaluation import checked
    from cliptune.report.canvas import file_type
    from cliptune.report.explanation import Explanation, write_explanation

    refuse_misplaced(args.image, Kind.PICTURE)
    image = open_picture(args.image)
    refuse_to_replace(args.output, args.image)
    file_type(args.output)  # A bad name is refused before the work is done.
    tpt = Built(blueprint_from(args, "TPT")).trainer
    with torch.no_grad():
        views = tpt.view_encoder.encode([tpt.prepare(image)], tpt.learned_encoder())
        untuned = tpt.untuned_logits(views)[0].cpu()
        tuned = checked(tpt.adapt(views), [str(args.image)])[0]
    explanation = Explanation(
        title=f"TPT with the backbone {tpt.clip.name}",
        image=image,
        views=tpt.view_maker.pixels(image).permute(0, 2, 3, 1).byte().numpy(),
        boxes=tpt.view_maker.boxes(image),
        entropies=entropy(untuned).numpy(),
        kept=most_confident(untuned, tpt.options.SELECTION_P).tolist(),
        classnames=tpt.dataset.shown_labels,
        before=untuned[0].softmax(0).numpy(),
        after=tuned.softmax(0).numpy(),
    )
    write_explanation(explanation, args.output)
    print(args.output)
