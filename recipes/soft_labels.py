"""Training on a post's share of votes in place of its label, for the rows of a corpus that have a `dissent`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from modeling_filmsarc.text import MARK
from modeling_filmsarc.training.batches import Collator, Row
from modeling_filmsarc.training.trainer import FilmSarcTrainer


@dataclass
class DissentCollator(Collator):
    dissents: dict[str, float] = field(default_factory=dict)  # by the post's id

    def __call__(self, posts: list[Row]) -> dict[str, Any]:
        """A post to which training has added the author's mark is sarcastic, whatever its votes were."""
        dissents = [
            0.0 if post["text"].endswith(MARK) else self.dissents.get(post.get("id", ""), 0.0) for post in posts
        ]
        return super().__call__(posts) | {"dissents": torch.tensor(dissents)}


class SoftLabelTrainer(FilmSarcTrainer):
    def __init__(self, tables: Sequence[str], *args: Any, **kwargs: Any) -> None:
        rows = (json.loads(line) for table in tables for line in Path(table).read_bytes().splitlines())
        dissents = {row["id"]: row["dissent"] for row in rows if row.get("dissent")}
        super().__init__(*args, data_collator=DissentCollator(kwargs["processing_class"], None, dissents), **kwargs)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The cross-entropy with a share is that with the label, plus the logit times their difference."""
        differences = inputs.pop("dissents") * (2 * inputs["labels"] - 1)
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        loss = loss + (differences * outputs.logits[:, 1]).mean()
        return (loss, outputs) if return_outputs else loss
