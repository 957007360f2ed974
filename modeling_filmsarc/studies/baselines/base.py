"""What the baselines share.

Each takes the processor's tensors and returns what `FilmSarcModel` does, so `FilmSarcTrainer` trains it unchanged.
A part's name decides its optimizer group: `text_encoder`, `attribute_encoder`, `vision_encoder`, or else the head's.
"""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ...configuration_filmsarc import FilmSarcConfig
from ...modeling_filmsarc import FilmSarcModel, FilmSarcOutput, FloatLinear, verdict

Inputs = dict[str, Any]


class Baseline(nn.Module):
    """Subclasses give `features`, and a linear layer makes the logit of them. `parts` lends its encoders."""

    tagger = None
    accepts_loss_kwargs = False

    def __init__(self, config: FilmSarcConfig, size: int, dropout: float, parts: FilmSarcModel | None = None) -> None:
        super().__init__()
        self.config, self.dropout, self.classifier = config, nn.Dropout(dropout), FloatLinear(size, 1)
        if parts and config.has_film:
            self.vision_encoder = parts.vision_encoder
            self.region_norm = nn.BatchNorm2d(config.grid_channels, affine=False)

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def features(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, labels: Tensor | None = None, **inputs: Any) -> FilmSarcOutput:
        z = self.classifier(self.dropout(self.features(inputs).float())) / self.config.temperature
        return verdict(z, labels)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.has_film:
            self.vision_encoder.eval()
        return self

    def picture_features(self, pixel_values: Tensor, pool: bool = True) -> Inputs:
        grid, pooled = self.config.vision.features(self.vision_encoder, self.config.film_stage, pixel_values, True)
        return {"grid": grid, "pooled": pooled}

    def seen(self, inputs: Inputs) -> Inputs:
        """The "grid" and the "pooled" features of each post, which are zeros for one without a picture."""
        mask = inputs.get("picture_mask", torch.ones_like(inputs["input_ids"][:, :1]))[:, 0].bool()
        if not mask.any():
            sizes = {"grid": (self.config.grid_channels, 1, 1), "pooled": (self.config.pooled_size,)}
            return {name: self.classifier.weight.new_zeros(len(mask), *size) for name, size in sizes.items()}
        found = inputs.get("frozen") or self.picture_features(inputs["pixel_values"][mask])
        return {name: one.new_zeros(len(mask), *one.shape[1:]).index_put((mask,), one) for name, one in found.items()}

    def regions(self, inputs: Inputs) -> Tensor:
        """The cells of the vision model's last grid: (batch, regions, channels). Unscaled, they are all much alike."""
        grid = self.seen(inputs)["grid"]
        return (self.region_norm(grid) if grid[:, 0].numel() > 1 else grid).flatten(2).mT


def weights(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """A softmax over the second axis, which gives nothing to padding."""
    return scores.float().softmax(dim=1) if mask is None else scores.float().masked_fill(mask == 0, -1e9).softmax(dim=1)


def weighted(shares: Tensor, values: Tensor) -> Tensor:
    """From (batch, items) and (batch, items, size) to (batch, size)."""
    return (shares[:, :, None] * values).sum(dim=1)


def word_mask(ids: Tensor) -> Tensor:
    """A text without words reads one vector of zeros."""
    return (ids != 0) | (torch.arange(ids.shape[1], device=ids.device) == 0)


def run_lstm(lstm: nn.LSTM, words: Tensor, mask: Tensor, first: tuple[Tensor, Tensor] | None = None) -> Tensor:
    packed = pack_padded_sequence(words, mask.sum(dim=1).cpu(), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed, first)[0], batch_first=True, total_length=words.shape[1])[0]
