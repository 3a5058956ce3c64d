"""Show the vocabulary words nearest to each vector of a learned context."""

from argparse import ArgumentParser, Namespace

from cliptune.report.table import table

from .arguments import add_what_a_prompt_knows, backbone_name, classes_from, open_prompt, positive

INPUTS = ("prompt", "names")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", help="a run folder or a checkpoint")
    add_what_a_prompt_knows(parser)
    parser.add_argument(
        "--top-k", type=positive, default=5, metavar="K", help="words for each vector (default: 5)"
    )


def run(args: Namespace) -> None:
    from cliptune.backbone import load_clip
    from cliptune.prompts.learner import nearest_words
    from cliptune.prompts.stored import class_order, stored_context

    checkpoint = open_prompt(args)
    clip = load_clip(backbone_name(args, checkpoint))
    context = stored_context(checkpoint, clip)
    names = ["all"]
    if context.dim() == 2:
        context = context[None]
    elif args.classes or "classnames" in checkpoint.metadata:
        classes = classes_from(args, checkpoint)
        names, context = classes.labels, context[class_order(checkpoint, clip, classes.first_names)]
    else:
        names = [str(label) for label in range(len(context))]
    rows = [
        (name, number, "  ".join(f"{word} ({distance:.3f})" for word, distance in words))
        for name, vectors in zip(names, context, strict=True)
        for number, words in enumerate(nearest_words(clip, vectors, args.top_k), start=1)
    ]
    print(table(["class", "vector", "nearest words (distance)"], rows))
