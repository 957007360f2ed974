"""Our model, run as the paper's code runs it.

That is: float32, every input padded to its limit, `nn.GRU` over all 80 steps, the ResNet layer by layer in the
default memory format, and plain Adam. The weights and the results are those of `FilmSarcModel`.
"""

from typing import Any

import torch
from torch import Tensor, nn

TEXT_TOKENS, WORDS, ATTRIBUTE_TOKENS = 360, 80, 13


class Baseline(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        for module in model.filmed_network.modules():
            if isinstance(module, nn.Conv2d):
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        model, pad_id = self.model, self.model.config.text_config.pad_token_id
        tokens = min(TEXT_TOKENS, model.config.text_config.max_position_embeddings - 2)
        ids, mask = _pad(batch["input_ids"], tokens, pad_id), _pad(batch["attention_mask"], tokens, 0)
        attribute_ids = _pad(batch["attribute_ids"], ATTRIBUTE_TOKENS, pad_id)
        attribute_mask = _pad(batch["attribute_mask"], ATTRIBUTE_TOKENS, 0)
        word_ids = _pad(batch["word_ids"], WORDS, 0)

        resnet = model.vision_encoder.eval()
        grid = resnet.embedder(batch["pixel_values"].contiguous())
        for stage in resnet.encoder.stages[: model.config.film_stage]:
            grid = stage(grid)
        generator = model.film_generator
        states, _ = generator.gru(generator.embedding(word_ids))
        last = states[torch.arange(len(states)), (word_ids != 0).sum(dim=1).clamp(min=1) - 1]
        gamma, beta = generator.projection(last)
        p = model.text_encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        q = model.attribute_encoder(input_ids=attribute_ids, attention_mask=attribute_mask).last_hidden_state
        views = [model.filmed_network(grid, gamma, beta), p[:, 0], model.coattention(p, mask, q, attribute_mask)]
        return model.classifier(torch.cat(views, dim=1)).squeeze(1)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([weight for weight in self.parameters() if weight.requires_grad], lr=1e-6)

    def step(self, batch: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(self(batch), batch["labels"].float()).backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        optimizer.step()


def _pad(rows: Tensor, width: int, value: int) -> Tensor:
    return nn.functional.pad(rows, (0, max(0, width - rows.shape[1])), value=value)
