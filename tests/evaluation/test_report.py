import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import plain_picture, read_rows
from scipy.special import expit
from scipy.stats import binomtest

from modeling_filmsarc import load_posts
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.evaluation.calibration import threshold_for
from modeling_filmsarc.evaluation.dates import parse_dates
from modeling_filmsarc.evaluation.intervals import metric_intervals, wilson
from modeling_filmsarc.evaluation.shares import by_labels

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script> {{ 7 * 7 }} ' + "w" * 200


def scores_of(truth, chance):
    """Those of a model that flags 16% of the sincere posts and 84% of the others."""
    return expit(2 * truth - 1 + chance.standard_normal(len(truth)))


@pytest.fixture
def feed(tmp_path, monkeypatch, text_checkpoint):
    """scored.csv, by a model with known errors. A twentieth of January's posts are sarcastic, and 35% of March's."""
    monkeypatch.chdir(tmp_path)
    chance, model = np.random.default_rng(0), shutil.copytree(text_checkpoint, tmp_path / "model")
    held_out = pd.DataFrame({"label": np.arange(2000) % 2})
    held_out["probability"] = scores_of(held_out.label, chance)
    held_out.to_json(model / "test_predictions.jsonl", lines=True, orient="records")
    truth = np.r_[np.arange(1000) < 50, np.arange(1000) < 350].astype(int)
    frame = pd.DataFrame({"text": [f"@ann post {n}" for n in range(2000)], "image": "a.png", "truth": truth})
    frame["created_at"] = np.repeat(["2026-01-05T10:00:00Z", "2026-03-05T10:00:00Z"], 1000)
    frame["user"] = np.repeat(['{"name": "a"}', json.dumps({"name": HOSTILE})], 1000)
    frame = frame.assign(probability=scores_of(truth, chance), error="", model="model")
    frame.loc[frame.probability.idxmax(), "text"] = HOSTILE
    frame.loc[2000] = {"text": "lost", "error": "missing image: no file /a/b.png"}
    frame.to_csv("scored.csv", index=False)
    (tmp_path / "a.png").write_bytes(plain_picture())
    return frame


def report(cli, *flags):
    return json.loads(cli("report", "scored.csv", "--json", *flags).out)


def holds(estimate, share):
    low, high = estimate["interval"]
    return low <= share <= high < low + 0.25 and abs(estimate["share"] - share) < 0.05


def test_the_share_is_corrected_for_the_models_errors(cli, feed):
    found = report(cli, "--by", "user.name")
    assert (found["posts"], found["failed"], found["method"], found["trend"]) == (2000, 1, "error_rates", "rising")
    assert holds(found, 0.2) and found["called_sarcastic"] > 550
    assert [one["value"] for one in found["groups"]] == [HOSTILE, "a"]
    assert [one["period"] for one in found["over_time"]] == ["Week of 2026-01-05", "Week of 2026-03-02"]
    assert all(map(holds, [*found["groups"], *found["over_time"]], [0.35, 0.05, 0.05, 0.35]))
    feed.drop(columns="model").to_csv("scored.csv", sep=";", decimal=",")
    assert report(cli)["share"] == found["called_sarcastic"] / 2000 and "only counts" in report(cli)["cautions"][0]
    assert report(cli, "--model", "model")["share"] == found["share"]


def test_labels_correct_a_model_whose_errors_are_not_the_known_ones(cli, feed):
    feed["probability"] **= 0.5
    feed.assign(label=feed.truth.dropna().sample(180, random_state=0)).to_csv("scored.csv")
    found = report(cli)
    assert found["labelled"] == 180 and holds(found, 0.2) and not found["cautions"]
    assert [
        one["interval"][0] <= share <= one["interval"][1]
        for one, share in zip(found["over_time"], (0.05, 0.35), strict=True)
    ] == [True] * 2
    feed.assign(label=feed.truth.where(feed.probability > 0.9)).to_csv("scored.csv")
    assert "not to be a random sample" in report(cli)["cautions"][0]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_the_interval_from_labels_holds_and_is_narrower_than_that_of_the_labels_alone(share):
    chance, truth = np.random.default_rng(0), np.arange(2000) < share * 2000
    spans = [
        by_labels(scores_of(truth, chance), np.where(chance.permutation(2000) < 200, truth, np.nan)).interval
        for _ in range(400)
    ]
    assert 0.93 <= np.mean([low <= share <= high for low, high in spans]) <= 0.985
    assert np.diff(spans).mean() < 0.95 * np.diff(wilson(share, 200))[0]


def test_only_the_picked_sheets_random_part_feeds_the_estimate_and_none_of_it_is_trained_on(cli, feed):
    assert cli("pick", "scored.csv", "--count", 120).status == 0
    assert cli("pick", "scored.csv").refused("may hold labels")
    assert cli("report", "scored.csv", "--labels", "to_label.xlsx").refused("has a label yet")
    sheet = pd.read_excel("to_label.xlsx")
    picked, is_random = feed.loc[sheet.row - 1].reset_index(), sheet["sample"] == "random"
    assert sheet.text.equals(picked.text) and sheet.row.is_unique and is_random.sum() == 60
    assert (picked.probability[~is_random] - 0.5).abs().max() < 0.03 < picked.probability[is_random].std()
    sheet["label"] = picked.truth.map({0: "No", 1: "yes"})
    sheet.sort_values("text").to_excel("to_label.xlsx", index=False)
    assert report(cli, "--labels", "to_label.xlsx")["labelled"] == 60
    assert set(load_posts("to_label.xlsx")["test"]["text"]) == set(sheet.text[is_random])
    feed[::-1].to_csv("scored.csv")
    assert cli("report", "scored.csv", "--labels", "to_label.xlsx").refused("does not fit")


def test_the_page_fits_a_phone_needs_no_network_and_keeps_text_as_text(cli, feed, browser, tmp_path):
    assert "report.html" in cli("report", "scored.csv", "--by", "user.name").out
    page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "report.html").as_uri())
    assert requests == [address] and page.title() == "Sarcasm in scored.csv"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(one => one.naturalWidth)") == [40] * 24
    text = page.inner_text("body")
    assert HOSTILE in text and "1: missing image: no file" in text and re.search(r"About \d\d% of 2,000 posts", text)


def test_wrong_calls_are_refused(cli, feed, table):
    assert cli("report", table).refused("Score it first")
    assert cli("report", "scored.csv", "--by", "topic").refused("no column 'topic'", "--by")
    assert cli("report", "scored.csv", "--output", "scored.csv").refused(".html")
    assert cli("report", "scored.csv", "--date_column", "text").refused("no dates")
    feed.assign(probability=7).to_csv("scored.csv")
    assert cli("report", "scored.csv").refused("not from 0 to 1")


def test_dates_as_platforms_and_people_write_them():
    forms = [
        "2026-02-13T00:00:00.000Z",
        "2026-02-13 01:00+01:00",
        "13.02.2026",
        "2/13/2026",
        "Feb 13, 2026",
        "2026/02/13",
    ]
    for form in (*forms, "46066", "1770940800", "1770940800000", "Fri Feb 13 00:00:00 +0000 2026"):
        assert parse_dates(["", form], None).tolist() == [pd.NaT, pd.Timestamp("2026-02-13")], form
    with pytest.raises(InputError, match="--date_format"):
        parse_dates(["01/02/2026"], None)
    assert (
        parse_dates(["01/02/2026"], "%d/%m/%Y")[0].month
        == parse_dates(["01/02/2026", "13/02/2026"], None)[0].month
        == 2
    )


def test_the_metrics_intervals_hold():
    assert wilson(3 / 40, 40) == pytest.approx(tuple(binomtest(3, 40).proportion_ci(method="wilson")))
    chance, true = np.random.default_rng(0), {"auc": 0.9214, "f1": 0.8413, "false_alarms": 0.1587, "precision": 0.8413}
    found = [metric_intervals(scores_of(truth, chance), truth) for truth in chance.integers(2, size=(200, 200))]
    for name, value in true.items():
        assert 0.91 <= np.mean([one[name][0] <= value <= one[name][1] for one in found]) <= 0.99, name


def test_the_threshold_for_a_wanted_precision_or_recall():
    scores, labels = [0.1, 0.3, 0.5, 0.7, 0.9], [0, 1, 0, 1, 1]
    cuts = [
        threshold_for(*aim, scores, labels)
        for aim in (("precision", 0.9), ("precision", 0.5), ("recall", 0.9), ("recall", 0.3))
    ]
    assert cuts == [0.6, 0.2, 0.2, 0.6]
    with pytest.raises(InputError, match="The most is 0.500"):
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
