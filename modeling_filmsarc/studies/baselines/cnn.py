"""Kim (2014): 100 filters each over 3, 4 and 5 words, max-pooled over the text."""

import torch
from torch import Tensor, nn

from ...modeling_filmsarc import FilmSarcModel
from .base import Baseline, Inputs


class TextCnn(Baseline):
    def __init__(self, parts: FilmSarcModel, embedding: nn.Embedding) -> None:
        config = parts.config
        super().__init__(config, 300, dropout=0.5)
        self.embedding = embedding
        self.filters = nn.ModuleList(nn.Conv1d(config.word_size, 100, width, padding=width - 1) for width in (3, 4, 5))

    def features(self, inputs: Inputs) -> Tensor:
        words, lengths = self.embedding(inputs["word_ids"]).mT, (inputs["word_ids"] != 0).sum(dim=1, keepdim=True)
        pooled = []
        for conv in self.filters:
            found = conv(words).relu()  # (batch, filters, windows)
            overhang = found.shape[2] - words.shape[2]
            touches_text = torch.arange(found.shape[2], device=words.device) < lengths + overhang
            pooled.append((found * touches_text[:, None]).amax(dim=2))
        return torch.cat(pooled, dim=1)
