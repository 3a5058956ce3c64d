"""From a checkpoint to the model that it holds, whichever method made it, if it fits."""

import logging
from collections.abc import Iterator, Sequence

from torch import Tensor

from cliptune.backbone import Clip

from .checkpoints import Checkpoint, same_vectors
from .layout import prompt_words
from .learner import PromptLearner
from .model import ConfiguredModel, LearnedModel

logger = logging.getLogger(__name__)

# The originals also store the embeddings of their own class names.
_NOT_LEARNED = ("token_prefix", "token_suffix")


def stored_model(
    checkpoint: Checkpoint,
    clip: Clip,
    classnames: Sequence[str],
    position: str = "end",
    template: str = "a photo of a {}.",
) -> LearnedModel:
    """The kind that `holds` these keys, else CoOp's or CoCoOp's prompt."""
    for kind in _kinds(LearnedModel):
        if "holds" in vars(kind) and kind.holds(checkpoint.weights):
            checkpoint.check_backbone(clip)
            if issubclass(kind, ConfiguredModel) and not kind.keeps_wording(checkpoint, classnames):
                checkpoint = checkpoint.with_options(checkpoint.options | {"TEMPLATE": template})
            return kind.from_checkpoint(checkpoint, clip, classnames).to(clip.device).eval()
    return stored_prompt(checkpoint, clip, classnames, position)


def _kinds(base: type[LearnedModel]) -> Iterator[type[LearnedModel]]:
    """The most specific and the newest first, so that a notebook's cell can be run again."""
    for kind in reversed(base.__subclasses__()):
        yield from _kinds(kind)
        yield kind


def stored_prompt(
    checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str], position: str = "end"
) -> PromptLearner:
    """CoOp's or CoCoOp's, as the file tells. `position` counts only where the file is silent."""
    weights = {key: value for key, value in checkpoint.weights.items() if key not in _NOT_LEARNED}
    context = stored_context(checkpoint, clip)
    if context.dim() == 3:
        weights["ctx"] = context = context[class_order(checkpoint, clip, classnames)]

    conditional = any(key.startswith("meta_net.") for key in weights)
    if "position" not in checkpoint.metadata and not conditional:
        logger.info("The file does not say where the class name stood; taking %r.", position)
    position = checkpoint.metadata.get("position", "end" if conditional else position)
    learner = PromptLearner(
        clip, classnames, context, position, conditional, checkpoint.metadata.get("frozen", ())
    )
    try:
        learner.load_state_dict(weights)
    except RuntimeError as error:
        raise checkpoint.mismatch(
            f"it is not a CoOp or CoCoOp prompt for the backbone {clip.name}. {error}"
        ) from error
    return learner


def stored_context(checkpoint: Checkpoint, clip: Clip) -> Tensor:
    """[M, W], or class-specific [C, M, W]."""
    context = checkpoint.weights.get("ctx")
    if context is None or context.dim() not in (2, 3):
        raise checkpoint.mismatch("it holds no learned context. Give a CoOp or CoCoOp checkpoint.")
    checkpoint.check_backbone(clip)
    if context.shape[-1] != clip.text.width:
        raise checkpoint.mismatch(
            f"its context has width {context.shape[-1]} and the backbone {clip.name} has "
            f"{clip.text.width}. Give --backbone the model that it was trained on."
        )
    return context


def class_order(checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> list[int]:
    """For each class, its row in a class-specific context."""
    if len(checkpoint.weights["ctx"]) == len(classnames):
        if "classnames" in checkpoint.metadata:
            stored = list(map(prompt_words, checkpoint.metadata["classnames"]))
            given = list(map(prompt_words, classnames))
            if sorted(stored) == sorted(given):
                rows = dict(zip(_alphabetical(given), _alphabetical(stored), strict=True))
                return [rows[label] for label in range(len(given))]
        elif _embeds_classes(checkpoint, clip, classnames):
            return list(range(len(classnames)))
    # The originals keep no names to put in order.
    order = "" if "classnames" in checkpoint.metadata else ", or for these in another order"
    raise checkpoint.mismatch(
        f"its context is class-specific, and for other classes than these {len(classnames)}"
        f"{order}. Only a shared context (CSC False) carries over to other classes."
    )


def _alphabetical(names: list[str]) -> list[int]:
    """Classes that share a name keep their order."""
    return sorted(range(len(names)), key=names.__getitem__)


def _embeds_classes(checkpoint: Checkpoint, clip: Clip, classnames: Sequence[str]) -> bool:
    for name, stored in zip(classnames, checkpoint.weights.get("token_suffix", []), strict=False):
        words = clip.text.embed(clip.text.tokenize(f"{prompt_words(name)}."))
        if not same_vectors(stored[: len(words)], words):
            return False
    return True
