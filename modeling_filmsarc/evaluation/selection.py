"""Selecting the posts that a checkpoint is measured on, and scoring them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm.auto import tqdm

from ..data.loading import format_labels, keep_usable, remove_sarcasm_tags
from ..data.splits import fill_splits, hard_labels, subset
from ..detector import Prediction
from ..encoding import batched
from ..errors import LabelError, TableError
from ..inference.checkpoint import SETTINGS_FILE, Checkpoint
from ..inference.predict import RESULT_COLUMNS, PredictJob, result_cells
from ..post import LABELS, SPLITS, Post
from ..switches import option
from ..tables.files import file_sha256
from ..tables.sources import format_counts
from ..tables.writers import write_records
from .metrics import warn_if_too_few

logger = logging.getLogger(__name__)

_OUTCOMES = (("right", "false alarm"), ("missed", "right"))  # by label and prediction


@dataclass
class SelectionOptions:
    split: str | None = option(None, "By default test, or all of a table without splits.", choices=[*SPLITS, "all"])
    max_eval_samples: int | None = option(None, "Score a seeded random subset of this size.")
    seed: int | None = option(None, "The seed of that subset and of any splits that are made. By default, the run's.")


@dataclass
class Selection:
    posts: list[Post] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    seed: int = 42
    trained_on_rows: int = 0  # whether they were then kept or left out

    @property
    def split(self) -> str:
        return " and ".join(dict.fromkeys(self.splits))


def select_posts(
    posts: list[Post], checkpoint: Checkpoint, options: SelectionOptions, skip_bad_rows: bool
) -> Selection:
    """Split and sample each dataset by itself, as training does."""
    run_settings = checkpoint.read_record(SETTINGS_FILE)
    selection = Selection(seed=run_settings.get("data_seed", 42) if options.seed is None else options.seed)
    if run_settings.get("add_marks"):
        remove_sarcasm_tags(posts)
    for dataset in dict.fromkeys(post.dataset for post in posts):
        _add_dataset(selection, [post for post in posts if post.dataset == dataset], checkpoint, options, skip_bad_rows)
    if len(set(hard_labels(selection.posts))) < len(LABELS):
        logger.warning(
            "These posts have only one label (%s), so the metrics say little.", format_labels(selection.posts)
        )
    elif caution := warn_if_too_few(selection.split, hard_labels(selection.posts)):
        logger.warning("Warning: %s", caution)
    return selection


def predict_all(job: PredictJob, posts: Sequence[Post], description: str = "Scoring") -> list[Prediction]:
    progress = tqdm(posts, description, unit=" posts", leave=False, delay=1, disable=None)
    predictions = []
    for chunk in batched(progress, job.chunk_size()):
        for prediction in job.detector.predict_posts(chunk):
            if prediction.post.error:
                raise TableError(f"{prediction.post.location}: {prediction.post.error}")
            prediction.post.image = None  # to free the pixels
            prediction.outputs = {name: value for name, value in prediction.outputs.items() if name == "logits"}
            predictions.append(prediction)
    return predictions


def keep_verdicts(predictions: list[Prediction]) -> list[Prediction]:
    """Leave out the posts that got no verdict, and say why."""
    kept = [prediction for prediction in predictions if prediction.label]
    causes = [prediction.post.notes[-1].code for prediction in predictions if not prediction.label]
    if not kept:
        raise LabelError(f"None of these posts gets a verdict ({format_counts(causes)}).")
    if causes:
        logger.warning("Leaving out %s posts that get no verdict (%s).", len(causes), format_counts(causes))
    return kept


def probabilities_and_labels(predictions: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
    probabilities = np.array([prediction.probability for prediction in predictions], float)
    return probabilities, hard_labels(prediction.post for prediction in predictions)


def write_outcomes(path: Path, predictions: Sequence[Prediction], threshold: float, overwrite: bool) -> None:
    """Write each post with its label and the model's result, for reading the mistakes."""
    records = []
    for prediction in predictions:
        post, cells = prediction.post, result_cells(replace(prediction, threshold=threshold))
        label = post.hard_label or 0
        outcome = _OUTCOMES[label][LABELS.index(cells["prediction"])]
        own = {"id": post.id, "source": post.location, "text": post.text, "label": LABELS[label], "outcome": outcome}
        records.append(own | cells)
    write_records(path, records, pa.schema(dict.fromkeys(own, pa.string()) | RESULT_COLUMNS), overwrite)


def _add_dataset(
    selection: Selection, posts: list[Post], checkpoint: Checkpoint, options: SelectionOptions, skip_bad_rows: bool
) -> None:
    dataset, config = posts[0].dataset, checkpoint.scoring_config
    training_tables = np.ravel(checkpoint.read_record(SETTINGS_FILE).get("table_sha256", []))
    has_splits = any(post.split for post in posts)
    split = options.split or ("test" if has_splits or (file_sha256(dataset) or "") in training_tables else "all")
    if split != "all":
        fill_splits(posts, selection.seed)
        posts = [post for post in posts if post.split == split]
    posts = subset(posts, options.max_eval_samples, selection.seed)
    posts = keep_usable(posts, skip_bad_rows, config.needs_image, config.needs_attributes)
    if not posts:
        raise TableError(f"{dataset} has no usable rows in the split {split}.")

    unseen = [post for post in posts if not checkpoint.seen_posts.contains(post, config)]
    seen_count = len(posts) - len(unseen)
    seen = f"{seen_count:,} of these {len(posts):,} posts were in this checkpoint's training or validation"
    # A split that a dataset or the user has named stays whole, so that results compare with published ones.
    if seen_count and (has_splits or options.split):
        logger.warning("%s, and are scored with the rest. They inflate the results.", seen)
    elif not unseen:
        raise LabelError(f"{seen}, which leaves none to test it on.", "To score them anyway, pass {split} all.")
    elif seen_count:
        logger.warning("%s, and are left out. To score them too, pass --split all.", seen)
        posts, split = unseen, "test"
    selection.posts += posts
    selection.splits.append(split)
    selection.trained_on_rows += seen_count
