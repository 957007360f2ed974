"""Bridge-RoBERTa (Wang et al., 2020): a picture's regions go through the pretrained text encoder beside the words."""

import torch
from torch import Tensor, nn

from ...modeling_filmsarc import FilmSarcModel
from ...text_encoder import max_length
from .base import Baseline, Inputs, weighted, weights


class Bridge(Baseline):
    def __init__(self, parts: FilmSarcModel) -> None:
        config, table = parts.config, parts.get_input_embeddings().weight
        width = config.text_config.hidden_size
        super().__init__(config, width, 0.1, parts)
        self.text_encoder = parts.text_encoder
        self.bridge = nn.Sequential(nn.Linear(config.grid_channels, table.shape[1]), nn.LayerNorm(table.shape[1]))
        self.scale = table.std().item()  # the regions begin as large as the words
        self.pair = nn.Linear(width, width, bias=False)
        self.hidden = nn.Linear(3 * width, width)

    def features(self, inputs: Inputs) -> Tensor:
        """The regions come first, so that the padding of a batch moves none of them to another position."""
        regions = self.scale * self.bridge(self.regions(inputs))
        count = regions.shape[1]
        ids, mask = (
            inputs[name][:, : max_length(self.config.text_config) - count] for name in ("input_ids", "attention_mask")
        )
        words = self.text_encoder.get_input_embeddings()(ids)
        states = self.text_encoder(
            inputs_embeds=torch.cat([words[:, :1], regions.to(words.dtype), words[:, 1:]], dim=1),
            attention_mask=nn.functional.pad(mask, (count, 0), value=1),
        ).last_hidden_state
        first, regions, words, mask = states[:, 0], states[:, 1 : count + 1], states[:, count + 1 :], mask[:, 1:]
        # 2D intra-attention: every word is scored with every region.
        scores = (self.pair(words) @ regions.mT).float() / words.shape[2] ** 0.5
        by_word, by_region = scores.amax(dim=2), scores.masked_fill(mask[:, :, None] == 0, -1e9).amax(dim=1)
        pooled = [weighted(weights(by_word, mask), words), weighted(weights(by_region), regions)]
        return self.hidden(torch.cat([first, *pooled], dim=1)).relu()
