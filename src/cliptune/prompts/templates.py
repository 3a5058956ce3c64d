"""Hand-written prompts."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.vocabulary import TEMPLATE_SETS
from cliptune.errors import CliptuneError
from cliptune.files import read_text
from cliptune.progress import progress_bar

from .encoder import text_encoder, unit
from .layout import written_prompts


def expand_templates(entries: Sequence[str]) -> list[str]:
    """Each entry is a template with `{}`, the name of a set, or a file with a template a line."""
    templates = []
    for entry in map(str, entries):
        if "{}" in entry:
            templates.append(entry)
        elif entry in TEMPLATE_SETS:
            templates += TEMPLATE_SETS[entry]
        elif Path(entry).expanduser().is_file():
            templates += _read_templates(Path(entry).expanduser())
        else:
            raise CliptuneError(
                f"{entry!r} is not a template (it has no {{}} for the class name), a file of "
                f"templates, or one of the sets {', '.join(TEMPLATE_SETS)}."
            )
    return templates


@torch.no_grad()
def template_features(clip: Clip, templates: Sequence[str], classnames: Sequence[str]) -> Tensor:
    """The unit mean of each class's unit features over the templates: [C, D]."""
    no_vectors = torch.empty(1, 0, clip.text.width, device=clip.device)
    total = torch.zeros((), device=clip.device)
    for template in progress_bar(templates, desc="templates"):
        total = total + text_encoder(clip, written_prompts(clip, template, classnames))(no_vectors)
    return unit(total[0])


def _read_templates(path: Path) -> list[str]:
    templates = []
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), start=1):
        if not line:
            continue
        # Quotes come from a Python list or a spreadsheet, and would silently join the prompt.
        if "{}" not in line or line.startswith(('"', "'")):
            raise CliptuneError(
                f"{path}, line {number}: {line!r} is not a template. Write one a line, without "
                "quotes, with {} for the class name."
            )
        templates.append(line)
    if not templates:
        raise CliptuneError(f"{path} is empty. Write one template a line.")
    return templates
