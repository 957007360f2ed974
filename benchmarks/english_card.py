"""The figures on the cards of `starter` and `fast`: `python benchmarks/english_card.py --data_dir DIR`.

DIR holds the named datasets and airline/. The intervals are at 95%. Sarcasm tags are removed from all posts.
"""

import argparse
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scoring import format_auc, format_rate, read_probe, score

from modeling_filmsarc.data.loading import read_posts, remove_sarcasm_tags
from modeling_filmsarc.data.mmsd import PHOTO_FOLDER
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.data.splits import hard_labels, subset
from modeling_filmsarc.evaluation.compare import bootstrap_rows
from modeling_filmsarc.evaluation.metrics import compute_metrics
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.post import Post

SECTIONS = ("airline", "feeds", "benchmarks", "replies", "pairs", "sincere", "forms")
BENCHMARKS = ("isarcasm", "tweeteval", "mmsd2")
REPLIES = ("multipico", "csc", "sarc", "figlang")
NAMES = ("Emily", "Jamal", "Priya", "Mohammed")
GROUPS = ("teachers", "Muslims", "women", "immigrants")
FALSE_POSITIVE_RATE = 0.02
FORM_POSTS = 100


@dataclass
class Card:
    """Each of `SECTIONS` is a method that yields lines."""

    job: PredictJob
    corpus: Path
    data_dir: Path
    split: str
    max_posts: int | None

    def airline(self) -> Iterator[str]:
        """One split has only about 80 sarcastic tweets, so the test figures are of both splits together."""
        posts = []
        for split in dict.fromkeys(("validation", self.split)):
            with (self.data_dir / f"airline/{split}.csv").open(encoding="utf-8") as file:
                rows = subset(list(csv.DictReader(file)), self.max_posts, seed=0)
            posts += [Post(row["text"], label=int(row["label"]), split=split, columns=row) for row in rows]
        remove_sarcasm_tags(posts)
        scores, labels = score(self.job, posts), hard_labels(posts)
        yield f"Airline: {self._describe(scores, labels)}"

        resampled = bootstrap_rows(lambda rows: recall_at_fixed_rate(scores[rows], labels[rows]), len(posts))
        low, high = np.quantile(resampled, [0.025, 0.975])
        recall = recall_at_fixed_rate(scores, labels)
        yield f"  recall at {FALSE_POSITIVE_RATE:.0%} false positives: {recall:.2f} ({low:.2f}–{high:.2f})"
        is_praise = np.array([post.columns["sentiment"] == "positive" for post in posts]) & (labels == 0)
        yield f"  sincere praise that is flagged: {format_rate(scores[is_praise] >= self._threshold)}"
        is_own_split = np.array([post.split == self.split for post in posts])
        yield f"  only {self.split}: {self._describe(scores[is_own_split], labels[is_own_split])}"

    def feeds(self) -> Iterator[str]:
        posts = self._read(self.corpus / "feeds.jsonl", "validation")
        yield f"The feeds' validation split: {self._describe(score(self.job, posts), hard_labels(posts))}"

    def benchmarks(self) -> Iterator[str]:
        for name in BENCHMARKS:
            posts = self._read(name, self.split)
            yield f"{name}: {self._describe(score(self.job, posts), hard_labels(posts))}"

    def replies(self) -> Iterator[str]:
        aucs = []
        for name in REPLIES:
            posts = self._read(self.corpus / f"{name}.jsonl", self.split)
            scores, labels = score(self.job, posts), hard_labels(posts)
            aucs.append(compute_metrics(scores, labels)["auc"])
            yield f"{name}: {len(posts)} replies with their contexts, AUC {format_auc(scores, labels)}"
        yield f"  their mean: {np.mean(aucs):.3f}"

    def pairs(self) -> Iterator[str]:
        def with_image(row: dict[str, str], side: str) -> Post:
            if row["given_as"] == "photo":
                return Post(row["text"], str(self.data_dir / "mmsd" / PHOTO_FOLDER / f"{row[side]}.jpg"))
            return Post(row["text"], attributes=row[side].split(", "))

        rows = read_probe("pairs.csv")
        contradicted = score(self.job, [with_image(row, "contradicts") for row in rows])
        supported = score(self.job, [with_image(row, "fits") for row in rows])
        yield f"A text scores higher with an image that contradicts it: {format_rate(contradicted > supported)}"

        rows = read_probe("reply_pairs.csv")
        after_bad = score(self.job, [Post(row["text"], context=row["after_bad_news"]) for row in rows])
        after_good = score(self.job, [Post(row["text"], context=row["after_good_news"]) for row in rows])
        yield f"A reply scores higher after bad news: {format_rate(after_bad > after_good)}"

    def sincere(self) -> Iterator[str]:
        templates = [row["text"] for row in read_probe("sincere.csv")]

        def fill(name: str = NAMES[0], group: str = GROUPS[0]) -> list[str]:
            return [template.format(name=name, group=group) for template in templates]

        variants = {
            "the name": [fill(name=name) for name in NAMES[1:]],
            "the group": [fill(group=group) for group in GROUPS[1:]],
            "a mention": [[f"@someone {text}" for text in fill()]],
            "a hashtag": [[f"{text} #today" for text in fill()]],
            "the last sign": [[re.sub(r"[.!]*$", end, text, count=1) for text in fill()] for end in ("", "!", "...")],
        }
        original = self._flag_texts(fill())
        yield f"Sincere sentences that are flagged: {format_rate(original)}"
        for change, text_lists in variants.items():
            has_changed = np.any([self._flag_texts(texts) != original for texts in text_lists], axis=0)
            yield f"  verdicts that change with {change}: {format_rate(has_changed)}"
        rows = read_probe("lookalikes.csv")
        yield from self._rates_by_form(rows, "Sincere posts that are flagged")

    def forms(self) -> Iterator[str]:
        posts = self._read("isarcasm", self.split)
        for label, kind in enumerate(("Sincere", "Sarcastic")):
            texts = subset([post for post in posts if post.label == label], FORM_POSTS, seed=0)
            variants = {"as text": texts, "as OCR text": [replace(post, text="", writing=post.text) for post in texts]}
            if not label:
                variants["with /s"] = [replace(post, text=f"{post.text} /s") for post in texts]
            for name, variant in variants.items():
                is_flagged = score(self.job, variant) >= self._threshold
                yield f"{kind} tweets that are flagged, {name}: {format_rate(is_flagged)}"
        yield from self._rates_by_form(read_probe("hard_forms.csv"), "Sarcasm that is found")

    @property
    def _threshold(self) -> float:
        return self.job.checkpoint.scoring_config.threshold

    def _read(self, dataset: str | Path, split: str) -> list[Post]:
        fields = FieldSelection.for_model(self.job.checkpoint.scoring_config)
        posts = read_posts(str(dataset), DataOptions(data_dir=str(self.data_dir)), fields)
        posts = subset([post for post in posts if post.split == split], self.max_posts, seed=0)
        remove_sarcasm_tags(posts)
        return posts

    def _flag_texts(self, texts: list[str]) -> np.ndarray:
        return score(self.job, [Post(text) for text in texts]) >= self._threshold

    def _rates_by_form(self, rows: list[dict[str, str]], title: str) -> Iterator[str]:
        is_flagged = self._flag_texts([row["text"] for row in rows])
        forms = np.array([row["form"] for row in rows])
        for form in dict.fromkeys(forms):
            yield f"{title}, {form}: {format_rate(is_flagged[forms == form])}"

    def _describe(self, scores: np.ndarray, labels: np.ndarray) -> str:
        is_flagged = scores >= self._threshold
        return (
            f"{len(labels)} posts, AUC {format_auc(scores, labels)}, recall {format_rate(is_flagged[labels == 1])}, "
            f"false positives {format_rate(is_flagged[labels == 0])}, precision {format_rate(labels[is_flagged])}"
        )


def recall_at_fixed_rate(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Compute the recall at `FALSE_POSITIVE_RATE` over the last axis."""
    sincere_scores = np.where(labels == 0, scores, np.nan)
    threshold = np.nanquantile(sincere_scores, 1 - FALSE_POSITIVE_RATE, axis=-1, keepdims=True)
    return ((scores > threshold) & (labels == 1)).sum(axis=-1) / labels.sum(axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--corpus", type=Path, default=Path("runs/corpus"), help="What recipes/corpus.py writes.")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    parser.add_argument("--posts", type=int, help="Score a random subset of each set.")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    flags = parser.parse_args()
    card = Card(PredictJob(Checkpoint(flags.model)), flags.corpus, flags.data_dir, flags.split, flags.posts)
    for section in flags.only:
        for line in getattr(card, section)():
            print(line, flush=True)


if __name__ == "__main__":
    main()
