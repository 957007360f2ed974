import json

import numpy as np
import pytest
from helpers import QUICK, read_rows, write_rows, write_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit as sigmoid

from modeling_filmsarc.errors import ArgumentError, OutputError
from modeling_filmsarc.evaluation.calibration import best_f1_threshold, calibration_error, fit_shift, fit_temperature
from modeling_filmsarc.inference.checkpoint import Checkpoint


def f1(probabilities, labels, cut):
    called = probabilities >= cut
    return 2 * (called & (labels == 1)).sum() / (called.sum() + labels.sum())


def test_the_temperature_undoes_a_known_overconfidence():
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, 8000)
    labels = (rng.random(8000) < sigmoid(z)).astype(int)
    temperature = fit_temperature(3 * z, labels)
    assert temperature == pytest.approx(3, rel=0.06)
    assert (
        calibration_error(sigmoid(3 * z / temperature), labels) < 0.02 < 0.1 < calibration_error(sigmoid(3 * z), labels)
    )


def test_eight_posts_of_each_label_with_no_mistake_show_a_certainty_of_nine_in_ten():
    z, labels = np.repeat([-5.0, 5.0], 8), np.repeat([0, 1], 8)
    assert sigmoid(z / fit_temperature(z, labels))[-1] == pytest.approx(0.9, abs=0.002)


def test_the_shift_for_another_share_is_the_change_in_the_prior_odds():
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, 20_000)
    labels = (rng.random(len(z)) < sigmoid(z)).astype(int)
    assert fit_shift(z, labels, 0.1) == pytest.approx(np.log(0.1 / 0.9), abs=0.05)


def test_calibration_error_against_values_worked_out_by_hand():
    # Two posts near 0.15 of which one is sarcastic, and three near 0.95 of which all are.
    assert calibration_error([0.12, 0.18, 0.9, 0.95, 1.0], [0, 1, 1, 1, 1]) == pytest.approx((2 * 0.35 + 3 * 0.05) / 5)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 1)), max_size=30))
def test_no_cut_has_a_better_f1_than_the_threshold(rows):
    points, labels = np.array([(7, 1), *rows]).T
    best = max(f1(points / 20, labels, cut / 20) for cut in range(21))
    threshold = best_f1_threshold(points / 20, labels)
    assert f1(points / 20, labels, threshold) == pytest.approx(best)
    assert threshold == 0.5 or f1(points / 20, labels, 0.5) < best


def test_a_run_fits_both_on_validation_and_the_commands_use_them(cli, checkpoint, table, tmp_path, monkeypatch):
    rows = read_rows(noisy := write_table(tmp_path / "noisy.csv", 400))
    splits = ["train", "validation", "validation", "test", "test"] * 80
    rows = [row | {"split": split} for row, split in zip(rows, splits, strict=True)]
    write_rows(noisy, [row if n % 3 == 0 else row | {"label": 0} for n, row in enumerate(rows)])
    run, data = tmp_path / "run", ("--dataset", noisy)
    monkeypatch.setattr("modeling_filmsarc.training.fitting.MIN_TO_RECALIBRATE", 10)
    assert cli("train", *data, "--model_name_or_path", checkpoint, "--max_steps", 1, "--output_dir", run).status == 0
    config, results = Checkpoint(run).config, json.loads((run / "test_results.json").read_text())
    assert (results["temperature"], results["test_threshold"]) == (config.temperature, config.threshold)
    assert config.temperature != 1 and config.threshold != 0.5

    def evaluate(*flags):
        return json.loads(cli("evaluate", run, *data, "--json", *flags).out)

    tested = evaluate("--plot", tmp_path / "curves.png")
    for name in ("f1", "ece", "f1_at_threshold", "accuracy_at_threshold"):
        assert tested[name] == pytest.approx(results[f"test_{name}"], abs=1e-5)
    assert Image.open(tmp_path / "curves.png").width > 800
    assert [row[0] for row in evaluate("--threshold", 0)["confusion_matrix"]] == [0, 0]
    best = evaluate("--split", "validation")["f1_at_threshold"]
    assert all(evaluate("--split", "validation", "--threshold", cut)["f1_at_threshold"] <= best for cut in (0, 0.5))

    middle = np.median([float(row["probability"]) for row in cli("predict", run, table).rows]) + 1e-5
    for flags, cut in (((), config.threshold), (("--threshold", middle), middle)):
        for row in cli("predict", run, table, *flags).rows:
            assert (row["prediction"] == "sarcastic") == (float(row["probability"]) >= cut)
    assert cli("predict", run, table, "--threshold", "50%").refused(ArgumentError, "--threshold")
    assert cli("evaluate", run, "--dataset", table, "--plot", "curves.txt").refused(OutputError, ".png")

    again = ("--model_name_or_path", run, "--no_calibrate", "--output_dir", tmp_path / "again")
    assert cli("train", "--dataset", table, *QUICK, *again).status == 0
    kept = Checkpoint(tmp_path / "again").config
    assert (kept.temperature, kept.threshold) == (config.temperature, config.threshold)


def test_a_small_split_and_a_model_at_chance_get_a_warning_that_predict_repeats(cli, checkpoint, table, tmp_path):
    text_only = ("--without", "film", "coattention", "--max_train_samples", 32)
    for rows, caution in {8: "validation split is too small to trust", 200: "no better than chance"}.items():
        run = tmp_path / str(rows)
        assert caution in cli("train", *QUICK, *text_only, "--max_eval_samples", rows, "--output_dir", run).err
        assert caution in cli("predict", run, table).err and Checkpoint(run).config.threshold == 0.5
    assert "Warning" not in cli("predict", checkpoint, table).err
