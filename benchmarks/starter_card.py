"""The figures of the starter's card: `python benchmarks/starter_card.py --data_dir DIR [--corpus FOLDER]`.

DIR holds the named datasets and airline/, and FOLDER is what recipes/corpus.py writes. The intervals are at 95%, and
verdicts are at the checkpoint's threshold. No post keeps a mark such as #sarcasm, but where a row adds one. The CSV
files beside this script are model-labelled, and in no training set.
"""

import argparse
import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np


BENCHMARKS, REPLIES = ("mmsd2", "tweeteval", "isarcasm"), ("multipico", "csc", "sarc", "figlang")
PARTS, PHOTOS, FORMS = 450, 120, 150  # posts in each row of these sections
SHOWN = ("accuracy", "f1", "auc", "recall")
SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NAMES, GROUPS = ("Emily", "Jamal", "Priya", "Mohammed"), ("teachers", "Muslims", "women", "immigrants")


@dataclass
class Card:
    scorer: PredictJob
    corpus: Path
    data_dir: Path
    split: str
    most: int | None

    def airline(self) -> Iterator[str]:
        posts = self._read(self.data_dir / "airline", self.split)
        yield f"Airline, {len(posts)} posts: {self._metrics(scores := self._scores(posts), posts)}"
        with (self.data_dir / f"airline/{self.split}.csv").open(encoding="utf-8") as file:
            moods = {str(number): row["sentiment"] for number, row in enumerate(csv.DictReader(file), 2)}
        yield from self._sentiment(posts, np.array([moods[post.id] for post in posts]), scores >= self._threshold)

    def _sentiment(self, posts: list[Post], moods: np.ndarray, flagged: np.ndarray) -> Iterator[str]:
        from transformers import pipeline

        yield f"  false alarms on sincere praise: {share(flagged[(moods == 'positive') & (hard_labels(posts) == 0)])}"
        rows = np.flatnonzero(moods != "neutral")
        found = pipeline("text-classification", SENTIMENT_MODEL)([posts[row].text for row in rows])
        said, is_positive = np.array([one["label"] == "POSITIVE" for one in found]), moods[rows] == "positive"
        before, after = ((one != is_positive).sum() for one in (said, said & ~flagged[rows]))
        yield f"  a sentiment model errs on {before} of {len(rows)}, and on {after} with flagged posts made negative"

    def benchmarks(self) -> Iterator[str]:
        for name in BENCHMARKS:
            posts, tuning = (self._read(name, split) for split in (self.split, "validation"))
            scores = self._scores(posts)
            tuning = tuning if self.split == "validation" else subset(tuning, 1000, 0)
            cut = best_f1_threshold(scores if self.split == "validation" else self._scores(tuning), hard_labels(tuning))
            f1 = compute_metrics(scores, hard_labels(posts), cut)["f1_at_threshold"]
            yield f"{name}, {len(posts)} posts: {self._metrics(scores, posts)}; F1 {f1:.3f} at validation's {cut:.3f}"

    def replies(self) -> Iterator[str]:
        aucs = []
        for name in REPLIES:
            posts = self._read(self.corpus / f"{name}.jsonl", self.split)
            forms = posts, [replace(post, context="") for post in posts]
            aucs.append([compute_metrics(self._scores(rows), hard_labels(posts))["auc"] for rows in forms])
            yield "{}, {} replies: AUC {:.3f}, and {:.3f} without contexts".format(name, len(posts), *aucs[-1])
        yield "The mean: {:.3f}, and {:.3f} without contexts".format(*np.mean(aucs, axis=0))

    def parts(self) -> Iterator[str]:
        posts = subset(self._read("mmsd2", self.split), PARTS, 0)
        forms: dict[str, dict] = {
            "all three": {},
            "the text alone": {"attributes": [], "writing": ""},
            "without the writing": {"writing": ""},
            "without the attributes": {"attributes": []},
            "without the text": {"text": ""},
        }
        for name, change in forms.items():
            scores = self._scores([replace(post, image=None, **change) for post in posts])
            shown = SHOWN if self._threshold == 0.5 else ["auc"]  # the others are measured at 0.5
            yield f"mmsd2, {name}: {with_intervals(scores, hard_labels(posts), shown)}"

    def photos(self) -> Iterator[str]:
        posts = self._read("mmsd2", self.split, needs_photos=True)
        posts = subset([post for post in posts if post.image and post.label], PHOTOS, 0)
        versions = {
            "the given attributes": [replace(post, image=None) for post in posts],
            "the tagger's": [replace(post, attributes=[]) for post in posts],
        }
        for name, rows in versions.items():
            yield f"Recall on sarcastic posts with photos, with {name}: {share(self._flags(rows))}"

    def pairs(self) -> Iterator[str]:
        def with_photo(row: dict[str, str], side: str) -> Post:
            if row["given_as"] == "photo":
                return Post(row["text"], str(self.data_dir / "mmsd" / PHOTO_FOLDER / f"{row[side]}.jpg"))
            return Post(row["text"], attributes=row[side].split(", "))

        rows = own_table("pairs.csv")
        against, fitting = (self._scores([with_photo(row, side) for row in rows]) for side in ("contradicts", "fits"))
        yield f"A text scores higher with an image that contradicts it: {share(against > fitting)}"
        yield f"  of those with photos: {share((against > fitting)[[row['given_as'] == 'photo' for row in rows]])}"
        rows, sides = own_table("reply_pairs.csv"), ("after_bad_news", "after_good_news")
        bad, good = (self._scores([Post(row["text"], context=row[side]) for row in rows]) for side in sides)
        yield f"A reply scores higher after bad news: {share(bad > good)}"

    def changes(self) -> Iterator[str]:
        templates = [row["text"] for row in own_table("sincere.csv")]

        def filled(name: str = NAMES[0], group: str = GROUPS[0]) -> list[str]:
            return [one.format(name=name, group=group) for one in templates]

        versions = {
            "the name": [filled(name=name) for name in NAMES[1:]],
            "the group": [filled(group=group) for group in GROUPS[1:]],
            "a mention": [[f"@someone {text}" for text in filled()]],
            "a hashtag": [[f"{text} #today" for text in filled()]],
            "the final mark": [
                [re.sub(r"[.!]*$", mark, text, count=1) for text in filled()] for mark in ("", "!", "...")
            ],
        }
        first = self._flags([Post(text) for text in filled()])
        yield f"Sincere sentences that are flagged: {share(first)}"
        for change, others in versions.items():
            changed = np.any([self._flags([Post(text) for text in texts]) != first for texts in others], axis=0)
            yield f"  verdicts that change with {change}: {share(changed)}"

    def forms(self) -> Iterator[str]:
        posts = self._read("isarcasm", self.split)
        for label, kind in enumerate(("Sincere", "Sarcastic")):
            rows = subset([post for post in posts if post.label == label], FORMS, 0)
            versions = {"as text": rows, "as writing": [replace(post, text="", writing=post.text) for post in rows]}
            versions |= {} if label else {"with /s": [replace(post, text=f"{post.text} /s") for post in rows]}
            for name, shown in versions.items():
                yield f"{kind} tweets that are flagged, {name}: {share(self._flags(shown))}"
        hard = own_table("hard_forms.csv")
        flags = self._flags([Post(row["text"]) for row in hard])
        for form in dict.fromkeys(row["form"] for row in hard):
            yield f"Sarcasm that is found, {form}: {share(flags[[row['form'] == form for row in hard]])}"

    @property
    def _threshold(self) -> float:
        return self.scorer.config.threshold

    def _read(self, dataset: str | Path, split: str, needs_photos: bool = False) -> list[Post]:
        options, wanted = DataOptions(data_dir=str(self.data_dir)), FieldSelection.for_model(self.scorer.config)
        wanted = replace(wanted, words_suffice=False) if needs_photos else wanted
        remove_sarcasm_tags(posts := read_posts(str(dataset), options, wanted))
        return subset([post for post in posts if post.split == split], self.most, 0)

    def _scores(self, posts: list[Post]) -> np.ndarray:
        return np.array(self.scorer.score_all(posts))

    def _flags(self, posts: list[Post]) -> np.ndarray:
        return self._scores(posts) >= self._threshold

    def _metrics(self, scores: np.ndarray, posts: list[Post]) -> str:
        labels, flagged = hard_labels(posts), scores >= self._threshold
        shares = {"recall": flagged[labels == 1], "false alarms": flagged[labels == 0], "precision": labels[flagged]}
        parts = (f"{name} {share(hits)}" for name, hits in shares.items())
        return ", ".join([with_intervals(scores, labels, ["auc"]), *parts])


def with_intervals(scores: np.ndarray, labels: np.ndarray, names: Iterable[str]) -> str:
    found, spans = compute_metrics(scores, labels), metric_intervals(scores, labels)
    return ", ".join(f"{name} {found[name]:.3f} ({spans[name][0]:.3f} to {spans[name][1]:.3f})" for name in names)


def share(hits: np.ndarray) -> str:
    if not len(hits):
        return "no posts"
    low, high = wilson_interval(found := hits.mean(), len(hits))
    return f"{found:.3f} ({low:.3f} to {high:.3f}; {hits.sum()} of {len(hits)})"


def own_table(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def main() -> None:
    sections = ["airline", "benchmarks", "replies", "parts", "photos", "pairs", "changes", "forms"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=Path("runs/corpus"), help="For the replies.")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    parser.add_argument("--posts", type=int, help="Score a random subset of each set.")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--float32", dest="precision", action="store_const", const="float32")
    flags = parser.parse_args()
    scorer = PredictJob(Checkpoint(flags.model), precision=flags.precision)
    card = Card(scorer, flags.corpus, flags.data_dir, flags.split, flags.posts)
    for name in flags.only:
        for line in getattr(card, name)():
            print(line, flush=True)


if __name__ == "__main__":
    main()
