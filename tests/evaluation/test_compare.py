import io
import json
import shutil

import numpy as np
import pytest
from helpers import read_rows
from safetensors.torch import load_file, save_file
from scipy.special import expit

from modeling_filmsarc.evaluation.compare import COMPARED_METRICS, compare
from modeling_filmsarc.evaluation.metrics import compute_metrics


def simulated(seed, skills, count=200):
    """Two models that find the same posts hard."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < 0.4).astype(int)
    z = np.outer(skills, 2 * labels - 1) + rng.normal(size=count) + 0.7 * rng.normal(size=(2, count))
    return expit(z), (0.5, 0.5), labels


def test_false_positives_come_about_once_in_twenty(monkeypatch):
    monkeypatch.setattr("modeling_filmsarc.evaluation.compare.RESAMPLES", 399)
    found = [compare(*simulated(seed, (0.7, 0.7)), seed) for seed in range(300)]
    for name in COMPARED_METRICS:
        assert 0.02 <= np.mean([bool(one[name]["better"]) for one in found]) <= 0.08, name


def test_a_planted_difference_is_found_and_the_metrics_are_the_usual_ones():
    scores, thresholds, labels = simulated(0, (0.5, 0.8), 2000)
    scores = scores.round(2)  # with ties
    for name, one in compare(scores, thresholds, labels).items():
        assert one["better"] == "b" and 0 < one["interval"][0] < one["difference"] < one["interval"][1]
        assert [one["a"], one["b"]] == pytest.approx([compute_metrics(row, labels)[name] for row in scores])


def test_the_command_on_a_checkpoint_and_itself_and_a_spoilt_copy(cli, checkpoint, tmp_path):
    data = ("--dataset", "demo", "--max_eval_samples", 60)
    same = json.loads(cli("compare", checkpoint, checkpoint, *data, "--json").out)
    assert (same["better"], same["disagreements"], same["rows"], same["metrics"]["auc"]["p_value"]) == (None, [], 60, 1)

    spoilt = shutil.copytree(checkpoint, tmp_path / "spoilt")
    weights = load_file(spoilt / "model.safetensors")
    save_file(weights | {"classifier.weight": -weights["classifier.weight"]}, spoilt / "model.safetensors")
    result = cli("compare", spoilt, checkpoint, *data, "--output", tmp_path / "differ.csv")
    rows = read_rows(tmp_path / "differ.csv")
    assert f"{checkpoint} is better" in result.out and f"disagree on {len(rows)} posts" in result.out
    assert sum(row["right"] == "b" for row in rows) > 50


def test_both_checkpoints_get_the_posts_of_one_pipe(cli, text_checkpoint, monkeypatch):
    table = "text,attributes,label\n" + "".join(f"day {'a' * n},sun,{n % 2}\n" for n in range(8))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.encode())))
    result = cli("compare", text_checkpoint, text_checkpoint, "--dataset", "-", "--split", "all", "--json")
    assert json.loads(result.out)["rows"] == 8
