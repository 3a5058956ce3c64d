"""What TPT does with one picture, ready to be drawn."""

from pathlib import Path
from typing import Any

import torch

from cliptune.adaptation import entropy, most_confident
from cliptune.data.pictures import open_picture
from cliptune.heads.head import checked
from cliptune.report.explanation import Explanation
from cliptune.report.wording import without_paths


def explain_tuning(tpt: Any, path: Path) -> Explanation:
    image = open_picture(path)
    with torch.no_grad():
        views = tpt.view_encoder.encode([tpt.view_encoder.prepare(image)])
        untuned = tpt.untuned_logits(views)[0].cpu()
        tuned = checked(tpt.adapt(views), [str(path)])[0]
    return Explanation(
        title=f"TPT with the backbone {without_paths(tpt.clip.name)}",
        image=image,
        views=tpt.view_maker.pixels(image).permute(0, 2, 3, 1).byte().numpy(),
        boxes=tpt.view_maker.boxes(image),
        entropies=entropy(untuned).numpy(),
        answers=untuned.argmax(1).tolist(),
        kept=most_confident(untuned, tpt.options.SELECTION_P).tolist(),
        classnames=tpt.dataset.shown_labels,
        before=untuned[0].softmax(0).numpy(),
        after=tuned.softmax(0).numpy(),
    )
