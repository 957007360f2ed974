"""What the scripts that measure a model's quality share."""

import csv
from pathlib import Path

import numpy as np

from modeling_filmsarc.evaluation.metrics import compute_metrics, metric_intervals, wilson_interval
from modeling_filmsarc.evaluation.selection import predict_all
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.post import Post


def score(job: PredictJob, posts: list[Post]) -> np.ndarray:
    """Return the probabilities. A post without a verdict gets 0, so that leaving posts out cannot raise a figure."""
    return np.array([prediction.probability or 0.0 for prediction in predict_all(job, posts)])


def format_auc(scores: np.ndarray, labels: np.ndarray) -> str:
    low, high = metric_intervals(scores, labels)["auc"]
    return f"{compute_metrics(scores, labels)['auc']:.3f} ({low:.3f}–{high:.3f})"


def format_rate(hits: np.ndarray) -> str:
    if not len(hits):
        return "no posts"
    low, high = wilson_interval(hits.mean(), len(hits))
    return f"{hits.mean():.1%} ({100 * low:.1f}–{100 * high:.1f}; {hits.sum()} of {len(hits)})"


def read_probe(name: str) -> list[dict[str, str]]:
    """Read one of the CSV files in this folder. They are model-written and model-labelled, and in no training set."""
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
