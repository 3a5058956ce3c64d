"""Hand-written prompts."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.backbone.vocabulary import TEMPLATE_SETS
from cliptune.errors import CliptuneError
from cliptune.file_kinds import Kind, refuse_misplaced
from cliptune.list_files import SEVERAL_ENTRIES, read_list
from cliptune.progress import progress_bar

from .encoder import text_encoder, unit
from .layout import written_prompts

SEVERAL_TEMPLATES = re.compile(r"\{\}.*[,;|].*\{\}")


def expand_templates(entries: Sequence[str]) -> list[str]:
    """Each entry is a template with `{}`, the name of a set, or a file that lists templates."""
    templates = []
    for entry in map(str, entries):
        if "{}" in entry:
            templates.append(entry)
        elif entry in TEMPLATE_SETS:
            templates += TEMPLATE_SETS[entry]
        elif (file := Path(entry).expanduser()).is_file():
            templates += _read_templates(file)
        else:
            raise CliptuneError(
                f"{entry!r} is not a template (it has no {{}} for the class name), a file of "
                f"templates, or one of the sets {', '.join(TEMPLATE_SETS)}."
            )
    return templates


@torch.no_grad()
def template_features(
    clip: Clip, templates: Sequence[str], classnames: Sequence[str], each_unit: bool = True
) -> Tensor:
    """The unit mean of each class's features over the templates: [C, D]."""
    no_vectors = torch.empty(1, 0, clip.text.width, device=clip.device)
    total = torch.zeros((), device=clip.device)
    for template in progress_bar(templates, desc="templates"):
        prompts = written_prompts(clip, template, classnames)
        total = total + text_encoder(clip, prompts, normalize=each_unit)(no_vectors)
    return unit(total[0])


def _read_templates(path: Path) -> list[str]:
    refuse_misplaced(path, Kind.TEMPLATES, Kind.CLASS_LIST)
    entries = read_list(path)
    for entry in entries:
        if "{}" not in entry.text:
            raise entry.refusal("is not a template. Write one a line, with {} for the class name")
        if not entry.quoted and SEVERAL_TEMPLATES.search(entry.text):
            raise entry.refusal(SEVERAL_ENTRIES)
    if not entries:
        raise CliptuneError(f"{path} is empty. Write one template a line.")
    return [entry.text for entry in entries]
