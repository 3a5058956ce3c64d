"""Hand-written prompts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliptune.backbone import Clip
from cliptune.errors import CliptuneError
from cliptune.features.store import FeatureStore, key_of
from cliptune.list_files import SEVERAL_ENTRIES, read_list
from cliptune.progress import progress_bar

from .encoder import text_encoder, unit
from .layout import Prompt, written_prompts
from .model import LearnedModel

SEVERAL_TEMPLATES = re.compile(r"\{\}.*[,;|].*\{\}")

Wording = str | Sequence[str]  # A class's name, or its several names.


def expand_templates(entries: Sequence[str]) -> list[str]:
    """Each entry is a template with `{}`, the name of a set, or a file that lists templates."""
    templates = []
    for entry in map(str, entries):
        if "{}" in entry:
            templates.append(entry)
            continue
        from cliptune.backbone.open_clip_format import TEMPLATE_SETS  # open_clip takes seconds.

        if entry in TEMPLATE_SETS:
            templates += TEMPLATE_SETS[entry]
        elif (file := Path(entry).expanduser()).is_file():
            templates += _read_templates(file)
        else:
            raise CliptuneError(
                f"{entry!r} is not a template (it has no {{}} for the class name), a file of "
                f"templates, or one of the sets {', '.join(TEMPLATE_SETS)}."
            )
    return templates


def each_name(wording: Wording) -> Sequence[str]:
    return [wording] if isinstance(wording, str) else wording


@torch.no_grad()
def template_features(
    clip: Clip,
    templates: Sequence[str],
    classnames: Sequence[Wording],
    each_unit: bool = True,
    cache: FeatureStore | None = None,
) -> Tensor:
    """The unit mean of each class's features, over the templates and its names: [C, D]."""
    names = [name for wording in classnames for name in each_name(wording)]
    total = torch.zeros((), device=clip.device)
    for template in progress_bar(templates, desc="templates"):
        features = _encode(clip, written_prompts(clip, template, names), cache)
        total = total + (unit(features) if each_unit else features)
    if len(names) > len(classnames):
        counts = [len(each_name(wording)) for wording in classnames]
        total = torch.stack([of_class.sum(0) for of_class in total.split(counts)])
    return unit(total)


def _encode(clip: Clip, prompts: list[Prompt], cache: FeatureStore | None) -> Tensor:
    """[prompts, D], not of unit length."""

    def compute(some: list[Prompt]) -> Tensor:
        no_vectors = torch.empty(1, 0, clip.text.width, device=clip.device)
        return text_encoder(clip, some, normalize=False)(no_vectors)[0]

    if cache is None or not clip.reads_as_loaded():
        return compute(prompts)
    precision = clip.precision.name.replace("int8", "fp32")  # Only pictures are read in int8.
    settings = "text", clip.fingerprint, clip.device.type, precision, clip.fast
    keys = {p: key_of(settings, p) for p in prompts}
    stored: dict[Prompt, Any] = {prompt: cache.get(key) for prompt, key in keys.items()}
    if missing := [prompt for prompt, features in stored.items() if features is None]:
        for prompt, features in zip(missing, compute(missing).cpu().numpy(), strict=True):
            cache.put(keys[prompt], features[None])
            stored[prompt] = features[None]
    return torch.from_numpy(np.concatenate([stored[prompt] for prompt in prompts])).to(clip.device)


def _read_templates(path: Path) -> list[str]:
    entries = read_list(path)
    for entry in entries:
        if "{}" not in entry.text:
            raise entry.refusal("is not a template. Write one a line, with {} for the class name")
        if not entry.quoted and SEVERAL_TEMPLATES.search(entry.text):
            raise entry.refusal(SEVERAL_ENTRIES)
    if not entries:
        raise CliptuneError(f"{path} is empty. Write one template a line.")
    return [entry.text for entry in entries]


class WrittenPrompts(LearnedModel):
    """The model that has learned nothing."""

    def __init__(
        self,
        clip: Clip,
        names: Sequence[Wording],
        templates: Sequence[str],
        cache: FeatureStore | None = None,
    ) -> None:
        super().__init__(clip, [each_name(wording)[0] for wording in names])
        self._names, self._templates, self._cache = names, templates, cache
        self._features: Tensor | None = None

    def class_features(self, image_features: Tensor | None = None) -> Tensor:
        if self._features is None:
            features = template_features(self.clip, self._templates, self._names, cache=self._cache)
            self._features = features[None]
        return self._features
