"""What is kept? The views that confidence selection keeps, against those that it drops."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cliptune.adaptation import entropy, log_mean_probability, most_confident
from cliptune.data import Datum, UnreadableImage
from cliptune.engine.run.identity import relative_path
from cliptune.progress import progress_bar
from cliptune.report.canvas import GAIN_COLOUR, new_chart
from cliptune.research.estimates import Estimate, mean_of, rate
from cliptune.research.jobs import build

from .plan import Study
from .section import Chart, Gallery, Section, Tile, named_rows

QUESTION = "What is kept?"
CONFIDENT = 0.8
RANDOM_CHOICES = 20
PICTURES_A_KIND, VIEWS_A_PICTURE = 4, 10
VIEW_FACTS = ("Right (%)", "Crop area (%)", "Off centre (%)", "Confident and wrong (%)")


@torch.no_grad()
def ask(study: Study) -> Section:
    if "SELECTION_P" not in study.options:
        return Section(QUESTION, f"{study.method} selects no views by their confidence.")
    trainer = build(study.control("ViewAverage"))
    share, count = trainer.options.SELECTION_P, trainer.options.N_VIEWS
    if (kept := max(1, int(count * share))) == count:
        return Section(QUESTION, f"{study.method} drops none of its {count} views.")
    facts, answers, items = [], [], {}
    generator = torch.Generator().manual_seed(study.seed)
    for item, image, logits in _each_image(trainer):
        order = most_confident(logits, share=1)
        facts.append(
            _facts(logits, item.label, image, trainer.view_maker.boxes(image))[order.numpy()]
        )
        answers.append(_selections(logits[order], item.label, kept, generator))
        items[relative_path(trainer.dataset, item)] = item
    by_rank = 100 * np.stack(facts)  # [images, views from the surest, facts]
    of_kept, of_dropped = by_rank[:, :kept].mean(1), by_rank[:, kept:].mean(1)
    parts = {"Kept": of_kept, "Dropped": of_dropped, "Difference": of_kept - of_dropped}
    views = {
        name: {fact: mean_of(part[:, at]) for at, fact in enumerate(VIEW_FACTS)}
        for name, part in parts.items()
    }
    right = {name: np.array([one[name] for one in answers]) for name in answers[0]}
    gain = mean_of(100 * (right["By confidence"] - right["At random"]))
    selections: dict[str, Any] = {
        name: {"Accuracy (%)": _accuracy(own)} for name, own in right.items()
    }
    selections["By confidence"]["Gain over random"] = gain

    figure, axes = new_chart(xlabel="views, from the surest", ylabel="right (%)")
    axes.plot(np.arange(1, count + 1), by_rank[..., 0].mean(0), color=GAIN_COLOUR)
    axes.axvline(kept + 0.5, color="grey", linestyle="--")
    return Section(
        QUESTION,
        _finding(views, gain),
        [
            named_rows(f"The {kept} surest of {count} views, by the untuned model", views),
            named_rows(f"The mean probability of {kept} views, chosen in three ways", selections),
        ],
        [Chart("kept", "Those left of the dashed line are kept.", figure)],
        list(_galleries(study, trainer, items, kept)),
    )


def _each_image(trainer: Any) -> Iterator[tuple[Datum, Image.Image, Tensor]]:
    for item in progress_bar(trainer.test_items(), desc="views", unit="image"):
        try:
            image = trainer.dataset.read(item)
        except UnreadableImage as error:
            trainer.skip(item, error)
        else:
            yield item, image, _view_logits(trainer, image)


def _view_logits(trainer: Any, image: Image.Image) -> Tensor:
    """[N, C]."""
    return trainer.untuned_logits(
        trainer.view_encoder.encode([trainer.view_encoder.prepare(image)])
    )[0].cpu()


def _facts(logits: Tensor, label: int, image: Image.Image, boxes: list[Any]) -> np.ndarray:
    """[N, VIEW_FACTS], as shares. Off centre, 1 is a corner."""
    top, left, height, width = np.array(boxes).T
    across, down = (2 * left + width) / image.width - 1, (2 * top + height) / image.height - 1
    right, sure = (
        (logits.argmax(1) == label).numpy(),
        (logits.softmax(1).amax(1) >= CONFIDENT).numpy(),
    )
    area = height * width / (image.width * image.height)
    return np.stack([right, area, np.hypot(across, down) / 2**0.5, sure & ~right], axis=1)


def _selections(
    logits: Tensor, label: int, kept: int, generator: torch.Generator
) -> dict[str, float]:
    """How often each choice of views is right. `logits` [N, C] are in order of confidence."""

    def right(views: Tensor) -> float:
        return float((log_mean_probability(logits[views]).argmax(-1) == label).float().mean())

    lots = torch.rand(RANDOM_CHOICES, len(logits), generator=generator).argsort(1)[:, :kept]
    return {
        "By confidence": right(torch.arange(kept)),
        "At random": right(lots),
        "By an oracle that knows the label": right(logits.softmax(1)[:, label].topk(kept).indices),
    }


def _accuracy(per_image: np.ndarray) -> Estimate:
    return rate(per_image > 0) if set(per_image) <= {0, 1} else mean_of(100 * per_image)


def _finding(views: dict[str, dict[str, Estimate]], gain: Estimate) -> str:
    kept, dropped, difference = (views[name] for name in ("Kept", "Dropped", "Difference"))
    right, area, _, confident = VIEW_FACTS
    often = ("cannot tell which is more", "clearly less", "clearly more")[difference[right].sign]
    choice = ("cannot tell", "better", "worse")[gain.sign]
    return (
        f"Kept views are right {kept[right].value:.0f}% of the time, and dropped ones "
        f"{dropped[right].value:.0f}% ({often}). They cover {kept[area].value:.0f}% of the picture "
        f"against {dropped[area].value:.0f}%, and {kept[confident].value:.0f}% are confident and "
        f"wrong. Selection against a random choice: {choice}, at {gain:+z.1f} points."
    )


def _galleries(study: Study, trainer: Any, items: dict[str, Datum], kept: int) -> Iterator[Gallery]:
    both = study.against_zero_shot()
    before, after, names = both.before.hits, both.after.hits, trainer.dataset.shown_labels
    for kind, chosen in (("Fixed", after & ~before), ("Broken", before & ~after)):
        for at in np.flatnonzero(chosen)[:PICTURES_A_KIND]:
            was, row = both.before.rows[at], both.after.rows[at]
            image = trainer.dataset.read(items[row.path])
            logits = _view_logits(trainer, image)
            pixels = trainer.view_maker.pixels(image).permute(0, 2, 3, 1).byte().numpy()
            tiles = [Tile(image, "The picture")]
            for rank, view in enumerate(
                entropy(logits).argsort(stable=True)[:VIEWS_A_PICTURE].tolist()
            ):
                caption = f"{names[logits[view].argmax()]}, {logits[view].softmax(0).max():.0%}"
                tiles.append(
                    Tile(Image.fromarray(pixels[view]), caption.replace("_", " "), rank < kept)
                )
            change = f"from {was.prediction_name} to {row.prediction_name}"
            yield Gallery(f"{kind}: {row.label_name}, {change}. Kept views are framed.", tiles)
