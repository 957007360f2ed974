"""Calibrate a shipped model for a real feed: `python recipes/calibrate.py NAME TABLE...`.

It scores each table's validation split as the commands do, and reweights the posts to the given prevalence. Only the
config changes, and the threshold is 0.5.
"""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression

from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.data.splits import hard_labels, subset
from modeling_filmsarc.evaluation.selection import keep_verdicts, predict_all
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.tables.files import write_json


def calibrate(name: str, tables: list[str], prevalence: float, max_samples: int | None) -> None:
    checkpoint = Checkpoint(name)
    job = PredictJob(checkpoint)
    logits, labels, weights = [], [], []
    for table in tables:
        posts = read_posts(table, DataOptions(), FieldSelection.for_model(checkpoint.scoring_config))
        posts = subset([post for post in posts if post.split == "validation"], max_samples, seed=0)
        predictions = keep_verdicts(predict_all(job, posts))
        table_labels = hard_labels(prediction.post for prediction in predictions)
        class_weights = np.array([1 - prevalence, prevalence]) / np.bincount(table_labels)  # each table counts alike
        logits += [[prediction.logit] for prediction in predictions]
        labels += table_labels.tolist()
        weights += class_weights[table_labels].tolist()

    fit = LogisticRegression(C=np.inf).fit(logits, labels, np.array(weights) / np.mean(weights))
    slope, shift = fit.coef_.item(), fit.intercept_.item()
    if slope <= 0:
        raise SystemExit(f"{name} ranks these posts no better than chance. Its training has failed.")
    config = checkpoint.config_json
    config["temperature"] = round(config["temperature"] / slope, 4)
    config["logit_shift"] = round(config.get("logit_shift", 0) * slope + shift, 4)
    write_json(checkpoint.folder / "config.json", config | {"threshold": 0.5, "prevalence": prevalence})
    print(f"The logits are multiplied by {slope:.3f} and shifted by {shift:.3f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="A model that recipes/pack.py has written.")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--prevalence", type=float, required=True, help="The share of sarcastic posts to assume.")
    parser.add_argument("--max_samples", type=int, help="Score a seeded subset of each table.")
    calibrate(**vars(parser.parse_args()))
