"""Loading images as a browser shows them, and cropping them for the vision model."""

import hashlib
import io
import os
import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from threading import Condition
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageOps, UnidentifiedImageError

from .download import MAX_BYTES, Download, download, is_url
from .errors import Code, DependencyError, ImageError, LimitError, NetworkError, require

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray  # a string is a path or a URL
Box = tuple[float, float, float, float]

MAX_PIXELS = 80_000_000
MAX_DECODED_PIXELS = 100_000_000  # in all threads of a process together, at about 8 bytes each
MAX_IMAGES = 4  # in a post
CROP_FRACTION = 224 / 256  # of the short side
COLLAGE_TILE = 512
MIN_JPEG_FRACTION = 0.75  # of the height of a truncated JPEG
ALPHA_KEY = "filmsarc_alpha"  # in the `info` of an image that had transparent parts
_PNG, _JPEG, _JPEG_SCAN, _JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class PixelBudget:
    """Makes threads wait, so that many large images are not decoded at once."""

    def __init__(self, pixels: int) -> None:
        self.free = pixels
        self._changed = Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: pixels <= self.free)
            self.free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self.free += pixels
                self._changed.notify_all()


_BUDGET = PixelBudget(MAX_DECODED_PIXELS)


def load_image(source: object, formats: Sequence[str] = (), min_side: int | None = None) -> Image.Image:
    """Return an upright RGB image, or raise `ImageError`. `open_frames` describes the arguments."""
    with open_frames(source, formats, min_side) as frames:
        return next(frames)


@contextmanager
def open_frames(
    source: object, formats: Sequence[str] = (), min_side: int | None = None
) -> Iterator[Iterator[Image.Image]]:
    """Yield the frames of an image: the first, and for an animation three later ones.

    The pixels count towards `MAX_DECODED_PIXELS` until the block ends, so open no other image inside it.

    Args:
        source: A path, a URL, the content of a file, a PIL image or an array.
        formats: If given, only these of Pillow's formats are accepted.
        min_side: If given, a JPEG is decoded at a reduced size, but with no side shorter than this.
    """
    source = unwrap(source)
    name = Path(source).name if isinstance(source, str | os.PathLike) and not is_url(source) else "the image"
    content = b"" if isinstance(source, Image.Image | np.ndarray) else read_image_file(source)
    with _as_image_error(name):
        image = _open(source if isinstance(source, Image.Image | np.ndarray) else content, formats)
    if min_side and content:
        image.draft(None, (min_side, min_side))
    is_truncated = content.startswith(_JPEG) and content.rfind(_JPEG_END) < content.rfind(_JPEG_SCAN)
    with _BUDGET.reserve(image.width * image.height):
        yield _decode_frames(image, name, is_truncated)


def read_image_size(content: bytes, formats: Sequence[str] = (), name: str = "the image") -> tuple[int, int]:
    """Read an image's size from its header, without decoding it."""
    with _as_image_error(name):
        return _open(content, formats).size


def unwrap(source: object) -> Any:
    """Return what a cell of an undecoded `datasets.Image` column holds, or any other source as it is."""
    return source.get("bytes") or source.get("path") if isinstance(source, Mapping) else source


def read_image_file(source: object) -> bytes:
    """Return the undecoded content of an image."""
    source = unwrap(source)
    if source is None:
        raise ImageError(Code.NO_IMAGE, "none is given")
    if is_url(source):
        return download_image(source).content
    if not isinstance(source, bytes | bytearray | str | os.PathLike):
        kinds = "a path, a URL, bytes, a PIL image or an array"
        raise ImageError(Code.BROKEN_IMAGE, f"an image must be {kinds}, not {type(source).__name__}")
    if isinstance(source, bytes | bytearray):
        _check_file_size(len(source), "the image")
        return bytes(source)
    path = find_file(source)
    with _as_image_error(path.name):
        _check_file_size(path.stat().st_size, path.name)
        return path.read_bytes()


def download_image(url: str, allow_private: bool = True) -> Download:
    try:
        return download(url, allow_private)
    except LimitError as error:
        raise ImageError(Code.IMAGE_TOO_LARGE, f"{url} has {error}") from None
    except NetworkError as error:
        raise ImageError(Code.MISSING_IMAGE, f"{url}: {error}") from None


def image_digest(source: object) -> str:
    """Hash a file's content or an image's pixels. A URL stands for itself, and a missing file has an empty digest."""
    if isinstance(source, list):
        return hashlib.sha256("".join(map(image_digest, source)).encode()).hexdigest()
    if isinstance(source, Image.Image | np.ndarray):
        image = load_image(source)
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    try:
        content = str(source).encode(errors="replace") if is_url(source) else read_image_file(source)
    except ImageError:
        return ""
    return hashlib.sha256(content).hexdigest()


def find_file(name: str | os.PathLike[str]) -> Path:
    """Find a file as macOS and Windows do: in any letter case, and however its accents are composed."""
    if os.path.isfile(name):
        return Path(name)
    path = Path()
    for part in Path(name).parts:
        matches = []
        if not os.path.exists(path / part) and os.path.isdir(path):
            matches = _list_folder(path.absolute(), path.stat().st_mtime_ns).get(fold_name(part), [])
        if len(matches) > 1:
            raise ImageError(Code.MISSING_IMAGE, f"{part} could be {' or '.join(sorted(matches))}")
        path /= matches[0] if matches else part
    if not os.path.isfile(path):
        raise ImageError(Code.MISSING_IMAGE, f"no file {os.fspath(name)[:300]}")
    return path


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def is_uniform(image: Image.Image) -> bool:
    """Whether the image has one colour, apart from compression noise."""
    return bool(np.ptp(image.getextrema(), axis=-1).max() <= 4)


def crop_box(size: tuple[int, int], whole: bool, fraction: float, rng: random.Random | None = None) -> Box:
    """Return the part that the model sees: the whole image or a central square, and with `rng` a random variant."""
    if whole:
        width, height = (side * (rng.uniform(CROP_FRACTION, 1) if rng else 1) for side in size)
    else:
        width = height = min(size) * fraction
    left = (size[0] - width) * (rng.random() if rng else 0.5)
    top = (size[1] - height) * (rng.random() if rng else 0.5)
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def make_collage(images: Sequence[Image.Image]) -> Image.Image:
    """Arrange images as a feed does: two in a row, each whole, on white."""
    rows = (len(images) + 1) // 2
    collage = Image.new("RGB", (2 * COLLAGE_TILE, rows * COLLAGE_TILE), "white")
    for index, image in enumerate(images):
        tile = rescale(image, COLLAGE_TILE / max(image.size))
        row, column = divmod(index, 2)
        left = column * COLLAGE_TILE + (COLLAGE_TILE - tile.width) // 2
        top = row * COLLAGE_TILE + (COLLAGE_TILE - tile.height) // 2
        collage.paste(tile, (left, top))
    return collage


def rescale(image: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image if size == image.size else image.resize(size, Image.Resampling.BILINEAR)


@contextmanager
def _as_image_error(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(Code.IMAGE_TOO_LARGE, f"{name} has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ImageError(Code.BROKEN_IMAGE, f"{name} is not in a format that can be read") from None
    except Exception as error:  # on damaged files, Pillow's decoders raise a dozen unrelated types
        raise ImageError(Code.BROKEN_IMAGE, f"{name}: {error}") from None


def _check_file_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ImageError(Code.IMAGE_TOO_LARGE, f"{name} has more than {MAX_BYTES:,} bytes")


def _open(source: bytes | Image.Image | np.ndarray, formats: Sequence[str]) -> Image.Image:
    """Open an image without decoding it, and check its format and size."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, bytes):
        _register_heif()
        source = Image.open(io.BytesIO(_repair(source)))
        if formats and source.format not in formats:
            raise UnidentifiedImageError
    if source.width * source.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not source.width * source.height:
        raise ValueError("it has no pixels")
    return source


@cache
def _register_heif() -> None:
    with suppress(DependencyError):  # a checkpoint's code reads other formats without it
        require("pi_heif", "Reading HEIC").register_heif_opener()


def _repair(content: bytes) -> bytes:
    """Drop the metadata that Pillow refuses when it is large or damaged, and end a truncated JPEG.

    Pillow's own switch for this, LOAD_TRUNCATED_IMAGES, would change the user's whole process.
    """
    if content.startswith(_PNG):
        kept, start = [_PNG], len(_PNG)
        while start < len(content):
            end = start + 12 + int.from_bytes(content[start : start + 4])
            if content[start + 4 : start + 8] not in (b"iCCP", b"zTXt", b"iTXt", b"tEXt"):
                kept.append(content[start:end])
            start = end
        return b"".join(kept)
    if content.startswith(_JPEG):
        kept, start = [_JPEG], len(_JPEG)
        while content[start : start + 2] >= b"\xff\xe0":
            end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
            if content[start + 1] in (0xE1, 0xEE):  # EXIF, and Adobe's colour model
                kept.append(content[start:end])
            start = end
        return b"".join([*kept, content[start:], _JPEG_END])
    return content


def _decode_frames(image: Any, name: str, is_truncated: bool) -> Iterator[Image.Image]:
    with _as_image_error(name):
        if is_truncated:
            _check_truncation(image)
        first = _to_upright_rgb(image)
    yield first
    if image.format in ("GIF", "WEBP", "PNG", "AVIF") and getattr(image, "is_animated", False):
        with suppress(Exception):  # a damaged later frame does not spoil the first
            last = min(image.n_frames - 1, 2 * MAX_PIXELS // (image.width * image.height))
            for index in sorted({last // 3, 2 * last // 3, last} - {0}):
                image.seek(index)
                frame = _to_upright_rgb(image)
                image.seek(0)
                yield frame


def _check_truncation(image: Image.Image) -> None:
    """Raise `ValueError` if too much of a truncated JPEG is the decoder's grey fill."""
    grey = Image.new(image.mode, image.size, (128,) * len(image.getbands()))
    decoded_box = ImageChops.difference(image, grey).getbbox()
    if not decoded_box or decoded_box[3] < MIN_JPEG_FRACTION * image.height:
        raise ValueError("the file is truncated, and much of the image is missing")


def _to_upright_rgb(image: Image.Image) -> Image.Image:
    """Return a copy that is turned by its EXIF tag, has white behind its transparent parts, and has no metadata."""
    image = image.copy()
    alpha = image.info.get(ALPHA_KEY)
    with suppress(Exception):  # broken EXIF data turns nothing
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bit(image)
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            alpha = image.getchannel("A")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {ALPHA_KEY: alpha} if isinstance(alpha, Image.Image) else {}
    return image


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey levels down. Pillow's own conversion clips them, which gives a white image."""
    levels = np.asarray(image)
    ranges = (65_535,) if image.mode.startswith("I;16") else (1, 255, 65_535)
    white = next((top for top in ranges if levels.max() <= top), levels.max())
    grey = Image.fromarray((levels / white * 255).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]).convert("L"))
    return grey


def _from_array(array: np.ndarray) -> Image.Image:
    """Integers run to 255, and floats to 1. The RGB channels come last or first."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    has_shape = array.size and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,), (4,))
    if not (has_shape and array.dtype.kind in "uif" and 0 <= array.min() <= array.max() <= 255):
        raise ValueError("an array needs a height, a width, 1, 3 or 4 channels, and values from 0 to 255")
    if array.dtype.kind == "f" and array.max() <= 1:
        array = array * 255
    if array.shape[2:] == (1,):
        array = array[:, :, 0]
    return Image.fromarray(array.round().astype(np.uint8))


@lru_cache(64)
def _list_folder(folder: Path, modified_at: int) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in os.listdir(folder):
        names[fold_name(name)].append(name)
    return names
