"""Reading what is written in a picture, with RapidOCR. Its models come inside its wheel."""

import os
import re
from functools import cache
from typing import Any

import torch
from PIL import Image

from .errors import InputError, first_line
from .text import check_text, unmarked

MAX_SIDE = 1024  # a larger picture is shrunk to this
# Meme accounts' watermarks. In the benchmark's training split, they are only ever in sarcastic posts.
_GIVEAWAY = re.compile(r"(?<!\S)\S*sarcas\S*", re.IGNORECASE)


def read_writing(picture: Image.Image) -> str:
    """Its lines from top to bottom, joined by spaces. Empty if it has none."""
    scale = min(1, MAX_SIDE / max(picture.size))
    small = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    # RapidOCR enlarges a picture until its short side is long enough, which for a thin strip takes gigabytes.
    sheet = Image.new(
        "RGB", (max(small.width, small.height // 2, 32), max(small.height, small.width // 2, 32)), "white"
    )
    sheet.paste(small)
    return " ".join(_engine()(sheet).txts or ())


def without_giveaways(writing: str) -> str:
    check_text(writing)
    return _GIVEAWAY.sub(" ", unmarked(writing))


def silence_onnx_runtime() -> None:
    """Turn its usage reporting off. It sends a first report as it is imported, which only this variable prevents."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@cache
def _engine() -> Any:
    silence_onnx_runtime()
    try:  # inside `try`, transformers does not demand these of checkpoints that read no writing
        import onnxruntime  # noqa: F401
        from rapidocr import RapidOCR
    except ImportError as error:
        raise InputError(
            f"Reading a picture's writing needs `pip install rapidocr onnxruntime` ({first_line(error)})."
        ) from None
    settings = {
        "Global.log_level": "error",
        "Global.use_cls": False,  # it only turns upside-down lines over
        "Det.limit_side_len": 480,  # the short side that a small picture is enlarged to
        "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
    }
    return RapidOCR(params=settings)
