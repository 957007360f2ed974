"""One encoder for the text and the attribute words, which reads them as a pair of sentences."""

from typing import Any

import torch
from torch import Tensor


def max_length(encoder: Any) -> int:
    """RoBERTa keeps two of its positions for itself."""
    return getattr(encoder.config, "max_position_embeddings", 514) - 2


def read_pair(
    encoder: Any, text_ids: Tensor, text_mask: Tensor, attribute_ids: Tensor, attribute_mask: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """P, Q and Q's mask, from one pass over `[CLS] text [SEP] [SEP] attributes [SEP]`.

    Attributes that do not fit behind the text are cut.
    """
    ids = torch.cat([text_ids, last_tokens(text_ids, text_mask), attribute_ids[:, 1:]], dim=1)
    mask = torch.cat([text_mask, attribute_mask], dim=1)
    places = mask.cumsum(dim=1) - 1  # of each token, once the padding between the two is gone
    mask = mask * (places < max_length(encoder))
    joined_ids, joined_mask = close_gaps(ids, mask, encoder.config.pad_token_id)
    states = encoder(input_ids=joined_ids, attention_mask=joined_mask).last_hidden_state
    states = states.gather(1, (places * mask)[:, :, None].expand(-1, -1, states.shape[2]))
    width = text_ids.shape[1]
    return states[:, :width], states[:, width:], mask[:, width:]


def last_tokens(ids: Tensor, mask: Tensor) -> Tensor:
    """Each row's `[SEP]`: (batch, 1)."""
    return ids.gather(1, mask.sum(dim=1, keepdim=True) - 1)


def close_gaps(ids: Tensor, mask: Tensor, pad_id: int) -> tuple[Tensor, Tensor]:
    """Move each row's real tokens to its front, and return ids and mask as wide as the longest row."""
    count = ids.shape[1]
    order = (torch.arange(count, device=ids.device) + count * (1 - mask)).argsort(dim=1)
    width: Any = mask.sum(dim=1).max().item()
    torch._check(width >= 2)  # every row has [CLS] and [SEP], which the ONNX exporter cannot see for itself
    order = order.index_select(1, torch.arange(width, device=ids.device))
    mask = mask.gather(1, order)
    return ids.gather(1, order).masked_fill(mask == 0, pad_id), mask
