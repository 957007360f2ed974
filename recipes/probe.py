"""Starting a run from the best linear classifier of the frozen encoder (Kumar et al., 2022).

A random classifier turns the differences between posts into noise, and adapters can lower that loss by making every
post's vector the same. That is the likely reason why runs on XLM-R that start from one give every post one score.
"""

from itertools import islice
from typing import Any

import torch
from sklearn.linear_model import LogisticRegression
from transformers import TrainerCallback, TrainerControl, TrainerState

INVERSE_PENALTY = 1e-3  # scikit-learn's C, on standardized features


class StartFromProbe(TrainerCallback):
    """For a model without FiLM, whose first view is the text's. The other views start with zero weights."""

    def __init__(self, batches: int) -> None:
        self.batches = batches

    @torch.no_grad()
    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step:
            return
        model, loader = kwargs["model"], kwargs["train_dataloader"]
        width = model.view_sizes["cls"]
        loader.set_epoch(1)  # so that the first steps do not meet the same posts
        batches = []
        for batch in islice(loader, self.batches):
            biases = batch.pop("biases", torch.zeros(len(batch["labels"])))
            fusion = model(**batch, output_hidden_states=True).fusion
            batches.append((fusion[:, :width], batch["labels"] > 0.5, biases))
        vectors, labels, biases = map(torch.cat, zip(*batches, strict=True))
        mean, std = vectors.mean(dim=0), vectors.std(dim=0)
        probe = LogisticRegression(C=INVERSE_PENALTY).fit(((vectors - mean) / std).numpy(), labels.numpy())
        weight = torch.tensor(probe.coef_[0]).float() / std
        model.classifier.weight.zero_()[0, :width] = weight
        model.classifier.bias[0] = probe.intercept_.item() - weight @ mean - biases.mean()
