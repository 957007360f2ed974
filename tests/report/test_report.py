import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import plain_image
from scored_tables import HOSTILE, holds, report, scored, scores_of

from modeling_filmsarc.detector import OTHER_LANGUAGE
from modeling_filmsarc.errors import Code, ColumnError, LabelError, OutputError, TableError


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def feed(tmp_path):
    """Writes scored.csv. A twentieth of January's posts are sarcastic, and 35% of March's."""
    rng = np.random.default_rng(0)
    truth = np.r_[np.arange(1000) < 50, np.arange(1000) < 350].astype(int)
    frame = pd.DataFrame({"text": [f"@ann post {n}" for n in range(2000)], "image": "a.png", "truth": truth})
    frame["created_at"] = np.repeat(["2026-01-05T10:00:00Z", "2026-03-05T10:00:00Z"], 1000)
    frame["user"] = np.repeat(['{"name": "a"}', json.dumps({"name": HOSTILE})], 1000)
    frame = frame.assign(probability=scores_of(truth, rng), error="", note_codes="", model="model")
    frame.loc[frame.probability.idxmax(), "text"] = HOSTILE
    frame.loc[2000] = {"text": "lost", "error": "missing image: no file /a/b.png", "note_codes": Code.MISSING_IMAGE}
    frame.to_csv("scored.csv", index=False)
    (tmp_path / "a.png").write_bytes(plain_image())
    return frame


def page_text(cli, *flags):
    assert cli("report", "scored.csv", *flags).status == 0
    return " ".join(Path("report.html").read_text("utf-8").split())


def test_without_labels_there_is_no_share_and_only_what_was_flagged(cli, feed):
    found = report(cli, "--by", "user.name")
    assert (found["posts"], found["failed"], found["method"], found["trend"]) == (2000, 1, None, "rising")
    assert found["share"] is None and found["called_sarcastic"] > 550 and found["labelled_trend"] is None
    assert [one["value"] for one in found["groups"]] == [HOSTILE, "a"]
    assert [one["period"] for one in found["over_time"]] == ["Week of 2026-01-05", "Week of 2026-03-02"]
    january, march = (feed.probability[:2000] >= 0.5).groupby(feed.created_at).mean()
    for one, flagged in zip([*found["groups"], *found["over_time"]], [march, january, january, march], strict=True):
        assert (one["share"], one["interval"], one["flagged"], one["labels_needed"]) == (None, None, flagged, 30)
    feed.drop(columns="model").to_csv("scored.csv", sep=";", decimal=",")
    assert report(cli)["flagged"] == found["called_sarcastic"] / 2000


def test_a_table_of_a_model_that_is_no_longer_shipped_opens(cli, hub):
    scored(model="starter-1")
    assert report(cli)["posts"] == 600 and not hub.requests


def test_without_labels_the_report_leads_with_the_flagged_posts(cli, feed):
    text = page_text(cli)
    assert text.index("The model flags") < text.index("Most surely sarcastic") < text.index("Over time")
    assert "About <b>" not in text and not report(cli)["cautions"]


@pytest.mark.parametrize("threshold", [0.2, 0.7, 1])
def test_the_verdicts_follow_the_threshold_that_predict_had(cli, feed, threshold):
    flagged = feed.probability >= threshold
    feed.assign(prediction=np.where(flagged, "sarcastic", "not_sarcastic")).to_csv("scored.csv")
    found = report(cli)
    assert found["called_sarcastic"] == flagged.sum() and flagged.equals(feed.probability >= found["threshold"])


def test_a_complete_column_of_labels_gives_the_share_and_the_trend(cli, feed):
    found = report(cli, "--label_column", "truth")
    assert (found["labelled"], found["share"], found["labelled_trend"], found["cautions"]) == (2000, 0.2, "rising", [])
    assert [period["share"] for period in found["over_time"]] == pytest.approx([0.05, 0.35])


@pytest.mark.parametrize("is_labelled", [lambda frame: frame.probability >= 0.5, lambda frame: frame.index < 100])
def test_labels_that_are_no_random_sample_give_only_the_precision_of_the_flags(cli, is_labelled):
    frame = scored()
    frame.assign(label=frame.truth.where(is_labelled(frame))).to_csv("scored.csv")
    found = report(cli, "--label_column", "label")
    assert found["share"] is None and "filmsarc pick" in found["cautions"][0]
    assert found["flag_precision"]["share"] == frame.truth[is_labelled(frame) & (frame.probability >= 0.5)].mean()


def test_a_group_that_draws_false_positives_is_not_called_sarcastic(cli):
    frame = scored(kind=["thanks"] * 280 + ["Questions", "questions"] * 140 + ["rare"] * 40)
    frame["probability"] **= np.where(frame.kind == "thanks", 0.2, 2)
    frame.to_csv("scored.csv")
    frame.assign(label=frame.truth, row=frame.index + 1, sample="random")[::4].to_csv("labels.csv")
    questions, rare, thanks = report(cli, "--by", "kind", "--labels", "labels.csv")["groups"]
    assert thanks["flagged"] > 0.9 and questions["flagged"] < 0.15 and holds(thanks, 0.1) and holds(questions, 0.1)
    assert (rare["share"], rare["labelled"], rare["labels_needed"]) == (None, 10, 20)
    assert "Needs 20 more labels" in page_text(cli, "--by", "kind", "--labels", "labels.csv")


def test_a_column_called_label_is_used_only_when_it_is_named(cli):
    scored(label=[0, 1] * 300)
    assert (report(cli)["labelled"], report(cli)["share"]) == (0, None) and cli("pick", "scored.csv").status == 0
    assert report(cli, "--label_column", "label")["share"] == 0.5
    assert cli("pick", "scored.csv", "--label_column", "label", "--output", "b.csv").refused(LabelError)
    scored(label=["positive", "negative", "neutral"] * 200)
    assert cli("report", "scored.csv", "--label_column", "label").refused(LabelError, "'positive'")


def test_a_post_that_is_repeated_under_its_id_counts_once(cli):
    frame = scored(100, id=range(100))
    pd.concat([frame, frame[:30], frame[:5].assign(text="an edit")]).to_csv("scored.csv")
    assert (report(cli)["posts"], report(cli)["repeats"]) == (105, 30)
    assert "30 that repeat" in cli("report", "scored.csv").out


def test_posts_that_were_not_read_are_left_out_and_counted(cli):
    rows = [
        {"text": "", "error": "deleted post: its author has deleted it"},
        {"text": "", "error": "removed post: a moderator has removed it"},
        {"text": "", "error": "withheld post: it is not shown in this country"},
        {"text": "[deleted]", "probability": 0.1},
        {"text": " [Removed] ", "probability": 0.1},
        {"text": " ", "probability": 0.1},
        {"text": "", "probability": 0.1, "note": "The post is empty."},
        {"text": "qué bien", "probability": 0.1, "note": f"missing image: no file a.png; {OTHER_LANGUAGE.text}"},
        {"text": "lost", "error": "missing image: no file a.png"},
        {"text": "", "probability": 0.9, "photo": "meme.JPG"},
        {"text": "why was this [deleted]", "probability": 0.1},
    ]
    pd.DataFrame(rows).to_csv("scored.csv")
    for found in (report(cli), report(cli, "--image_column", "photo")):
        assert found["left_out"] == {"deleted": 2, "removed": 2, "withheld": 1, "empty": 2, "other_language": 1}
        assert (found["posts"], found["failed"], found["flagged"]) == (2, 1, 0.5)
        assert "only 2 of the 11 rows" in found["cautions"][-1]
    assert "2 deleted, 2 removed, 2 empty, 1 withheld, 1 in a language" in page_text(cli)
    pd.DataFrame(rows[7:8]).to_csv("scored.csv")
    assert cli("report", "scored.csv").refused(TableError, "1 in a language")
    scored().rename(columns={"text": "body"}).to_csv("scored.csv")
    assert report(cli, "--text_column", "body")["posts"] == report(cli)["posts"] == 600


def test_the_report_fits_a_phone_needs_no_network_and_keeps_text_as_text(cli, feed, browser, tmp_path):
    feed.loc[lost := feed.probability.idxmin(), "image"] = "images/gone.png"
    feed.loc[lost, "text"] = "fish &amp; chips"
    feed.to_csv("scored.csv")
    assert "report.html" in cli("report", "scored.csv", "--by", "user.name", "--label_column", "truth").out
    page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "report.html").as_uri())
    assert requests == [address] and page.title() == "Sarcasm in scored.csv"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].map(one => one.naturalWidth)") == [40] * 23
    text = page.inner_text("body")
    assert (
        HOSTILE in text
        and "1: an image is missing" in text
        and "fish & chips" in text
        and "% of 2,000 posts are sarcastic" in text
    )
    assert f"row {lost + 1} · 2026-01-05 10:00 · user.name: a · Its image gone.png cannot be shown" in text
    count_lines = (
        "cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length }"
    )
    assert page.get_by_role("rowheader", name="Week of 2026-01-05").evaluate(count_lines) <= 2


def test_wrong_calls_are_refused(cli, feed, table):
    assert cli("report", table).refused(ColumnError, "filmsarc predict")
    assert cli("report", "scored.csv", "--by", "topic").refused(ColumnError, "topic", "--by")
    assert cli("report", "scored.csv", "--output", "scored.csv").refused(OutputError, ".html")
    assert report(cli, "--date_column", "text")["date_problem"]
    feed.assign(probability=7).to_csv("scored.csv")
    assert cli("report", "scored.csv").refused(TableError)
