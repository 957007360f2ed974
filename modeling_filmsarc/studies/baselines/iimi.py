"""IIMI-MMSD, or Att-BERT (Pan et al., 2020). Without pictures, it has the text and its hashtags."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from ...modeling_filmsarc import FilmSarcModel
from .base import Baseline, Inputs, weighted, weights

CROSS_LAYERS = 3


class CrossLayer(nn.Module):
    """A BERT layer whose keys and values are the picture's regions."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, dropout=0.1, batch_first=True)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, text: Tensor, regions: Tensor) -> Tensor:
        text = self.first_norm(text + self.attention(text, regions, regions, need_weights=False)[0])
        return self.second_norm(text + self.feed(text))


class Iimi(Baseline):
    def __init__(self, parts: FilmSarcModel) -> None:
        config, text = parts.config, parts.config.text_config
        super().__init__(config, 2 * text.hidden_size, 0.1, parts)
        self.text_encoder, self.attribute_encoder = parts.text_encoder, deepcopy(parts.text_encoder)  # for hashtags
        self.affinity = nn.Linear(text.hidden_size, text.hidden_size, bias=False)
        nn.init.normal_(self.affinity.weight, std=1 / text.hidden_size)  # small enough not to saturate the tanh
        self.pool = nn.Linear(text.hidden_size, text.hidden_size)
        if config.has_film:
            self.projection = nn.Linear(config.grid_channels, text.hidden_size)
            self.cross = nn.ModuleList(
                CrossLayer(text.hidden_size, text.num_attention_heads) for _ in range(CROSS_LAYERS)
            )

    def features(self, inputs: Inputs) -> Tensor:
        mask, hashtag_mask = inputs["attention_mask"], inputs["hashtag_mask"]
        p = self.text_encoder(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
        h = self.attribute_encoder(input_ids=inputs["hashtag_ids"], attention_mask=hashtag_mask).last_hidden_state
        strongest = torch.tanh(p @ self.affinity(h).mT).masked_fill(mask[:, :, None] == 0, -1).amax(dim=1)
        # Only the first position is pooled, and no position of the text attends to another, so the rest can go.
        first = p[:, :1]
        if self.config.has_film:
            regions = self.projection(self.regions(inputs))
            for layer in self.cross:
                first = layer(first, regions)
        return torch.cat([self.pool(first[:, 0]).tanh(), weighted(weights(strongest, hashtag_mask), h)], dim=1)
