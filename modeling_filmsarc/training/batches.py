"""Sampling, augmenting and collating the posts of each batch.

The order and each post's augmentation follow from the seed and the epoch alone. So all processes agree on the order,
and a resumed run sees just what an unbroken one would have seen.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import datasets
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler
from transformers.trainer_pt_utils import get_length_grouped_indices

from ..post import has_image
from ..processing_filmsarc import FilmSarcProcessor, to_tensors
from ..sarcasm_tags import SARCASM_TAG
from ..switches import ScoringConfig
from .arguments import FilmSarcTrainingArguments
from .features import FeatureCache

BIAS_KEY = "filmsarc_dataset_bias"  # in a row, what training adds to the post's logit
MAX_BIAS = 1.0  # with more, a dataset of nearly one label would be explained by its bias, and teach nothing
Row = dict[str, Any]  # a raw post
Rows: TypeAlias = Sequence[Row] | datasets.Dataset


def to_rows(posts: Any) -> list[Row]:
    """Return copies of the posts. Images stay undecoded, since the processor decodes them alike on every route."""
    if isinstance(posts, datasets.Dataset):
        if isinstance(posts.features.get("image"), datasets.Image):
            posts = posts.cast_column("image", datasets.Image(decode=False))
        return list(posts.with_format(None) if not posts.format["type"] else posts)
    return [dict(posts[index]) for index in range(len(posts))]


@dataclass
class EpochSampler(Sampler[int]):
    """Yields `epoch * size + index`. With `lengths`, which gives an epoch's, a batch holds posts of similar length."""

    size: int
    seed: int
    batch_size: int
    lengths: Callable[[int], Sequence[int]] | None
    shuffle: bool
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(self.seed * 10_007 + self.epoch)
        if self.lengths is None:
            order = torch.randperm(self.size, generator=generator) if self.shuffle else torch.arange(self.size)
        else:
            order = torch.tensor(
                get_length_grouped_indices(self.lengths(self.epoch), self.batch_size, generator=generator)
            )
            # These run from long to short, and length says something about the label, so shuffle the full batches.
            batches = order[: self.size - self.size % self.batch_size].view(-1, self.batch_size)
            order[: batches.numel()] = batches[torch.randperm(len(batches), generator=generator)].flatten()
        return iter((order + self.epoch * self.size).tolist())


class AugmentedPosts(Dataset[Row]):
    """Answers `EpochSampler`'s indices with each post in the form that it has in that epoch.

    Each dataset has its own prevalence and its own kind of post. A model that met images in only one of them would
    take having an image for a sign of sarcasm. docs/model.md describes each change.
    """

    def __init__(self, rows: list[Row], config: ScoringConfig, args: FilmSarcTrainingArguments, seed: int) -> None:
        self.rows, self.seed = rows, seed
        self.augment, self.as_writing, self.add_tags = args.augment, args.as_writing, args.add_marks
        self.image_dropout = config.picture_dropout if config.reads_only_words else 0  # FiLM hides its own images
        labels_by_text, rows_by_dataset = defaultdict(set), defaultdict(list)
        for row in rows:
            labels_by_text[_text_key(row)].add(row["label"] > 0.5)
            rows_by_dataset[row.get("dataset")].append(row)
        # A text that stands under both labels is decided by its image or its context, which it must keep.
        self.ambiguous_texts = {text for text, labels in labels_by_text.items() if len(labels) > 1} | {""}
        self.image_words = [row["attributes"] for row in rows if row.get("attributes")] or [[]]
        self.screenshot_words = [row.get("attributes") for row in rows if row.get("writing")] or [[]]
        dropout = args.context_dropout
        self.context_rates = {name: _context_rates(some, dropout) for name, some in rows_by_dataset.items()}
        self.biases = {name: _dataset_bias(some) for name, some in rows_by_dataset.items() if args.dataset_bias}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        row, seed = dict(self.rows[index % len(self)]), (self.seed << 40) + index
        rng, dataset = random.Random(seed), row.get("dataset")
        if _text_key(row) not in self.ambiguous_texts:
            row |= self._change_form(row, rng)
            if row.get("context") and rng.random() >= self.context_rates[dataset][int(row["label"] > 0.5)]:
                row["context"] = ""
        if rng.random() < self.add_tags:
            row |= {"text": f"{row['text']} {SARCASM_TAG}", "label": 1}
        if self.biases:
            row[BIAS_KEY] = self.biases[dataset]
        if self.augment:
            row["augment_seed"] = seed
        return row

    def lengths(self, processor: FilmSarcProcessor, num_workers: int, epoch: int) -> list[int]:
        """Count each post's tokens in this epoch. A GPU waits meanwhile, so the loader's workers share the work."""
        loader = DataLoader(
            self,
            batch_size=256,
            sampler=range(epoch * len(self), (epoch + 1) * len(self)),
            num_workers=num_workers,
            collate_fn=partial(_count_tokens, processor),
            generator=torch.Generator(),  # or it would draw from the generator that dropout uses
        )
        return list(chain.from_iterable(loader))

    def _change_form(self, row: Row, rng: random.Random) -> Row:
        draw = rng.random()
        if has_image(row) or row.get("context"):
            return {}
        if row.get("attributes") or row.get("writing"):
            if draw < self.image_dropout:
                return {"attributes": [], "writing": ""}
            return {"writing": ""} if draw < 1.5 * self.image_dropout else {}
        if draw < self.as_writing:
            attributes = rng.choice(self.screenshot_words) if rng.random() < 0.75 else []
            return {"text": "", "writing": row["text"], "attributes": attributes}
        return {"attributes": rng.choice(self.image_words)} if draw < 1.5 * self.as_writing else {}


@dataclass
class PostCollator:
    processor: FilmSarcProcessor
    cache: FeatureCache | None = None  # its features then replace the pixels

    def __call__(self, rows: list[Row]) -> dict[str, Any]:
        batch: dict[str, Any]
        if self.cache:
            batch = self.processor.encode_row_words(rows) | to_tensors(self.processor.column_arrays(rows))
            with_image = [index for index, row in enumerate(rows) if has_image(row)]
            caption_ids = batch["agreement_ids"][with_image] if "agreement_ids" in batch else None
            batch["frozen"] = self.cache.read([rows[index]["image"] for index in with_image], caption_ids)
        else:
            batch = self.processor.encode_rows(rows)
        if rows[0].get("label") is not None:
            batch["labels"] = torch.tensor([float(row["label"]) for row in rows])
        if BIAS_KEY in rows[0]:
            batch["biases"] = torch.tensor([row[BIAS_KEY] for row in rows])
        return batch


def _count_tokens(processor: FilmSarcProcessor, rows: list[Row]) -> list[int]:
    inputs = processor.encode_row_words(rows)
    masks = [inputs[name] for name in ("attention_mask", "attribute_mask", "writing_mask") if name in inputs]
    return torch.cat(masks, dim=1).sum(dim=1).tolist()


def _text_key(row: Row) -> str:
    return (row.get("text") or "").rstrip(".!")


def _context_rates(rows: list[Row], dropout: float) -> list[float]:
    """For each label, return the fraction of its contexts to keep, so that both labels have one equally often."""
    rates = []
    for is_sarcastic in (False, True):
        has_context = [bool(row.get("context")) for row in rows if (row["label"] > 0.5) == is_sarcastic]
        rates.append(float(np.mean(has_context or [True])))
    return [(1 - dropout) * min(rates) / rate if rate else 0 for rate in rates]


def _dataset_bias(rows: list[Row]) -> float:
    """Return the logit of the prevalence. Added in training, it leaves nothing to gain by recognizing the dataset."""
    sarcastic = sum(row["label"] for row in rows)
    return float(np.clip(np.log((sarcastic + 1) / (len(rows) - sarcastic + 1)), -MAX_BIAS, MAX_BIAS))
