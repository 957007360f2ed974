"""Serving the page for a checkpoint on this machine."""

import tempfile
from pathlib import Path

from ..evaluation.explanation_figure import explanation_image
from ..inference.checkpoints import Checkpoint
from ..publishing.examples import write_examples
from ..publishing.record import read_record
from .page import build_page, launch


def serve_page(checkpoint: Checkpoint, device: str | None, examples: str | None, host: str, port: int | None) -> None:
    detect = checkpoint.detector(device)
    with tempfile.TemporaryDirectory() as folder:
        posts = write_examples(Path(folder), checkpoint.config, examples)
        posts = [{**post, "image": str(Path(folder, post["image"]))} if "image" in post else post for post in posts]
        page = build_page(detect, read_record(checkpoint).notices(detect.processor), posts, explanation_image)
        launch(page, server_name=host, server_port=port, share=False)
