"""The card of an exported dataset."""

from pathlib import Path

from huggingface_hub import DatasetCard

from .mmsd import TEXT_FILES
from .post import SPLITS, Post

FORMAT_KEY, FORMAT_VERSION = "filmsarc_format_version", 1

_COLUMNS = """
The columns are `id`, `text`, `image`, `attributes` (words that describe the picture) and `label`
(0 `not_sarcastic`, 1 `sarcastic`).
"""
_DEMO = f"""---
pretty_name: filmsarc synthetic demo
license: apache-2.0
tags: [synthetic]
---

# The filmsarc demo (synthetic)

Every picture, caption and label here is made by code. A post is sarcastic when the mood of its caption and
that of its drawn scene disagree. Each caption and each scene stands once under each label, so neither tells
alone. The set shows that a model fuses text and picture; it says nothing about real sarcasm.
{_COLUMNS}`box` is the telling object's left, top, right and bottom, in pixels.
"""
_OWN = f"""---
license: unknown
---

# Posts labelled for sarcasm

Exported by filmsarc, which does not know where the posts come from, who labelled them or who may use them.
Say so here before you share this folder.
{_COLUMNS}"""


def dataset_card(dataset: str, posts: list[Post]) -> DatasetCard:
    card = DatasetCard(_benchmark_card() if dataset in TEXT_FILES else _DEMO if dataset == "demo" else _OWN)
    splits = {name: rows for name in SPLITS if (rows := [post for post in posts if post.split == name])}
    card.data["task_categories"] = ["text-classification", "image-classification"]
    files = [{"split": name, "path": f"{name}.parquet"} for name in splits]
    card.data["configs"] = [{"config_name": "default", "data_files": files}]
    card.data[FORMAT_KEY] = FORMAT_VERSION
    card.text += "\n## This copy\n\n" + (f"It holds `{dataset}`.\n\n" if dataset in TEXT_FILES else "")
    card.text += "| Split | Rows | Sarcastic | With a picture | Sarcastic, of those |\n|---|---|---|---|---|\n"
    for name, rows in splits.items():
        pictured = [post for post in rows if post.image]
        counts = [n for part in (rows, pictured) for n in (len(part), sum(post.label == 1 for post in part))]
        card.text += f"| {name} | {' | '.join(f'{n:,}' for n in counts)} |\n"
    return card


def _benchmark_card() -> str:
    """A wheel has the card beside this file, and a checkout at its top."""
    here = Path(__file__)
    packaged = here.with_name("dataset_card.md")
    return (packaged if packaged.exists() else here.parents[2] / packaged.name).read_text(encoding="utf-8")
