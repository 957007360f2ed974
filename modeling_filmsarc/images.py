"""From a path, URL, bytes or PIL image to the picture that a person would see, and the square that a model reads."""

import hashlib
import os
import random
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Condition

import numpy as np
from PIL import Image, ImageEnhance, UnidentifiedImageError

from .decoding import MAX_IMAGE_PIXELS, as_seen, count_pixels, decode
from .errors import InputError
from .fetching import check_size, fetch, is_url
from .text import is_missing

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray  # a string is a path or a URL
CROP_SHARE = 224 / 256  # of the short side
JITTER = 0.2
MAX_OPEN_PIXELS = 100_000_000  # that all of a process's threads decode at once, at about 8 bytes each
BLANK_LEVELS = 4
Box = tuple[float, float, float, float]


def is_absent(source: object) -> bool:
    source = picture_source(source)
    return is_missing(source) or (isinstance(source, str) and not source.strip())


class PixelBudget:
    """Threads wait here for their turn, so that many large pictures do not fill the memory together."""

    def __init__(self, pixels: int) -> None:
        self.free, self._changed = pixels, Condition()

    @contextmanager
    def taken(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: pixels <= self.free)
            self.free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self.free += pixels
                self._changed.notify_all()


_BUDGET = PixelBudget(MAX_OPEN_PIXELS)


def open_image(source: object, formats: tuple[str, ...] | None = None) -> Image.Image:
    """Return an upright RGB image, or raise `InputError` saying that it is blank, missing, too large or broken."""
    with opened(source, formats) as picture:
        return picture


def check_image(source: object) -> None:
    """Raise what `open_image` would, in less time."""
    with opened(source, least_side=1):
        pass


@contextmanager
def opened(
    source: object, formats: tuple[str, ...] | None = None, least_side: int | None = None
) -> Iterator[Image.Image]:
    """As `open_image`, and its pixels count towards `MAX_OPEN_PIXELS` until the block ends. Open no other inside it."""
    source = picture_source(source)
    if is_absent(source):
        raise InputError("blank image: none is given")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the picture"
    source = _from_array(source) if isinstance(source, np.ndarray) else source
    content = source if isinstance(source, Image.Image) else read_file(source)
    with _BUDGET.taken(0 if isinstance(content, Image.Image) else pixels_in(content, formats, name)):
        with _refusing(name):
            picture = as_seen(content) if isinstance(content, Image.Image) else decode(content, formats, least_side)
        yield picture


def pixels_in(content: bytes, formats: tuple[str, ...] | None = None, name: str = "the picture") -> int:
    """It decodes none of them."""
    with _refusing(name):
        return count_pixels(content, formats)


def is_blank(picture: Image.Image) -> bool:
    """Whether it has one colour, but for what compression adds."""
    return bool(np.ptp(np.asarray(picture), axis=(0, 1)).max() <= BLANK_LEVELS)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise InputError(f"image too large: {name} has more than {MAX_IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"broken image: {name} is not in a format that can be read") from None
    except Exception as error:  # on damaged files, Pillow's decoders raise a dozen unrelated types
        raise InputError(f"broken image: {name}: {error}") from None


def _from_array(array: np.ndarray) -> Image.Image:
    """Whole numbers run to 255, and fractions to 1. The colours, in the order RGB, come last or first."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    is_picture = array.size and array.ndim > 1 and array.shape[2:] in ((), (1,), (3,), (4,))
    if not (is_picture and array.dtype.kind in "uif" and 0 <= array.min() <= array.max() <= 255):
        raise InputError("broken image: an array needs a height, a width, 1, 3 or 4 colours, and values from 0 to 255")
    levels = array * 255 if array.dtype.kind == "f" and array.max() <= 1 else array
    return Image.fromarray((levels[:, :, 0] if array.shape[2:] == (1,) else levels).round().astype(np.uint8))


def picture_source(source: object) -> object:
    """What is in a cell of a `datasets.Image` column that has not been decoded."""
    return source.get("bytes") or source.get("path") if isinstance(source, Mapping) else source


def read_file(source: object) -> bytes:
    """The content of a picture's file, undecoded."""
    source = picture_source(source)
    if isinstance(source, bytes | bytearray):
        check_size(len(source), "the picture")
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"an image must be a path, a URL, bytes, a PIL image or an array, not {type(source).__name__}")
    if is_url(source):
        return fetch(str(source))
    try:
        path = find_file(source)
        check_size(path.stat().st_size, os.fspath(source))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"broken image: {error}") from None


def picture_digest(source: object) -> str:
    """Of a file's content or an image's pixels. A URL stands for itself, and a missing file has an empty digest."""
    if isinstance(source, Image.Image | np.ndarray):
        picture = open_image(source)
        return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()
    try:
        return hashlib.sha256(str(source).encode(errors="replace") if is_url(source) else read_file(source)).hexdigest()
    except InputError:
        return ""


def find_file(name: str | os.PathLike[str]) -> Path:
    """As macOS and Windows find one: whatever the letter case, and however its accents are composed."""
    if os.path.isfile(name):
        return Path(name)
    path = Path()
    for part in Path(name).parts:
        is_elsewhere = not os.path.exists(path / part) and os.path.isdir(path)
        found = _names_in(path.absolute(), path.stat().st_mtime_ns).get(_folded(part), []) if is_elsewhere else []
        if len(found) > 1:
            raise InputError(f"missing image: {os.fspath(name)} could be {' or '.join(sorted(found))}")
        path /= found[0] if found else part
    if not os.path.isfile(path):
        raise InputError(f"missing image: no file {os.fspath(name)[:300]}")
    return path


@lru_cache(64)
def _names_in(folder: Path, changed_at: int) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in os.listdir(folder):
        names[_folded(name)].append(name)
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def visible_box(size: tuple[int, int], whole: bool, share: float, chance: random.Random | None = None) -> Box:
    """The part of a picture that is read: all of it or a central square, and by chance a little less or elsewhere."""
    if whole:
        width, height = (length * (chance.uniform(CROP_SHARE, 1) if chance else 1) for length in size)
    else:
        width = height = min(size) * share
    left, top = (room * (chance.random() if chance else 0.5) for room in (size[0] - width, size[1] - height))
    return left, top, min(left + width, size[0]), min(top + height, size[1])


def crop(
    image: Image.Image,
    size: int,
    seed: int | None = None,
    whole: bool = False,
    share: float = CROP_SHARE,
    resample: int = Image.Resampling.BILINEAR,
) -> Image.Image:
    """The centre of the picture or, with a seed, a random part with random brightness, contrast and saturation.

    This equals scaling the short side to 256 and cutting out 224, but scales only what is kept, so a very
    long picture costs no more than any other. There is no flip, since many pictures hold writing.
    `whole` squeezes all of the picture into the square instead, as SigLIP was trained.
    """
    chance = None if seed is None else random.Random(seed)
    image = image.resize((size, size), resample, box=visible_box(image.size, whole, share, chance))
    image.info = {}
    if chance:
        for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = change(image).enhance(chance.uniform(1 - JITTER, 1 + JITTER))
    return image
