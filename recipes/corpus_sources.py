"""A reader for each source of the corpus. It removes only the traces of how the source was collected."""

import csv
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import mean
from urllib.parse import quote

from corpus_forms import GROUPS, LINK, NAMES, detokenize

from modeling_filmsarc import load_posts
from modeling_filmsarc.data.registry import PinnedFile, find_files
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.post import SPLITS

RECIPES = Path(__file__).parent
DOUBT = 0.1  # a training post whose votes are closer than this to a tie is left out

_PRAISE_EMOTIONS = {"0", "15"}  # GoEmotions' numbers for admiration and gratitude
_COLLECTED_BY = re.compile(r"#(?:sarcas\w*|not|irony|ironic|yeahright)\b", re.IGNORECASE)
_CLOSING_TAGS = re.compile(r"(?:#\w+\W*)+$")
_OFTEN_SARCASTIC = re.compile(r"#(?:hownice|yay|great|ofcourse|thanks\w*|awesome|lovely|joy|fun)\b", re.IGNORECASE)
_ENGLISH = re.compile(r"\b(?:the|and|you|is|for|that|it|of|this|with|are|was|have|in|be|at|your)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    text: str
    label: int
    split: str = "train"  # as released
    group: str = ""  # rows that share one stay together, in a split and in a sample
    context: str = ""
    attributes: tuple[str, ...] = ()
    writing: str = ""
    soft_label: float | None = None  # replaces the label in training


@dataclass(frozen=True)
class Files:
    """The files of `sources.csv`, from a local copy or else downloaded, and checked by their hashes either way."""

    data_dir: Path | None

    def content(self, name: str) -> bytes:
        pin = next(row for row in own_table("sources.csv") if row["file"] == name)
        return self.pinned("corpus", pin)

    def pinned(self, folder: str, pin: dict[str, str]) -> bytes:
        name = pin["file"]
        released = PinnedFile(quote(f"{pin['repository']}/{pin['commit']}/{pin['path']}"), pin["sha256"])
        path = find_files(self.data_dir, folder, {name: released}) / name
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != released.sha256:
            raise InputError(f"{path} is not the released file: its SHA-256 differs.")
        return content

    def lines(self, name: str) -> list[str]:
        return [line.strip() for line in self.content(name).decode().split("\n") if line.strip()]

    def table(self, name: str, delimiter: str = ",") -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.content(name).decode("utf-8-sig")), delimiter=delimiter))


def own_table(name: str) -> list[dict[str, str]]:
    with (RECIPES / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def text_hash(text: str) -> str:
    """The key of `labels.csv`, for a text as its file has it."""
    return hashlib.sha256(text.strip().encode()).hexdigest()[:12]


def named(name: str, files: Files) -> Iterator[Row]:
    for split, posts in load_posts(name, data_dir=files.data_dir, photos=False, writing=True).items():
        for post in posts.remove_columns("image").to_list():
            text = detokenize(post["text"]) if name == "mmsd2" else post["text"]
            writing = " ".join(word for word in (post.get("writing") or "").split() if "sarcas" not in word)
            yield Row(text, post["label"], str(split), attributes=tuple(post["attributes"]), writing=writing)


def own(name: str, files: Files) -> Iterator[Row]:
    """A table in this folder. Where it does not number its situations, each begins with its sarcastic post."""
    blocks = 0
    for row in own_table(name):
        blocks += int(row["label"])
        group, context = row.get("situation", str(blocks)), row.get("context", "")
        attributes = tuple(filter(None, row.get("attributes", "").split(", ")))
        split = row.get("split", "train")
        yield Row(row["text"], int(row["label"]), split, group, context, attributes, row.get("writing", ""))


def mentions(files: Files) -> Iterator[Row]:
    """Read the posts that only talk about sarcasm, and plain compliments. Each stands alone."""
    for row in own_table("written/mentions.csv"):
        yield Row(row["text"], int(row["label"]))


def feed(files: Files) -> Iterator[Row]:
    """The posts of `labels.csv`, less the doubtful ones."""
    labels = {row["hash"]: row["label"] for row in own_table("labels.csv")}
    for text, _ in _unlabelled(files):
        if label := labels.get(text_hash(text)):
            yield Row(_restored(text), int(label))


def ghosh(files: Files) -> Iterator[Row]:
    """Every sarcastic row ends in `#sarcasm`, even a plain joke. Only those with a second such hashtag are taken."""
    for line in files.lines("ghosh/Train_v1.txt"):
        _, label, text = line.split("\t", 2)
        yield from _tagged(text.removesuffix("#sarcasm") if label == "1" else text, int(label))


def ptacek(files: Files) -> Iterator[Row]:
    """Few of its sincere tweets praise or thank anyone, so posts that are presumed sincere stand beside them."""
    for label, name in enumerate(("normal", "sarcastic")):
        for line in files.lines(f"ptacek/{name}.tweets.tsv"):
            if (text := line.partition("\t")[2]) != "Not Available" and not LINK.search(text):
                yield from _tagged(text, label)
    read, rng = {row["hash"] for row in own_table("labels.csv")}, Random(0)
    for text, share in _unlabelled(files):
        if rng.random() < share and text_hash(text) not in read:
            yield from _tagged(_restored(text), 0)


def sign(files: Files) -> Iterator[Row]:
    """Each tweet, with the first rewording that differs from it."""
    for split, name in (("train", "train"), ("validation", "dev"), ("test", "test")):
        reworded: dict[str, str] = {}
        for line in files.lines(f"sign/original_{name}_dataset.csv"):
            tweet, rewording = map(str.strip, line.split(","))
            if rewording and rewording != tweet:
                reworded.setdefault(tweet, rewording)
        for tweet, rewording in reworded.items():
            yield from (Row(detokenize(tweet), 1, split, tweet), Row(detokenize(rewording), 0, split, tweet))


def flute(files: Files) -> Iterator[Row]:
    """A hypothesis that contradicts its premise is sarcastic. The premises are plain, and serve in training."""
    for split in ("train", "test"):
        for row in map(json.loads, files.lines(f"flute/sarcasm_{split}.jsonl")):
            yield Row(row["hypothesis"], int(row["label"] == "Contradiction"), split, row["premise"])
            if split == "train":
                yield Row(row["premise"], 0, split, row["premise"])


def iac(files: Files) -> Iterator[Row]:
    for part in ("GEN", "HYP", "RQ"):
        for row in files.table(f"iac_v2/{part}-sarc-notsarc.csv"):
            yield Row(row["text"], int(row["class"] == "sarc"))
    for row in files.table("iac_v2/test_iacv2.csv"):
        yield Row(row["Text"], int(row["Label"]), "test")


def lewidi(name: str, language: str, votes: tuple[int, int], files: Files, soft: bool = False) -> Iterator[Row]:
    """A reply is sarcastic if its mean vote is above the middle of the scale, whose two ends are `votes`.

    With `soft`, each reply has its share of votes as a soft label, and those near a tie are kept for training too.
    """
    training = zipfile.ZipFile(io.BytesIO(files.content("lewidi/data_practice_phase.zip")))
    contents = {
        "train": training.read(f"{name}/{name}_train.json"),
        "validation": files.content(f"lewidi/{name}_dev.json"),
        "test": files.content(f"lewidi/{name}_test.json"),
    }
    for split, content in contents.items():
        for row in json.loads(content).values():
            context, text = row["text"].values()
            lead = (mean(map(int, row["annotations"].values())) - mean(votes)) / (votes[1] - votes[0])
            if row["lang"] == language and (soft or split != "train" or round(abs(lead), 6) >= DOUBT):
                yield Row(
                    text, int(lead > 0), split, context=context, soft_label=round(0.5 + lead, 3) if soft else None
                )


def sarc(files: Files) -> Iterator[Row]:
    for row in files.table("sarc/test.csv", "\t"):
        yield Row(row["reply"], int(row["sarcasm"]), group=row["post_id"], context=row["post"])


def figlang(files: Files) -> Iterator[Row]:
    """The context is the last post of the thread, which is the one that the reply answers."""
    for split, name in (("train", "training"), ("test", "testing")):
        for row in map(json.loads, files.lines(f"figlang_reddit/sarcasm_detection_shared_task_reddit_{name}.jsonl")):
            yield Row(row["response"], int(row["label"] == "SARCASM"), split, row["context"][0], row["context"][-1])


def irosva(files: Files) -> Iterator[Row]:
    """Spanish of Cuba, Spain and Mexico. A post's topic is left out, since no user has one."""
    for country in ("cu", "es", "mx"):
        stem = f"irosva/irosva.{country}"
        yield from (Row(row["MESSAGE"], int(row["IS_IRONIC"])) for row in files.table(f"{stem}.training.csv"))
        labels = {row["ID"]: int(row["IS_IRONIC"]) for row in files.table(f"{stem}.test.truth.csv")}
        for row in files.table(f"{stem} - irosva.{country}.test.csv"):
            yield Row(row["MESSAGE"], labels[row["ID"]], "test")


def arsarcasm(files: Files) -> Iterator[Row]:
    """The tweets of one of its parts stand in quotes, which would tell that part's share of sarcasm."""
    for split, name in (("train", "training"), ("test", "testing")):
        for row in files.table(f"arsarcasm_v2/{name}_data.csv"):
            yield Row(row["tweet"].strip('"'), int(row["sarcasm"].upper() == "TRUE"), split)


def idsarcasm(files: Files) -> Iterator[Row]:
    for split in SPLITS:
        for row in files.table(f"idsarcasm_reddit/{split}.csv"):
            yield Row(row["content"], int(row["label"]), split)


def tosarcasm(files: Files) -> Iterator[Row]:
    """The context is the headline under which the comment stands."""
    for split, name in zip(SPLITS, ("train", "dev", "test"), strict=True):
        for row in json.loads(files.content(f"tosarcasm/{name}.json")):
            yield Row(row["text"], int(row["label"]), split, context=row["topic"])


def _unlabelled(files: Files) -> Iterator[tuple[str, float]]:
    """The posts without a sarcasm label, each with the share of its kind that is taken unread as sincere."""
    for name in ("emotion_train", "emotion_val", "emotion_test", "sentiment_val", "sentiment_test"):
        yield from ((text, 0.4) for text in files.lines(f"tweeteval_other/{name}_text.txt"))
    for name in ("train", "dev", "test"):
        for line in files.lines(f"goemotions/{name}.tsv"):
            text, emotions, _ = line.split("\t")
            yield text, 0.15 if _PRAISE_EMOTIONS & set(emotions.split(",")) else 0
    for name in ("train", "test"):
        yield from ((row["text"], 0.08) for row in files.table(f"banking77/{name}.csv"))


def _restored(text: str) -> str:
    """Undo the escapes and quotes of TweetEval's files, and fill GoEmotions' placeholders."""
    rng = Random(text)
    text = re.sub(r"\\u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text).replace("\\n", " ")
    text = re.sub(r'\\?""', '"', text.strip().removeprefix('"').removesuffix('"'))
    choices: dict[str, Sequence[str]] = {"NAME": NAMES, "RELIGION": GROUPS}
    return re.sub(r"\[(NAME|RELIGION)\]", lambda found: rng.choice(choices[found[1]]), text)


def _tagged(text: str, label: int) -> Iterator[Row]:
    """The tweet without the hashtags that label it, or nothing if they cannot be trusted.

    Such a hashtag is a label only at the end. Elsewhere it is a word, and the tweet is about sarcasm.
    """
    body = _CLOSING_TAGS.sub("", text)
    is_trusted = (
        _COLLECTED_BY.search(text) if label else not (_COLLECTED_BY.search(text) or _OFTEN_SARCASTIC.search(text))
    )
    if is_trusted and not _COLLECTED_BY.search(body) and _ENGLISH.search(body):
        yield Row(" ".join(_COLLECTED_BY.sub(" ", text).split()), label)
