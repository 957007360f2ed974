"""Reading the text in an image with RapidOCR, whose networks come inside its wheel."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from .errors import Code, Note, require
from .images import ALPHA_KEY, rescale

OCR_VERSION = 5  # goes up when the same image gives other words
NETWORK_FILES = {"Det": "finder.onnx", "Rec": "reader.onnx"}  # the detector and the recognizer of an int8 export
# The height and width at which a square piece of a line is recognized. The cost follows the area.
DEFAULT_LINE_SHAPE, INT8_LINE_SHAPE = (48, 36), (32, 41)

MAX_SIDE = 1536
DETECTION_AREA = 448 * 448  # lines are detected in a copy of this many pixels, and recognized in the original
SMALL_PRINT, ZOOM = 15, 1.6  # if most lines are lower than this many pixels, detect again in a larger copy
MIN_LINE_WIDTH, PADDED_LINE_WIDTH = 24, 48
MIN_SCORE, SURE_SCORE = 0.5, 0.85
LONG_LINE = 4  # times as wide as high, which an icon is not
MIN_SCREEN_HEIGHT, MAX_SCREENS = 1024, 16  # a screen is twice as high as it is wide
MAX_BLOCK_GAP = 2.5  # between two lines of a block, in line heights

ILLEGIBLE = Note(Code.ILLEGIBLE, "Much of the text in the image is too small, or in an alphabet that OCR cannot read.")
TOO_TALL = Note(Code.TRUNCATED, f"The image is very tall, so OCR read only its first {MAX_SCREENS} screens.")
_LOADING = Lock()


class Line(NamedTuple):
    text: str
    score: float
    aspect_ratio: float

    @property
    def is_text(self) -> bool:
        """Whether the line is confident enough to keep. A lone letter must be ASCII, since icons look like others."""
        letters = "".join(filter(str.isalnum, self.text))
        if len(letters) > 1:
            return self.score >= MIN_SCORE
        return letters.isascii() and self.score >= SURE_SCORE

    @property
    def is_legible(self) -> bool:
        return self.score >= SURE_SCORE and len(self.text) >= self.aspect_ratio / 2


def run_ocr(
    frames: Iterable[Image.Image], is_enough: Callable[[str], bool] = lambda _: False, networks: Path | None = None
) -> tuple[str, list[Note]]:
    """Read an image block by block, on one core, until `is_enough` accepts the text so far.

    Args:
        frames: The image, and any later frames of an animation. Those add only their new lines.
        is_enough: Stops the reading early.
        networks: A folder with `NETWORK_FILES`, to run instead of RapidOCR's own networks.
    """
    with _LOADING:
        reader = load_reader(networks)
    lines: list[Line] = []
    text, notes = "", []
    for frame in frames:
        earlier = {line.text.casefold() for line in lines}
        notes += [TOO_TALL] if len(_screen_edges(frame)) - 1 > MAX_SCREENS else []
        for line in reader.read(_with_grey_background(frame)):
            if is_enough(text):
                break
            if line.text.casefold() not in earlier:
                lines.append(line)
                text = " ".join([*text.split(), *line.text.split()]) if line.is_text else text
    long_lines = [line for line in lines if line.aspect_ratio >= LONG_LINE]
    if sum(not line.is_legible for line in long_lines) > len(long_lines) / 2:
        notes.append(ILLEGIBLE)
    return text, notes


class OcrReader:
    """RapidOCR's detector and recognizer. Any thread may call them."""

    def __init__(self, networks: Path | None) -> None:
        disable_onnx_telemetry()
        require("onnxruntime", "OCR")
        rapidocr = require("rapidocr", "OCR")
        self.line_height, self.line_width = INT8_LINE_SHAPE if networks else DEFAULT_LINE_SHAPE
        settings = {
            "Global.log_level": "error",
            "Global.use_cls": False,  # `_find_rotation` turns the whole page, which also keeps the order of its lines
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.mean": 0.5,  # the default for each channel. One number is applied several times faster.
            "Det.std": 0.5,
            "Det.limit_type": "max",
            "Det.limit_side_len": MAX_SIDE,
            "Rec.rec_img_shape": [3, self.line_height, PADDED_LINE_WIDTH],
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        }
        if networks:
            settings |= {f"{kind}.model_path": str(networks / name) for kind, name in NETWORK_FILES.items()}
        self.detector = rapidocr.RapidOCR(params=settings | {"Global.use_rec": False})
        self.recognizer = rapidocr.RapidOCR(params=settings)

    def read(self, image: Image.Image, may_rotate: bool = True) -> Iterator[Line]:
        """Yield the lines in reading order. A tall image is read one screen at a time, since shrinking blurs it."""
        edges = _screen_edges(image)
        overlap = max(2 * image.width, MIN_SCREEN_HEIGHT) // 12
        for start, end in islice(pairwise(edges), MAX_SCREENS):
            top, bottom = max(0, start - overlap), min(image.height, end + overlap)
            screen = image if len(edges) == 2 else image.crop((0, top, image.width, bottom))
            screen = rescale(screen, min(1, MAX_SIDE / max(screen.size)))
            boxes = self._detect(screen)
            # A line belongs to the screen that holds its centre.
            centres = top + boxes[:, :, 1].mean(axis=1) * (bottom - top) / screen.height
            boxes = boxes[(start <= centres) & (centres < end)]
            if not len(boxes):
                continue
            pixels = np.asarray(screen)
            sides = np.ptp(boxes, axis=1)  # (lines, 2): the width and the height
            longest = sides.max(axis=1).argmax()
            longest_crop = self._crop(pixels, boxes[longest])
            longest_line = self._recognize(longest_crop)
            if may_rotate and (angle := self._find_rotation(sides, longest_crop, longest_line)):
                yield from self.read(image.rotate(angle, expand=True), may_rotate=False)
                return
            may_rotate = False
            for index in reading_order(boxes):
                yield longest_line if index == longest else self._recognize(self._crop(pixels, boxes[index]))

    def _find_rotation(self, sides: np.ndarray, crop: Image.Image, line: Line) -> int:
        """Return the angle that makes the page upright, judged by its longest line. A sure line costs nothing."""
        widths, heights = sides.T
        # RapidOCR has turned the crop of a vertical line by 90 degrees.
        is_vertical = heights[heights > 2 * widths].sum() > 2 * widths[heights <= 2 * widths].sum()
        if line.aspect_ratio < 2:
            return 0
        if line.score > 0.95:
            return 90 * int(is_vertical)
        flipped = self._recognize(crop.rotate(180))
        is_flipped = flipped.is_legible and flipped.score > line.score + 0.05
        return 90 * int(is_vertical) + 180 * is_flipped

    def _detect(self, image: Image.Image) -> np.ndarray:
        """Return the four corners of each line: (lines, 4, 2)."""
        scale = min((DETECTION_AREA / image.width / image.height) ** 0.5, MAX_SIDE / max(image.size))
        boxes = self._detect_at_scale(image, scale)
        heights = np.linalg.norm(boxes[:, 0] - boxes[:, 3], axis=1)
        if len(boxes) and scale < 0.9 and np.median(heights) * scale < SMALL_PRINT:
            return self._detect_at_scale(image, min(1, ZOOM * scale))
        return boxes

    def _detect_at_scale(self, image: Image.Image, scale: float) -> np.ndarray:
        small = rescale(image, scale)
        canvas = Image.new("RGB", (max(small.width, 96), max(small.height, 96)), "white")  # a thin strip needs room
        canvas.paste(small)
        boxes = self.detector(canvas).boxes
        if boxes is None:
            return np.zeros((0, 4, 2))
        return (boxes * np.divide(image.size, small.size)).astype(np.float32)

    def _crop(self, pixels: np.ndarray, box: np.ndarray) -> Image.Image:
        return Image.fromarray(self.recognizer.crop_text_regions(pixels, box[None])[0])

    def _recognize(self, crop: Image.Image) -> Line:
        aspect_ratio = crop.width / crop.height
        size = max(MIN_LINE_WIDTH, round(self.line_width * aspect_ratio)), self.line_height
        bgr = np.asarray(crop.resize(size))[:, :, ::-1]
        result = self.recognizer.recognize_txt([bgr])
        return Line(result.txts[0], result.scores[0], aspect_ratio)


load_reader = lru_cache(2)(OcrReader)


def reading_order(boxes: np.ndarray) -> list[int]:
    """Order lines from top to bottom, but read blocks that stand side by side one after the other."""
    (left, top), (right, bottom) = boxes.min(axis=1).T, boxes.max(axis=1).T
    line_height = np.median(bottom - top)

    def split(lines: list[int], start: np.ndarray, end: np.ndarray, min_gap: float) -> list[list[int]]:
        groups: list[list[int]] = []
        for line in sorted(lines, key=start.__getitem__):
            if not groups or start[line] - end[groups[-1]].max() > min_gap:
                groups.append([])
            groups[-1].append(line)
        return groups

    def columns(lines: list[int]) -> list[list[int]]:
        return split(lines, left, right, line_height / 2)

    def order(lines: list[int]) -> list[int]:
        # A section grows from a row with lines side by side, for as long as a gutter runs through it.
        sections: list[list[int]] = []
        for row in split(lines, top, bottom, -line_height / 3):
            while sections and top[row].min() - bottom[sections[-1]].max() < MAX_BLOCK_GAP * line_height:
                has_columns = len(columns(row)) > 1 or len(columns(sections[-1])) > 1
                if not (has_columns and len(columns(sections[-1] + row)) > 1):
                    break
                row = sections.pop() + row
            sections.append(row)
        ordered = []
        for section in sections:
            blocks = columns(section)
            ordered += sorted(section) if len(blocks) == 1 else [line for block in blocks for line in order(block)]
        return ordered

    return order(list(range(len(boxes))))


def disable_onnx_telemetry() -> None:
    """Turn off ONNX Runtime's usage report. Call this before importing it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _screen_edges(image: Image.Image) -> np.ndarray:
    screens = image.height / max(2 * image.width, MIN_SCREEN_HEIGHT)
    count = 1 if screens <= 1.2 else int(np.ceil(screens))
    return np.linspace(0, image.height, count + 1).round()


def _with_grey_background(image: Image.Image) -> Image.Image:
    """Put grey behind a transparent image that has light parts, which white would hide."""
    alpha = image.info.get(ALPHA_KEY)
    if not alpha or alpha.size != image.size:
        return image
    is_light_and_opaque = (np.asarray(image.convert("L")) > 200) & (np.asarray(alpha) > 200)
    if not is_light_and_opaque.any():
        return image
    shade = alpha.point(lambda level: (255 - level) * 5 // 8)
    return ImageChops.subtract(image, shade.convert("RGB"))
