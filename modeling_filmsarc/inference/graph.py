"""Writing a transformer's layers as an ONNX graph, with its matrix products in float32 or in eight bits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

Value = str | Tensor | np.ndarray  # the name of a value in the graph, or a constant
GELU_ZERO = 32  # the byte that stands for 0 after a GELU, which gives little below that
FLOOR = 0.3  # of the mean channel's size: few samples must not make a channel seem silent


class Graph:
    """Its one input is called "input". With `samples` of each linear layer's input, those layers are rounded.

    The layers take and give (tokens, channels), with a batch's sequences one below the other.
    """

    def __init__(self, samples: dict[nn.Module, Tensor] | None) -> None:
        self.samples = samples
        self.model = helper.make_model(
            helper.make_graph(
                [], "filmsarc", [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, None)], []
            ),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )

    def ops(self, kind: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        graph = self.model.graph
        outputs = [f"{kind}{len(graph.node)}.{number}" for number in range(count)]
        graph.node.append(helper.make_node(kind, [self._named(one) for one in inputs], outputs, **attributes))
        return outputs

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def norm(self, layer: nn.LayerNorm, x: str) -> str:
        return self.op("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def affine(self, x: Value, weight: Tensor, bias: Tensor) -> str:
        """In float32. A product copies its right side into another layout, so the large matrix stands on the left."""
        return self.op("Transpose", self.op("Gemm", weight, x, bias[:, None], transB=1))

    def attention(self, x: str, projections: Sequence[nn.Linear], shape: Value, heads: int) -> str:
        """`shape` is (sequences, -1, channels)."""
        parts = self.ops("Split", 3, self.linear(x, *projections), axis=1, num_outputs=3)
        sequences = (self.op("Reshape", part, shape) for part in parts)
        attended = self.op("MultiHeadAttention", *sequences, num_heads=heads, domain="com.microsoft")
        return self.op("Flatten", attended, axis=2)

    def linear(self, x: str, *layers: nn.Linear, gelu: bool = False) -> str:
        """The layers' outputs side by side. `gelu` says that `x` comes from one.

        A few channels hold values far larger than the rest, and rounding would leave nothing of the others. So each
        channel is centred, and shares its size with its weights (Xiao et al., 2023). Each token then gets a scale of
        its own, so no input is ever clipped.
        """
        weight, bias = torch.cat([one.weight for one in layers]), torch.cat([one.bias for one in layers])
        if self.samples is None:
            return self.affine(x, weight, bias)
        seen = self.samples[layers[0]]
        if not gelu:
            centre = seen.mean(dim=0)
            x, seen, bias = self.op("Sub", x, centre), seen - centre, bias + weight @ centre
        sizes, weight_sizes = (one.square().mean(dim=0).sqrt().clamp(min=1e-8) for one in (seen, weight))
        shares = ((sizes + FLOOR * sizes.mean()) / weight_sizes).sqrt()
        x, weight = self.op("Mul", x, 1 / shares), weight * shares
        steps = weight.abs().amax(dim=1).clamp(min=1e-8) / 127
        rounded = (weight / steps[:, None]).round().to(torch.int8).T

        zero, last, one = GELU_ZERO if gelu else 128, np.array([-1]), torch.ones(())
        above = self.op("Mul", self.op("ReduceMax", x, last, keepdims=0), one / (255 - zero))
        below = self.op("Mul", self.op("ReduceMin", x, last, keepdims=0), one / -zero)
        step = self.op("Max", above, below, one * 1e-12)
        zeros = self.op("Expand", np.array(zero, np.uint8), self.op("Shape", step))
        product = self.byte_product(self.op("QuantizeLinear", x, step, zeros, axis=0), zero, rounded, steps)
        return self.op("Add", self.op("Mul", product, self.op("Unsqueeze", step, last)), bias)

    def byte_product(self, x: str, zero: int, matrix: Tensor, steps: Tensor) -> str:
        """In `x`, the byte `zero` stands for 0. Each column of the int8 matrix has its own step."""
        zeros = np.array(zero, np.uint8), np.zeros(len(steps), np.int8)
        return self.op("MatMulIntegerToFloat", x, matrix, torch.ones(()), steps, *zeros, domain="com.microsoft")

    def save(self, path: Path, outputs: dict[str, type]) -> None:
        for name, kind in outputs.items():
            element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
            self.model.graph.output.append(helper.make_tensor_value_info(name, element, None))
        onnx.save(self.model, path, save_as_external_data=True, location=f"{path.stem}.data", size_threshold=1 << 16)
        path.with_suffix(".data").touch()
        path.with_suffix(".data").chmod(path.stat().st_mode)  # onnx lets only its owner read it

    def _named(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        constants = self.model.graph.initializer
        array = value.detach().contiguous().numpy() if isinstance(value, Tensor) else value
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name
