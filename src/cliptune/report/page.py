"""What the HTML pages share. A page is one file: it runs no script and asks no server."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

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


def picture_url(image: Image.Image, pixels: int = THUMBNAIL_PIXELS) -> str:
    small, content = image.copy(), io.BytesIO()
    small.thumbnail((pixels, pixels))
    small.save(content, "JPEG", quality=80)
    return _data_url("image/jpeg", content)


def figure_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
