"""Which posts go into each batch, and how they become tensors.

The order and each picture's augmentation follow from the seed and the epoch alone. So all processes
agree on the order, and a resumed run sees just what the unbroken one would have seen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import datasets
import torch
from torch.utils.data import Dataset, Sampler
from transformers.trainer_pt_utils import get_length_grouped_indices

from ..processing_filmsarc import FilmSarcProcessor


def undecoded(posts: Any) -> Any:
    """Leave decoding to the processor, which reads pictures alike everywhere, and only those that it needs."""
    if isinstance(posts, datasets.Dataset) and isinstance(posts.features.get("image"), datasets.Image):
        return posts.cast_column("image", datasets.Image(decode=False))
    return posts


def column(posts: Any, name: str) -> list[Any]:
    if isinstance(posts, datasets.Dataset):
        return undecoded(posts)[name][:] if name in posts.column_names else [None] * len(posts)
    return [posts[index].get(name) for index in range(len(posts))]


class EpochSampler(Sampler[int]):
    """Yields `epoch * rows + row`, in batches of like length if `lengths` are given."""

    def __init__(self, rows: int, seed: int, batch_size: int, lengths: Sequence[int] | None, shuffle: bool) -> None:
        self.rows, self.seed, self.batch_size, self.lengths, self.shuffle = rows, seed, batch_size, lengths, shuffle
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed * 10_007 + self.epoch)
        if self.lengths is None:
            order = torch.randperm(self.rows, generator=generator) if self.shuffle else torch.arange(self.rows)
        else:
            order = torch.tensor(get_length_grouped_indices(self.lengths, self.batch_size, generator=generator))
            # These come from long to short, and length says something of the label: mix the full batches.
            full = order[: self.rows - self.rows % self.batch_size].view(-1, self.batch_size)
            order[: full.numel()] = full[torch.randperm(len(full), generator=generator)].flatten()
        return iter((order + self.epoch * self.rows).tolist())


@dataclass
class TrainingPosts(Dataset[dict[str, Any]]):
    """Answers `EpochSampler`'s indices, giving each post the seed of its augmentation in that epoch."""

    posts: Any
    seed: int | None

    def __len__(self) -> int:
        return len(self.posts)

    def __getitem__(self, index: int) -> dict[str, Any]:
        post = self.posts[index % len(self.posts)]
        return post if self.seed is None else {**post, "augment_seed": (self.seed << 40) + index}


@dataclass
class Collator:
    """Pictures are never optional here: in training and its tests, a missing one could give the label away."""

    processor: FilmSarcProcessor
    cache: Any = None  # a `FeatureCache`, which then stands in for the pixels

    def __call__(self, posts: list[dict[str, Any]]) -> dict[str, Any]:
        texts, images, attributes = ([post.get(key) for post in posts] for key in ("text", "image", "attributes"))
        batch: dict[str, Any] = self.processor.encode_words(texts, attributes)
        if self.cache:
            batch["frozen"] = self.cache.read(images, batch.pop("agreement_ids", None))
        elif "film" not in self.processor.without:
            pixels = [self.processor.encode_picture(post.get("image"), post.get("augment_seed")) for post in posts]
            batch["pixel_values"] = torch.stack(pixels)
        if "label" in posts[0]:
            batch["labels"] = torch.tensor([post["label"] for post in posts])
        return batch
