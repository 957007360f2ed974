"""Training on a post's share of votes in place of its label, for the rows of a corpus that have a `dissent`."""

from dataclasses import dataclass, field
from typing import Any

import torch

from modeling_filmsarc.data.named import NAMED
from modeling_filmsarc.data.posts import local_path
from modeling_filmsarc.text import MARK
from modeling_filmsarc.training.arguments import DataArguments
from modeling_filmsarc.training.batches import Collator, Row
from modeling_filmsarc.training.trainer import FilmSarcTrainer

Dissents = dict[tuple[str, str], float]  # by the post's dataset and id


def read_dissents(data: DataArguments) -> Dissents:
    dissents: Dissents = {}
    for table in (name for name in data.dataset if name not in NAMED and local_path(name)):
        for source in data.opener(False).open(table):
            if (own := source.field("id")) and (dissent := source.field("dissent")):
                dissents |= {(table, str(own(row))): float(dissent(row) or 0) for _, row in source.rows()}
    return dissents


@dataclass
class DissentCollator(Collator):
    dissents: Dissents = field(default_factory=dict)

    def __call__(self, posts: list[Row]) -> dict[str, Any]:
        """A post to which training has added the author's mark is sarcastic, whatever its votes were."""
        dissents = [
            0.0 if post["text"].endswith(MARK) else self.dissents.get((post["dataset"], post["id"]), 0.0)
            for post in posts
        ]
        return super().__call__(posts) | {"dissents": torch.tensor(dissents)}


class SoftLabelTrainer(FilmSarcTrainer):
    def __init__(self, dissents: Dissents, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, data_collator=DissentCollator(kwargs["processing_class"], None, dissents), **kwargs)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The cross-entropy with a share is that with the label, plus the logit times their difference."""
        differences = inputs.pop("dissents") * (2 * inputs["labels"] - 1)
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        loss = loss + (differences * outputs.logits[:, 1]).mean()
        return (loss, outputs) if return_outputs else loss
