"""Writing a dataset as Parquet with embedded images and a card, which `load_dataset` opens without any code."""

import logging
from pathlib import Path

import pyarrow.parquet as pq
from datasets.table import embed_table_storage
from huggingface_hub import DatasetCard

from ..errors import TableError
from ..post import Post
from ..tables.files import atomic_folder, check_empty_folder
from ..tables.writers import markdown_table
from .loading import by_split, check_options, format_labels, keep_usable, read_posts, to_dataset_dict
from .registry import DATASETS, DataOptions, FieldSelection
from .splits import fill_splits, hard_labels

logger = logging.getLogger(__name__)

ROW_GROUP_SIZE = 100  # small, so that the Hub's viewer can show rows with images
FORMAT_KEY, FORMAT_VERSION = "filmsarc_format_version", 1
_COLUMNS = """The columns are `id`, `text`, `image`, `attributes` (words that describe the image) and `label`
(0 `not_sarcastic`, 1 `sarcastic`). Where it is known, `writing` holds the text in the image.

"""
_USER_CARD = """---
license: unknown
---
# Posts labelled for sarcasm
Exported by filmsarc, which does not know where the posts come from, who labelled them or who may use them.
Say so here before you share this folder.
"""


def export_dataset(dataset: str, options: DataOptions, folder: Path, with_images: bool, seed: int) -> int:
    """Write the folder, and return the number of posts."""
    check_empty_folder(folder, "--output_dir")
    check_options([dataset], options)
    # A partial copy of the benchmark keeps all its rows, which serve every run without pixels.
    posts = read_posts(dataset, options, FieldSelection(None if with_images and dataset in DATASETS else with_images))
    fill_splits(posts, seed)
    posts = keep_usable(posts, options.skip_bad_rows)
    if not posts:
        raise TableError(f"{dataset} has no usable rows.")
    without_image = [post for post in posts if not post.image]
    if 0 < len(without_image) < len(posts):
        logger.warning("These rows have no image, which can give the label away: %s.", format_labels(without_image))
    with atomic_folder(folder) as partial:
        for split, rows in to_dataset_dict(posts).items():
            with pq.ParquetWriter(partial / f"{split}.parquet", rows.features.arrow_schema) as writer:
                for batch in rows.with_format("arrow").iter(ROW_GROUP_SIZE):
                    writer.write_table(embed_table_storage(batch))
        _dataset_card(dataset, posts).save(partial / "README.md")
    return len(posts)


def _dataset_card(dataset: str, posts: list[Post]) -> DatasetCard:
    card = DatasetCard(DATASETS[dataset].card() if dataset in DATASETS else _USER_CARD)
    splits = {split: rows for split, rows in by_split(posts).items() if rows}
    files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
    card.data["task_categories"] = ["text-classification", "image-classification"]
    card.data["configs"] = [{"config_name": "default", "data_files": files}]
    card.data[FORMAT_KEY] = FORMAT_VERSION

    lines = []
    for split, rows in splits.items():
        with_image = [post for post in rows if post.image]
        counts = [len(rows), sum(hard_labels(rows)), len(with_image), sum(hard_labels(with_image))]
        lines.append([split, *(f"{count:,}" for count in counts)])
    card.text += "\n## This copy\n\n" + (f"It holds `{dataset}`.\n\n" if dataset in DATASETS else "") + _COLUMNS
    card.text += markdown_table(["Split", "Rows", "Sarcastic", "With an image", "Sarcastic, of those"], lines) + "\n"
    return card
