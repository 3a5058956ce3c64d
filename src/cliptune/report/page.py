"""What the HTML pages share. A page is one file: it runs no script and asks no server."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from .canvas import encoded
from .wording import printable, without_paths

THUMBNAIL_PIXELS = 160


def render_page(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("cliptune.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["without_paths"] = without_paths
    return environment.get_template(template).render(values)


def is_our_page(path: Path) -> bool:
    return b"default-src 'none'; img-src data:; style-src 'unsafe-inline'" in path.read_bytes()


def picture_url(image: Image.Image, pixels: int = THUMBNAIL_PIXELS) -> str:
    small, content = image.copy(), io.BytesIO()
    small.thumbnail((pixels, pixels))
    small.save(content, "JPEG", quality=80)
    return _data_url("image/jpeg", content.getvalue())


def figure_url(figure: Figure) -> str:
    return _data_url("image/svg+xml", encoded(figure, "svg"))


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
