"""The datasets that have a name, and their files, which come from a local copy or from their authors."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from ..download import download
from ..errors import InputError, NetworkError
from ..post import SPLITS, Post
from ..sarcasm_tags import strip_lenient_tags
from ..switches import ModelSwitches, option
from ..tables.columns import LabelOptions
from ..tables.files import cache_folder, file_sha256, sha256, write_bytes
from ..tables.readers import Table
from . import demo

DEFAULT_SOURCE_URL = "https://raw.githubusercontent.com"
MMSD_HUB_ID = "coderchen01/MMSD2.0"  # has the benchmark's images


@dataclass
class DataOptions(LabelOptions):
    data_dir: str | None = option(None, "A local copy of the named datasets.")
    skip_bad_rows: bool = option(False, "Leave out unusable rows instead of stopping.")
    dataset_config: str | None = option(None, "The config of a dataset on the Hub.")


@dataclass(frozen=True)
class FieldSelection:
    """The fields to read. True requires a field, False leaves it out, and None takes it if it is at hand."""

    images: bool | None = None
    attributes: bool = True
    writing: bool | None = None
    words_suffice: bool = False  # a dataset that describes all its images in words need not download them

    @classmethod
    def for_model(cls, model: ModelSwitches) -> Self:
        images = None if model.reads_only_words else model.has_film
        return cls(images, model.reads_attributes, model.reads_writing, model.reads_only_words)


@dataclass(frozen=True)
class NamedDataset:
    title: str
    read: Callable[[Path | None, FieldSelection], list[Post]]  # the first argument is `data_dir`
    card: Callable[[], str]
    preset: str
    cleaning: str | None = None  # the one that closes its leaks, if the preset's does not
    hub_id: str | None = None
    hub_config: str | None = None


class PinnedFile(NamedTuple):
    path: str  # under DEFAULT_SOURCE_URL, with its commit
    sha256: str


_TWEETEVAL_SOURCE = "cardiffnlp/tweeteval/4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66/datasets/irony"
_TWEETEVAL_SHA256 = {
    "train_text.txt": "a888125a44f7dfaa25b026318748d0e62cc9a300d20f66eafd62011a19eaea23",
    "train_labels.txt": "fc69e6106c0f1f433a91536e08f83c71a391d7b219f7684d42f243a8089af77d",
    "val_text.txt": "8806cf3793e300a485cfae34892fc3a0a2f9a183deb06c750c6531515c83051e",
    "val_labels.txt": "ccf429f63b4e8d0e7f425ca09445f7c31f7cea8a1b7c283b015b117c4002fd07",
    "test_text.txt": "53103da934a7308eee82f05f2a9781a8ea3e88604fdc1e02d3101108505c64be",
    "test_labels.txt": "08e2095e1725e74907a380614c220204e356bb46e3e8c93deb74e83e5b15ab38",
}
TWEETEVAL_FILES = {name: PinnedFile(f"{_TWEETEVAL_SOURCE}/{name}", sha) for name, sha in _TWEETEVAL_SHA256.items()}
_COLLECTED_BY = re.compile(r"#(?:irony|sarcasm|not)\b", re.IGNORECASE)
_TWEETEVAL_CARD = """---
license: unknown
---
# TweetEval irony
SemEval-2018 task 3A (Van Hee, Lefever and Hoste), as packaged by TweetEval (Barbieri et al., 2020). No licence is
stated for it. The hashtags that it was collected by, `#irony`, `#sarcasm` and `#not`, have been removed.
"""
_ISARCASM_SOURCE = "iabufarha/iSarcasmEval/dfc708b53bde1bb571abfb5692f63231c2232195"
_TRAIN, _TEST = "train.En.csv", "task_A_En_test.csv"
ISARCASM_FILES = {
    _TRAIN: PinnedFile(
        f"{_ISARCASM_SOURCE}/train/{_TRAIN}", "fde737b69caffbcf81ebe79858ad16ac21881573c308343cd5219c4f7a800ae7"
    ),
    _TEST: PinnedFile(
        f"{_ISARCASM_SOURCE}/test/{_TEST}", "0ea25619ca3358ecc8440daac1b9bba4d18455bf5b76d874d8dd6a959e72fc49"
    ),
}
VALIDATION_STEP = 7  # it has no validation split, so every seventh training tweet is held out
_ISARCASM_CARD = """---
license: mit
---
# iSarcasmEval, English
SemEval-2022 task 6 (Abu Farha et al.), labelled by the tweets' own authors. Every seventh training tweet is held out
for validation. The training split also has the authors' plain rephrasings of their sarcastic tweets, as
`not_sarcastic`.
"""


def find_files(data_dir: str | Path | None, name: str, files: Mapping[str, PinnedFile]) -> Path:
    """Return a folder with these files: `data_dir`, its subfolder `name`, or else the cache."""
    if data_dir:
        folder = Path(data_dir).expanduser()
        folder = folder / name if (folder / name).is_dir() else folder
        if missing := [file for file in files if not (folder / file).is_file()]:
            raise InputError(f"{data_dir} lacks {', '.join(missing)}, in itself and in a subfolder {name}.")
        return folder.resolve()
    for file, pin in files.items():
        if file_sha256(cache_folder(name) / file) != pin.sha256:
            write_bytes(cache_folder(name) / file, _download_pinned(pin))
    return cache_folder(name)


def _download_pinned(pin: PinnedFile) -> bytes:
    url = f"{os.environ.get('FILMSARC_SOURCE_URL', DEFAULT_SOURCE_URL)}/{pin.path}"
    advice = "Name a local copy with {data_dir}."
    try:
        content = download(url, seconds=600).content
    except InputError as error:
        raise NetworkError(f"Could not download {url} ({error}).", advice) from None
    if sha256(content) != pin.sha256:
        raise NetworkError(f"{url} is not the released file: its SHA-256 differs.", advice)
    return content


def _read_mmsd(name: str, data_dir: Path | None, selection: FieldSelection) -> list[Post]:
    from .mmsd import read_mmsd  # this imports `datasets`, which scoring must not wait for

    return read_mmsd(name, data_dir, selection)


def _mmsd_card() -> str:
    """A wheel has the card beside this file, and a checkout has it at its top."""
    packaged = Path(__file__).with_name("dataset_card.md")
    path = packaged if packaged.exists() else packaged.parents[2] / packaged.name
    return path.read_text(encoding="utf-8")


def _read_tweeteval(data_dir: Path | None, selection: FieldSelection) -> list[Post]:
    """Read TweetEval's irony posts, and remove the hashtags that leak the test split's labels."""
    folder = find_files(data_dir, "tweeteval_irony", TWEETEVAL_FILES)
    posts = []
    for split, stem in zip(SPLITS, ("train", "val", "test"), strict=True):
        texts = (folder / f"{stem}_text.txt").read_bytes().splitlines()
        labels = (folder / f"{stem}_labels.txt").read_bytes().splitlines()
        for number, (line, label) in enumerate(zip(texts, labels, strict=True), 1):
            text = " ".join(_COLLECTED_BY.sub(" ", line.decode()).split())
            location = f"tweeteval {split}, row {number}"
            posts.append(Post(text, id=str(number), location=location, label=int(label), split=split))
    return posts


def _read_isarcasm(data_dir: Path | None, selection: FieldSelection) -> list[Post]:
    """A sarcastic training tweet comes with its plain rephrasing. That of a held-out tweet is left out."""
    folder = find_files(data_dir, "isarcasmeval", ISARCASM_FILES)
    rows = []
    for index, (number, row) in enumerate(Table(folder / _TRAIN, ["tweet"], "utf-8")):
        split = "train" if index % VALIDATION_STEP else "validation"
        rows.append((str(number), row["tweet"], row["sarcastic"], split))
        if split == "train":
            rows.append((f"{number}, rephrased", row["rephrase"], 0, split))
    for number, row in Table(folder / _TEST, ["text"], "utf-8"):
        rows.append((str(number), row["text"], row["sarcastic"], "test"))
    return [
        Post(strip_lenient_tags(text), id=key, location=f"isarcasm {split}, row {key}", label=int(label), split=split)
        for key, text, label, split in rows
        if text.strip()
    ]


_mmsd_version = partial(NamedDataset, card=_mmsd_card, cleaning="benchmark", hub_id=MMSD_HUB_ID)
DATASETS = {
    "demo": NamedDataset("the filmsarc demo (synthetic)", lambda *_: demo.demo_posts(), lambda: demo.CARD, "tiny"),
    "mmsd": _mmsd_version("MMSD", partial(_read_mmsd, "mmsd"), preset="paper", hub_config="mmsd-v1"),
    "mmsd2": _mmsd_version("MMSD2.0", partial(_read_mmsd, "mmsd2"), preset="siglip", hub_config="mmsd-v2"),
    "tweeteval": NamedDataset("TweetEval irony", _read_tweeteval, lambda: _TWEETEVAL_CARD, "starter"),
    "isarcasm": NamedDataset("iSarcasmEval", _read_isarcasm, lambda: _ISARCASM_CARD, "starter"),
}
DATASET_HELP = f"{', '.join(DATASETS)}, a table, an export, a folder, - for standard input, or a Hub id."


def dataset_title(dataset: str) -> str:
    return "demo (synthetic)" if dataset == "demo" else dataset
