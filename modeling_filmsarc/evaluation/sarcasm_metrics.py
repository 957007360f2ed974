"""The metrics as an `evaluate` metric. It has its own file because that library imports torch."""

from typing import Any

import datasets
import evaluate

from ..errors import ArgumentError, LabelError
from .metrics import compute_metrics


class SarcasmMetrics(evaluate.Metric):
    """F1, precision, recall, accuracy, macro F1, AUC and calibration error. It downloads nothing.

    Args:
        predictions: For `compute`, the probabilities of sarcasm.
        references: The labels, each 0 or 1.
        threshold: Adds the metrics at this threshold, under keys such as `f1_at_threshold`. The others use 0.5.

    Example:
        >>> from modeling_filmsarc import SarcasmMetrics
        >>> SarcasmMetrics().compute(predictions=[0.9, 0.6, 0.2], references=[1, 0, 0])["precision"]
        0.5
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # In memory, the processes of one run cannot collide in a cache file.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(*args, **kwargs)

    def _info(self) -> evaluate.MetricInfo:
        number = datasets.Value("float64")  # an integer column would turn a reference of 0.9 into 0
        features = datasets.Features(predictions=number, references=number)
        return evaluate.MetricInfo(description=SarcasmMetrics.__doc__, citation="", features=features)

    def _compute(self, predictions: list[Any], references: list[Any], threshold: float | None = None) -> dict[str, Any]:
        if not references or not set(references) <= {0, 1}:
            raise LabelError("`references` must be one or more labels, each 0 or 1.")
        if not all(value is not None and 0 <= value <= 1 for value in [*predictions, threshold or 0]):
            raise ArgumentError("`predictions` and `threshold` must be probabilities of sarcasm, from 0 to 1.")
        return compute_metrics(predictions, references, threshold)
