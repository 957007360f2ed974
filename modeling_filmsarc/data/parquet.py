"""Writing a dataset as Parquet with embedded pictures, which `load_dataset` opens with no code."""

import logging
from pathlib import Path

import pyarrow.parquet as pq
from datasets.table import embed_table_storage

from ..errors import InputError
from .arguments import DataOptions
from .card import dataset_card
from .checking import label_counts, usable
from .files import check_empty, whole_folder
from .post import Wanted
from .posts import by_split, check_options, read_posts
from .registry import NAMED
from .splits import fill_splits

logger = logging.getLogger(__name__)

ROW_GROUP = 100  # small, so that the Hub's viewer can show rows with pictures


def export_dataset(dataset: str, options: DataOptions, folder: Path, photos: bool, seed: int) -> int:
    """Returns the number of posts."""
    check_empty(folder, "--output_dir")
    check_options([dataset], options)
    # A partial copy of the benchmark keeps all its rows, which serve every run without pixels.
    posts = read_posts(dataset, options, Wanted(None if photos and dataset in NAMED else photos))
    fill_splits(posts, seed)
    if not (posts := usable(posts, options.skip_bad_rows)):
        raise InputError(f"{dataset} has no usable rows.")
    if 0 < len(bare := [post for post in posts if not post.image]) < len(posts):
        logger.warning("These rows have no photo, which can give the label away: %s.", label_counts(bare))
    with whole_folder(folder) as scratch:
        for name, rows in by_split(posts).items():
            with pq.ParquetWriter(scratch / f"{name}.parquet", rows.features.arrow_schema) as writer:
                for batch in rows.with_format("arrow").iter(ROW_GROUP):
                    writer.write_table(embed_table_storage(batch))
        dataset_card(dataset, posts).save(scratch / "README.md")
    return len(posts)
