"""D&R Net, the decomposition and relation network of Xu, Zeng and Mao (2020). Attributes stand for its word pairs."""

from typing import Any

import torch
from torch import Tensor, nn

from ...modeling_filmsarc import FilmSarcModel, FilmSarcOutput
from .base import Baseline, Inputs, run_lstm, weighted, weights, word_mask

ORTHOGONALITY = 0.5  # the weight of the penalty


class DrNet(Baseline):
    def __init__(self, parts: FilmSarcModel, embedding: nn.Embedding) -> None:
        config, width = parts.config, 2 * (parts.config.film_head_channels // 2)
        super().__init__(config, width, 0.2, parts)
        self.embedding, self.picture = embedding, nn.Linear(config.grid_channels, width)
        self.lstm = nn.LSTM(config.word_size, width // 2, batch_first=True, bidirectional=True)
        self.shared, self.own_picture, self.own_text = (nn.Linear(width, width // 4, bias=False) for _ in range(3))
        self.relation = nn.Linear(config.word_size, width, bias=False)
        self.hidden = nn.Linear(2 * (width // 4) + width, width)

    def features(self, inputs: Inputs) -> Tensor:
        mask, pairs = word_mask(inputs["word_ids"]), inputs["attribute_word_ids"]
        words = run_lstm(self.lstm, self.embedding(inputs["word_ids"]), mask)
        picture = self.picture(self.regions(inputs).mean(dim=1)).relu()
        text = weighted(mask / mask.sum(dim=1, keepdim=True), words)
        scores = (words @ self.relation(self.embedding(pairs)).mT).float().masked_fill(~word_mask(pairs)[:, None], -1e9)
        relation = weighted(weights(scores.amax(dim=2), mask), words)
        # A contrast is no sum of a picture's part and a text's, so the classifier has a hidden layer.
        return self.hidden(torch.cat([self.own_picture(picture), self.own_text(text), relation], dim=1)).relu()

    def forward(self, labels: Tensor | None = None, **inputs: Any) -> FilmSarcOutput:
        """The shared map reaches the verdict only by keeping the two own maps out of its space."""
        output = super().forward(labels, **inputs)
        if not (self.training and output.loss is not None):
            return output
        overlaps = torch.stack([self.shared.weight @ own.weight.T for own in (self.own_picture, self.own_text)])
        return FilmSarcOutput(output.loss + ORTHOGONALITY * overlaps.float().square().mean(), output.logits)
