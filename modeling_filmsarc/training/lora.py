"""Training only a small part of a text encoder: LoRA adapters (Hu et al., 2021), or the embeddings that are used."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..encoding import batched
from ..errors import ArgumentError
from ..inference.loading import LORA_A, LORA_B
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor
from ..sarcasm_tags import SARCASM_TAG

LORA_SCALE = 2
TEXT_ENCODERS = ("text_encoder", "attribute_encoder")


def layers_above(name: str, encoder: PreTrainedModel) -> int:
    """Return the number of the encoder's layers that lie above the weight or module of this name."""
    if layer := re.search(r"\blayers?\.(\d+)\.", name):
        return encoder.config.num_hidden_layers - 1 - int(layer[1])
    return encoder.config.num_hidden_layers if "embeddings" in name else 0


@contextmanager
def lora_adapters(encoder: PreTrainedModel, rank: int, top_layers: int | None) -> Iterator[dict[str, Tensor]]:
    """Train only adapters on the linear maps of the top layers, and merge them in afterwards.

    Yields each adapted weight's two factors, whose product is that weight's change. A checkpoint that is saved
    meanwhile is complete too: it has the merged weights, and the adapters beside them.
    """
    from peft import LoraConfig, inject_adapter_in_model

    depth = min(top_layers or encoder.config.num_hidden_layers, encoder.config.num_hidden_layers)
    modules = dict(encoder.named_modules())
    names = [name for name in modules if isinstance(modules[name], nn.Linear) and layers_above(name, encoder) < depth]
    if not names:
        raise ArgumentError(f"A {encoder.config.model_type} encoder has no linear layers that LoRA could adapt.")
    trainable = [weight for weight in encoder.parameters() if weight.requires_grad]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules=names), encoder)
    adapted: dict[str, Any] = {name: encoder.get_submodule(name) for name in names}
    factors = {}
    for name, layer in adapted.items():
        layer.register_state_dict_post_hook(_save_merged)
        layer.register_load_state_dict_pre_hook(_load_adapters_only)
        factors[f"{name}.weight{LORA_B}"] = layer.lora_B["default"].weight
        factors[f"{name}.weight{LORA_A}"] = layer.lora_A["default"].weight
    # Below the adapters nothing learns, so dropout would only cost time.
    below = [module for name, module in modules.items() if layers_above(f"{name}.", encoder) >= depth]
    dropouts = {module: module.p for module in below if isinstance(module, nn.Dropout)}
    for module in dropouts:
        module.p = 0.0
    try:
        yield factors
    finally:
        for module, probability in dropouts.items():
            module.p = probability
        for name, layer in adapted.items():
            layer.merge()
            encoder.set_submodule(name, layer.get_base_layer())
            layer.lora_B["default"].weight.data *= LORA_SCALE
        for weight in trainable:
            weight.requires_grad_(True)
        del encoder.peft_config


@contextmanager
def used_embeddings_only(embedding: Any, ids: Tensor) -> Iterator[None]:
    """Make the rows `ids` a parameter of their own. The table is still saved and loaded whole.

    The other rows get no gradient, yet Adam would pass over them at every step, and keep two copies of them.
    """
    ids = ids.unique().to(embedding.weight.device)
    slots = ids.new_full((embedding.num_embeddings,), -1).index_copy(0, ids, torch.arange(len(ids), device=ids.device))

    def look_up(_: Any, inputs: tuple[Tensor], from_table: Tensor) -> Tensor:
        slot = slots[inputs[0]]
        return nn.functional.embedding(slot.clamp(min=0), embedding.used).where(slot[..., None] >= 0, from_table)

    def write_back() -> None:
        embedding.weight.data[ids] = embedding.used.data

    def after_saving(_: Any, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
        write_back()
        del state[f"{prefix}used"]

    def before_loading(_: Any, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
        table = state[f"{prefix}weight"]
        state[f"{prefix}used"] = table[ids.to(table.device)]

    embedding.used = nn.Parameter(embedding.weight.data[ids])
    embedding.weight.requires_grad_(False)
    hooks = [
        embedding.register_forward_hook(look_up, prepend=True),
        embedding.register_state_dict_post_hook(after_saving),
        embedding.register_load_state_dict_pre_hook(before_loading),
    ]
    try:
        yield
    finally:
        write_back()
        for hook in hooks:
            hook.remove()
        del embedding.used
        embedding.weight.requires_grad_(True)


def find_used_tokens(model: FilmSarcModel, processor: FilmSarcProcessor, rows: list[Any]) -> dict[nn.Module, Tensor]:
    """For each embedding table that learns, return the ids that these posts can bring to it."""
    words_encoder = "text_encoder" if model.config.shared_encoder else "attribute_encoder"
    encoders = {"input_ids": "text_encoder", "attribute_ids": words_encoder, "writing_ids": words_encoder}
    if processor.text_cleaning in ("social", "natural"):
        rows = [*rows, {"text": f"great {SARCASM_TAG}"}]
    ids = defaultdict(list)
    for inputs in map(processor.encode_row_words, batched(rows, 1000)):
        for name in encoders.keys() & inputs.keys():
            ids[encoders[name]].append(inputs[name].unique())
    if model.tagger is not None:
        ids[words_encoder] += [model.tagger.spellings.clamp(min=0).unique().cpu(), model.tagger.boundaries.cpu()]

    tables: dict[nn.Module, Tensor] = {}
    for name in filter(ids.get, TEXT_ENCODERS):
        table = getattr(model, name).get_input_embeddings() if hasattr(model, name) else None
        if type(table) is nn.Embedding and table.weight.requires_grad:
            used = torch.cat(ids[name])
            tables[table] = used if table.padding_idx is None else used[used != table.padding_idx]
    return tables


def _save_merged(layer: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in dict(layer.base_layer.named_parameters()):
        state[prefix + name] = state.pop(f"{prefix}base_layer.{name}")
    state[f"{prefix}weight"] = state[f"{prefix}weight"] + layer.get_delta_weight("default").detach()


def _load_adapters_only(layer: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Make `load_state_dict` keep this layer's base weights, which training has not changed."""
    for name, weight in layer.base_layer.named_parameters():
        del state[prefix + name]
        state[f"{prefix}base_layer.{name}"] = weight.data
