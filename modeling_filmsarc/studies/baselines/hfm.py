"""HFM, the hierarchical fusion model of Cai, Cai and Wan (2019). Without pictures, it fuses text and attributes."""

import torch
from torch import Tensor, nn

from ...modeling_filmsarc import FilmSarcModel
from .base import Baseline, Inputs, run_lstm, weighted, weights, word_mask


def scorer(size: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(size, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False), nn.Flatten(-2))


class Hfm(Baseline):
    """The sizes follow the FiLM branch's flags, whose defaults are this paper's too: 1024 for regions, and 512."""

    def __init__(self, parts: FilmSarcModel, embedding: nn.Embedding) -> None:
        config, width = parts.config, parts.config.film_head_channels
        super().__init__(config, width, 0.2, parts)
        sizes = [2 * (width // 2), config.word_size, *([config.film_output_size] if config.has_film else [])]
        self.embedding, self.attribute_score = embedding, scorer(config.word_size, config.word_size)
        self.first_state = nn.Linear(config.word_size, 4 * (width // 2))
        self.lstm = nn.LSTM(config.word_size, width // 2, batch_first=True, bidirectional=True)
        if config.has_film:
            self.projection = nn.Linear(config.grid_channels, config.film_output_size)
        self.item_scores = nn.ModuleList(scorer(size + guide, width // 4) for size in sizes for guide in sizes)
        self.modality_scores = nn.ModuleList(scorer(size, width // 4) for size in sizes)
        self.to_fused = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.hidden = nn.Linear(width, width)

    def features(self, inputs: Inputs) -> Tensor:
        attributes, masks = self.embedding(inputs["attribute_word_ids"]), [word_mask(inputs["word_ids"])]
        masks.append(word_mask(inputs["attribute_word_ids"]))
        guide = weighted(weights(self.attribute_score(attributes), masks[1]), attributes)
        # Early fusion: the attributes are the LSTM's first state.
        state, cell = self.first_state(guide).relu().unflatten(1, (2, 2, -1)).permute(1, 2, 0, 3).float().contiguous()
        words = run_lstm(self.lstm, self.embedding(inputs["word_ids"]), masks[0], (state, cell))
        sequences, guides = [words, attributes], [weighted(masks[0] / masks[0].sum(dim=1, keepdim=True), words), guide]
        if self.config.has_film:
            regions = self.projection(self.regions(inputs))
            sequences, guides = [*sequences, regions], [*guides, regions.mean(dim=1)]
            masks.append(torch.ones_like(regions[:, :, 0]))
        # Representation fusion: each item is scored against each guide.
        scores, vectors = iter(self.item_scores), []
        for items, mask in zip(sequences, masks, strict=True):
            pairs = (torch.cat([items, one[:, None].expand(-1, items.shape[1], -1)], dim=2) for one in guides)
            vectors.append(
                weighted(torch.stack([weights(next(scores)(one), mask) for one in pairs]).mean(dim=0), items)
            )
        # Modality fusion.
        shares = weights(torch.stack([score(one) for score, one in zip(self.modality_scores, vectors, strict=True)], 1))
        projected = torch.stack([project(one).tanh() for project, one in zip(self.to_fused, vectors, strict=True)], 1)
        return self.hidden(weighted(shares, projected)).relu()
