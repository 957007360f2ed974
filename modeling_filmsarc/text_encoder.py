"""The BERT-like encoder that reads the text, and the handling of the token sequences that it is given."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

Inner = dict[str, Any]  # an encoder's "hidden_states" and "attentions"


class Tokens(NamedTuple):
    """A batch of sequences, padded on the right. Both are (batch, tokens)."""

    ids: Tensor
    mask: Tensor


class States(NamedTuple):
    """An encoder's output, the paper's P or Q."""

    values: Tensor  # (batch, tokens, hidden)
    mask: Tensor


def build_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    encoder = AutoModel.from_config(config)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # never used, and an unused weight stops distributed training
    return encoder


def max_length(config: PreTrainedConfig) -> int:
    """RoBERTa keeps two of its positions for itself."""
    return getattr(config, "max_position_embeddings", 514) - 2


def read(encoder: PreTrainedModel, tokens: Tokens, **asked: bool) -> tuple[States, Inner]:
    ids, mask = (tensor[:, : max_length(encoder.config)] for tensor in tokens)
    states, inner = _run(encoder, input_ids=ids, attention_mask=mask, **asked)
    return States(states, mask), inner


def _run(encoder: PreTrainedModel, **inputs: Any) -> tuple[Tensor, Inner]:
    """Only the plain kind of attention has weights to show, so it stands in while they are asked for."""
    usual: Any = encoder.config._attn_implementation
    with ExitStack() as stack:
        if inputs.get("output_attentions") and usual != "eager":
            encoder.set_attn_implementation("eager")
            stack.callback(encoder.set_attn_implementation, usual)
        output = encoder(**inputs, return_dict=True)
    return output.last_hidden_state, {
        name: output[name] for name in ("hidden_states", "attentions") if inputs.get(f"output_{name}")
    }


def read_pair(
    encoder: PreTrainedModel, text: Tokens, words: Tokens, pair_format: str, **asked: bool
) -> tuple[States, States, Inner]:
    """P and Q from one pass over `[CLS] text [SEP] words [SEP]`. Words that do not fit behind the text are cut.

    RoBERTa's format doubles the first `[SEP]`. BERT's does not, and gives the second sentence a token type of its own.
    """
    width = text.ids.shape[1]
    ids = torch.cat([text.ids, last_tokens(text), words.ids[:, 1:]], dim=1)
    mask = torch.cat([text.mask, words.mask], dim=1)
    is_read = mask if pair_format == "roberta" else mask * (torch.arange(ids.shape[1], device=ids.device) != width)
    places = is_read.cumsum(dim=1) - 1  # of each token, once the padding between the two is gone
    fits = places < max_length(encoder.config)
    joined = close_gaps(Tokens(ids, is_read * fits), encoder.config.pad_token_id)
    inputs = {"input_ids": joined.ids, "attention_mask": joined.mask}
    if pair_format == "bert" and getattr(encoder.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = joined.mask * (joined.mask.cumsum(dim=1) > text.mask.sum(dim=1, keepdim=True))
    (states, inner), mask = _run(encoder, **inputs, **asked), mask * fits
    states = states.gather(1, (places * mask)[:, :, None].expand(-1, -1, states.shape[2]))
    return States(states[:, :width], text.mask), States(states[:, width:], mask[:, width:]), inner


def mean_state(*parts: States) -> Tensor:
    """The mean over all their real tokens: (batch, hidden)."""
    values, mask = (torch.cat(tensors, dim=1) for tensors in zip(*parts, strict=True))
    return (values.float() * mask[:, :, None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def last_tokens(tokens: Tokens) -> Tensor:
    """Each row's `[SEP]`: (batch, 1)."""
    return tokens.ids.gather(1, tokens.mask.sum(dim=1, keepdim=True) - 1)


def emptied(tokens: Tokens, rows: Tensor) -> Tokens:
    """With only `[CLS]` and `[SEP]` left in the `rows` that are true. `rows` is (batch, 1)."""
    places = torch.arange(tokens.ids.shape[1], device=rows.device)
    return Tokens(tokens.ids.where(~rows | (places == 0), last_tokens(tokens)), tokens.mask * (~rows | (places < 2)))


def join(first: Tokens, second: Tokens, pad_id: int) -> Tokens:
    """Each row of the first, directly followed by that of the second."""
    return close_gaps(Tokens(*(torch.cat(pair, dim=1) for pair in zip(first, second, strict=True))), pad_id)


def close_gaps(tokens: Tokens, pad_id: int) -> Tokens:
    """Move each row's real tokens to its front, and make the batch as wide as its longest row."""
    ids, mask = tokens
    count = ids.shape[1]
    order = (torch.arange(count, device=ids.device) + count * (1 - mask)).argsort(dim=1)
    width: Any = mask.sum(dim=1).max().item()
    torch._check(width >= 2)  # every row has [CLS] and [SEP], which the ONNX exporter cannot see for itself
    order = order.index_select(1, torch.arange(width, device=ids.device))
    mask = mask.gather(1, order)
    return Tokens(ids.gather(1, order).masked_fill(mask == 0, pad_id), mask)
