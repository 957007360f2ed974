"""A model as one ONNX graph, from the processor's tensors to the logits."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from ..inference.fast_paths import fold_batch_norms
from ..modeling_filmsarc import FilmSarcModel

_PLACEHOLDER = "LastState"
_WIDTHS = {"input_ids": "tokens", "attention_mask": "tokens", "word_ids": "words"}
_WIDTHS |= {"attribute_ids": "attribute_tokens", "attribute_mask": "attribute_tokens"}
_WIDTHS |= {"writing_ids": "writing_tokens", "writing_mask": "writing_tokens"}
OPSET = 21
# One word of gru.py's loop. ONNX's own GRU operator would hide its matrix from quantization.
_STEP = """
gru_step (float[batch, hidden] gru_state, float[batch, gates] gru_input, bool[batch, 1] gru_is_word)
    => (float[batch, hidden] gru_next) {{
    gru_product = MatMul(gru_state, "{matrix}")
    gru_recurrent = Add(gru_product, "{bias}")
    gru_ir, gru_iu, gru_in = Split<axis=1, num_outputs=3>(gru_input)
    gru_sr, gru_su, gru_sn = Split<axis=1, num_outputs=3>(gru_recurrent)
    gru_r = Add(gru_ir, gru_sr)
    gru_reset = Sigmoid(gru_r)
    gru_u = Add(gru_iu, gru_su)
    gru_update = Sigmoid(gru_u)
    gru_kept = Mul(gru_reset, gru_sn)
    gru_n = Add(gru_in, gru_kept)
    gru_new = Tanh(gru_n)
    gru_gap = Sub(gru_state, gru_new)
    gru_share = Mul(gru_update, gru_gap)
    gru_moved = Add(gru_new, gru_share)
    gru_next = Where(gru_is_word, gru_moved, gru_state)
}}
"""


class _ScannedGenerator(nn.Module):
    """`FilmGenerator` with a placeholder for its loop, which the exporter would unroll to one length."""

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self.generator = generator
        self.matrix = nn.Parameter(generator.gru.weight_hh_l0.T.contiguous())
        self.bias = generator.gru.bias_hh_l0

    def forward(self, word_ids: Tensor) -> tuple[Tensor, Tensor]:
        generator, gru = self.generator, self.generator.gru
        inputs = nn.functional.linear(generator.embedding(word_ids), gru.weight_ih_l0, gru.bias_ih_l0)
        is_word = (word_ids != 0) | (torch.arange(word_ids.shape[1]) == 0)
        zeros = inputs.new_zeros(word_ids.shape[0], gru.hidden_size)
        given = (zeros, inputs.transpose(0, 1), is_word.T[:, :, None], self.matrix, self.bias)
        state = torch.onnx.ops.symbolic(
            f"filmsarc::{_PLACEHOLDER}", given, dtype=zeros.dtype, shape=zeros.shape, version=1
        )
        return generator.modulation(state)


class _Logits(nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, tensors: list[Tensor]) -> Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits


def write_graph(model: FilmSarcModel, example: dict[str, Tensor], path: Path) -> None:
    """This uses `model` up. `example` is a batch of several posts, each with several words and attributes."""
    fold_batch_norms(model)
    if model.config.has_gru:
        model.set_submodule("film_generator", _ScannedGenerator(model.film_generator))
    model.set_attn_implementation("eager")
    names = list(example)
    shapes = [{0: Dim.DYNAMIC, **({1: Dim.DYNAMIC} if name in _WIDTHS else {})} for name in names]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        program: Any = torch.onnx.export(
            _Logits(model, names).eval(), ([tensor.contiguous() for tensor in example.values()],),
            input_names=names, output_names=["logits"], dynamic_shapes=(shapes,), opset_version=OPSET, verbose=False,
        )  # fmt: skip
    program.save(path, external_data=True)

    graph = onnx.load(path, load_external_data=False)
    del graph.graph.value_info[:]
    for value in (*graph.graph.input, *graph.graph.output):
        for axis, name in zip(value.type.tensor_type.shape.dim, ("batch", _WIDTHS.get(value.name)), strict=False):
            if name:
                axis.dim_param = name
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
        if node.op_type == _PLACEHOLDER:
            body = onnx.parser.parse_graph(_STEP.format(matrix=node.input[3], bias=node.input[4]))
            node.CopyFrom(
                onnx.helper.make_node("Scan", node.input[:3], node.output, "gru", body=body, num_scan_inputs=2)
            )
    standard = [one for one in graph.opset_import if one.domain != "filmsarc"]
    graph.ClearField("opset_import")
    graph.opset_import.extend(standard)
    onnx.save(graph, path)
