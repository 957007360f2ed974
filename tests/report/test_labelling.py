"""From `pick`'s sheet back to the report."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, plain_image
from scored_tables import holds, report, scored

from modeling_filmsarc import load_posts
from modeling_filmsarc.errors import ColumnError, LabelError, OutputError
from modeling_filmsarc.report.labels import read_labels
from modeling_filmsarc.report.scored_table import ScoredTable, ScoredTableOptions

LABELS = ("--labels", "to_label.xlsx")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled(frame, name="to_label.xlsx"):
    sheet = pd.read_excel(name)
    sheet["label"] = frame.truth.map({0: "No", 1: "yes"})[sheet.row - 1].tolist()
    sheet.to_excel(name, index=False)
    return sheet


def picked(cli, frame, *flags):
    assert cli("pick", "scored.csv", *flags).status == 0
    return filled(frame)


def labels_land_on_their_posts(frame, count):
    frame.to_csv("scored.csv", index=False)
    labels = read_labels(ScoredTable("scored.csv", ScoredTableOptions()), ["to_label.xlsx"]).values
    return (~np.isnan(labels)).sum() == (labels == frame.truth).sum() == count


def test_only_the_random_part_feeds_the_estimate_and_none_of_it_is_trained_on(cli):
    frame = scored()
    assert cli("pick", "scored.csv", "--count", 120).status == 0
    assert cli("report", "scored.csv", *LABELS).refused(LabelError)
    sheet = filled(frame)
    assert cli("pick", "scored.csv").refused(OutputError, "--overwrite")
    is_random = sheet["sample"] == "random"
    assert sheet.text.tolist() == frame.text[sheet.row - 1].tolist() and sheet.row.is_unique and is_random.sum() == 60
    found = report(cli, *LABELS)
    assert (found["labelled"], found["labels_from"], found["cautions"]) == (60, "to_label.xlsx", [])
    assert set(load_posts("to_label.xlsx")["test"]["text"]) == set(sheet.text[is_random])
    sheet.sort_values("text").to_excel("to_label.xlsx", index=False)
    frame.sort_values("probability").to_csv("scored.csv")
    assert report(cli, *LABELS)["share"] == pytest.approx(found["share"])
    frame[:500].to_csv("scored.csv")
    assert "are not in the table" in report(cli, *LABELS)["cautions"][0]
    frame.assign(text="another").to_csv("scored.csv")
    assert cli("report", "scored.csv", *LABELS).refused(LabelError)


@pytest.mark.parametrize("share", [0.03, 0.9])
def test_the_part_to_train_on_has_both_labels_whatever_the_threshold(cli, share):
    frame = scored(3000, share)
    frame["probability"] **= 4
    frame["prediction"] = np.where(frame.probability >= 0.1, "sarcastic", "not_sarcastic")
    frame.to_csv("scored.csv")
    sheet = picked(cli, frame).query("split == 'train'")
    assert len(sheet) == 200 and sheet.label.value_counts().min() >= 25
    assert (frame.probability[sheet.row - 1] - 0.1).abs().lt(0.02).sum() >= 50


@pytest.mark.parametrize(
    "columns",
    [
        {"text": "", "image": [f"{n % 2}/{n // 2}.png" for n in range(80)]},
        {"text": "same caption", "image": [f"0/{n % 40}.png, 1/{n // 2}.png" for n in range(80)]},
        {"text": "", "writing": [f"sign {n}" for n in range(80)]},
        {"text": "Great.", "context": [f"news {n}" for n in range(80)]},
    ],
)
def test_labels_follow_posts_that_share_a_text_when_the_table_is_sorted_and_moved(cli, columns, monkeypatch):
    for n in range(80):
        (path := Path(f"{n % 2}/{n // 2}.png")).parent.mkdir(exist_ok=True)
        path.write_bytes(plain_image())
    picked(cli, frame := scored(80, 0.5, **columns), "--count", 40, "--random", 40)
    Path("elsewhere").mkdir()
    shutil.move("to_label.xlsx", "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert labels_land_on_their_posts(frame.sort_values("probability"), 40)


def test_a_table_and_a_sheet_of_release_0_2_open_whole(cli):
    shutil.copytree(ROOT / "tests/fixtures/labelled_0_2", ".", dirs_exist_ok=True)
    sheet = filled(frame := pd.read_csv("scored.csv"))
    assert "[deleted]" in sheet.query("sample == 'random'").text.tolist()  # whose label is in no figure
    found = report(cli, *LABELS)
    assert (found["posts"], found["failed"], found["left_out"]["deleted"], found["labelled"]) == (80, 1, 1, 39)
    assert found["called_sarcastic"] == (frame.prediction[:80] == "sarcastic").sum() and len(found["over_time"]) == 5
    assert labels_land_on_their_posts(frame, 39) and labels_land_on_their_posts(frame[::-1], 39)


def test_pick_by_gives_each_group_an_estimate_and_the_whole_is_weighted(cli):
    kind = np.repeat(["large", "small", "tiny"], [2800, 180, 20])
    frame = scored(3000, kind=kind, truth=((kind != "large") | (np.arange(3000) % 50 == 0)).astype(int))
    sheet = picked(cli, frame, "--by", "kind").query("sample == 'random'")
    assert frame.kind[sheet.row - 1].value_counts().tolist() == [145, 35, 20]
    found = report(cli, *LABELS, "--by", "kind")
    assert holds(found, frame.truth.mean()) and (sheet.label == "yes").mean() > 0.27 and not found["cautions"]
    assert all(holds(one, share) for one, share in zip(found["groups"], (0.02, 1, 1), strict=True))
    result = cli("pick", "scored.csv", "--by", "kind", "--count", 80, "--output", "few.csv")
    assert "The 1 smallest groups may get too few" in result.err and "71 random posts and 9 for" in result.out
    assert cli("pick", "scored.csv", "--by", "topic", "--output", "none.csv").refused(ColumnError, "topic")


def test_a_second_sheet_adds_its_labels(cli):
    first = picked(cli, frame := scored(), "--count", 50, "--random", 50)
    assert cli("pick", "scored.csv", "--count", 50, "--random", 50, "--seed", 1, "--output", "more.xlsx").status == 0
    both = {*first.row, *filled(frame, "more.xlsx").row}
    assert report(cli, *LABELS, "--labels", "more.xlsx")["labelled"] == len(both) > 90


def test_posts_that_pick_passed_over_for_their_labels_still_count(cli):
    frame = scored(1000, 0.3)
    frame["label"] = frame.truth.where(frame.probability > 0.6)
    frame.to_csv("scored.csv")
    assert frame.label[picked(cli, frame, "--label_column", "label").row - 1].isna().all()
    assert holds(report(cli, *LABELS, "--label_column", "label"), 0.3)


def test_a_sheet_that_cannot_be_taken_at_its_word(cli):
    sheet = picked(cli, scored(share=0.3), "--count", 100, "--random", 100)

    def with_sheet(changed):
        changed.to_excel("to_label.xlsx", index=False)
        return cli("report", "scored.csv", *LABELS)

    assert with_sheet(pd.concat([sheet, sheet[:50]])).out == with_sheet(sheet).out
    other = sheet[:1].assign(label="yes" if sheet.label[0] == "No" else "no")
    assert with_sheet(pd.concat([sheet, other])).refused(LabelError, "row 2 and", "row 102")
    assert with_sheet(sheet.replace("No", None)).refused(LabelError)
    few_typed = sheet.assign(label=sheet.label.where((sheet.label == "yes") | (sheet.index < 20)))
    assert "blank labels between" in with_sheet(few_typed).err
    assert not with_sheet(sheet.assign(label=sheet.label[:60])).err
    assert with_sheet(sheet.assign(weight="heavy")).refused(LabelError, "heavy")


def test_a_table_and_a_sheet_of_release_0_3_open_whole(cli):
    shutil.copytree(ROOT / "tests/fixtures/labelled_0_3", ".", dirs_exist_ok=True)
    sheet = filled(frame := pd.read_csv("scored.csv"))
    found = report(cli, *LABELS)
    assert (found["posts"], found["labelled"]) == (81, (sheet["sample"] == "random").sum())
    assert labels_land_on_their_posts(frame[::-1], found["labelled"])


def test_a_post_has_one_row_number_in_the_report_and_in_the_sheet(cli):
    sheet = picked(cli, frame := scored(60), "--count", 60).set_index("text")
    cli("report", "scored.csv")
    text = frame.text[frame.probability.idxmax()]
    assert re.search(rf">{text}</p>.*?row (\d+)", Path("report.html").read_text(), re.DOTALL)[1] == str(sheet.row[text])


def test_the_positive_share_is_given_before_and_after_sarcasm(cli):
    frame = scored(2000, 0.2, brand=["a", "b"] * 1000)
    is_positive = np.where(frame.brand == "a", frame.truth == 1, False) | (np.arange(2000) % 10 < 3)
    frame["Mood"] = np.where(is_positive, "Positive", "negative")
    frame.to_csv("scored.csv")
    flags = ("--sentiment_column", "mood", "--by", "brand")
    assert (report(cli, *flags)["positive_before"], report(cli, *flags)["positive_after"]) == (is_positive.mean(), None)

    picked(cli, frame, "--random", 400, "--by", "brand")
    found, sincere = report(cli, *flags, *LABELS), pd.Series(is_positive & (frame.truth == 0))
    for figures, truth in zip(
        [found, *found["groups"]], [sincere.mean(), *sincere.groupby(frame.brand).mean()], strict=True
    ):
        low, high = figures["positive_after_interval"]
        assert figures["positive_after"] == pytest.approx(truth, abs=high - low) and high - low < 0.1
        assert low < figures["positive_after"] < high < figures["positive_before"]
    assert found["rows_to_reread"] and is_positive[np.array(found["rows_to_reread"]) - 1].all()

    frame.assign(Mood=np.where(is_positive, 5, 2)).to_csv("scored.csv")
    assert cli("report", "scored.csv", *flags).refused(LabelError, "--positive_label")
    assert report(cli, *flags, "--positive_label", "4,5")["positive_before"] == is_positive.mean()
