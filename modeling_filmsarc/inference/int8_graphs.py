"""The files of the int8 engine: a RoBERTa and a SigLIP with its tagger, each as a graph in int8 and one in float32.

They are written layer by layer, which takes seconds where tracing takes a minute, and gives fused operators.
"""

import csv
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..configuration_filmsarc import FilmSarcConfig
from ..data.files import whole_folder, write_json
from ..errors import InputError
from ..text_encoder import max_length
from . import starter
from .checkpoints import Checkpoint
from .graph import Graph
from .int8_engine import CLASSIFIER, EMBEDDINGS, PROBE, PROBE_WIDTH, SETTINGS, TOKENIZER, graph_file

logger = logging.getLogger(__name__)


@torch.no_grad()
def write_graphs(checkpoint: Checkpoint, folder: Path) -> None:
    if checkpoint.is_onnx or not _has_the_starters_shape(checkpoint.config):
        raise InputError(
            "--int8 is for the starter and the models that are fine-tuned from it. For any other checkpoint, run "
            "`filmsarc export --int8` and score with the folder that it writes."
        )
    model: Any
    model, processor = checkpoint.load()
    logger.info("Rounding the model to eight bits. This is done once.")
    samples = _inputs_of_products(model.float(), processor)
    with whole_folder(folder, yields_to_twin=True) as scratch:
        for exact in (False, True):
            for part, describe in {"text": _text, "tagger": _tagger}.items():
                graph = Graph(None if exact else samples)
                graph.save(scratch / graph_file(part, exact), describe(graph, model))
        probe, largest = Graph(None), torch.full((PROBE_WIDTH, PROBE_WIDTH), 127, dtype=torch.int8)
        total = probe.byte_product(
            probe.op("QuantizeLinear", "input", torch.ones(())), 0, largest, torch.ones(PROBE_WIDTH)
        )
        probe.save(scratch / PROBE, {total: np.float32})
        np.save(scratch / EMBEDDINGS, model.text_encoder.embeddings.word_embeddings.weight)
        classifier = torch.cat([model.classifier.weight[0], model.classifier.bias]) / model.config.temperature
        np.save(scratch / CLASSIFIER, classifier)
        processor.tokenizer.backend_tokenizer.save(str(scratch / TOKENIZER))
        settings = {"processor": processor.to_dict(), "special_tokens": processor.special_tokens}
        write_json(scratch / SETTINGS, settings | {"max_length": max_length(model.config.text_config)})


def _has_the_starters_shape(config: FilmSarcConfig) -> bool:
    text, vision = config.text_config, config.vision_config
    return bool(
        config.picture_as_words
        and config.shared_encoder
        and config.scaled_coattention
        and config.tagger_words
        and (config.without, config.pooling, config.pair_format) == (["film"], "mean", "roberta")
        and (text.model_type, vision.model_type) == ("roberta", "siglip_vision_model")
        and (text.hidden_act, vision.hidden_act) == ("gelu", "gelu_pytorch_tanh")
    )


def _inputs_of_products(model: nn.Module, processor: Any) -> dict[nn.Module, Tensor]:
    """What each linear layer is given on the starter's examples, as (tokens, channels)."""
    with starter.EXAMPLES.open(encoding="utf-8") as file:
        posts = [
            {"text": row["text"], "image": row["image"] and starter.EXAMPLES.parent / row["image"], "writing": ""}
            for row in csv.DictReader(file)
        ]
    seen: dict[nn.Module, list[Tensor]] = {}
    with ExitStack() as hooks:
        for part in (part for part in model.modules() if isinstance(part, nn.Linear)):
            hooks.enter_context(
                part.register_forward_pre_hook(lambda one, args: seen.setdefault(one, []).append(args[0][0]))
            )
        for post in posts:
            model(**processor.encode([post]))
    return {part: torch.cat(inputs) for part, inputs in seen.items()}


def _text(graph: Graph, model: Any) -> dict[str, type]:
    """From the tokens' embeddings to their states, and those times co-attention's W."""
    config, embeddings = model.config.text_config, model.text_encoder.embeddings
    places = (
        embeddings.position_embeddings.weight[config.pad_token_id + 1 :] + embeddings.token_type_embeddings.weight[0]
    )
    length = graph.op("Shape", "input", start=1, end=2)
    shape = graph.op("Concat", graph.op("Shape", "input", end=1), np.array([-1, config.hidden_size]), axis=0)
    x = graph.op("Flatten", graph.op("Add", "input", graph.op("Slice", places, np.array([0]), length)), axis=2)
    x = graph.norm(embeddings.LayerNorm, x)
    for layer in model.text_encoder.encoder.layer:
        own, after = layer.attention.self, layer.attention.output
        attended = graph.attention(x, (own.query, own.key, own.value), shape, config.num_attention_heads)
        x = graph.norm(after.LayerNorm, graph.op("Add", graph.linear(attended, after.dense), x))
        wide = graph.op("Gelu", graph.linear(x, layer.intermediate.dense), domain="com.microsoft")
        x = graph.norm(layer.output.LayerNorm, graph.op("Add", graph.linear(wide, layer.output.dense, gelu=True), x))
    keys = graph.op("MatMul", x, model.coattention.weight.T)
    return {graph.op("Reshape", one, shape): np.float32 for one in (x, keys)}


def _tagger(graph: Graph, model: Any) -> dict[str, type]:
    """From one picture's pixels to its tags."""
    config, tower = model.config.vision_config, model.vision_encoder
    patches, heads = tower.embeddings.patch_embedding, config.num_attention_heads
    grid = graph.op("Conv", "input", patches.weight, patches.bias, strides=list(patches.stride))
    x, shape = graph.op("Transpose", graph.op("Flatten", grid, axis=2)), np.array([1, -1, config.hidden_size])
    x = graph.op("Add", x, tower.embeddings.position_embedding.weight)
    for layer in tower.encoder.layers:
        own = layer.self_attn
        projections = own.q_proj, own.k_proj, own.v_proj
        attended = graph.attention(graph.norm(layer.layer_norm1, x), projections, shape, heads)
        x = graph.op("Add", graph.linear(attended, own.out_proj), x)
        wide = graph.linear(graph.norm(layer.layer_norm2, x), layer.mlp.fc1)
        wide = graph.op("FastGelu", wide, domain="com.microsoft")
        x = graph.op("Add", graph.linear(wide, layer.mlp.fc2, gelu=True), x)
    x = _pooled(graph, tower.head, graph.norm(tower.post_layernorm, x))
    scores = graph.affine(graph.op("LpNormalization", x), model.tagger.weight, model.tagger.bias)
    return {graph.ops("TopK", 2, scores, np.array([model.tagger.top_k]))[1]: np.int64}


def _pooled(graph: Graph, head: Any, x: str) -> str:
    """SigLIP's attention pooling, in float32. Its one query is a constant, so no patch needs a key or a value."""
    pool, mlp = head.attention, head.mlp
    to_query, to_key, to_value = pool.in_proj_weight.unflatten(0, (3, pool.num_heads, -1))
    query_bias, _, value_bias = pool.in_proj_bias.view(3, pool.num_heads, 1, -1)  # softmax undoes the keys' bias
    query = (head.probe @ to_query.mT + query_bias) / pool.head_dim**0.5  # (heads, 1, a head's channels)
    shares = graph.op("Softmax", graph.op("Gemm", (query @ to_key)[:, 0], x, transB=1))
    means = graph.op("Unsqueeze", graph.op("MatMul", shares, x), np.array([1]))
    x = graph.op("Flatten", graph.op("Add", graph.op("MatMul", means, to_value.mT), value_bias), axis=0)
    x = graph.affine(x, pool.out_proj.weight, pool.out_proj.bias)
    wide = graph.affine(graph.norm(head.layernorm, x), mlp.fc1.weight, mlp.fc1.bias)
    wide = graph.op("FastGelu", wide, domain="com.microsoft")
    return graph.op("Add", graph.affine(wide, mlp.fc2.weight, mlp.fc2.bias), x)
