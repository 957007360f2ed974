"""iSarcasmEval's English tweets, labelled by their own authors. They have no pictures."""

from pathlib import Path

from ..text import unmarked
from .post import Post, Wanted
from .sources import NamedDataset, Released, find_files
from .tables import Table

_SOURCE = "iabufarha/iSarcasmEval/dfc708b53bde1bb571abfb5692f63231c2232195"
_TRAIN, _TEST = "train.En.csv", "task_A_En_test.csv"
FILES = {
    _TRAIN: Released(f"{_SOURCE}/train/{_TRAIN}", "fde737b69caffbcf81ebe79858ad16ac21881573c308343cd5219c4f7a800ae7"),
    _TEST: Released(f"{_SOURCE}/test/{_TEST}", "0ea25619ca3358ecc8440daac1b9bba4d18455bf5b76d874d8dd6a959e72fc49"),
}
VALIDATION_STEP = 7  # it has no validation split, so every seventh training tweet is held out
_CARD = """---
license: mit
---

# iSarcasmEval, English

SemEval-2022 task 6 (Abu Farha et al.), labelled by the tweets' own authors. Every seventh training tweet is held out
for validation. The training split also has the authors' plain rephrasings of their sarcastic tweets, as
`not_sarcastic`.
"""


def _read(data_dir: Path | None, wanted: Wanted) -> list[Post]:
    """A sarcastic training tweet comes with its meaning said plainly. A held-out tweet's rephrasing is left out."""
    folder, rows = find_files(data_dir, "isarcasmeval", FILES), []
    for index, (number, row) in enumerate(Table(folder / _TRAIN, ["tweet"], "utf-8")):
        split = "train" if index % VALIDATION_STEP else "validation"
        rows.append((str(number), row["tweet"], row["sarcastic"], split))
        if split == "train":
            rows.append((f"{number}, rephrased", row["rephrase"], 0, split))
    rows += [(str(n), row["text"], row["sarcastic"], "test") for n, row in Table(folder / _TEST, ["text"], "utf-8")]
    return [
        Post(key, f"isarcasm {split}, row {key}", unmarked(text), label=int(label), split=split)
        for key, text, label, split in rows
        if text.strip()
    ]


ISARCASM = NamedDataset("isarcasm", "iSarcasmEval", _read, lambda: _CARD, "starter")
