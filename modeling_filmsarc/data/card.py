"""The card of an exported dataset."""

from huggingface_hub import DatasetCard

from .post import SPLITS, Post
from .registry import NAMED

FORMAT_KEY, FORMAT_VERSION = "filmsarc_format_version", 1

_COLUMNS = """The columns are `id`, `text`, `image`, `attributes` (words that describe the picture) and `label`
(0 `not_sarcastic`, 1 `sarcastic`). Where it is known, `writing` holds what is written in the picture.

"""
_OWN = """---
license: unknown
---

# Posts labelled for sarcasm

Exported by filmsarc, which does not know where the posts come from, who labelled them or who may use them.
Say so here before you share this folder.
"""


def dataset_card(dataset: str, posts: list[Post]) -> DatasetCard:
    card = DatasetCard(NAMED[dataset].card() if dataset in NAMED else _OWN)
    splits = {name: rows for name in SPLITS if (rows := [post for post in posts if post.split == name])}
    card.data["task_categories"] = ["text-classification", "image-classification"]
    files = [{"split": name, "path": f"{name}.parquet"} for name in splits]
    card.data["configs"] = [{"config_name": "default", "data_files": files}]
    card.data[FORMAT_KEY] = FORMAT_VERSION
    card.text += "\n## This copy\n\n" + (f"It holds `{dataset}`.\n\n" if dataset in NAMED else "") + _COLUMNS
    card.text += "| Split | Rows | Sarcastic | With a picture | Sarcastic, of those |\n|---|---|---|---|---|\n"
    for name, rows in splits.items():
        pictured = [post for post in rows if post.image]
        counts = [n for part in (rows, pictured) for n in (len(part), sum(post.label == 1 for post in part))]
        card.text += f"| {name} | {' | '.join(f'{n:,}' for n in counts)} |\n"
    return card
