"""Gives a plugin's `clip` the run's backbone, and runs its code on the run's device."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from cliptune.backbone import Clip, load_clip
from cliptune.backbone.names import OPENAI_ARCHITECTURES
from cliptune.errors import CliptuneError
from cliptune.files import digest

from .openai_model import CLIP, check_text_tower, has_openai_shape, openai_weights
from .padding import skip_padding

# Of the code in clip/model.py: as CoOp copied it, and as OpenAI's repository has had it.
OPENAI_MODEL_FILES = """
    65aa0cfbcc8d5cd7 8026cd8f1cc94b0f 6c2fa95127f8e5ed 2e739930d96389f6
    7c4a140821411159 1e5c2a3bbd824023 773fc08f03d40449 10be977463cfd9db
    9abbb6131d8a8402 dac60d49a92e087e d8e273ea75c91f4d 5ac3f1666042087e
""".split()  # noqa: SIM905


class Backbones(TorchFunctionMode):
    """As a mode of torch's, it takes `.cuda()` to mean the run's device, and `.half()` fp32.

    Only a model that their own code builds on a GPU stays in the fp16 that it asks for.
    """

    current: "ClassVar[Backbones | None]" = None

    def __init__(self, clip: Clip | None = None) -> None:
        super().__init__()
        self._own = self.asked_for = clip
        self._device = clip.device if clip else torch.device("cpu")
        self._folder = TemporaryDirectory()
        self.in_half = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        before, Backbones.current = Backbones.current, self
        try:
            with self, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*(torch.jit|torch.cuda.amp).*deprecated")
                yield
        finally:
            Backbones.current = before
            self._folder.cleanup()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda and self._device.type != "cuda":
            return args[0].to(self._device)
        if func is torch.Tensor.half and not self.in_half:
            return args[0].float()
        named = {name: self._meant(value) for name, value in (kwargs or {}).items()}
        return func(*map(self._meant, args), **named)

    def _meant(self, value: Any) -> Any:
        if value is torch.float16 and not self.in_half:
            return torch.float32
        is_gpu = isinstance(value, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(value))
        return self._device if is_gpu and self._device.type != "cuda" else value

    def weights_file(self, name: str) -> str:
        """In place of OpenAI's download. Their code reads it, and may edit it, before it builds."""
        own = self._own
        self.asked_for = own if own and name == own.name else load_clip(name)
        check_text_tower(self.asked_for)
        Path(self._folder.name).mkdir(exist_ok=True)
        torch.save(openai_weights(self.asked_for), path := Path(self._folder.name, "weights.pt"))
        return str(path)

    def build(
        self, theirs: Callable[..., Any] | None, weights: Any, *rest: Any, **named: Any
    ) -> Any:
        """By the plugin's own builder wherever that can take the backbone, and else by ours."""
        clip, file = self.asked_for, theirs and Path(theirs.__code__.co_filename)
        if clip is None:
            raise CliptuneError("clip.build_model needs the weights that clip._download gave.")
        is_openais = not file or _code_digest(file) in OPENAI_MODEL_FILES
        if theirs and has_openai_shape(clip):
            self.in_half = self._device.type == "cuda"
            model = theirs(weights, *rest, **named)
            for path, layer in clip.model.named_modules():  # Others than OpenAI's have GELU.
                if path.endswith(".mlp.gelu") and isinstance(layer, nn.GELU):
                    model.set_submodule(path.removeprefix("text."), nn.GELU(layer.approximate))
        elif not is_openais:
            raise CliptuneError(
                f"{file} is not OpenAI's own, and cannot build {clip.name}. Give --backbone a "
                "CLIP with the layers of one of OpenAI's, such as RN50 or ViT-B/16."
            )
        elif rest or named:
            raise CliptuneError(
                "This trainer needs the changed clip/ folder of its repository, as it gives "
                "clip.build_model more than weights. Give --plugin the whole repository."
            )
        else:
            model = CLIP(clip, weights)
        if (self._own or clip).fast and hasattr(model, "transformer"):
            skip_padding(model.transformer, is_openais)
        return model


@cache
def _outside_a_run() -> Backbones:
    return Backbones()


def in_use() -> Backbones:
    return Backbones.current or _outside_a_run()


class _Names(dict[str, str]):
    """OpenAI's table of addresses. Here any backbone is in it, and its name is its address."""

    def __missing__(self, name: str) -> str:
        return name

    def __contains__(self, name: object) -> bool:
        return True


def serve(module: ModuleType) -> None:
    """Changes what a copy of OpenAI's clip.py downloads, and how its model.py builds."""
    names, theirs = vars(module), getattr(module, "build_model", None)
    names["_MODELS"] = _Names({name: name for name in OPENAI_ARCHITECTURES})
    names["_download"] = lambda name, *_root, **_named: in_use().weights_file(name)

    def build_model(state_dict: Any, *rest: Any, **named: Any) -> Any:
        return in_use().build(theirs, state_dict, *rest, **named)

    if not hasattr(theirs, "__wrapped__"):
        names["build_model"] = wraps(theirs)(build_model) if theirs else build_model


def _code_digest(file: Path) -> str:
    """Blind to comments and layout."""
    return digest([re.sub(r"[\s()'\"]", "", ast.unparse(ast.parse(file.read_bytes())))])
