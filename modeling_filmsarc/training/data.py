"""The posts of a run: read, split, checked, and searched for leaks."""

import logging
from dataclasses import replace

import numpy as np

from ..data.loading import by_split, format_labels, keep_usable, read_posts, remove_sarcasm_tags, sample_splits
from ..data.registry import DATASETS, FieldSelection, dataset_title
from ..data.splits import fill_splits, hard_labels, split_for_fold, subset
from ..errors import ColumnError, LabelError
from ..evaluation.audit import feature_leak, find_text_leaks
from ..evaluation.metrics import MIN_PER_LABEL
from ..post import LABELS, Post
from ..processing_filmsarc import FilmSarcProcessor
from ..switches import ModelSwitches
from .settings import Settings

logger = logging.getLogger(__name__)

MAX_AUDITED_POSTS = 20_000  # of each split; a leak that matters shows in so many


def load_run_posts(settings: Settings) -> list[Post]:
    """Load all datasets. Each keeps its own splits, and the limits on samples hold for each."""
    switches = ModelSwitches(**(settings.parent.scoring_config if settings.parent else settings.model).switches)
    if settings.run.with_film:
        switches.without = [name for name in switches.without if name != "film"]
    selection = FieldSelection.for_model(switches)
    selection = replace(selection, words_suffice=selection.words_suffice and not settings.training.fit_tagger)
    posts = [post for name in settings.data.dataset for post in _load_dataset(name, settings, switches, selection)]
    if switches.has_film and not any(post.image for post in posts):
        raise ColumnError(
            "No post has an image, and FiLM needs images. For texts, pass --model_name_or_path starter, or "
            "--without film coattention."
        )
    return posts


def check_labels(posts: list[Post], settings: Settings) -> None:
    """Refuse labels that gradient steps cannot learn from. A run that is cut short on purpose is a trial."""
    splits = by_split(posts)
    for split, rows in splits.items():
        if len(set(hard_labels(rows))) < len(LABELS):
            raise LabelError(f"The {split} split has {format_labels(rows)}. Every split needs both labels.")

    train = splits["train"]
    is_trial = settings.data.max_train_samples or settings.training.max_steps > 0
    if not is_trial and np.bincount(hard_labels(train)).min() < min(MIN_PER_LABEL, len(train) / 5):
        raise LabelError(
            f"The training posts are {format_labels(train)}, and a model needs at least {MIN_PER_LABEL} of each. "
            "Label more: `filmsarc pick` looks for both kinds. To try all the same, pass --max_steps."
        )


def warn_of_leaks(processor: FilmSarcProcessor, posts: list[Post]) -> None:
    """Check the texts as the model will see them: cleaned, and without extra spaces if its tokenizer drops those."""
    has_placeholders = any(post.dataset in DATASETS and DATASETS[post.dataset].cleaning for post in posts)
    if processor.text_cleaning == "light" and has_placeholders:
        logger.warning("With light cleaning, <num> gives some labels away. Pass --text_cleaning benchmark.")
    spaced, plain = processor.tokenize([" a  b ", "a b"])

    def as_seen(post: Post) -> Post:
        text = processor.clean(post.text)
        return replace(post, text=" ".join(text.split()) if spaced == plain else text)

    def has_image(post: Post) -> bool:
        return bool(post.image or (processor.picture_as_words and (post.attributes or post.writing)))

    splits = by_split(posts)
    samples = (subset(splits[name] or splits["train"], MAX_AUDITED_POSTS, seed=0) for name in ("train", "validation"))
    train, validation = (list(map(as_seen, sample)) for sample in samples)
    image_leak = feature_leak("photo", "an image", has_image, train, validation)
    for leak in filter(None, [*find_text_leaks(train, validation), image_leak]):
        message = "Warning: possible label leak (%s). %s That alone has an F1 of %.2f. See `filmsarc audit`."
        logger.warning(message, leak.kind, leak.summary, leak.score["f1"])


def _load_dataset(name: str, settings: Settings, switches: ModelSwitches, selection: FieldSelection) -> list[Post]:
    data, seed = settings.data, settings.data_seed
    needs_attributes = switches.reads_attributes and not switches.reads_images
    needs_image = switches.has_film and settings.given.get("picture_dropout") == 0
    posts = read_posts(name, data, selection)
    if needs_attributes and not any(post.attributes for post in posts):
        raise ColumnError(
            f"{name} has no attributes, and a model that reads no images has no tagger to make them. Add a column of "
            "them, or train --without film coattention."
        )
    has_image_text = switches.reads_writing and any(post.image or post.writing for post in posts)
    if not (has_image_text or any(post.text.strip() or post.error for post in posts)):
        raise ColumnError(f"Every text in {name} is blank.", "Check {text_column}.")
    if settings.training.add_marks:
        remove_sarcasm_tags(posts)
    fill_splits(posts, seed)
    posts = sample_splits(posts, data.max_train_samples, data.max_eval_samples, seed)
    posts = keep_usable(posts, data.skip_bad_rows, needs_image, needs_attributes)
    if settings.fold:
        split_for_fold(posts, *settings.fold, seed)
    splits = by_split(posts)
    for split, rows in splits.items():
        logger.info("%s, %s: %s", dataset_title(name), split, format_labels(rows))
    if len(set(hard_labels(splits["train"]))) < len(LABELS):
        raise LabelError(f"The train split of {name} has {format_labels(splits['train'])}. It needs both labels.")
    if switches.has_film and name not in DATASETS and not any(post.image or post.attributes for post in posts):
        logger.warning("No post of %s has an image. If their column has another name, pass --image_column.", name)
    return posts
