"""The BERT-like text encoder, and operations on the token sequences that it reads."""

from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel


class Tokens(NamedTuple):
    """A batch of sequences, padded on the right. Both tensors are (batch, tokens)."""

    ids: Tensor
    mask: Tensor

    @classmethod
    def optional(cls, ids: Tensor | None, mask: Tensor | None) -> Self | None:
        return None if ids is None else cls(ids, torch.ones_like(ids) if mask is None else mask)

    def select(self, rows: Tensor) -> "Tokens":
        return Tokens(self.ids[rows], self.mask[rows])

    def last_ids(self) -> Tensor:
        """Return each row's `[SEP]`: (batch, 1)."""
        return self.ids.gather(1, self.mask.sum(dim=1, keepdim=True) - 1)


class EncoderStates(NamedTuple):
    """An encoder's last hidden state: the paper's P or Q."""

    values: Tensor  # (batch, tokens, hidden)
    mask: Tensor


class Passages(NamedTuple):
    """The passages of a batch, one in each row."""

    post_index: Tensor  # the post of each passage
    text_index: Tensor  # which of that post's text passages it has
    text: Tokens
    writing: Tokens | None

    def select_block(self, ids: Tensor | None) -> Tensor | None:
        """Pick each passage's block from an input that has equal blocks for the passages of a text."""
        if ids is None:
            return None
        return ids.unflatten(1, (int(self.text_index.max()) + 1, -1))[self.post_index, self.text_index]

    def best_rows(self, logits: Tensor) -> Tensor:
        """Return the row of each post's highest-scoring passage."""
        is_own = self.post_index == self.post_index.unique()[:, None]  # (posts, passages)
        return logits.flatten().where(is_own, -torch.inf).argmax(dim=1)


def split_passages(text: Tokens, writing: Tokens | None, pad_id: int) -> Passages | None:
    """Split rows that hold several passages, as encoding.py lays them out. Return None if no row does."""
    sep_ids = text.last_ids()
    starts_passage = (text.ids == text.ids[:, :1]) & (text.ids.roll(1, dims=1) == sep_ids) & (text.mask == 1)
    starts_passage[:, 0] = False
    text_segments = starts_passage.cumsum(dim=1)
    text_counts = counts = text_segments[:, -1] + 1
    if writing is not None:
        ends_passage = ((writing.ids == sep_ids) & (writing.mask == 1)).long()
        writing_segments = ends_passage.cumsum(dim=1) - ends_passage
        counts = text_counts + (ends_passage.sum(dim=1) - 1).clamp(min=0)
    if counts.max() == 1:
        return None

    # Each passage of the text comes with the first of the OCR text, and each later one of those with the text's first.
    post_index = torch.repeat_interleave(counts)
    number = torch.arange(len(post_index), device=counts.device) - (counts.cumsum(dim=0) - counts)[post_index]
    text_index = number * (number < text_counts[post_index])
    writing_index = (number - text_counts[post_index] + 1).clamp(min=0)

    def select(tokens: Tokens, segments: Tensor, index: Tensor) -> Tokens:
        return Tokens(tokens.ids[post_index], tokens.mask[post_index] * (segments[post_index] == index[:, None]))

    text = close_gaps(select(text, text_segments, text_index), pad_id)
    return Passages(post_index, text_index, text, writing and select(writing, writing_segments, writing_index))


def build_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    encoder = AutoModel.from_config(config)
    if hasattr(encoder, "pooler"):
        encoder.pooler = None  # an unused weight would stop distributed training
    return encoder


def max_positions(config: PreTrainedConfig) -> int:
    """Return the maximum sequence length, less the two positions that RoBERTa reserves."""
    return getattr(config, "max_position_embeddings", 514) - 2


def encode(encoder: PreTrainedModel, tokens: Tokens, **options: bool) -> tuple[EncoderStates, dict[str, Any]]:
    """Return the states, and the `hidden_states` and `attentions` if `options` ask for them."""
    length = max_positions(encoder.config)
    ids, mask = tokens.ids[:, :length], tokens.mask[:, :length]
    states, extras = _run(encoder, input_ids=ids, attention_mask=mask, **options)
    return EncoderStates(states, mask), extras


def encode_pair(
    encoder: PreTrainedModel, text: Tokens, words: Tokens, pair_format: str, **options: bool
) -> tuple[EncoderStates, EncoderStates, dict[str, Any]]:
    """Return P and Q from one pass over `[CLS] text [SEP] words [SEP]`. Words that do not fit are truncated.

    RoBERTa's format doubles the first `[SEP]`. BERT's does not, and gives the second sentence its own token type.
    """
    text_width = text.ids.shape[1]
    ids = torch.cat([text.ids, text.last_ids(), words.ids[:, 1:]], dim=1)
    mask = read_mask = torch.cat([text.mask, words.mask], dim=1)
    if pair_format == "bert":
        read_mask = mask * (torch.arange(ids.shape[1], device=ids.device) != text_width)
    positions = read_mask.cumsum(dim=1) - 1  # of each token, once the padding between the two sentences is gone
    fits = positions < max_positions(encoder.config)
    pair = close_gaps(Tokens(ids, read_mask * fits), encoder.config.pad_token_id)
    inputs = {"input_ids": pair.ids, "attention_mask": pair.mask}
    if pair_format == "bert" and getattr(encoder.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = pair.mask * (pair.mask.cumsum(dim=1) > text.mask.sum(dim=1, keepdim=True))
    states, extras = _run(encoder, **inputs, **options)

    # Move each token's state back to the token's place in `ids`.
    mask = mask * fits
    states = states.gather(1, (positions * mask)[:, :, None].expand(-1, -1, states.shape[2]))
    p = EncoderStates(states[:, :text_width], text.mask)
    q = EncoderStates(states[:, text_width:], mask[:, text_width:])
    return p, q, extras


def mean_pool(*parts: EncoderStates) -> Tensor:
    """Average over all unmasked tokens: (batch, hidden)."""
    values = torch.cat([part.values for part in parts], dim=1)
    mask = torch.cat([part.mask for part in parts], dim=1)
    return (values.float() * mask[:, :, None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def clear_rows(tokens: Tokens, rows: Tensor) -> Tokens:
    """Leave only `[CLS]` and `[SEP]` in the rows for which `rows` (batch, 1) is true."""
    positions = torch.arange(tokens.ids.shape[1], device=rows.device)
    ids = tokens.ids.where(~rows | (positions == 0), tokens.last_ids())
    return Tokens(ids, tokens.mask * (~rows | (positions < 2)))


def concatenate(first: Tokens, second: Tokens, pad_id: int) -> Tokens:
    ids = torch.cat([first.ids, second.ids], dim=1)
    mask = torch.cat([first.mask, second.mask], dim=1)
    return close_gaps(Tokens(ids, mask), pad_id)


def close_gaps(tokens: Tokens, pad_id: int) -> Tokens:
    """Move each row's unmasked tokens to its front, and trim the batch to its longest row."""
    ids, mask = tokens
    old_width = ids.shape[1]
    order = (torch.arange(old_width, device=ids.device) + old_width * (1 - mask)).argsort(dim=1)
    width: Any = mask.sum(dim=1).max().item()
    torch._check(width >= 2)  # every row has [CLS] and [SEP], which the ONNX exporter cannot infer
    order = order.index_select(1, torch.arange(width, device=ids.device))
    mask = mask.gather(1, order)
    return Tokens(ids.gather(1, order).masked_fill(mask == 0, pad_id), mask)


def _run(encoder: PreTrainedModel, **inputs: Any) -> tuple[Tensor, dict[str, Any]]:
    implementation: Any = encoder.config._attn_implementation
    with ExitStack() as stack:
        if inputs.get("output_attentions") and implementation != "eager":  # only eager attention returns its weights
            encoder.set_attn_implementation("eager")
            stack.callback(encoder.set_attn_implementation, implementation)
        output = encoder(**inputs, return_dict=True)
    extras = {name: output[name] for name in ("hidden_states", "attentions") if inputs.get(f"output_{name}")}
    return output.last_hidden_state, extras
