"""The attribute tagger: a linear head that names a picture, spelt as tokens for the attribute encoder.

It stands in for the unreleased classifier that made the benchmark's attributes. All of it is buffers:
it is fitted in closed form or comes with the vision model, and never sees the sarcasm loss.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from .configuration_filmsarc import FilmSarcConfig
from .text_encoder import Tokens

NO_TOKEN = -1


class Head(NamedTuple):
    """A score for each word, from a picture's pooled features."""

    words: list[str]
    weight: Tensor  # (words, features)
    bias: Tensor


class Tagger(nn.Module):
    weight: Tensor  # (words, features)
    bias: Tensor  # (words,)
    spellings: Tensor  # (words, tokens), filled up with NO_TOKEN
    boundaries: Tensor  # the tokens that open and close a sequence

    def __init__(self, config: FilmSarcConfig) -> None:
        super().__init__()
        words = len(config.tagger_words)
        self.top_k = min(config.tagger_top_k, words)
        self.register_buffer("weight", torch.zeros(words, config.pooled_size))
        self.register_buffer("bias", torch.zeros(words))
        self.register_buffer("spellings", torch.zeros(words, config.tagger_word_tokens, dtype=torch.long))
        self.register_buffer("boundaries", torch.zeros(2, dtype=torch.long))

    def fill(self, head: Head, spellings: list[list[int]], boundaries: tuple[int, int]) -> Self:
        padded = [tokens + [NO_TOKEN] * (self.spellings.shape[1] - len(tokens)) for tokens in spellings]
        tokens = {"spellings": torch.tensor(padded), "boundaries": torch.tensor(boundaries)}
        self.load_state_dict({"weight": head.weight, "bias": head.bias, **tokens})
        return self

    def forward(self, pooled: Tensor) -> Tensor:
        """The indices of each picture's likeliest words, the best first: (batch, top_k)."""
        with torch.autocast(pooled.device.type, enabled=False):
            scores = nn.functional.linear(pooled.float(), self.weight.float(), self.bias.float())
        return scores.topk(self.top_k, dim=1).indices

    def spell(self, tags: Tensor) -> Tokens:
        """The ids and mask that the processor would give for these words, but with gaps between the words."""
        ends = self.boundaries.expand(tags.shape[0], 2)
        ids = torch.cat([ends[:, :1], self.spellings[tags].flatten(1), ends[:, 1:]], dim=1)
        return Tokens(ids, (ids != NO_TOKEN).long())
