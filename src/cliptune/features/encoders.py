"""What turns pictures into features, and how the store knows one picture from another."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from cliptune.backbone import ImageModel, ImageTower
from cliptune.backbone.preprocessing import UNCROPPED, centre_pixels
from cliptune.data.decoding.images import DECODING_VERSION, read_image
from cliptune.data.decoding.scale import EACH_ALONE, Scale
from cliptune.data.pictures import FileContent, Picture, image_digest, open_picture
from cliptune.data.viewing import Viewed, Viewing, is_plain
from cliptune.files import bytes_digest, content_digest

EMBEDDING = "embedding"  # The name of the feature that the class names are compared with.
SECOND = "second encoder"
# A large JPEG is decoded at a reduced size, while that is this many times what the tower takes.
DECODING_MARGIN = 3

ImageEncoder = Callable[[Tensor], Tensor]  # Normalised images [N, 3, H, W] -> [N, D].


class Encoder:
    """A new one writes `fingerprint`, `preprocess` and `__call__`, and names its features."""

    names: tuple[str, ...]
    device = torch.device("cpu")
    views: int | None = None  # If it encodes several of a picture, its features are [N, views, D].
    hits = 0  # The pictures whose features came from the store.
    max_batch = sys.maxsize  # It is halved whenever memory runs out.

    @cached_property
    def fingerprint(self) -> str:
        """All that the features depend on, beside the picture."""
        raise NotImplementedError

    def source_of(self, picture: Picture | Viewed) -> "Source":
        return Source.of(picture)

    def preprocess(self, image: Image.Image) -> Any:
        """One picture's input. This runs on a worker thread."""
        raise NotImplementedError

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        """The inputs of N pictures -> {name: [N, ...]}."""
        raise NotImplementedError

    def matches_fingerprint(self, every_value: bool = False) -> bool:
        """False once its model has been edited. The store is then neither read nor written."""
        return True


class TowerEncoder(Encoder):
    """A backbone's image tower. `learned` gives what a method has put in its place, if anything."""

    names: tuple[str, ...] = (EMBEDDING,)

    def __init__(self, clip: ImageTower, learned: Callable[[], ImageEncoder | None] = lambda: None):
        self.clip, self.device, self._learned = clip, clip.device, learned

    @cached_property
    def fingerprint(self) -> str:
        clip = self.clip
        return f"{clip.image_digest} {clip.device.type} {clip.precision.name} {clip.fast}"

    def source_of(self, picture: Picture | Viewed) -> "Source":
        own = self.clip.preprocess
        return Source.of(picture, DECODING_MARGIN * max(own.size), own.uncropped is not own)

    def preprocess(self, image: Image.Image) -> Any:
        return centre_pixels(image, self.clip.preprocess)

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        return {EMBEDDING: self.encode_pixels(torch.stack(list(inputs)))}

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """[N, 3, H, W] from 0 to 255 -> [N, D], not of unit length."""
        return (self._learned() or self.clip.encode_images)(self.clip.normalize(pixels))

    def matches_fingerprint(self, every_value: bool = False) -> bool:
        return not self._learned() and self.clip.encodes_as_loaded(every_value)


class BlocksEncoder(TowerEncoder):
    """The same pass, which also gives the mean token after some of the tower's blocks."""

    def __init__(self, clip: ImageTower, blocks: Sequence[int]) -> None:
        super().__init__(clip)
        self.blocks, self.names = blocks, (EMBEDDING, *map(block_name, blocks))

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        return self.of_pixels(torch.stack(list(inputs)))

    def of_pixels(self, pixels: Tensor) -> dict[str, Tensor]:
        features = self.clip.encode_with_blocks(self.clip.normalize(pixels), self.blocks)
        return dict(zip(self.names, features, strict=True))


def block_name(block: int) -> str:
    return f"block {block}"


class SecondEncoder(Encoder):
    """A model that reads no text, such as DINOv2."""

    names = (SECOND,)

    def __init__(self, model: ImageModel) -> None:
        self.model, self.device = model, model.device

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.model.fingerprint} {self.device.type} {self.model.precision.name}"

    def preprocess(self, image: Image.Image) -> Any:
        return centre_pixels(image, self.model.preprocess)

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        return self.of_pixels(torch.stack(list(inputs)))

    def of_pixels(self, pixels: Tensor) -> dict[str, Tensor]:
        return {SECOND: self.model.encode_images(self.model.normalize(pixels))}


class Source:
    """A picture that is decoded only when its pixels are needed."""

    def __init__(
        self, decode: Callable[[], Image.Image], file: Path | None = None, decoding: str = ""
    ) -> None:
        self._decode, self._file, self._decoding = decode, file, decoding
        self._image: Image.Image | None = None
        self._digest = self._file_digest = ""

    @classmethod
    def of(cls, given: Picture | Viewed, reduced_to: int = 0, crops: bool = True) -> Self:
        """`crops` is whether its encoder would cut off the edges."""
        plain = Viewing(keeps_edges=False)
        picture, viewing = vars(given).values() if isinstance(given, Viewed) else (given, plain)
        scale, is_uncropped = viewing.scale, viewing.keeps_edges and crops

        def decode() -> Image.Image:
            image = open_picture(picture, scale, reduced_to)
            image.info[UNCROPPED] = is_uncropped
            return image

        if not isinstance(picture, str | os.PathLike | FileContent):
            return cls(decode)
        decoding = _decoding(picture, True, reduced_to, scale) + f" {UNCROPPED}" * is_uncropped
        if isinstance(picture, FileContent):  # As its file would be known.
            source = cls(decode)
            source._digest = f"{bytes_digest(picture)} {decoding}"
            return source
        return cls(decode, Path(picture).expanduser(), decoding)

    @classmethod
    def of_file(
        cls, path: Path, as_displayed: bool = True, reduced_to: int = 0, scale: Scale = EACH_ALONE
    ) -> Self:
        decode = partial(read_image, path, as_displayed, reduced_to=reduced_to, scale=scale)
        return cls(decode, path, _decoding(path, as_displayed, reduced_to, scale))

    @property
    def image(self) -> Image.Image:
        if self._image is None:
            self._image = self._decode()
        return self._image

    def release(self) -> None:
        """Lets the decoded picture go, as it may be a hundred times an encoder's input."""
        self._image = None

    @property
    def digest(self) -> str:
        """Of a file's bytes, so that a hit decodes nothing; else of the pixels."""
        if not self._digest:
            self._file_digest = (self._file and content_digest(self._file)) or ""
            described = self._file_digest and f"{self._file_digest} {self._decoding}"
            self._digest = described or _digest_of(self.image)
        return self._digest

    @property
    def is_stale(self) -> bool:
        """Whether the file was replaced after its digest was taken."""
        return bool(self._file and content_digest(self._file) != self._file_digest)


def _decoding(file: Any, as_displayed: bool, reduced_to: int, scale: Scale) -> str:
    """All that a file's pixels depend on, beside its bytes."""
    is_scaled = as_displayed and not is_plain(file)
    return f"{DECODING_VERSION} {as_displayed} {reduced_to}" + f" {scale.state()}" * is_scaled


def _digest_of(image: Image.Image) -> str:
    pixels = image_digest(image)
    return bytes_digest(f"{pixels} {UNCROPPED}".encode()) if image.info.get(UNCROPPED) else pixels
