"""Labelling a scored upload in the browser."""

import json
import re

import pandas as pd
from driving import (
    SIZES,
    choose,
    column,
    downloaded,
    opened,
    score,
    served,
    upload,
)
from helpers import free_port, posts, probabilities
from playwright.sync_api import expect

from modeling_filmsarc import load_posts
from modeling_filmsarc.report.render import percent

ROWS = [{"id": f"p{n}", "text": f"{post.text} {n}", "brand": "ab"[n % 5 == 0]} for n, post in enumerate(posts(200))]
TABLE = pd.DataFrame(ROWS).assign(sentiment=["positive", "negative"] * 100, context="a storm").to_csv(index=False)


def start(page):
    upload(page, TABLE)
    column(page, "Group").select_option("brand")
    score(page)
    expect(page.locator("#estimate")).not_to_be_empty()


def label(page, count, press=lambda page, answer: page.keyboard.press(answer[0])):
    """Call every fourth row sarcastic. Return the rows in the order in which they were shown."""
    post, rows = page.locator("#label-post"), []
    for _ in range(count):
        rows.append(int(post.get_attribute("data-row")))
        assert ROWS[rows[-1]]["text"] in post.inner_text()
        press(page, "no" if rows[-1] % 4 else "yes")
        expect(post).not_to_have_attribute("data-row", str(rows[-1]))
    return rows


def test_labels_give_the_reports_estimate_and_download_as_its_sheet(desktop, browser, server, cli, tmp_path):
    start(page := desktop)
    expect(page.locator("#label-post")).to_contain_text("In reply to: a storm")
    expect(page.locator("#label-card")).not_to_contain_text("%")
    rows = label(page, 35)
    page.keyboard.press("z")
    expect(page.locator("#label-post")).to_have_attribute("data-row", str(rows.pop()))
    expect(page.locator("#label-progress")).to_contain_text(re.compile(r"labelled 34\. .*halve"))
    estimate = page.locator("#estimate").inner_text()
    expect(page.frame_locator("iframe").locator("#sentiment b").first).to_be_visible()

    (scored := tmp_path / "scored.csv").write_bytes(downloaded(page).read_bytes())
    (sheet := tmp_path / "labels.csv").write_bytes(downloaded(page, "Download the labels").read_bytes())
    labels = pd.read_csv(sheet)
    assert labels[["id", "brand"]].to_numpy().tolist() == [
        [ROWS[row]["id"], ROWS[row]["brand"]] for row in sorted(rows)
    ]
    found = json.loads(cli("report", scored, "--labels", sheet, "--json").out)
    assert all(percent(value) in estimate for value in (found["share"], *found["interval"]))
    assert sum(load_posts(sheet).num_rows.values()) == 34

    with opened(browser, server, SIZES["phone"]) as other:
        other.get_by_role("tab", name="Many posts").click()
        expect(other.locator("#table-result")).to_be_hidden()
        start(other)
        expect(other.locator("#label-progress")).to_contain_text("labelled 0.")
        choose(other, sheet.read_bytes(), "labels.csv", "#sheet-file")
        expect(other.locator("#estimate")).to_have_text(estimate)


def test_labels_outlast_a_reload_and_a_restart_of_the_server(browser, words_checkpoint, tmp_path_factory):
    port = free_port()
    with browser.new_context(viewport=SIZES["phone"], has_touch=True) as context:
        page = context.new_page()
        with served(words_checkpoint, tmp_path_factory.mktemp("first"), False, port=port) as server:
            page.goto(server.url)
            start(page)
            label(page, 3, lambda page, answer: page.locator(f"#answers [value={answer}]").tap())
            page.locator("#answers [value=unsure]").tap()
            expect(page.locator("#label-progress")).to_contain_text("labelled 4.")
            waiting = page.locator("#label-post").get_attribute("data-row")
            page.reload()
            expect(page.locator("#label-progress")).to_contain_text("labelled 4.")
        with served(words_checkpoint, tmp_path_factory.mktemp("second"), False, port=port):
            page.reload()
            expect(page.locator("#label-progress")).to_contain_text("labelled 4.")
            expect(page.locator("#label-post")).to_have_attribute("data-row", waiting)


def test_the_second_queue_holds_the_flagged_posts(desktop, server, monkeypatch):
    scores = probabilities(server.detect([row["text"] for row in ROWS], context=["a storm"] * len(ROWS)))
    monkeypatch.setattr(server.model.detector.config, "threshold", threshold := sorted(scores)[180] - 1e-6)
    start(page := desktop)
    with page.expect_response(re.compile("/labels$")):
        page.get_by_label("Flagged posts").check()
    page.wait_for_timeout(200)
    assert all(scores[row] >= threshold for row in label(page, 5))
    expect(page.locator("#flag-count")).to_contain_text("(5 of ")
