"""The figures of the card of `multilingual`: `python benchmarks/multilingual_card.py [--corpus FOLDER]`.

FOLDER is what `recipes/corpus.py --model multilingual` writes. The intervals are at 95%, and verdicts are at the
checkpoint's threshold unless a column says otherwise.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.pipeline import make_pipeline


MULTIPICO = [f"multipico-{code}" for code in ("ar", "de", "en", "es", "fr", "hi", "it", "nl", "pt")]
OTHERS = ["arsarcasm", "irosva", "idsarcasm", "tosarcasm"]
HEADER = ["Table", "Posts", "AUC", "Linear", "Recall", "False alarms", "Noted as foreign", "Tuned F1"]
PUBLISHED = {"arsarcasm": "binary", "irosva": "macro"}  # the kind of F1 that each set's task ranked by
TUNING_POSTS = 800


def linear_auc(train: list[Post], validation: list[Post], posts: list[Post]) -> float:
    """On character n-grams of the same table's training rows. Validation says whether the contexts are added."""
    found = []
    for form in (lambda post: post.text, lambda post: f"{post.text} {post.context}"):
        counter = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True, min_df=2)
        model = make_pipeline(counter, LogisticRegression(C=3)).fit([*map(form, train)], hard_labels(train))
        found.append(
            [roc_auc_score(hard_labels(one), model.decision_function([*map(form, one)])) for one in (validation, posts)]
        )
    return max(found)[1]


def row_of(scorer: PredictJob, path: Path, split: str) -> tuple[float, list[str]]:
    every = read_posts(str(path), DataOptions(), FieldSelection.for_model(scorer.config))
    splits = {name: [post for post in every if post.split == name] for name in SPLITS}
    tuning = splits["validation"] = subset(splits["validation"], TUNING_POSTS, 0)
    scores, labels = np.array(scorer.score_all(posts := splits[split])), hard_labels(posts)
    f1 = ""
    if kind := PUBLISHED.get(path.stem):
        cut = best_f1_threshold(scores if posts is tuning else np.array(scorer.score_all(tuning)), hard_labels(tuning))
        f1 = f"{f1_score(labels, scores >= cut, average=kind):.3f} ({kind})"
    auc, (low, high) = roc_auc_score(labels, scores), metric_intervals(scores, labels)["auc"]
    flagged = scores >= scorer.config.threshold
    return auc, [
        path.stem,
        f"{len(posts):,}",
        f"{auc:.3f} ({low:.2f}–{high:.2f})",
        f"{linear_auc(splits['train'], tuning, posts):.3f}",
        f"{flagged[labels == 1].mean():.2f}",
        f"{flagged[labels == 0].mean():.1%}",
        f"{np.mean([OTHER_LANGUAGE in post.notes for post in posts]):.1%}",
        f1,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=Path("runs/languages"))
    parser.add_argument("--model", default="multilingual")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    flags = parser.parse_args()
    scorer = PredictJob(Checkpoint(flags.model))
    found = {name: row_of(scorer, flags.corpus / f"{name}.jsonl", flags.split) for name in (*MULTIPICO, *OTHERS)}
    print(table(HEADER, [row for _, row in found.values()]))
    print(f"\nThe mean AUC on MultiPICo is {np.mean([found[name][0] for name in MULTIPICO]):.3f}.")


if __name__ == "__main__":
    main()
