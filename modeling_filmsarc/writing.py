"""Reading what is written in a picture, with RapidOCR. Its models come inside its wheel."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .decoding import with_grey_ground
from .errors import InputError, first_line
from .text import checked_text, unmarked

READING_VERSION = 4  # goes up when the same picture gives other words
MAX_SIDE = 1536  # a larger picture is shrunk to this
SEARCH_AREA = 448 * 448  # lines are looked for in a copy of so many pixels, and then read from the picture itself
SMALL_PRINT, CLOSER = 15, 1.6  # where most lines are lower than so many pixels, in a copy that is so much larger
NARROWEST, PADDED_WIDTH = 24, 48  # of a line
MIN_SCORE, SURE_SCORE = 0.5, 0.85
LONG_LINE = 4  # times as wide as high, which an icon is not
MIN_SCREEN = 1024  # a screen is twice as high as it is wide, and at least so many pixels
TALL, MAX_SCREENS = 1.2, 16  # in screens
NETWORKS = {"Det": "finder.onnx", "Rec": "reader.onnx"}  # in an export, under RapidOCR's names for them
ILLEGIBLE = "Much of the picture's writing could not be read. It may be too small, or in an alphabet that is not read."
# Meme accounts' watermarks. In the benchmark's training split, they are only ever in sarcastic posts.
_GIVEAWAY = re.compile(r"(?<!\S)\S*sarcas\S*", re.IGNORECASE)
_LOADING = Lock()


class LineShape(NamedTuple):
    """The size that a square piece of a line is read at. The cost follows its area."""

    height: int
    width: int


# An export's reader takes lower lines, which loses fewer words than narrower letters do.
STOCK_LINE, EXPORTED_LINE = LineShape(48, 36), LineShape(32, 41)


def read_writing(
    picture: Image.Image,
    is_enough: Callable[[str], bool] = lambda _: False,
    note: Callable[[str], None] = lambda _: None,
    networks: Path | None = None,
) -> str:
    """Its lines from top to bottom, joined by spaces, until they are enough. It takes one core.

    `networks` is a folder with `NETWORKS`, to run in place of RapidOCR's own.
    """
    with _LOADING:
        finder, reader, square = _engines(networks)
    words, lines, illegible = list[str](), 0, 0
    for line in _line_pictures(finder, reader, with_grey_ground(picture), note):
        width = max(NARROWEST, round(square.width * line.width / line.height))
        found = reader.recognize_txt([np.asarray(line.resize((width, square.height)))[:, :, ::-1]])
        text, score = found.txts[0], found.scores[0]
        words += text.split() if _is_writing(text, score) else []
        if (shape := line.width / line.height) >= LONG_LINE:
            lines, illegible = lines + 1, illegible + (score < SURE_SCORE or len(text) < shape / 2)
        if is_enough(" ".join(words)):
            break
    if illegible > lines / 2:
        note(ILLEGIBLE)
    return " ".join(words)


def _is_writing(text: str, score: float) -> bool:
    """The reader takes icons and simple shapes for a lone letter, and is often sure if that is a Chinese one."""
    letters = "".join(filter(str.isalnum, text))
    if len(letters) == 1 and not letters.isascii():
        return False
    return score >= (MIN_SCORE if len(letters) > 1 else SURE_SCORE)


def _line_pictures(
    finder: Any, reader: Any, picture: Image.Image, note: Callable[[str], None]
) -> Iterator[Image.Image]:
    """A tall picture is searched one screen at a time, since shrinking all of it would blur its lines."""
    screen = max(2 * picture.width, MIN_SCREEN)
    screens = 1 if picture.height <= TALL * screen else -(-picture.height // screen)
    edges, margin = np.linspace(0, picture.height, screens + 1).round(), screen // 12
    for start, end in islice(pairwise(edges), MAX_SCREENS):
        # Screens overlap, and a line belongs to the one that has its middle.
        top, bottom = max(0, start - margin), min(picture.height, end + margin)
        part = picture if screens == 1 else picture.crop((0, top, picture.width, bottom))
        part = _scaled(part, min(1, MAX_SIDE / max(part.size)))
        pixels = np.asarray(part)
        for box in _all_lines(finder, part):
            if start <= top + box[:, 1].mean() * (bottom - top) / part.height < end:
                yield Image.fromarray(reader.crop_text_regions(pixels, box[None])[0])
    if screens > MAX_SCREENS:
        note(f"The picture is very tall, so its writing was read only in the top {int(edges[MAX_SCREENS]):,} pixels.")


def _all_lines(finder: Any, picture: Image.Image) -> np.ndarray:
    scale = min((SEARCH_AREA / picture.width / picture.height) ** 0.5, MAX_SIDE / max(picture.size))
    boxes = _lines(finder, picture, scale)
    heights = np.linalg.norm(boxes[:, 0] - boxes[:, 3], axis=1)
    if len(boxes) and scale < 0.9 and np.median(heights) * scale < SMALL_PRINT:
        return _lines(finder, picture, min(1, CLOSER * scale))
    return boxes


def _lines(finder: Any, picture: Image.Image, scale: float) -> np.ndarray:
    """Each line's four corners in the picture, as found in a copy at this scale."""
    small = _scaled(picture, scale)
    sheet = Image.new("RGB", (max(small.width, 96), max(small.height, 96)), "white")  # a thin strip needs some room
    sheet.paste(small)
    boxes = finder(sheet).boxes
    return np.zeros((0, 4, 2)) if boxes is None else (boxes * np.divide(picture.size, small.size)).astype(np.float32)


def _scaled(picture: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture if size == picture.size else picture.resize(size, Image.Resampling.BILINEAR)


def without_giveaways(writing: str) -> str:
    checked_text(writing)
    return _GIVEAWAY.sub(" ", unmarked(writing))


def silence_onnx_runtime() -> None:
    """Turn its usage reporting off. It sends a first report as it is imported, which only this variable prevents."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def stock_networks() -> dict[str, Path]:
    settings = _engines(None)[1].cfg
    folder, chosen = Path(settings.Global.model_root_dir), {kind: settings[kind] for kind in NETWORKS}
    return {
        kind: folder / f"{one.ocr_version.value}_{kind.lower()}_{one.model_type.value}.onnx"
        for kind, one in chosen.items()
    }


@lru_cache(2)
def _engines(networks: Path | None) -> tuple[Any, Any, LineShape]:
    """One finds lines, and one reads them in this shape. Each loads on first use, and any thread may call it."""
    silence_onnx_runtime()
    try:  # inside `try`, transformers does not demand these of checkpoints that read no writing
        import onnxruntime  # noqa: F401
        from rapidocr import RapidOCR
    except ImportError as error:
        raise InputError(
            f"Reading a picture's writing needs `pip install rapidocr onnxruntime` ({first_line(error)})."
        ) from None
    square = EXPORTED_LINE if networks else STOCK_LINE
    settings = {
        "Global.log_level": "error",
        "Global.use_cls": False,  # it only turns upside-down lines over
        "Global.use_preprocess_img": False,
        "Global.use_vertical_padding": False,
        "Det.mean": 0.5,  # the default for each colour, which as one number is applied several times faster
        "Det.std": 0.5,
        "Det.limit_type": "max",
        "Det.limit_side_len": MAX_SIDE,
        "Rec.rec_img_shape": [3, square.height, PADDED_WIDTH],
        "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
    }
    settings |= {f"{kind}.model_path": str(networks / name) for kind, name in NETWORKS.items()} if networks else {}
    return RapidOCR(params=settings | {"Global.use_rec": False}), RapidOCR(params=settings), square
