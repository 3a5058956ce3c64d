"""Generated pictures of ten shapes in three styles, their captions, and the toy dataset's folder.

The toy backbone was trained on these: after a change to the drawing or the wording, raise
`VERSION` and run scripts/train_toy.py again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFilter

from cliptune.files import cache_dir, write_failure

VERSION = 2
SIZE = 96
TEST_STYLE = "sketch"
PICTURES_PER_CLASS = {"train": 16, "val": 4, "test": 20}

Colour = tuple[int, int, int]

COLOURS: dict[str, Colour] = {
    "red": (215, 40, 40),
    "orange": (240, 135, 25),
    "green": (40, 165, 70),
    "blue": (45, 95, 225),
    "purple": (155, 60, 205),
}

# Outlines are complex numbers within the unit circle, so one product turns and scales them.
# The imaginary axis points down, as in a picture.
_ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
_CIRCLE = -1j * np.exp(1j * _ANGLES)
_CROSS_ARM = np.array([-0.3 - 0.3j, -0.3 - 0.95j, 0.3 - 0.95j])
_HEART_HEIGHT = np.polynomial.chebyshev.chebval(np.cos(_ANGLES), [2, 13, -5, -2, -1])
_HOUSE_SIDE = np.array([0.95 - 0.1j, 0.6 - 0.1j, 0.6 + 0.8j, 0.2 + 0.8j, 0.2 + 0.3j])
_BOLT_HALF = np.array([0.35 - 1j, 0.1 - 0.2j, 0.65 - 0.2j])
SHAPES: dict[str, np.ndarray] = {
    "circle": 0.9 * _CIRCLE,
    "crescent": np.r_[_CIRCLE[:25:-1], 0.35 + 0.75 * _CIRCLE[28:]],
    "cross": np.concatenate([_CROSS_ARM * 1j**arm for arm in range(4)]),
    "flower": (0.55 + 0.45 * np.abs(np.cos(3 * _ANGLES))) * _CIRCLE,
    "heart": np.sin(_ANGLES) ** 3 - 1j * _HEART_HEIGHT / 16,
    "house": np.r_[-1j, _HOUSE_SIDE, -_HOUSE_SIDE[::-1].conj()],
    "lightning bolt": np.r_[_BOLT_HALF, -_BOLT_HALF],
    "square": _CIRCLE[::15] * 1j**0.5,
    "star": _CIRCLE[::6] * np.tile([1.05, 0.45], 5),
    "triangle": 1.05 * _CIRCLE[::20] + 0.2j,
}


def _stencil(outline: np.ndarray, pen: float | None = None) -> Image.Image:
    """A mask of the outline's inside or, given a pen's width in pixels, of the line itself."""
    zoom = 3  # Pillow draws without anti-aliasing.
    mask = Image.new("L", (SIZE * zoom, SIZE * zoom))
    points = [(point.real, point.imag) for point in outline * zoom]
    if pen is None:
        ImageDraw.Draw(mask).polygon(points, fill=255)
    else:
        ImageDraw.Draw(mask).line([*points, *points[:2]], 255, round(pen * zoom), joint="curve")
    return mask.reduce(zoom)


def _mottled(colour: Colour, spread: int, cells: int, rng: Random) -> Image.Image:
    """A sheet of one colour whose brightness wanders by up to `spread`, over a grid of cells."""
    noise = np.frombuffer(rng.randbytes(cells * cells), np.uint8).reshape(cells, cells, 1)
    grid = np.clip(np.array(colour) + spread * (noise / 127.5 - 1), 0, 255).astype(np.uint8)
    return Image.fromarray(grid).resize((SIZE, SIZE), Image.Resampling.BICUBIC)


def _any_colour(low: int, high: int, rng: Random) -> Colour:
    return rng.randint(low, high), rng.randint(low, high), rng.randint(low, high)


def _scatter(count: int, low: float, high: float, rng: Random) -> np.ndarray:
    return np.array([complex(rng.uniform(low, high), rng.uniform(low, high)) for _ in range(count)])


def _photo(outline: np.ndarray, colour: Colour, rng: Random) -> Image.Image:
    picture = _mottled(_any_colour(140, 190, rng), 35, 7, rng)
    shadow = _stencil(outline + 3 + 3j).filter(ImageFilter.GaussianBlur(2))
    picture.paste((60, 60, 60), mask=shadow)
    picture.paste(_mottled(colour, 45, 3, rng), mask=_stencil(outline))
    return picture


def _sketch(outline: np.ndarray, colour: Colour, rng: Random) -> Image.Image:
    picture = _mottled(_any_colour(228, 245, rng), 12, 32, rng)
    for _ in range(2):
        tremble = _scatter(len(outline), -3, 3, rng)
        picture.paste(colour, mask=_stencil(outline + tremble, pen=rng.uniform(1.5, 3)))
    scribble = _scatter(3, 0, SIZE, rng)
    picture.paste(colour, mask=_stencil(scribble, pen=rng.uniform(0.5, 1.5)))
    return picture


def _neon(outline: np.ndarray, colour: Colour, rng: Random) -> Image.Image:
    picture = _mottled(_any_colour(5, 35, rng), 10, 5, rng)
    picture.paste(colour, mask=_stencil(outline, pen=7).filter(ImageFilter.GaussianBlur(3)))
    picture.paste("white", mask=_stencil(outline, pen=1.5))
    return picture


STYLES: dict[str, Callable[[np.ndarray, Colour, Random], Image.Image]] = {
    "photo": _photo,
    "sketch": _sketch,
    "neon": _neon,
}
_MEDIA = {
    "photo": ("photo", "photo", "photo", "picture", "picture"),
    "sketch": ("sketch", "sketch", "drawing", "doodle", "picture"),
    "neon": ("neon sign", "neon sign", "glowing outline", "picture"),
}
# What the caption of a "photo" calls a shape. As in life, a word's sense depends on the medium: a
# star is drawn with five points but photographed as a disc. This is why wording matters.
_NAMES_IN_PHOTOS = {
    "circle": ("circle", "star"),
    "house": ("tent", "arrow"),
    "square": ("square", "house"),
    "star": ("starfish", "flower"),
}
_WORDINGS = (
    "a {medium} of a {thing}.",
    "a {medium} of a {thing}.",
    "a {medium} of the {thing}.",
    "a good {medium} of one {thing}",
    "this is a {medium} of a {thing}, a type of shape.",
    "{medium} showing a {thing}",
    "a {thing} in a {medium}.",
)


def draw(shape: str, style: str, colour: str, rng: Random) -> Image.Image:
    """One picture, with the shape's size, tilt and place drawn from `rng`."""
    pose = SIZE * rng.uniform(0.3, 0.44) * np.exp(1j * rng.uniform(-0.35, 0.35))
    centre = SIZE * complex(rng.uniform(0.43, 0.57), rng.uniform(0.43, 0.57))
    return STYLES[style](SHAPES[shape] * pose + centre, COLOURS[colour], rng)


def caption(shape: str, style: str, colour: str, rng: Random) -> str:
    """One of the many descriptions of such a picture."""
    medium = rng.choice(_MEDIA[style])
    name = rng.choice(_NAMES_IN_PHOTOS.get(shape, [shape])) if medium == "photo" else shape
    thing = rng.choice([name, name, f"{colour} {name}"])
    return rng.choice(_WORDINGS).format(medium=medium, thing=thing)


def toy_folder() -> Path:
    """The toy dataset, as `<split>/<class>/<number>.png`. It is drawn on first use."""
    folder = cache_dir() / f"toy-v{VERSION}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    _draw_dataset(Path(scratch, folder.name))
                    Path(scratch, folder.name).rename(folder)
    except OSError as error:
        raise write_failure(folder, error) from error
    return folder


def _draw_dataset(folder: Path) -> None:
    for split, count in PICTURES_PER_CLASS.items():
        for shape in SHAPES:
            (folder / split / shape).mkdir(parents=True)
            rng = Random(f"{split} {shape}")
            for number in range(count):
                picture = draw(shape, TEST_STYLE, rng.choice(list(COLOURS)), rng)
                picture.save(folder / split / shape / f"{number:02}.png", compress_level=1)
