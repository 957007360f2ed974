"""Running any checkpoint in PyTorch, or its export in ONNX Runtime, on the processor's tensors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from ..errors import InputError
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor, tensors
from .checkpoints import ONNX_FILE, Checkpoint
from .engine import Answer, RawPost
from .fast_paths import fold_batch_norms, to_bfloat16
from .hardware import native_bfloat16, usable_device
from .onnx_model import OnnxModel

logger = logging.getLogger(__name__)


@dataclass
class TorchEngine:
    model: FilmSarcModel | OnnxModel
    processor: FilmSarcProcessor
    tagger_words: list[str]
    device: torch.device
    batch_size: int = 32
    precision: str = "float32"

    @classmethod
    def of(cls, checkpoint: Checkpoint, device: str | None, batch_size: int, precision: str | None) -> Self:
        words = checkpoint.traits.tagger_words
        if checkpoint.is_onnx:
            if precision or device not in (None, "cpu"):
                raise InputError(
                    f"An ONNX export runs on the CPU as it was written: leave out --{precision or 'device'}."
                )
            graph = OnnxModel(checkpoint.folder / ONNX_FILE)
            return cls(graph, checkpoint.processor(), words, torch.device("cpu"), batch_size, "onnx")
        where, (model, processor) = usable_device(device), checkpoint.load()
        fold_batch_norms(torch.nn.Module.to(model, where))
        if precision == "bf16":
            if not native_bfloat16(use_cpu=where.type == "cpu"):
                logger.warning("This hardware has no bfloat16 of its own, so --bf16 will probably be slower.")
            to_bfloat16(model)
        return cls(model, processor, words, where, batch_size, precision or "float32")

    def answers(self, posts: Sequence[RawPost]) -> list[Answer | str]:
        order = sorted(range(len(posts)), key=lambda row: len(posts[row]["text"] + (posts[row].get("writing") or "")))
        found: dict[int, Answer | str] = {}
        for start in range(0, len(order), self.batch_size):
            rows = order[start : start + self.batch_size]
            found |= zip(rows, self._batch([posts[row] for row in rows]), strict=True)
        return [found[row] for row in range(len(posts))]

    def _batch(self, posts: list[RawPost]) -> list[Answer | str]:
        """Only when a batch fails are its posts tried one by one."""
        try:
            arrays, completed = self.processor.prepare(posts)
        except InputError as error:
            return [str(error)] if len(posts) == 1 else [self._batch([post])[0] for post in posts]
        with torch.inference_mode():
            output = self.model(**{name: one.to(self.device) for name, one in tensors(arrays).items()})
        answers: list[Answer | str] = []
        for row, (post, score) in enumerate(zip(completed, output[0].softmax(dim=1)[:, 1].tolist(), strict=True)):
            tags = output.tags[row].tolist() if output.tags is not None and post["image"] else []
            answers.append(Answer(score, post["attributes"] or [self.tagger_words[n] for n in tags], post["writing"]))
        return answers
