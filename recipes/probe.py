"""Starting a run from the best linear classifier of the frozen encoder (Kumar et al., 2022).

A random classifier turns the differences between posts into noise, and adapters can lower that loss by making every
post's vector the same. That is the likely reason why runs on XLM-R that start from one give every post one score.
"""

from itertools import islice
from typing import Any

import torch
from sklearn.linear_model import LogisticRegression
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

FREEDOM = 1e-3  # scikit-learn's C, on standardised features


class StartFromProbe(TrainerCallback):
    """For a model without FiLM, whose first view is the text's. The other views start with no say."""

    def __init__(self, batches: int) -> None:
        self.batches = batches

    @torch.no_grad()
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **on: Any) -> None:
        if state.global_step:
            return
        model, loader, seen = on["model"], on["train_dataloader"], []
        width = model.view_sizes["cls"]
        loader.set_epoch(1)  # so that the first steps do not meet the same posts
        for batch in islice(loader, self.batches):
            batch.pop("dissents", None)  # the probe learns the labels
            biases = batch.pop("biases", torch.zeros(len(batch["labels"])))
            seen.append((model(**batch, output_hidden_states=True).fusion[:, :width], batch["labels"], biases))
        vectors, labels, biases = map(torch.cat, zip(*seen, strict=True))
        centre, spread = vectors.mean(dim=0), vectors.std(dim=0)
        fitted = LogisticRegression(C=FREEDOM).fit(((vectors - centre) / spread).numpy(), labels.numpy())
        weight = torch.tensor(fitted.coef_[0]).float() / spread
        model.classifier.weight.zero_()[0, :width] = weight
        model.classifier.bias[0] = fitted.intercept_.item() - weight @ centre - biases.mean()
