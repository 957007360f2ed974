"""From a picture's file to its pixels, as forgivingly as a browser. It changes none of Pillow's settings."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from PIL import Image, ImageChops

MAX_IMAGE_PIXELS = 80_000_000
MIN_SHOWN = 0.75  # of the height of a JPEG that is cut short
LIGHT = 200  # a brighter level is hard to tell from white
_PNG, _JPEG, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
_ORIENTATION = 0x0112
_OPACITY = "filmsarc_opacity"  # the key in a picture's `info`
_TURNS = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))  # by the value of that EXIF tag


def decode(content: bytes, formats: tuple[str, ...] | None = None, least_side: int | None = None) -> Image.Image:
    """The first frame, upright, in RGB. Raises whatever Pillow does if the pixels themselves cannot be had.

    With `least_side`, a JPEG comes at a half, a quarter or an eighth of its size if no side is then shorter than that.
    """
    try:
        file: Any = Image.open(io.BytesIO(content), formats=formats)
        _check_pixels(*file.size)
        if least_side:
            file.draft(None, (least_side, least_side))
        return as_seen(file)
    except Image.DecompressionBombError:
        raise
    except Exception:
        if (file := _opened_otherwise(content)) is None:
            raise
    _check_pixels(*file.size)
    if content.startswith(_JPEG):
        _check_shown(file)
    return as_seen(file if isinstance(file, Image.Image) else file.to_pillow())


def count_pixels(content: bytes, formats: tuple[str, ...] | None = None) -> int:
    """From the file's header. It refuses a format or a size that `decode` would."""
    try:
        file: Any = Image.open(io.BytesIO(content), formats=formats)
    except Image.DecompressionBombError:
        raise
    except Exception:
        if (file := _opened_otherwise(content)) is None:
            raise
    _check_pixels(*file.size)
    return file.size[0] * file.size[1]


def as_seen(image: Image.Image) -> Image.Image:
    """A copy that is turned by its EXIF tag, has white behind what is transparent, and has lost its metadata."""
    _check_pixels(*image.size)
    image.load()
    turn = None
    with suppress(Exception):  # broken EXIF data turns nothing
        turn = _TURNS.get(image.getexif()[_ORIENTATION])
    image, opacity = _to_rgb(image.copy() if turn is None else image.transpose(turn))
    image.info = {_OPACITY: opacity} if opacity else {}
    return image


def with_grey_ground(seen: Image.Image) -> Image.Image:
    """Where a transparent picture has light parts, which white would hide. On grey, dark ones show too."""
    opacity = seen.info.get(_OPACITY)
    if not opacity or opacity.size != seen.size:
        return seen
    is_light = seen.convert("L").point(lambda level: 255 * (level > LIGHT))
    if not ImageChops.darker(is_light, opacity).point(lambda level: level > LIGHT).getbbox():
        return seen
    return ImageChops.subtract(seen, opacity.point(lambda level: (255 - level) * 5 // 8).convert("RGB"))


def _opened_otherwise(content: bytes) -> Any:
    """A file that Pillow refuses as it is, with its pixels not yet decoded. None if there is no other way."""
    if content.startswith(_PNG):
        return Image.open(io.BytesIO(_PNG + b"".join(_png_chunks(content))))
    if content.startswith(_JPEG):
        return _mended_jpeg(content)
    return _heif(content) if content[8:12] in _HEIF_BRANDS else None


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    if not width or not height:
        raise ValueError("it has no pixels")


def _png_chunks(content: bytes) -> Iterator[bytes]:
    """Without the profiles and texts, which Pillow refuses when they are large or damaged."""
    start = len(_PNG)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in _PNG_CHUNKS:
            yield content[start:end]
        start = end


def _mended_jpeg(content: bytes) -> Image.Image:
    """With an end, and without the metadata that is not EXIF. The decoder fills in what is missing with grey."""
    kept, start = [_JPEG], len(_JPEG)
    while content[start : start + 1] == b"\xff" and (marker := content[start + 1 : start + 2]) >= b"\xe0":
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        kept += [content[start:end]] if marker in (b"\xe1", b"\xee") else []  # EXIF, and Adobe's colour model
        start = end
    return Image.open(io.BytesIO(b"".join([*kept, content[start:], _JPEG_END])))


def _check_shown(image: Image.Image) -> None:
    shown = ImageChops.difference(image, Image.new(image.mode, image.size, (128,) * len(image.getbands()))).getbbox()
    if not shown or shown[3] < MIN_SHOWN * image.height:
        raise ValueError("the file is cut short, and much of the picture is missing")


def _heif(content: bytes) -> Any:
    try:
        from pi_heif import open_heif
    except ImportError:
        raise ValueError("reading HEIC needs `pip install pi-heif`") from None
    return open_heif(io.BytesIO(content))


def _to_rgb(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """With the opacity, if it has or once had transparent parts."""
    opacity = image.info.get(_OPACITY)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "La":
        image = image.convert("LA")
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if (alpha := image.getchannel("A")).getextrema() != (255, 255):
            image, opacity = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image), alpha
    return image if image.mode == "RGB" else image.convert("RGB"), opacity if isinstance(opacity, Image.Image) else None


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
