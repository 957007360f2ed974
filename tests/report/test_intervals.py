"""The intervals of shares and of metrics hold the truth as often as they claim."""

import json
import runpy

import numpy as np
import pytest
from helpers import ROOT, read_rows
from scipy.special import expit
from scipy.stats import binomtest
from scored_tables import scores_of

from modeling_filmsarc.errors import LabelError
from modeling_filmsarc.evaluation.calibration import threshold_for
from modeling_filmsarc.evaluation.metrics import metric_intervals, wilson_interval
from modeling_filmsarc.report.prevalence import Sample
from modeling_filmsarc.report.sampling import inclusion_probabilities, systematic_sample

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/shares.py"))


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_the_interval_from_labels_holds_and_is_narrower_than_that_of_the_labels_alone(share):
    rng, truth = np.random.default_rng(0), np.arange(2000) < share * 2000
    samples = (BENCHMARK["labelled"](scores_of(truth, rng), truth, 200, [], rng) for _ in range(400))
    spans = [sample.estimate().interval for sample in samples]
    assert 0.93 <= np.mean([low <= share <= high for low, high in spans]) <= 0.985
    assert np.diff(spans).mean() < 0.97 * np.diff(wilson_interval(share, 200))[0]


@pytest.mark.parametrize("shares", BENCHMARK["SHARES"].values(), ids=BENCHMARK["SHARES"])
def test_the_groups_intervals_hold_although_their_false_positives_differ(shares):
    runs = [BENCHMARK["simulated"](shares, count, by, 40) for count in (30, 100, 200, 400) for by in (False, True)]
    wholes, groups = ([outcome for run in kind for outcome in run] for kind in zip(*runs, strict=True))
    assert len(groups) > 600 and np.mean([np.diff(one.interval) for one, _ in groups]) < 0.25
    assert BENCHMARK["coverage"](wholes) >= 0.93 and BENCHMARK["coverage"](groups) >= 0.93


@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_the_groups_add_up_to_the_whole_and_none_contradicts_its_labels(share):
    rng, groups = np.random.default_rng(0), np.split(np.arange(1000), [600, 900, 960, 995])
    for _ in range(20):
        truth = rng.random(1000) < share
        sample = BENCHMARK["labelled"](scores_of(truth, rng), truth, 200, [groups], rng)
        found = [one.share * len(rows) for one, rows in zip(sample.estimate_groups(groups), groups, strict=True)]
        assert sum(found) == pytest.approx(1000 * sample.estimate().share, abs=1e-4)
        for sarcastic, rows in zip(found, groups, strict=True):
            labels = sample.labels[rows]
            assert (labels == 1).sum() - 1e-6 <= sarcastic <= (labels != 0).sum() + 1e-6


def test_a_group_is_drawn_towards_the_whole_only_as_far_as_the_groups_are_alike():
    def last_group(*sarcastic):
        labels = np.concatenate([np.where(np.arange(400) < 40, np.arange(400) < n, np.nan) for n in sarcastic])
        return (
            Sample(np.zeros(2000), np.zeros(2000, bool), labels, np.ones(2000), np.zeros(2000, bool))
            .estimate_groups(np.split(np.arange(2000), 5))[-1]
            .share
        )

    assert 0.02 < last_group(3, 4, 2, 3, 0) < 0.06 and 0.76 < last_group(3, 4, 2, 3, 32) < 0.8


def test_every_post_is_drawn_as_often_as_its_weight_assumes():
    rng, rows = np.random.default_rng(0), np.arange(600)
    columns = [np.split(rows, [500, 590]), [rows[rows % 8 > 0], rows[::8]]]
    chances, short = inclusion_probabilities(rows != 3, columns, 150, 150)
    drawn = [systematic_sample(chances, columns, rng) for _ in range(1000)]
    assert not short and chances[3] == 0 and {len(set(one)) for one in drawn} == {150}
    assert np.bincount(np.concatenate(drawn)) / 1000 == pytest.approx(chances, abs=0.06)


@pytest.mark.parametrize("share", [0.04, 0.3])
@pytest.mark.parametrize(("by_group", "flag_labels"), [(False, 0), (True, 0), (False, 60)])
def test_the_interval_holds_for_a_user_who_stops_once_it_looks_narrow(share, by_group, flag_labels):
    outcomes = BENCHMARK["stopped_early"](share, by_group, flag_labels, trials=300)
    assert BENCHMARK["coverage"](outcomes) >= 0.93


def test_labels_of_the_flagged_posts_narrow_the_interval():
    rng, widths = np.random.default_rng(0), []
    for _ in range(50):
        truth = rng.random(3000) < 0.08
        sample = BENCHMARK["labelled"](expit(4 * truth - 2 + rng.standard_normal(3000)), truth, 150, [], rng)
        before = sample.estimate().width
        sample.is_flag_sample = sample.is_flagged
        sample.labels = np.where(sample.is_flagged, truth, sample.labels)
        widths.append(sample.estimate().width / before)
    assert np.mean(widths) < 0.85


def test_the_metrics_intervals_hold():
    assert wilson_interval(3 / 40, 40) == pytest.approx(tuple(binomtest(3, 40).proportion_ci(method="wilson")))
    assert {(wilson_interval(0, count)[0], wilson_interval(1, count)[1]) for count in range(1, 99)} == {(0, 1)}
    rng, true = np.random.default_rng(0), {"auc": 0.9214, "f1": 0.8413, "false_alarms": 0.1587, "precision": 0.8413}
    found = [metric_intervals(scores_of(truth, rng), truth) for truth in rng.integers(2, size=(200, 200))]
    for name, value in true.items():
        assert 0.91 <= np.mean([one[name][0] <= value <= one[name][1] for one in found]) <= 0.99, name


def test_the_threshold_for_a_wanted_precision_or_recall():
    scores, labels = [0.1, 0.3, 0.5, 0.7, 0.9], [0, 1, 0, 1, 1]
    cuts = [
        threshold_for(*aim, scores, labels)
        for aim in (("precision", 0.9), ("precision", 0.5), ("recall", 0.9), ("recall", 0.3))
    ]
    assert cuts == [0.6, 0.2, 0.2, 0.6]
    with pytest.raises(LabelError, match="0.500"):
        threshold_for("precision", 0.9, [0.1, 0.9], [1, 0])


def test_evaluate_writes_each_rows_result_at_the_threshold_that_it_found(cli, words_checkpoint, tmp_path):
    flags = (
        "--dataset",
        "demo",
        "--max_eval_samples",
        12,
        "--recall",
        0.8,
        "--output",
        tmp_path / "rows.csv",
        "--json",
    )
    found = json.loads(cli("evaluate", words_checkpoint, *flags).out)
    outcomes = [row["outcome"] for row in read_rows(tmp_path / "rows.csv") if row["label"] == "sarcastic"]
    assert 0.8 <= outcomes.count("right") / len(outcomes) == pytest.approx(found["recall_at_threshold"])
    assert found["intervals"]["accuracy"][0] < found["accuracy"] <= found["intervals"]["accuracy"][1]
