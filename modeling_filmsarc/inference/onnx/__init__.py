"""Exporting a model to ONNX, quantizing it to int8, and running it without torch."""
