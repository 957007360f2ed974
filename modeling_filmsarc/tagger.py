"""The attribute tagger: a linear head that names a picture, spelt as tokens for the attribute encoder.

It stands in for the unreleased classifier that made the benchmark's attributes. All of it is buffers:
it is fitted in closed form or comes with the vision model, and never sees the sarcasm loss.
"""

import torch
from torch import Tensor, nn

NO_TOKEN = -1


class Tagger(nn.Module):
    weight: Tensor  # (words, features)
    bias: Tensor  # (words,)
    spellings: Tensor  # (words, tokens), filled up with NO_TOKEN
    boundaries: Tensor  # the tokens that open and close a sequence

    def __init__(self, features: int, words: int, word_tokens: int, top_k: int) -> None:
        super().__init__()
        self.top_k = min(top_k, words)
        self.register_buffer("weight", torch.zeros(words, features))
        self.register_buffer("bias", torch.zeros(words))
        self.register_buffer("spellings", torch.zeros(words, word_tokens, dtype=torch.long))
        self.register_buffer("boundaries", torch.zeros(2, dtype=torch.long))

    def forward(self, pooled: Tensor) -> Tensor:
        """The indices of each picture's likeliest words, the best first: (batch, top_k)."""
        with torch.autocast(pooled.device.type, enabled=False):
            scores = nn.functional.linear(pooled.float(), self.weight.float(), self.bias.float())
        return scores.topk(self.top_k, dim=1).indices

    def spell(self, tags: Tensor) -> tuple[Tensor, Tensor]:
        """The ids and mask that the processor would give for these words, but with gaps between the words."""
        ends = self.boundaries.expand(tags.shape[0], 2)
        ids = torch.cat([ends[:, :1], self.spellings[tags].flatten(1), ends[:, 1:]], dim=1)
        return ids, (ids != NO_TOKEN).long()
