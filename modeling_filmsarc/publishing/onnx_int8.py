"""Rounding an ONNX graph's matrix products to eight bits. docs/speed.md says why its convolutions are left."""

import logging
from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from ..configuration_filmsarc import FilmSarcConfig

# Small blocks round SigLIP with a third of the error. A model on a ResNet does without them, and has less to read.
SMALL_BLOCK, LARGE_BLOCK = 16, 128
INT8_ARITHMETIC = 4  # ONNX Runtime's `accuracy_level`


def quantize_products(source: Path, target: Path, config: FilmSarcConfig) -> None:
    """Each block of a row gets a scale of its own, so a few huge values do no harm and the batch does not matter."""
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)
    block = LARGE_BLOCK if config.reads_pictures and not config.vision.has_patches else SMALL_BLOCK
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), bits=8, block_size=block, is_symmetric=True, accuracy_level=INT8_ARITHMETIC
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)
