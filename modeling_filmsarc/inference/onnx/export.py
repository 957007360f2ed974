"""Writing a model as a folder for the ONNX engine. The graphs are traced from the model's own `forward`."""

import contextlib
import io
import logging
import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import torch
from onnx.compose import add_prefix_graph, merge_graphs
from onnx.inliner import inline_local_functions
from onnxscript.optimizer import optimize_ir
from torch import Tensor, nn
from torch.export import Dim

from ...data.demo import showcase_posts
from ...errors import CheckpointError
from ...modeling_filmsarc import FilmSarcModel
from ...ocr import disable_onnx_telemetry
from ...post import Post
from ...processing_filmsarc import FilmSarcProcessor
from ...tables.files import write_json
from ..loading import fold_batch_norms
from .quantize import INT8_LINEAR, Int8Linear, quantize_model, quantize_ocr_networks
from .runtime import MANIFEST_FILE, MODEL_GRAPH, POST_GRAPH, TAGGER_GRAPH, OnnxEngine, checksum

logger = logging.getLogger(__name__)

OPSET = 23
TOLERANCES = {"float32": 1e-4, "int8": 0.25}  # the largest error of a probability
# The quantizer is calibrated on these texts, each with a drawn scene.
SAMPLE_TEXTS = (
    "Oh great, the printer is jammed again... just what I needed on a Monday!",
    "@user Thanks so much for sorting out my order so quickly, it arrived at 9:30 today #happy",
    "why does the app keep logging me out? i've tried 3 times and nobody answers",
    "The council votes on the new budget next week. Do you REALLY think that anything will change?",
)
_AXIS_NAMES = {"input_ids": "tokens", "attention_mask": "tokens", "word_ids": "words"}
_AXIS_NAMES |= {"attribute_ids": "attribute_tokens", "attribute_mask": "attribute_tokens"}
_AXIS_NAMES |= {"writing_ids": "writing_tokens", "writing_mask": "writing_tokens"}
# The GRU's loop. ONNX's own GRU operator would hide its matrix from the quantizer.
_LAST_STATE = """
<domain: "filmsarc", opset_import: ["": {opset}, "filmsarc": 1]>
LastState (first, inputs, are_words, {weights}) => (last) {{
    last = Scan<num_scan_inputs = 2, body = word (state, input, is_word) => (next) {{
        recurrent = {product}(state, {weights})
        input_r, input_u, input_n = Split<axis = 1, num_outputs = 3>(input)
        state_r, state_u, state_n = Split<axis = 1, num_outputs = 3>(recurrent)
        r = Add(input_r, state_r)
        reset = Sigmoid(r)
        u = Add(input_u, state_u)
        update = Sigmoid(u)
        kept = Mul(reset, state_n)
        n = Add(input_n, kept)
        new = Tanh(n)
        gap = Sub(state, new)
        share = Mul(update, gap)
        moved = Add(new, share)
        next = Where(is_word, moved, state)
    }}>(first, inputs, are_words)
}}
"""


@torch.no_grad()
def write_export(
    model: FilmSarcModel, processor: FilmSarcProcessor, folder: Path, precision: str, part: str | None = None
) -> float:
    """Export `model`, which is changed in place. Return the largest error of the graph's probabilities.

    For a model that gets images as words, `part` may be "text" or "images", to write only what those need.
    """
    disable_onnx_telemetry()
    has_tagger_graph = model.config.reads_only_words and model.tagger is not None
    # "tags_apart" says that the tagger has its own graph.
    manifest = {"precision": precision, "fusion_width": model.classifier.in_features, "tags_apart": has_tagger_graph}
    posts_and_texts = zip(showcase_posts(), SAMPLE_TEXTS, strict=True)
    examples = [replace(post, text=text, writing=post.text) for post, text in posts_and_texts]
    # The check uses another batch size and other lengths than the tracing.
    check_posts = [replace(post, text=f"{post.writing} " * 3, attributes=post.attributes[:2]) for post in examples[:3]]
    check_inputs = processor.encode_rows([post.fields for post in check_posts])
    expected = model.float()(**check_inputs).logits[:, 1].sigmoid()

    fold_batch_norms(model)
    modules: dict[str, _GraphModule] = {}
    if has_tagger_graph and part != "text":
        modules[TAGGER_GRAPH] = _TaggerModule(model)
        if precision == "int8" and processor.reads_writing:
            quantize_ocr_networks(folder)
    if part != "images":
        model.config.save_pretrained(folder)
        processor.save_pretrained(folder)
        modules[POST_GRAPH] = _ScoringModule(model, processor.model_input_names, has_tagger_graph)
    logger.warning("Building the %s graph. This takes a minute or two, once.", precision)

    graphs = [_write_graph(module, processor, examples, folder / name, precision) for name, module in modules.items()]
    if not part:
        _write_combined_graph(graphs, processor.model_input_names, folder / MODEL_GRAPH)
    # The JSON files have no checksums: damage shows when they are parsed, and a user may edit the threshold.
    checksums = {path.name: checksum(path) for path in sorted(folder.glob("*.onnx*"))}
    write_json(folder / MANIFEST_FILE, manifest | {"checksums": checksums})
    return 0 if part == "images" else _check_export(OnnxEngine(folder, processor), check_posts, expected)


def _write_graph(
    module: "_GraphModule", processor: FilmSarcProcessor, examples: list[Post], path: Path, precision: str
) -> onnx.ModelProto:
    """Quantize the module if `precision` is int8, and trace it."""
    rows = [post.fields for post in examples]
    untagged: list[dict[str, Any]] = [row | {"attributes": []} for row in rows]  # these make the tagger run
    is_tagger = isinstance(module, _TaggerModule)
    if precision == "int8":
        samples = [processor.encode_rows([row]) for row in (untagged if module.runs_tagger else rows)]
        quantize_model(module, [module.select_inputs(sample) for sample in samples])
    example = processor.encode_rows(untagged if is_tagger else rows)
    return _trace(module, module.select_inputs(example), path, precision)


def _check_export(engine: OnnxEngine, posts: list[Post], expected: Tensor) -> float:
    outputs = engine.run([engine.load_images(post) for post in posts])
    probabilities = torch.tensor([output["logits"][1] for output in outputs]).sigmoid()
    error = float((probabilities - expected).abs().max())
    if not error <= TOLERANCES[engine.precision]:
        raise CheckpointError(f"In {engine.precision}, the graph's probabilities are off by {error:.1e}.")
    return error


class _ScanFilmGenerator(nn.Module):
    """`GruFilmGenerator` with `_LAST_STATE` as its loop, which the exporter would otherwise unroll to one length."""

    def __init__(self, generator: Any, precision: str) -> None:
        super().__init__()
        self.generator = generator
        matrix, bias = generator.gru.weight_hh_l0, generator.gru.bias_hh_l0
        weights: Any = (matrix.T.contiguous(), bias)
        if precision == "int8":
            # A state lies between -1 and 1 in every channel.
            states = torch.tensor([[1.0, -1], [-1, 1]]).double().repeat(1, matrix.shape[1])[:, : matrix.shape[1]]
            weights = Int8Linear(matrix, bias, states).buffers()
        self.weights = nn.ParameterList(nn.Parameter(weight, requires_grad=False) for weight in weights)
        names = ", ".join(f"weight{number}" for number in range(len(self.weights)))
        product = "filmsarc.Int8Linear" if precision == "int8" else "Gemm"
        self.function = _LAST_STATE.format(opset=OPSET, weights=names, product=product)

    def forward(self, word_ids: Tensor) -> tuple[Tensor, Tensor]:
        gru = self.generator.gru
        gates = nn.functional.linear(self.generator.embedding(word_ids), gru.weight_ih_l0, gru.bias_ih_l0)
        is_word = (word_ids != 0) | (torch.arange(word_ids.shape[1]) == 0)
        zeros = gates.new_zeros(word_ids.shape[0], gru.hidden_size)
        inputs = (zeros, gates.transpose(0, 1), is_word.T[:, :, None], *self.weights)
        state = torch.onnx.ops.symbolic("filmsarc::LastState", inputs, dtype=zeros.dtype, shape=zeros.shape, version=1)
        return self.generator.projection(state)


class _GraphModule(nn.Module):
    """What one graph computes. The exporter knows the inputs by their positions."""

    input_names: list[str]
    runs_tagger: bool

    def select_inputs(self, encoded: Mapping[str, Tensor]) -> list[Tensor]:
        return [encoded[name].contiguous() for name in self.input_names]


class _TaggerModule(_GraphModule):
    input_names = ["pixel_values"]
    runs_tagger = True

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.config, self.encoder, self.tagger = model.config, model.vision_encoder, deepcopy(model.tagger)

    def forward(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        pixels = tensors[0].to(next(self.encoder.parameters()).dtype)
        _, pooled = self.config.vision.features(self.encoder, self.config.film_stage, pixels, pool=True)
        return {"tags": self.tagger(pooled)}


class _ScoringModule(_GraphModule):
    def __init__(self, model: Any, input_names: list[str], takes_tags: bool) -> None:
        """With `takes_tags`, the graph takes the tagger's output instead of the pixels. That changes `model`."""
        super().__init__()
        self.model = model
        self.input_names = ["tags" if takes_tags and name == "pixel_values" else name for name in input_names]
        self.runs_tagger = model.tagger is not None and "tags" not in self.input_names
        if takes_tags:
            model.vision_encoder = nn.Identity()
            model.tagger.forward = lambda tags: tags

    def select_inputs(self, encoded: Mapping[str, Tensor]) -> list[Tensor]:
        top_k = self.model.tagger.top_k if "tags" in self.input_names else 0
        tags = torch.zeros(len(encoded["input_ids"]), top_k, dtype=torch.long)
        return super().select_inputs({"tags": tags, **encoded})

    def forward(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        inputs: dict[str, Any] = dict(zip(self.input_names, tensors, strict=True))
        if "tags" in inputs:
            inputs["frozen"] = {"pooled": inputs.pop("tags")}  # the tagger is now the identity
        outputs = self.model.named_outputs(**inputs)
        return {name: tensor for name, tensor in outputs.items() if name not in self.input_names}


def _trace(module: _GraphModule, example: list[Tensor], path: Path, precision: str) -> onnx.ModelProto:
    """Write the graph, with its weights in a file beside it. `example` has several posts of several words."""
    functions = [INT8_LINEAR.format(opset=OPSET)]
    if isinstance(module, _ScoringModule) and module.model.config.has_gru:
        module.model.film_generator = _ScanFilmGenerator(module.model.film_generator, precision)
        functions.append(module.model.film_generator.function)
    shapes = [dict.fromkeys((0, 1) if name in _AXIS_NAMES else (0,), Dim.DYNAMIC) for name in module.input_names]
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        traced = torch.export.export(module.eval(), (example,), dynamic_shapes=(shapes,))
        names: dict[str, Any] = {"input_names": module.input_names, "output_names": traced.call_spec.out_spec.context}
        program: Any = torch.onnx.export(traced, **names, opset_version=OPSET, optimize=False, verbose=False)
        optimize_ir(program.model)  # without the exporter's fusions, which break ModernBERT's rotary embeddings
    program.save(path, external_data=True)

    model = onnx.load(path, load_external_data=False)
    for value in (*model.graph.input, *model.graph.output):
        axes = value.type.tensor_type.shape.dim
        axes[0].dim_param = "batch"
        if value.name in _AXIS_NAMES:
            axes[1].dim_param = _AXIS_NAMES[value.name]
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with local paths
    model.functions.extend(map(onnx.parser.parse_function, functions))
    model = inline_local_functions(model)
    del model.opset_import[:]
    model.opset_import.extend([onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid("com.microsoft", 1)])
    onnx.save(model, path)
    return model


def _write_combined_graph(graphs: list[onnx.ModelProto], input_names: list[str], path: Path) -> None:
    """Write one graph from the processor's tensors to the logits."""
    model = graphs[-1]
    if len(graphs) > 1:
        tagger = add_prefix_graph(graphs[0].graph, "tagger/", rename_inputs=False, rename_outputs=False)
        model.graph.CopyFrom(merge_graphs(tagger, model.graph, [("tags", "tags")]))
    combined = onnx_ir.from_proto(model)
    combined.graph = onnx_ir.convenience.extract(combined.graph, input_names, ["logits"])
    combined.opset_imports.update({opset.domain: opset.version for opset in model.opset_import})
    onnx.save(onnx_ir.to_proto(combined), path)
