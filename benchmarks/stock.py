"""The baseline of `starter.py`: the starter's backbones and OCR, used as their own manuals show.

Its classifier is untrained, which does not change its time.
"""

import csv
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel, pipeline


def scorer(text_model: str, vision_model: str) -> Callable[[Path, int], None]:
    """A function that scores a table at a batch size."""
    classify = pipeline("text-classification", model=text_model, dtype=torch.float32)

    @cache
    def picture_parts() -> tuple[Any, Any, Any]:
        from rapidocr import RapidOCR

        tower = torch.nn.Module.to(SiglipVisionModel.from_pretrained(vision_model), classify.device)
        return AutoImageProcessor.from_pretrained(vision_model), tower, RapidOCR()

    @torch.inference_mode()
    def writing_in(paths: list[str]) -> list[str]:
        prepare, tower, read = picture_parts()
        pictures = [Image.open(path).convert("RGB") for path in paths]
        tower(**prepare(pictures, return_tensors="pt").to(classify.device)).pooler_output.tolist()
        return [" ".join(read(picture).txts or ()) for picture in pictures]

    def score(table: Path, batch_size: int) -> None:
        with table.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        texts, paths = [row["text"] for row in rows], [row["image"] for row in rows if row["image"]]
        batches = (writing_in(paths[start : start + 8]) for start in range(0, len(paths), 8))
        for row, writing in enumerate(one for batch in batches for one in batch):
            texts[row] += " " + " ".join(writing.split()[:48])
        with table.with_suffix(".stock.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(one.values() for one in classify(texts, batch_size=batch_size, truncation=True))

    return score
