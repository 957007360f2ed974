"""The figures on the card of `multilingual`: `python benchmarks/multilingual_card.py [--corpus FOLDER]`.

FOLDER is what `recipes/corpus.py --model multilingual` writes. The intervals are at 95%.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from scoring import format_auc, score
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from modeling_filmsarc.data.loading import by_split, read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.data.splits import hard_labels, subset
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.writers import markdown_table

MULTIPICO = [f"multipico-{code}" for code in ("ar", "de", "en", "es", "fr", "hi", "it", "nl", "pt")]
TABLES = [*MULTIPICO, "arsarcasm", "irosva", "idsarcasm", "tosarcasm"]
HEADER = ["Table", "Posts", "AUC", "Linear baseline", "Recall", "False positives"]


def linear_auc(train: list[Post], validation: list[Post], posts: list[Post]) -> float:
    """Fit character n-grams on the same table's training rows. Validation decides whether the contexts are added."""

    def aucs(to_text: Callable[[Post], str]) -> list[float]:
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True, min_df=2)
        model = make_pipeline(vectorizer, LogisticRegression(C=3))
        model.fit(list(map(to_text, train)), hard_labels(train))
        scores = [model.decision_function(list(map(to_text, split))) for split in (validation, posts)]
        return [roc_auc_score(hard_labels(validation), scores[0]), roc_auc_score(hard_labels(posts), scores[1])]

    _, auc = max(aucs(lambda post: post.text), aucs(lambda post: f"{post.text} {post.context}"))
    return auc


def measure_table(job: PredictJob, path: Path, split: str, max_posts: int | None) -> list[str]:
    config = job.checkpoint.scoring_config
    splits = by_split(read_posts(str(path), DataOptions(), FieldSelection.for_model(config)))
    posts = subset(splits[split], max_posts, seed=0)
    scores, labels = score(job, posts), hard_labels(posts)
    is_flagged = scores >= config.threshold
    return [
        path.stem,
        f"{len(posts):,}",
        format_auc(scores, labels),
        f"{linear_auc(splits['train'], splits['validation'], posts):.3f}",
        f"{is_flagged[labels == 1].mean():.0%}",
        f"{is_flagged[labels == 0].mean():.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=Path("runs/languages"))
    parser.add_argument("--model", default="multilingual")
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    parser.add_argument("--posts", type=int, help="Score a random subset of each table.")
    flags = parser.parse_args()
    job = PredictJob(Checkpoint(flags.model))
    rows = [measure_table(job, flags.corpus / f"{name}.jsonl", flags.split, flags.posts) for name in TABLES]
    print(markdown_table(HEADER, rows))


if __name__ == "__main__":
    main()
