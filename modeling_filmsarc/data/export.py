"""`filmsarc dataset`: write posts as Parquet with embedded pictures, which `load_dataset` opens with no code."""

import logging
from pathlib import Path

import pyarrow.parquet as pq
from datasets import Dataset
from datasets.table import embed_table_storage

from ..errors import InputError
from ..flags import Parser
from .arguments import DataArguments, dataset_title
from .card import dataset_card
from .mmsd import TEXT_FILES
from .pictures import check_pictures
from .posts import by_split, label_counts, read_posts, usable
from .splits import fill_splits

logger = logging.getLogger(__name__)

ROW_GROUP = 100  # small, so that the Hub's viewer can show rows with pictures


def main(argv: list[str]) -> int:
    parser = Parser("dataset", "Write a dataset as Parquet with embedded pictures, and its card.", DataArguments)
    parser.add_argument("--output_dir", type=Path, required=True, help="A new or empty folder.")
    parser.add_argument("--no_photos", action="store_true", help="Neither fetch nor write pictures.")
    parser.add_argument("--seed", type=int, default=42, help="For splits that have to be made.")
    flags = parser.parse(argv)
    folder = flags.output_dir
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"--output_dir {folder} is not empty.")

    posts = read_posts(flags.dataset, flags.data_dir, flags, photos=not flags.no_photos)
    fill_splits(posts, flags.seed)
    # A partial copy of the benchmark keeps all its rows, which serve every run without pixels.
    check_pictures([post for post in posts if post.image or not (flags.no_photos or flags.dataset in TEXT_FILES)])
    posts = usable(posts, photos=False, skip_bad_rows=flags.skip_bad_rows)
    if not posts:
        raise InputError(f"{flags.dataset} has no usable rows.")
    if not flags.no_photos and (bare := [post for post in posts if not post.image]):
        logger.warning("These rows have no photo, which can give the label away: %s.", label_counts(bare))

    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in by_split(posts).items():
        _write(rows, folder / f"{name}.parquet")
    dataset_card(flags.dataset, posts).save(folder / "README.md")
    print(f"Wrote {len(posts):,} posts of {dataset_title(flags.dataset)} to {folder}")
    return 0


def _write(rows: Dataset, path: Path) -> None:
    partial = path.with_suffix(".partial")
    with pq.ParquetWriter(partial, rows.features.arrow_schema) as writer:
        for batch in rows.with_format("arrow").iter(ROW_GROUP):
            writer.write_table(embed_table_storage(batch))
    partial.replace(path)
