"""TweetEval's irony task: tweets as they were typed, without pictures."""

import re
from pathlib import Path

from .post import SPLITS, Post, Wanted
from .sources import NamedDataset, Released, find_files

_SOURCE = "cardiffnlp/tweeteval/4fbd22cd78421f05b1ecdb4fc5725bc7a7bd8f66/datasets/irony"
_SHA256 = {
    "train_text.txt": "a888125a44f7dfaa25b026318748d0e62cc9a300d20f66eafd62011a19eaea23",
    "train_labels.txt": "fc69e6106c0f1f433a91536e08f83c71a391d7b219f7684d42f243a8089af77d",
    "val_text.txt": "8806cf3793e300a485cfae34892fc3a0a2f9a183deb06c750c6531515c83051e",
    "val_labels.txt": "ccf429f63b4e8d0e7f425ca09445f7c31f7cea8a1b7c283b015b117c4002fd07",
    "test_text.txt": "53103da934a7308eee82f05f2a9781a8ea3e88604fdc1e02d3101108505c64be",
    "test_labels.txt": "08e2095e1725e74907a380614c220204e356bb46e3e8c93deb74e83e5b15ab38",
}
FILES = {name: Released(f"{_SOURCE}/{name}", sha) for name, sha in _SHA256.items()}
_COLLECTED_BY = re.compile(r"#(?:irony|sarcasm|not)\b", re.IGNORECASE)
_CARD = """---
license: unknown
---

# TweetEval irony

SemEval-2018 task 3A (Van Hee, Lefever and Hoste), as packaged by TweetEval (Barbieri et al., 2020). No licence is
stated for it. The hashtags that it was collected by, `#irony`, `#sarcasm` and `#not`, have been removed.
"""


def _read(data_dir: Path | None, wanted: Wanted) -> list[Post]:
    """Only the test split still has the hashtags that the tweets were collected by, and they tell the label."""
    folder, posts = find_files(data_dir, "tweeteval_irony", FILES), []
    for split, stem in zip(SPLITS, ("train", "val", "test"), strict=True):
        texts, labels = ((folder / f"{stem}_{part}.txt").read_bytes().splitlines() for part in ("text", "labels"))
        for number, (text, label) in enumerate(zip(texts, labels, strict=True), 1):
            plain = " ".join(_COLLECTED_BY.sub(" ", text.decode()).split())
            posts.append(Post(str(number), f"tweeteval {split}, row {number}", plain, label=int(label), split=split))
    return posts


TWEETEVAL = NamedDataset("tweeteval", "TweetEval irony", _read, lambda: _CARD, "starter")
