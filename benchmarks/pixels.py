"""Do the pixels help? `python benchmarks/pixels.py DIR` trains each variant on MultiBully, and prints a table.

DIR has posts.csv, with `text`, `image`, `label`, `batch` and `split`. The prevalence differs between the batches, so
each batch has its own bias in training, and the AUC compares only posts of one batch. A stopped run continues.
"""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import LabelBinarizer, scale
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import set_seed
from transformers.modeling_outputs import BaseModelOutput

from modeling_filmsarc.evaluation.compare import bootstrap_rows
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.hardware import prepare_cpu_training
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.files import read_json, write_json
from modeling_filmsarc.tables.writers import markdown_table
from modeling_filmsarc.training.batches import BIAS_KEY, Row
from modeling_filmsarc.training.build import build_model, load_parent
from modeling_filmsarc.training.settings import make_settings, parse_flags
from modeling_filmsarc.training.trainer import FilmSarcTrainer, get_logits

COMMON = "--eval_strategy no --save_strategy no --no_calibrate --per_device_train_batch_size 32"
STARTER = (
    "--model_name_or_path starter --learning_rate 0 --lora_rank 0 --head_learning_rate 1e-3 --as_writing 0 "
    "--add_marks 0 --num_train_epochs 2"
)
PAPER = "--preset paper --word_vectors none --attribute_layers 1 --learning_rate 1e-4 --num_train_epochs 1"
# A variant is compared with the one that its first word names.
AGREEMENT_ONLY = "starter with agreement"  # no flag gives this, so its FiLM view is held at zero
VARIANTS = {
    "starter": STARTER,
    "starter with FiLM": f"{STARTER} --with_film --no_agreement",
    AGREEMENT_ONLY: f"{STARTER} --with_film",
    "starter with both": f"{STARTER} --with_film",
    "paper": f"{PAPER} --without film",
    "paper with FiLM": f"{PAPER} --freeze_vision",
}
PROBE_STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
BATCH_SCALE = 100  # leaves the batches' biases in the probe unpenalized
HEADER = ["Variant", "AUC within batches", "The seeds' range", "Gain", "Gain with shuffled images"]


class Experiment:
    def __init__(self, data_dir: Path, output_dir: Path) -> None:
        self.output_dir = output_dir
        self.states: dict[tuple[int, ...], Tensor] = {}  # the frozen text encoder's, by token ids
        with (data_dir / "posts.csv").open(encoding="utf-8") as file:
            self.rows: list[Row] = list(csv.DictReader(file))
        for row in self.rows:  # `text` is what the meme says, so nothing is left for OCR
            row |= {"image": str(data_dir / row["image"]), "label": int(row["label"]), "writing": ""}
        for rows in by_batch(self.split("train")).values():
            bias = float(logit(np.mean([row["label"] for row in rows])))
            for row in rows:
                row[BIAS_KEY] = bias

        features = self._image_features()
        self.embeddings = features["pooled"].numpy()
        words = Checkpoint("starter").scoring_config.tagger_words
        for row, tags in zip(self.rows, features["tags"].tolist(), strict=True):
            row["attributes"] = [words[index] for index in tags]

    def split(self, name: str) -> list[Row]:
        return [row for row in self.rows if row["split"] == name]

    def scores(self, variant: str, seed: int, split: str) -> np.ndarray:
        """Return a run's logits with the true images and with shuffled ones: (2, posts)."""
        path = self.output_dir / f"{variant}, seed {seed}.json"
        if not path.exists():
            trainer: Any = self._make_trainer(VARIANTS[variant], seed)
            if variant == AGREEMENT_ONLY:
                size = trainer.model.view_sizes["film"]
                trainer.model.filmed_network.forward = lambda grid, *_: grid.new_zeros(len(grid), size)
            trainer.train()
            logits = defaultdict(list)
            for name in ("validation", "test"):
                for rows in (self.split(name), shuffle_images(self.split(name))):
                    logits[name].append(get_logits(trainer.predict(rows).predictions).tolist())
            write_json(path, logits)
        return np.array(read_json(path)[split])

    def probe_scores(self, split: str) -> np.ndarray:
        """Return the same for a logistic regression on SigLIP's image embedding. Validation chooses its strength."""
        splits = np.array([row["split"] for row in self.rows])
        labels = np.array([row["label"] for row in self.rows])
        batches = LabelBinarizer().fit_transform([row["batch"] for row in self.rows])
        inputs = np.hstack([scale(self.embeddings.astype(float)), BATCH_SCALE * batches])
        candidates = []
        for strength in PROBE_STRENGTHS:
            probe = LogisticRegression(C=strength, max_iter=2000)
            probe.fit(inputs[splits == "train"], labels[splits == "train"])
            candidates.append(probe.decision_function(inputs))
        validation = self.split("validation")
        best = max(candidates, key=lambda logits: within_batch_auc(logits[splits == "validation"], validation)[0])
        by_image = {row["image"]: value for row, value in zip(self.rows, best, strict=True)}
        rows = self.split(split)
        return np.array([[by_image[row["image"]] for row in some] for some in (rows, shuffle_images(rows))])

    def _image_features(self) -> dict[str, Tensor]:
        path = self.output_dir / "images.safetensors"
        if not path.exists():
            trainer: Any = self._make_trainer(VARIANTS["starter with both"], seed=0)
            trainer.model.eval()
            loader = trainer.get_test_dataloader([row | {"attributes": ["image"], BIAS_KEY: 0} for row in self.rows])
            pooled = torch.cat([batch["frozen"]["pooled"] for batch in loader])
            self.output_dir.mkdir(parents=True, exist_ok=True)
            save_file({"pooled": pooled, "tags": trainer.model.tagger(pooled).contiguous()}, path)
        return load_file(path)

    def _make_trainer(self, flags: str, seed: int) -> FilmSarcTrainer:
        argv = [*f"{flags} {COMMON} --seed {seed}".split(), "--output_dir", str(self.output_dir)]
        settings, rows = make_settings(parse_flags(argv)), self.split("train")
        set_seed(seed)
        if settings.parent:
            model, processor = load_parent(settings, settings.parent)
            model.config.picture_dropout = 0  # every post has an image
            model.config.logit_shift = 0  # the batches' biases set the prevalence
            self._remember_states(model.text_encoder)
        else:
            posts = [Post(row["text"], attributes=row["attributes"]) for row in rows]
            model, processor = build_model(settings.model, posts)
        return FilmSarcTrainer(model, settings.training, processing_class=processor, train_dataset=rows)

    def _remember_states(self, encoder: Any) -> None:
        """Let the frozen encoder read each post only once in all runs, without dropout."""
        forward = encoder.forward

        @torch.no_grad()
        def cached_forward(input_ids: Tensor, attention_mask: Tensor, **_: Any) -> BaseModelOutput:
            keys = [tuple(ids[mask == 1].tolist()) for ids, mask in zip(input_ids, attention_mask, strict=True)]
            if not all(key in self.states for key in keys):
                encoder.eval()
                states = forward(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
                self.states |= {key: values[: len(key)].clone() for key, values in zip(keys, states, strict=True)}
            return BaseModelOutput(pad_sequence([self.states[key] for key in keys], batch_first=True))

        encoder.forward = cached_forward


def by_batch(rows: list[Row]) -> dict[str, list[Row]]:
    batches = defaultdict(list)
    for row in rows:
        batches[row["batch"]].append(row)
    return batches


def shuffle_images(rows: list[Row]) -> list[Row]:
    """Give each post another image of its batch. It keeps its own image's words, so only the pixels change."""
    donors = by_batch(random.Random(0).sample(rows, len(rows)))
    return [row | {"image": donors[row["batch"]].pop()["image"]} for row in rows]


def within_batch_auc(scores: np.ndarray, rows: list[Row]) -> np.ndarray:
    """Return the AUC over pairs of posts of one batch, followed by its bootstrap distribution.

    Every call resamples the same posts, so the difference of two results gives a paired interval.
    """
    labels = np.array([row["label"] for row in rows])
    batches = np.array([row["batch"] for row in rows])
    is_pair = (labels[:, None] > labels) & (batches[:, None] == batches)
    wins = is_pair * (np.sign(scores[:, None] - scores) + 1) / 2

    def auc(samples: np.ndarray) -> np.ndarray:
        counts = np.apply_along_axis(np.bincount, -1, samples, minlength=len(rows)).astype(float)
        return (counts @ wins * counts).sum(axis=-1) / (counts @ is_pair * counts).sum(axis=-1)

    return np.hstack([auc(np.arange(len(rows))), bootstrap_rows(auc, len(rows))])


def format_estimate(draws: np.ndarray, sign: str = "") -> str:
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return f"{draws[0]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--output_dir", type=Path, default=Path("runs/pixels"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune only on validation.")
    flags = parser.parse_args()
    prepare_cpu_training()
    experiment = Experiment(flags.data_dir, flags.output_dir)
    rows = experiment.split(flags.split)

    scores = {
        variant: np.array([experiment.scores(variant, seed, flags.split) for seed in range(flags.seeds)])
        for variant in VARIANTS
    }
    probe = experiment.probe_scores(flags.split)
    scores["starter plus the probe's logit"] = scores["starter"] + probe

    table = [["probe", format_estimate(within_batch_auc(probe[0], rows)), "", "", ""]]
    baselines: dict[str, np.ndarray] = {}
    for variant, runs in scores.items():
        family = variant.split()[0]
        aucs = np.array([[within_batch_auc(logits, rows) for logits in run] for run in runs])  # (seeds, 2, draws)
        true, shuffled = aucs.mean(axis=0)
        baseline = baselines.setdefault(family, true)
        gains = [format_estimate(draws - baseline, "+") if variant != family else "" for draws in (true, shuffled)]
        seed_range = f"{aucs[:, 0, 0].min():.3f} to {aucs[:, 0, 0].max():.3f}"
        table.append([variant, format_estimate(true), seed_range, *gains])
    print(markdown_table(HEADER, table))


if __name__ == "__main__":
    main()
