"""Rounding an ONNX graph's weights to eight bits."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

BLOCK = 128
INT8_ARITHMETIC = 4  # ONNX Runtime's `accuracy_level`


def quantize_products(source: Path, target: Path) -> None:
    """Each block of a row gets a scale of its own, so a few huge values do no harm and the batch does not matter."""
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), bits=8, block_size=BLOCK, is_symmetric=True, accuracy_level=INT8_ARITHMETIC
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)


def quantize_trunk(source: Path, target: Path, batches: Iterator[dict[str, np.ndarray]]) -> None:
    """The ResNet's values get fixed scales, from their ranges on these batches."""
    graph = onnx.load(source, load_external_data=False).graph
    weights = {one.name for one in graph.initializer}
    trunk, nodes = {"pixel_values"}, []
    for node in graph.node:
        computed = {name for name in node.input if name not in weights}
        if node.op_type in ("Conv", "Relu", "Add", "MaxPool") and computed and computed <= trunk:
            trunk.update(node.output)
            nodes.append(node.name)

    class Batches(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(batches, None)

    logging.disable(logging.WARNING)  # its advice on preprocessing is for whole networks
    try:
        quantization.quantize_static(
            source, target, Batches(), nodes_to_quantize=nodes, per_channel=True, use_external_data_format=True,
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"], activation_type=quantization.QuantType.QUInt8,
        )  # fmt: skip
    finally:
        logging.disable(logging.NOTSET)
