"""The baseline of `starter.py`: the starter's backbones and OCR, used as their own manuals show.

It is run as `stock.py TEXT_MODEL VISION_MODEL TABLE BATCH_SIZE`. Its classifier is untrained, which does not change its
time.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel, pipeline


def writing_in(paths: list[str], vision_model: str, device: torch.device) -> Iterator[str]:
    from rapidocr import RapidOCR

    tower = torch.nn.Module.to(SiglipVisionModel.from_pretrained(vision_model), device)
    prepare = AutoImageProcessor.from_pretrained(vision_model)
    read: Any = RapidOCR()
    for start in range(0, len(paths), 8):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
        with torch.inference_mode():
            tower(**prepare(images, return_tensors="pt").to(device)).pooler_output.tolist()
        yield from (" ".join(read(image).txts or ()) for image in images)


def main(text_model: str, vision_model: str, table: str, batch_size: str) -> None:
    classify = pipeline("text-classification", model=text_model, dtype=torch.float32)
    with open(table, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    texts, paths = [row["text"] for row in rows], [row["image"] for row in rows if row["image"]]
    for row, writing in enumerate(writing_in(paths, vision_model, classify.device) if paths else ()):
        texts[row] += " " + " ".join(writing.split()[:48])
    answers = classify(texts, batch_size=int(batch_size), truncation=True)
    with Path(table).with_suffix(".scored.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(answer.values() for answer in answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
