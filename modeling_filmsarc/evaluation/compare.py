"""Comparing two checkpoints on the same posts with a paired bootstrap, and listing where they disagree."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.stats import bootstrap, rankdata

from ..data.loading import read_posts, remove_sarcasm_tags
from ..data.registry import DataOptions, FieldSelection
from ..data.splits import subset
from ..detector import Prediction
from ..errors import LabelError
from ..inference.checkpoint import SETTINGS_FILE
from ..inference.predict import PredictJob
from ..post import LABELS
from .metrics import SIGNIFICANCE
from .selection import SelectionOptions, predict_all, select_posts

logger = logging.getLogger(__name__)

Pair = tuple[Prediction, Prediction]
COMPARED_METRICS = ("auc", "f1", "accuracy")
RESAMPLES = 2000
DISAGREEMENT_SCHEMA = pa.schema(
    dict.fromkeys(("id", "source", "text", "label", "right"), pa.string())
    | dict.fromkeys(("probability_a", "probability_b"), pa.float64())
)


def predict_pairs(
    jobs: Sequence[PredictJob], datasets: Sequence[str], data_options: DataOptions, options: SelectionOptions
) -> tuple[list[Pair], str]:
    """Score the posts that `evaluate` would select for both checkpoints. Return the pairs and the split's name."""
    run_settings = [job.checkpoint.read_record(SETTINGS_FILE) for job in jobs]
    seed = run_settings[0].get("data_seed", 42) if options.seed is None else options.seed
    posts_by_job = []
    for checkpoint in (job.checkpoint for job in jobs):
        config = checkpoint.scoring_config
        posts = [post for name in datasets for post in read_posts(name, data_options, FieldSelection.for_model(config))]
        if any(settings.get("add_marks") for settings in run_settings):
            remove_sarcasm_tags(posts)
        unlimited = replace(options, seed=seed, max_eval_samples=None)
        selection = select_posts(posts, checkpoint, unlimited, data_options.skip_bad_rows)
        kept = [post for post in selection.posts if options.split or not checkpoint.seen_posts.contains(post, config)]
        posts_by_job.append({(post.dataset, post.location): post for post in kept})

    keys = subset([key for key in posts_by_job[0] if key in posts_by_job[1]], options.max_eval_samples, seed)
    a, b = (predict_all(job, [posts[key] for key in keys]) for job, posts in zip(jobs, posts_by_job, strict=True))
    pairs = [pair for pair in zip(a, b, strict=True) if pair[0].label and pair[1].label]
    if len({pair[0].post.hard_label for pair in pairs}) < len(LABELS):
        raise LabelError("A comparison needs posts of both labels that neither checkpoint has trained on.")
    if not options.split:
        logger.info("Comparing on %s posts that neither checkpoint has trained on.", f"{len(pairs):,}")
    return pairs, selection.split


def list_disagreements(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    """Return the posts on which the verdicts differ, the widest gap first."""
    records: list[dict[str, Any]] = []
    for a, b in pairs:
        if a.label != b.label:
            label = LABELS[a.post.hard_label or 0]
            probabilities = [round(prediction.probability or 0, 6) for prediction in (a, b)]
            cells = [a.post.id, a.post.location, a.post.text, label, "a" if a.label == label else "b", *probabilities]
            records.append(dict(zip(DISAGREEMENT_SCHEMA.names, cells, strict=True)))
    return sorted(records, key=lambda record: -abs(record["probability_a"] - record["probability_b"]))


def compare(scores: np.ndarray, thresholds: Sequence[float], labels: np.ndarray, seed: int = 0) -> dict[str, Any]:
    """Return each metric of both models, and B minus A with its 95% interval and p-value. `scores` is (2, posts)."""

    def both_models(rows: np.ndarray) -> list[np.ndarray]:
        return [batched_metrics(scores[model][rows], thresholds[model], labels[rows]) for model in (0, 1)]

    values_a, values_b = both_models(np.arange(len(labels)))
    differences = bootstrap_rows(lambda rows: np.diff(both_models(rows), axis=0)[0], len(labels), seed)
    results = {}
    for name, a, b, draws in zip(COMPARED_METRICS, values_a.tolist(), values_b.tolist(), differences, strict=True):
        smaller_tail = int(min((draws <= 0).sum(), (draws >= 0).sum()))
        p_value = min(1.0, 2 * (1 + smaller_tail) / (1 + RESAMPLES))
        results[name] = {
            "a": a,
            "b": b,
            "difference": b - a,
            "interval": np.quantile(draws, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2]).tolist(),
            "p_value": p_value,
            "better": None if p_value >= SIGNIFICANCE else "b" if b > a else "a",
        }
    return results


def bootstrap_rows(statistic: Callable[[np.ndarray], np.ndarray], count: int, seed: int = 0) -> np.ndarray:
    """Return a statistic's bootstrap distribution. It is called with row numbers, (resamples, count)."""
    options = {"n_resamples": RESAMPLES, "batch": max(1, 2_000_000 // count), "method": "percentile", "rng": seed}
    return bootstrap([np.arange(count)], lambda rows, axis: statistic(rows), **options).bootstrap_distribution


def batched_metrics(scores: np.ndarray, threshold: float, labels: np.ndarray) -> np.ndarray:
    """Compute `COMPARED_METRICS` over the last axis, and stack them on a new first axis."""
    predictions = scores >= threshold
    positives = labels.sum(axis=-1)
    pairs = positives * (labels.shape[-1] - positives)
    ordered_pairs = (rankdata(scores, axis=-1) * labels).sum(axis=-1) - positives * (positives + 1) / 2
    auc = np.where(pairs, ordered_pairs / np.maximum(pairs, 1), 0.5)
    f1 = 2 * (predictions * labels).sum(axis=-1) / np.maximum(predictions.sum(axis=-1) + positives, 1)
    return np.stack([auc, f1, (predictions == labels).mean(axis=-1)])
