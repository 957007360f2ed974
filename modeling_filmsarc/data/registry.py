"""The datasets that have a name. Another one needs a file like tweeteval.py, and its place in this list."""

from .demo import DEMO
from .isarcasm import ISARCASM
from .mmsd import MMSD, MMSD2
from .tweeteval import TWEETEVAL

NAMED = {dataset.name: dataset for dataset in (DEMO, MMSD, MMSD2, TWEETEVAL, ISARCASM)}


def dataset_title(dataset: str) -> str:
    return "demo (synthetic)" if dataset == DEMO.name else dataset
