"""Scoring many posts, of which some may be faulty."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.checking import without_problems
from ..data.pictures import Fetcher
from ..data.post import Post
from ..errors import InputError
from ..modeling_filmsarc import NEEDS_ATTRIBUTES, FilmSarcModel
from .checkpoints import ONNX_FILE, Checkpoint
from .fast_paths import fold_batch_norms, to_bfloat16
from .hardware import native_bfloat16, usable_device
from .onnx_model import OnnxModel

logger = logging.getLogger(__name__)

T = TypeVar("T")

BATCHES_AT_ONCE = 8  # read together, to fetch their pictures in parallel and to batch like lengths


class Scorer:
    def __init__(
        self, checkpoint: Checkpoint, device: str | None = None, batch_size: int = 32, bf16: bool = False
    ) -> None:
        self.config, self.batch_size, self.fetcher = checkpoint.config, batch_size, Fetcher()
        self.name = checkpoint.name
        self.model: FilmSarcModel | OnnxModel
        checkpoint.repeat_cautions()
        if checkpoint.is_onnx:
            if bf16 or device not in (None, "cpu"):
                raise InputError("An ONNX export runs on the CPU as it was written: leave out --bf16 and --device.")
            self.device, self.processor = torch.device("cpu"), checkpoint.processor()
            self.model = OnnxModel(checkpoint.folder / ONNX_FILE)
            return
        self.device = usable_device(device)
        self.model, self.processor = checkpoint.load()
        fold_batch_norms(torch.nn.Module.to(self.model, self.device))
        if bf16:
            if not native_bfloat16(use_cpu=self.device.type == "cpu"):
                logger.warning("This hardware has no bfloat16 of its own, so --bf16 will probably be slower.")
            to_bfloat16(self.model)

    def chunks(self, items: Iterable[T]) -> Iterator[list[T]]:
        """Pieces of the size that `score` is best given."""
        items = iter(items)
        while chunk := list(islice(items, self.batch_size * BATCHES_AT_ONCE)):
            yield chunk

    def score(self, posts: list[Post]) -> list[float | None]:
        """Each post's probability of sarcasm. One that cannot be scored gets None, and its `problem` says why."""
        with TemporaryDirectory(prefix="filmsarc-") as folder:
            if self.config.reads_pictures:
                self.fetcher.localize(posts, Path(folder))
            return self._score(posts)

    def _score(self, posts: list[Post]) -> list[float | None]:
        for post in posts:
            if self.config.needs_attributes and not post.attributes:
                post.problem = post.problem or NEEDS_ATTRIBUTES
        order = sorted(range(len(posts)), key=lambda index: len(posts[index].text + (posts[index].writing or "")))
        scores: dict[int, float] = {}
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            if (inputs := self._encode([posts[index] for index in batch])) is not None:
                with torch.inference_mode():
                    logits = self.model(**{name: one.to(self.device) for name, one in inputs.items()})[0]
                probabilities = logits.softmax(dim=1)[:, 1].tolist()
                scores |= zip((index for index in batch if not posts[index].problem), probabilities, strict=True)
        for post in (posts[index] for index in scores):
            if self.processor.cuts(post.text):
                post.notes.append(f"only the first {self.processor.max_tokens} tokens of the text were read")
        return [scores.get(index) for index in range(len(posts))]

    def score_all(self, posts: list[Post], title: str = "Scoring") -> list[float]:
        """For posts that have been checked. One that fails after all, as when its picture has gone, is an error."""
        scores: list[float] = []
        for chunk in self.chunks(tqdm(posts, title, unit=" posts", leave=False, disable=None)):
            scores += [score for score in self.score(chunk) if score is not None]
        without_problems(posts, skip_bad_rows=False)
        return scores

    def _encode(self, posts: list[Post]) -> dict[str, Tensor] | None:
        """The tensors of those posts that can be read. Only when a batch fails are its posts tried one by one."""
        if not (posts := [post for post in posts if not post.problem]):
            return None
        try:
            return self.processor.encode([vars(post) for post in posts])
        except InputError as error:
            if len(posts) == 1:
                posts[0].problem = str(error)
                return None
            for post in posts:
                self._encode([post])
            if not any(post.problem for post in posts):
                raise
            return self._encode(posts)
