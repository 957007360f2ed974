"""Rounding an ONNX graph's matrix products to eight bits. docs/speed.md says why its convolutions are left."""

import logging
from pathlib import Path

import onnx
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
