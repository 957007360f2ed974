"""Quantizing to int8 for ONNX Runtime: a model's linear layers, and RapidOCR's two networks."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node
from torch import Tensor, nn

from ...ocr import DEFAULT_LINE_SHAPE, INT8_LINE_SHAPE, NETWORK_FILES, load_reader

# Without VNNI, an x86 CPU adds each two products of bytes in 16 bits. Up to this weight, that sum cannot overflow.
MAX_WEIGHT = 64
LARGE_VOCABULARY = 10_000  # such an embedding is stored in float16, or it could outweigh all the layers
SCALE_FLOOR = 0.3  # of the mean channel's size, since a few samples must not make a channel seem silent
OCR_OPSET = 20  # the first with a Gelu, through which ONNX Runtime can move a Transpose
MIN_OCR_WEIGHTS = 4000  # a smaller product gains less than quantizing its input costs
# Activations are quantized per token, so nothing is clipped, and no score depends on the rest of the batch.
INT8_LINEAR = """
<domain: "filmsarc", opset_import: ["": {opset}, "com.microsoft": 1]>
Int8Linear (x, centre, scales, per_rise, per_fall, zero, matrix, steps, bias) => (y) {{
    last = Constant<value_ints = [-1]>()
    one = Constant<value_float = 1.0>()
    least = Constant<value_float = 1e-12>()
    centred = Sub(x, centre)
    scaled = Mul(centred, scales)
    rows = Flatten<axis = -1>(scaled)
    highest = ReduceMax<keepdims = 0>(rows, last)
    lowest = ReduceMin<keepdims = 0>(rows, last)
    step_up = Mul(highest, per_rise)
    step_down = Mul(lowest, per_fall)
    step = Max(step_up, step_down, least)
    count = Shape(step)
    zeros = Expand(zero, count)
    rounded = QuantizeLinear<axis = 0>(rows, step, zeros)
    product = com.microsoft.MatMulIntegerToFloat(rounded, matrix, one, steps, zero)
    column = Unsqueeze(step, last)
    sums = Mul(product, column)
    flat = Add(sums, bias)
    front = Shape<end = -1>(x)
    width = Shape(bias)
    shape = Concat<axis = 0>(front, width)
    y = Reshape(flat, shape)
}}
"""


class Int8Linear(nn.Module):
    """Stands for `INT8_LINEAR` while a model is traced. `samples` holds inputs of the layer: (tokens, channels).

    A few channels have outliers that would leave no resolution for the others. So, as in SmoothQuant (Xiao et al.,
    2023), each channel is centred, and a part of its scale is moved into the weights.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, samples: Tensor) -> None:
        super().__init__()
        weight = weight.double()
        centre = _round_coarsely(samples.mean(dim=0))
        input_sizes = (samples - centre).square().mean(dim=0).sqrt().clamp(min=1e-8)
        weight_sizes = weight.square().mean(dim=0).sqrt().clamp(min=1e-8)
        scales = _round_coarsely((weight_sizes / (input_sizes + SCALE_FLOOR * input_sizes.mean())).sqrt())
        # The zero point is low where inputs rise far more than they fall, as after a GELU.
        lowest, highest = ((samples - centre) * scales).aminmax(dim=1)
        zero_point = (255 * -lowest / (highest - lowest).clamp(min=1e-12)).mean().round().clamp(32, 224)
        steps = (weight / scales).abs().amax(dim=1).clamp(min=1e-12) / MAX_WEIGHT
        constants = {
            "centre": centre,
            "scales": scales,
            "per_rise": 1 / (255 - zero_point),
            "per_fall": -1 / zero_point,
            "zero": zero_point.to(torch.uint8),
            "matrix": (weight / scales / steps[:, None]).round().to(torch.int8).T.contiguous(),
            "steps": steps,
            "bias": weight @ centre + (0 if bias is None else bias),
        }
        for name, value in constants.items():
            self.register_buffer(name, value.float() if value.is_floating_point() else value)

    def forward(self, x: Tensor) -> Tensor:
        shape = (*x.shape[:-1], len(self.get_buffer("steps")))
        inputs = (x, *self.buffers())
        return torch.onnx.ops.symbolic("filmsarc::Int8Linear", inputs, dtype=x.dtype, shape=shape, version=1)


@torch.no_grad()
def quantize_model(model: Any, samples: list[list[Tensor]]) -> None:
    """Quantize `model` in place. Each of `samples` is its input for one post."""
    layers = {name: module for name, module in model.named_modules() if type(module) is nn.Linear}
    inputs: dict[nn.Module, list[Tensor]] = defaultdict(list)
    # In float32, the activations' last digits would vary with the CPU, and so would the quantized weights.
    model.double()
    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_pre_hook(lambda module, args: inputs[module].append(args[0])))
        for sample in samples:
            model(sample)
    for name, layer in layers.items():
        rows = [tensor.flatten(end_dim=-2) for tensor in inputs.pop(layer, [])]
        # A layer that runs once for each post costs little, and has too few samples to estimate its scales.
        if sum(map(len, rows)) > len(samples):
            model.set_submodule(name, Int8Linear(layer.weight, layer.bias, torch.cat(rows)))
    model.float()
    for module in model.modules():
        if type(module) is nn.Embedding and module.num_embeddings >= LARGE_VOCABULARY:
            module.half().register_forward_hook(lambda _, __, output: output.float())


def quantize_ocr_networks(folder: Path) -> None:
    """Write RapidOCR's networks with their large products in int8, and with a recognizer for lower lines."""
    settings = load_reader(None).recognizer.cfg
    for kind, file in NETWORK_FILES.items():
        name = f"{settings[kind].ocr_version.value}_{kind.lower()}_{settings[kind].model_type.value}.onnx"
        network = _load_simplified(Path(settings.Global.model_root_dir, name))
        graph = network.graph
        if kind == "Rec":
            _lower_line_height(graph)
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        nodes = [new_node for node in graph.node for new_node in _quantize_node(node, weights)]
        used = sorted(weights.keys() & {name for node in nodes for name in node.input})
        del graph.node[:], graph.initializer[:]
        graph.node.extend(nodes)
        graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in used)
        onnx.save(network, folder / file)


def _round_coarsely(values: Tensor) -> Tensor:
    """Round to bfloat16, far above the noise of float64."""
    return values.bfloat16().double()


def _load_simplified(path: Path) -> onnx.ModelProto:
    """Load a network with each bias inside its convolution, and with nothing that is specific to this CPU."""
    import onnxruntime

    network = onnx.version_converter.convert_version(onnx.load(path), OCR_OPSET)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/network.onnx"
        onnxruntime.InferenceSession(network.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _lower_line_height(recognizer: onnx.GraphProto) -> None:
    """Lower the recognizer's input height in place, and scale its pooling to match."""
    height, default_height = INT8_LINE_SHAPE[0], DEFAULT_LINE_SHAPE[0]
    recognizer.input[0].type.tensor_type.shape.dim[2].dim_value = height
    del recognizer.value_info[:]
    (pooling,) = (node for node in recognizer.node if node.op_type == "AveragePool")
    for attribute in pooling.attribute:
        if attribute.name in ("kernel_shape", "strides"):
            attribute.ints[0] = attribute.ints[0] * height // default_height


def _quantize_node(node: NodeProto, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    """Return the nodes that replace this one, and add their weights to `weights`."""
    matrix = weights.get(node.input[1]) if node.op_type in ("Conv", "MatMul") else None
    if matrix is None or matrix.size < MIN_OCR_WEIGHTS or matrix.shape[2:] not in ((), (1, 1)):
        return [node]
    if any(entry.name in ("group", "strides") and max([entry.i, *entry.ints]) > 1 for entry in node.attribute):
        return [node]
    source, target = node.input[0], node.output[0]
    matrix = matrix[:, :, 0, 0].T if node.op_type == "Conv" else matrix
    steps = abs(matrix).max(axis=0).clip(min=1e-12) / MAX_WEIGHT
    weights[f"{target}/steps"] = steps
    weights[f"{target}/matrix"] = (matrix / steps).round().astype(np.int8)

    def product(rows: str, sums: str) -> NodeProto:
        inputs = [rows, f"{target}/matrix", f"{target}/steps", "", *node.input[2:]]
        return make_node("DynamicQuantizeMatMul", inputs, [sums], domain="com.microsoft")

    if node.op_type == "MatMul":
        return [product(source, target)]
    # A 1x1 convolution is a product over the channels.
    return [
        make_node("Transpose", [source], [f"{target}/rows"], perm=[0, 2, 3, 1]),
        product(f"{target}/rows", f"{target}/sums"),
        make_node("Transpose", [f"{target}/sums"], [target], perm=[0, 3, 1, 2]),
    ]
