"""Word vectors for the GRU: the Hub's Twitter GloVe, or a local text or zip file in its format."""

import io
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from ..errors import InputError, NetworkError, first_line
from ..text import split_words

GLOVE_REPO = "stanfordnlp/glove"
GLOVE_ZIP = "glove.twitter.27B.zip"
FREQUENT_WORDS = 30_000  # kept beside the training words, so that new posts meet few unknown ones
_ADVICE = "Give a GloVe text or zip file with --word_vectors, or start at random with --word_vectors none."


def check_word_vectors(source: str) -> None:
    if source not in ("glove", "none") and not Path(source).expanduser().is_file():
        raise InputError(f"There is no file {source}. {_ADVICE}")


def load_word_vectors(source: str, wanted: Collection[str]) -> dict[str, torch.Tensor]:
    """Load the vectors of the `wanted` words, and of the file's first words, which are its most frequent."""
    if source == "none":
        return {}
    try:
        path = hf_hub_download(GLOVE_REPO, GLOVE_ZIP) if source == "glove" else Path(source).expanduser()
    except Exception as error:  # from the Hub's client or its HTTP library
        raise NetworkError(f"Could not download GloVe from {GLOVE_REPO} ({first_line(error)}) {_ADVICE}") from None
    try:
        vectors = _parse(_lines(Path(path)), wanted)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read word vectors from {path}: {first_line(error)}. {_ADVICE}") from None
    if not vectors:
        raise InputError(f"{path} holds no word vectors. {_ADVICE}")
    return vectors


def _lines(path: Path) -> Iterator[str]:
    if not zipfile.is_zipfile(path):
        with path.open(encoding="utf-8-sig") as file:
            yield from file
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith((".txt", ".vec")) and "__MACOSX" not in name]
        chosen = [name for name in names if "100d" in name] or names
        if len(chosen) != 1:
            raise ValueError(f"it must hold one text file, or one with 100d in its name, and it holds {names}")
        yield from io.TextIOWrapper(archive.open(chosen[0]), encoding="utf-8-sig")


def _parse(lines: Iterable[str], wanted: Collection[str]) -> dict[str, torch.Tensor]:
    vectors: dict[str, torch.Tensor] = {}
    size = 0
    for number, line in enumerate(lines, 1):
        word, _, rest = line.replace("\t", " ").lstrip(" ").partition(" ")
        if word.isdecimal() and rest.strip().isdecimal() and not size:  # word2vec's line of counts
            continue
        # Only what `split_words` can produce is ever looked up.
        if word in vectors or not (word in wanted or (number <= FREQUENT_WORDS and split_words(word) == [word])):
            continue
        try:
            vector = torch.tensor([float(value) for value in rest.split()])
        except ValueError:
            raise ValueError(f"line {number} is not a word followed by numbers") from None
        size = size or len(vector)
        if not size or len(vector) != size or not vector.isfinite().all():
            raise ValueError(f"line {number} does not have {size or 'any'} finite numbers")
        vectors[word] = vector
    return vectors
