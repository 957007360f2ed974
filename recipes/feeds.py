"""Real posts from the 23 feeds that `feeds.csv` pins, and their model-labelled grades in `grades.csv`."""

import csv
import hashlib
import html
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from random import Random

from corpus_sources import Files, Row, own_table

# The probability of sarcasm that each grade from 0 to 9 stands for.
SOFT_LABELS = (0.01, 0.06, 0.14, 0.28, 0.4, 0.5, 0.62, 0.77, 0.88, 0.96)
DOUBTFUL_GRADES = (4, 5)  # left out of validation
# The expected number of training rows for a post of each grade. Most posts are plainly sincere and teach little.
ROWS_PER_POST = (0.25, 0.6, 1, 1, 1, 1, 1.5, 1.5, 1.5, 1.5)
MIN_WORDS = 3

_NOT_IN_KEY = re.compile(r"@\w+|https?://\S+|[\W_]")
_RETWEET_PREFIX = re.compile(r"^(?:RT @\w+:? )+")


@dataclass(frozen=True)
class FeedPost:
    source: str
    text: str
    context: str


def post_key(text: str) -> str:
    """Return the key of a text in `grades.csv`. Copies that differ in case, mentions, links or signs share it."""
    letters = _NOT_IN_KEY.sub("", html.unescape(text).lower())
    return hashlib.sha256(letters.encode()).hexdigest()[:12]


@cache
def read_feeds(files: Files) -> dict[str, FeedPost]:
    """Return the first post with each key."""
    records = [(pin, record) for pin in own_table("feeds.csv") for record in _read_records(files, pin)]
    text_by_id = {_own_id(record): _tidy(record[pin["text_column"]]) for pin, record in records}
    text_by_id.pop("", None)

    posts: dict[str, FeedPost] = {}
    for pin, record in records:
        text = _tidy(record[pin["text_column"]])
        is_from_company = record.get("inbound", "").lower() == "false"
        if is_from_company or len(text.split()) < MIN_WORDS:
            continue
        source = pin["file"].partition("/")[0]
        context = text_by_id.get(_parent_id(record), "")
        posts.setdefault(post_key(text), FeedPost(source, text, context))
    return posts


def graded(files: Files) -> Iterator[Row]:
    """Yield each graded post once, with its grade as a soft label."""
    posts = read_feeds(files)
    for entry in own_table("grades.csv"):
        post = posts.get(entry["key"])
        grade = int(entry["grade"])
        split = entry["split"] or "train"
        if post is None or (split != "train" and grade in DOUBTFUL_GRADES):
            continue
        soft_label = SOFT_LABELS[grade]
        yield Row(post.text, int(soft_label > 0.5), split, context=post.context, soft_label=soft_label)


def ungraded(files: Files) -> Iterator[Row]:
    """Yield the other posts, for active learning and distillation. Their label means nothing."""
    graded_keys = {entry["key"] for entry in own_table("grades.csv")}
    for key, post in read_feeds(files).items():
        if key not in graded_keys:
            yield Row(post.text, 0, context=post.context)


def sample_by_grade(rows: list[Row], rng: Random) -> list[Row]:
    """Repeat or drop each training row according to `ROWS_PER_POST`."""
    sampled = []
    for row in rows:
        grade = SOFT_LABELS.index(row.soft_label)
        copies = int(ROWS_PER_POST[grade] + rng.random())
        sampled += [row] * copies
    return sampled


def _read_records(files: Files, pin: dict[str, str]) -> list[dict[str, str]]:
    name = pin["file"]
    content = files.pinned("feeds/raw", pin).decode(pin["encoding"], errors="replace").removeprefix("\ufeff")
    if name.endswith(".jsonlines"):
        return [json.loads(line) for line in content.split("\n") if line]
    if name.endswith(".json"):
        return _reddit_records(json.loads(content))
    lines = io.StringIO(content, newline="")
    if pin["text_column"].isdigit():  # the file has no header
        return [{str(index): cell for index, cell in enumerate(row)} for row in csv.reader(lines)]
    return list(csv.DictReader(lines, delimiter="\t" if name.endswith(".tsv") else ",", restval=""))


def _reddit_records(columns: dict[str, dict[str, str]]) -> list[dict[str, str]]:
    """The file is stored by column. The text of a thread's first post starts with its title."""
    records = []
    for row, body in columns["body"].items():
        if columns["is_first_post"][row]:
            body = f"{columns['title'][row]} {body}"
        records.append({"body": body, "reddit_id": columns["id"][row], "in_reply_to": columns["in_reply_to"][row]})
    return records


def _own_id(record: dict[str, str]) -> str:
    return record.get("reddit_id") or record.get("tweet_id", "")


def _parent_id(record: dict[str, str]) -> str:
    return record.get("in_reply_to") or record.get("in_response_to_tweet_id", "").removesuffix(".0")


def _tidy(text: str) -> str:
    return _RETWEET_PREFIX.sub("", " ".join(html.unescape(text).split()))
