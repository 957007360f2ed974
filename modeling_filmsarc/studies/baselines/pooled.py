"""The ResNet's pooled features alone (He et al., 2016) or, as Res-BERT (Pan et al., 2020), beside `[CLS]`."""

import torch
from torch import Tensor

from ...modeling_filmsarc import FilmSarcModel
from .base import Baseline, Inputs


class Pooled(Baseline):
    def __init__(self, parts: FilmSarcModel) -> None:
        config = parts.config
        super().__init__(config, config.pooled_size + config.view_sizes.get("cls", 0), 0.1, parts)
        if config.uses("cls"):
            self.text_encoder = parts.text_encoder
        if config.vision.has_patches:
            self.vision_encoder.requires_grad_(True)  # with its pooling, which only this model trains

    def features(self, inputs: Inputs) -> Tensor:
        views = [self.seen(inputs)["pooled"]]
        if self.config.uses("cls"):
            states = self.text_encoder(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])
            views.append(states.last_hidden_state[:, 0])
        return torch.cat(views, dim=1)
