"""Fine-tuning a trained model: the correction of its head, and `--with_film`."""

import json

import numpy as np
import pytest
import torch
from helpers import meme, posts, probabilities, tiny_siglip, write_rows
from safetensors.torch import load_file
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from modeling_filmsarc import load_detector
from modeling_filmsarc.errors import ArgumentError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.training.build import add_film
from modeling_filmsarc.training.head_correction import fit_correction


def simulated_posts(count, hidden_signal, seed=0):
    """Return fusion vectors, the parent's logits and labels. The parent misses `hidden_signal`."""
    rng = np.random.default_rng(seed)
    fusion = rng.normal(size=(count, 30))
    logits = 1.5 * fusion[:, 0]
    return fusion, logits, (rng.random(count) < expit(logits + hidden_signal * fusion[:, 1])).astype(float)


@pytest.mark.parametrize(("count", "hidden_signal", "least_gain"), [(50, 0, -0.005), (200, 0, -0.005), (500, 2, 0.1)])
def test_a_correction_gains_what_the_parent_misses_and_costs_nothing_otherwise(count, hidden_signal, least_gain):
    fusion, logits, labels = simulated_posts(4000, hidden_signal, seed=99)
    gains = []
    for seed in range(10):
        correction = fit_correction(*simulated_posts(count, hidden_signal, seed), np.arange(count), np.ones(count), 0)
        gains.append(roc_auc_score(labels, logits + fusion @ correction.weight) - roc_auc_score(labels, logits))
    assert np.mean(gains) >= least_gain


def test_few_labels_change_only_the_head_and_keep_the_calibration(cli, words_checkpoint, tmp_path):
    rows = [
        {"text": f"{post.text} {'yeah right' * (n % 3 == 0)}", "label": int(n % 3 == 0)}
        for n, post in enumerate(posts(100))
    ]
    table, run = write_rows(tmp_path / "labels.csv", rows), tmp_path / "run"
    assert cli("train", "--model_name_or_path", words_checkpoint, "--dataset", table, "--output_dir", run).status == 0
    before, after = (load_file(folder / "model.safetensors") for folder in (words_checkpoint, run))
    assert {name for name in before if not before[name].equal(after[name])} == {"classifier.weight", "classifier.bias"}
    for name in ("temperature", "logit_shift", "threshold"):
        assert getattr(Checkpoint(run).config, name) == getattr(Checkpoint(words_checkpoint).config, name)
    results = json.loads((run / "test_results.json").read_text())
    assert results["test_auc"] > results["start_test_auc"]


@pytest.mark.parametrize("agreement", [True, False])
def test_adding_film_changes_no_score(words_checkpoint, agreement):
    model, processor = Checkpoint(words_checkpoint).load()
    rows = [{"text": post.text, "image": post.image, "writing": "open"} for post in posts(4)] + [{"text": "a day"}]
    before = model(**processor.encode_rows(rows)).logits
    add_film(model, processor, tiny_siglip(), agreement, film_channels=8, film_head_channels=8, film_output_size=8)
    assert ("film" in model.view_sizes, "agreement" in model.view_sizes) == (True, agreement)
    torch.testing.assert_close(model(**processor.encode_rows(rows)).logits, before, atol=1e-6, rtol=0)


def test_the_added_branch_learns_from_pixels_and_leaves_the_parent_whole(words_checkpoint, grown_checkpoint):
    before, after = (load_file(folder / "model.safetensors") for folder in (words_checkpoint, grown_checkpoint))
    assert all(before[name].equal(after[name]) for name in before if "_encoder" in name)
    detect = load_detector(grown_checkpoint)
    post = {"text": "a lovely day", "attributes": "sky", "writing": ""}
    first, second = (detect.explain(post | {"image": plain}) for plain in (posts()[0].image, meme()))
    assert first["shares"]["film"] != second["shares"]["film"] and np.ptp(first["heat_map"]["values"]) > 0
    assert detect.explain(post)["shares"]["film"] == 0


def test_a_model_with_added_film_runs_in_int8(grown_checkpoint):
    given = [{"text": post.text, "image": post.image, "writing": ""} for post in posts(8)] + [{"text": "a day"}]
    exact, int8 = (
        probabilities(load_detector(grown_checkpoint, precision=name)(given)) for name in ("float32", "int8")
    )
    assert int8 == pytest.approx(exact, abs=0.2 * np.ptp(exact))


def test_flags_that_a_correction_would_ignore_are_refused(cli, words_checkpoint, checkpoint):
    flags = ("--fine_tuning", "head", "--learning_rate", 1)
    assert cli("train", "--model_name_or_path", words_checkpoint, *flags).refused(ArgumentError, "--learning_rate")
    assert cli("train", "--model_name_or_path", checkpoint, "--with_film").refused(ArgumentError, "--with_film")
