"""From a path, URL, bytes or PIL image to the picture that a person would see."""

import io
import os
import time
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.parse import quote
from urllib.request import Request, urlopen

from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import InputError
from .text import is_missing

MAX_IMAGE_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 50_000_000
FETCH_SECONDS = 20

Picture = str | os.PathLike[str] | bytes | Image.Image  # a string is a path or a URL


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def is_absent(source: object) -> bool:
    source = picture_source(source)
    return is_missing(source) or (isinstance(source, str) and not source.strip())


def open_image(source: Any) -> Image.Image:
    """Return an upright RGB image, or raise `InputError` saying that it is blank, missing, too large or broken."""
    source = picture_source(source)
    if is_absent(source):
        raise InputError("blank image: none is given")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the picture"
    if not isinstance(source, Image.Image):
        source = io.BytesIO(read_file(source))
    try:
        image = source if isinstance(source, Image.Image) else Image.open(source)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        if not image.width or not image.height:
            raise ValueError("it has no pixels")
        return _to_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise InputError(f"image too large: {name} has more than {MAX_IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"broken image: {name} is not in a format that Pillow reads") from None
    except Exception as error:  # on damaged files, Pillow's decoders raise a dozen unrelated types
        raise InputError(f"broken image: {name}: {error}") from None


def fetch(url: str) -> bytes:
    """Download an image within the limits on time and size."""
    deadline = time.monotonic() + FETCH_SECONDS
    data = bytearray()
    try:
        request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "filmsarc"})
        with urlopen(request, timeout=FETCH_SECONDS) as response:
            _check_size(response.length or 0, url)
            while chunk := response.read1(1 << 16):
                data += chunk
                _check_size(len(data), url)
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if response.length:
                raise ConnectionError("the download was cut short")
    except InputError:
        raise
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(f"missing image: {url}: {error}") from None
    return bytes(data)


def picture_source(source: Any) -> Any:
    """What is in a cell of a `datasets.Image` column that has not been decoded."""
    return source.get("bytes") or source.get("path") if isinstance(source, Mapping) else source


def read_file(source: Any) -> bytes:
    """The content of a picture's file, undecoded."""
    source = picture_source(source)
    if isinstance(source, bytes | bytearray):
        _check_size(len(source), "the picture")
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"an image must be a path, a URL, bytes or a PIL image, not {type(source).__name__}")
    if is_url(source):
        return fetch(str(source))
    if not os.path.isfile(source):
        raise InputError(f"missing image: no file {os.fspath(source)[:300]}")
    _check_size(os.path.getsize(source), os.fspath(source))
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise InputError(f"broken image: {error}") from None


def _check_size(size: int, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InputError(f"image too large: {name} has more than {MAX_IMAGE_BYTES:,} bytes")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey levels down. Pillow's own conversion clips them, which gives a white picture."""
    values = image.convert("F")
    brightest: Any = values.getextrema()[1]
    # Only the 16-bit modes say what white is. For the others, take the smallest usual range that fits.
    ranges = (65_535,) if image.mode.startswith("I;16") else (1, 255, 65_535)
    white = next((top for top in ranges if brightest <= top), brightest)
    grey = values.point(lambda value: value * (255 / white) + 0.5).convert("L")
    if (clear := grey.info.pop("transparency", None)) is not None:
        grey.putalpha(values.convert("I").point([255 * (level != clear) for level in range(65_536)], "L"))
    return grey
