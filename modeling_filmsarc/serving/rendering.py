"""Filling the page's templates. All that goes into them is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

ASSETS = Path(__file__).with_name("assets")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["percent"] = "{:.1%}".format


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def data_url(picture: Image.Image, side: int = 900) -> str:
    picture = picture.copy()
    picture.thumbnail((side, side))
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
