"""The offline pages: their templates, and the pictures inside them."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2
from PIL import Image

SHOWN = 8  # pictures in a strip
SIDE = 448  # pixels along a picture's longer side, at most
COARSE = 64  # an image with a shorter side is enlarged without smoothing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


@dataclass(frozen=True)
class Answer:
    """What a model said of a picture. `speaker` introduces it, as in "old" or "taken for"."""

    speaker: str
    predicted: str
    correct: bool


@dataclass(frozen=True)
class Picture:
    """An image that a page holds inside itself, with its caption."""

    url: str
    is_coarse: bool
    label: str = ""
    path: str = ""
    answers: tuple[Answer, ...] = ()


@dataclass(frozen=True)
class Strip:
    """A row of pictures under a heading."""

    heading: str
    pictures: list[Picture]


def render(template: str, **values: object) -> str:
    """Fill in one of the files in templates/."""
    return _TEMPLATES.get_template(template).render(**values)


def picture_of(
    image: Image.Image,
    label: str = "",
    path: str = "",
    answers: Iterable[Answer] = (),
    side: int = SIDE,
) -> Picture:
    """Embed an image in its own shape, shrunk to `side` if it is larger."""
    is_coarse = max(image.size) < COARSE
    shown = image.copy()
    shown.thumbnail((side, side))
    shown.info.clear()  # a page is passed around, so no comment or profile of the file goes with it
    kind = "png" if is_coarse else "jpeg"
    buffer = io.BytesIO()
    shown.save(buffer, kind, quality=85)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return Picture(
        url=f"data:image/{kind};base64,{encoded}",
        is_coarse=is_coarse,
        label=label,
        path=path,
        answers=tuple(answers),
    )
