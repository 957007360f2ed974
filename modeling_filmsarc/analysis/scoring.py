"""Scoring many posts, of which some may be faulty."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm.auto import tqdm

from ..checkpoints import ONNX_FILE, is_onnx, load_checkpoint, load_config, load_processor
from ..data.pictures import Fetcher
from ..data.post import Post
from ..data.posts import usable
from ..errors import InputError, first_line
from ..flags import Parser, count, probability
from ..modeling_filmsarc import NEEDS_ATTRIBUTES
from ..training.hardware import has_accelerator, keep_freed_memory, native_bfloat16
from .inference import fold_batch_norms, to_bfloat16
from .onnx_model import OnnxModel

logger = logging.getLogger(__name__)

T = TypeVar("T")

BATCHES_AT_ONCE = 8  # read together, to fetch their pictures in parallel and to batch like lengths


def add_scoring_flags(parser: Parser) -> None:
    parser.add_argument("--batch_size", type=count, default=32, help="Posts in a batch. Scores do not depend on it.")
    parser.add_argument("--device", help="Such as cpu, cuda or cuda:1. By default, an accelerator if there is one.")
    parser.add_argument("--bf16", action="store_true", help="Score in bfloat16: faster where the hardware has it.")


def add_threshold_flag(parser: Parser) -> None:
    text = "The probability from which a post is called sarcastic. By default, the checkpoint's."
    parser.add_argument("--threshold", type=probability, help=text)


def usable_device(name: str | None) -> torch.device:
    try:
        default = torch.accelerator.current_accelerator() if has_accelerator() else "cpu"
        return torch.zeros(1, device=name or default).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use --device {name}: {first_line(error)}") from None


class Scorer:
    def __init__(self, checkpoint: str, device: str | None, batch_size: int, bf16: bool = False) -> None:
        self.batch_size, self.fetcher = batch_size, Fetcher()
        self.model: Any
        if is_onnx(checkpoint):
            if bf16 or device not in (None, "cpu"):
                raise InputError("An ONNX export runs on the CPU as it was written: leave out --bf16 and --device.")
            self.device, config = torch.device("cpu"), load_config(checkpoint)
            self.model, self.processor = (
                OnnxModel(Path(checkpoint, ONNX_FILE), config),
                load_processor(checkpoint, config),
            )
            return
        self.device = usable_device(device)
        self.model, self.processor = load_checkpoint(checkpoint)
        fold_batch_norms(self.model.to(self.device))
        if bf16:
            if not native_bfloat16(use_cpu=self.device.type == "cpu"):
                logger.warning("This hardware has no bfloat16 of its own, so --bf16 will probably be slower.")
            to_bfloat16(self.model)
        if self.device.type == "cpu":
            keep_freed_memory()

    def chunks(self, items: Iterable[T]) -> Iterator[list[T]]:
        """Pieces of the size that `score` is best given."""
        items = iter(items)
        while chunk := list(islice(items, self.batch_size * BATCHES_AT_ONCE)):
            yield chunk

    def score(self, posts: list[Post]) -> list[float | None]:
        """Each post's probability of sarcasm. One that cannot be scored gets None, and its `problem` says why."""
        if self.model.config.uses("film"):
            self.fetcher.localize(posts)
        for post in posts:
            if self.model.config.needs_attributes and not post.attributes:
                post.problem = post.problem or NEEDS_ATTRIBUTES
        order = sorted(range(len(posts)), key=lambda index: len(posts[index].text))
        scores: dict[int, float] = {}
        for start in range(0, len(order), self.batch_size):
            batch = order[start : start + self.batch_size]
            if (inputs := self._encode([posts[index] for index in batch])) is not None:
                with torch.inference_mode():
                    probabilities = self.model(**inputs.to(self.device)).logits.softmax(dim=1)[:, 1].tolist()
                scores |= zip((index for index in batch if not posts[index].problem), probabilities, strict=True)
        return [scores.get(index) for index in range(len(posts))]

    def score_all(self, posts: list[Post], title: str = "Scoring") -> list[float]:
        """For posts that have been checked. One that fails after all, as when its picture has gone, is an error."""
        scores: list[Any] = []
        for chunk in self.chunks(tqdm(posts, title, unit=" posts", leave=False)):
            scores += self.score(chunk)
        usable(posts, photos=False, skip_bad_rows=False)
        return scores

    def _encode(self, posts: list[Post]) -> Any:
        """The tensors of those posts that can be read. Only when a batch fails are its posts tried one by one."""
        if not (posts := [post for post in posts if not post.problem]):
            return None
        try:
            return self.processor([p.text for p in posts], [p.image for p in posts], [p.attributes for p in posts])
        except InputError as error:
            if len(posts) == 1:
                posts[0].problem = str(error)
                return None
            for post in posts:
                self._encode([post])
            if not any(post.problem for post in posts):
                raise
            return self._encode(posts)
