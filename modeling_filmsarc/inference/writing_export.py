"""RapidOCR's two networks, made faster: the large products are in eight bits, and the reader takes lower lines."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node

from ..writing import EXPORTED_LINE, NETWORKS, STOCK_LINE, stock_networks
from .quantiser import LARGEST_WEIGHT

OPSET = 20  # the first with a Gelu, through which ONNX Runtime can move a Transpose
MIN_WEIGHTS = 4000  # a smaller product gains less than rounding its input costs


def write_rounded_networks(folder: Path) -> None:
    for kind, path in stock_networks().items():
        network = _simplified(path)
        if kind == "Rec":
            _lower_lines(network.graph)
        weights = {one.name: numpy_helper.to_array(one) for one in network.graph.initializer}
        nodes = [new for node in network.graph.node for new in _rounded(node, weights)]
        used = sorted(weights.keys() & {name for node in nodes for name in node.input})
        del network.graph.node[:], network.graph.initializer[:]
        network.graph.node.extend(nodes)
        network.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in used)
        onnx.save(network, folder / NETWORKS[kind])


def _simplified(path: Path) -> onnx.ModelProto:
    """With each bias inside its convolution, and nothing that is particular to this CPU."""
    import onnxruntime

    options, network = onnxruntime.SessionOptions(), onnx.version_converter.convert_version(onnx.load(path), OPSET)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/network.onnx", 3
        onnxruntime.InferenceSession(network.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _lower_lines(reader: onnx.GraphProto) -> None:
    """Only one node knows a line's height: the mean that makes a single row of what the convolutions leave."""
    reader.input[0].type.tensor_type.shape.dim[2].dim_value = EXPORTED_LINE.height
    del reader.value_info[:]
    (mean,) = (node for node in reader.node if node.op_type == "AveragePool")
    for one in mean.attribute:
        if one.name in ("kernel_shape", "strides"):
            one.ints[0] = one.ints[0] * EXPORTED_LINE.height // STOCK_LINE.height


def _rounded(node: NodeProto, weights: dict[str, np.ndarray]) -> list[NodeProto]:
    """The nodes that take this one's place. What they need is added to `weights`."""
    matrix = weights.get(node.input[1]) if node.op_type in ("Conv", "MatMul") else None
    if matrix is None or matrix.size < MIN_WEIGHTS or matrix.shape[2:] not in ((), (1, 1)):
        return [node]
    if any(one.name in ("group", "strides") and max([one.i, *one.ints]) > 1 for one in node.attribute):
        return [node]
    given, made = node.input[0], node.output[0]
    matrix = matrix[:, :, 0, 0].T if node.op_type == "Conv" else matrix
    weights[f"{made}/steps"] = steps = abs(matrix).max(axis=0).clip(min=1e-12) / LARGEST_WEIGHT
    weights[f"{made}/matrix"] = (matrix / steps).round().astype(np.int8)

    def product(rows: str, sums: str) -> NodeProto:
        inputs = [rows, f"{made}/matrix", f"{made}/steps", "", *node.input[2:]]
        return make_node("DynamicQuantizeMatMul", inputs, [sums], domain="com.microsoft")

    if node.op_type == "MatMul":
        return [product(given, made)]
    # A convolution of one pixel is a product over the channels.
    return [
        make_node("Transpose", [given], [f"{made}/rows"], perm=[0, 2, 3, 1]),
        product(f"{made}/rows", f"{made}/sums"),
        make_node("Transpose", [f"{made}/sums"], [made], perm=[0, 3, 1, 2]),
    ]
