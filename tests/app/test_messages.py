"""What the web app says and keeps when a visitor does something unusual."""

import pandas as pd
from driving import (
    FIRST,
    SECOND,
    check,
    choose,
    column,
    downloaded,
    expect_verdict,
    held,
    score,
    upload,
    zipped,
)
from playwright.sync_api import expect

from modeling_filmsarc.ocr import ILLEGIBLE


def test_a_second_file_during_a_run_gets_a_message(desktop, server):
    upload(page := desktop, "text\na lovely day", "first.csv")
    with held(server) as arrive:
        score(page)
        arrive(page)
        choose(page, b"text\nanother", "second.csv", "#table-file")
        expect(page.locator("#table-problem")).to_contain_text("first.csv is being scored")
    expect(page.locator("#table-state")).to_have_text("Scored 1 of 1 post.")


def test_an_image_or_an_empty_file_as_a_table_gets_advice(desktop):
    desktop.get_by_role("tab", name="Many posts").click()
    for name, content, advice in (("a.png", FIRST, "One post"), ("a.csv", b"", "Choose a file that holds posts")):
        choose(desktop, content, name, "#table-file")
        expect(desktop.locator("#table-problem")).to_contain_text(advice)


def test_choices_outlast_a_typed_encoding_and_a_result_outlasts_a_reload(desktop):
    upload(page := desktop, "text,brand,seen,date\n" + "a day,a,2026-01-05,soon\n[deleted],b,2026-01-06,later\n" * 3)
    column(page, "Group").select_option("brand")
    column(page, "Date").select_option("date")
    page.get_by_text("More settings").click()
    page.get_by_label("Encoding").fill("cp1252")
    score(page)
    expect(page.locator("#table-state")).to_have_text("Scored 3 of 6 posts.")
    report = page.frame_locator("iframe").locator("body")
    expect(report).to_contain_text("By brand")
    expect(report).to_contain_text("The dates in 'date' are not used")
    column(page, "Group").select_option("")
    expect(page.locator("#stale")).to_be_visible()
    page.reload()
    expect(report).to_contain_text("By brand")
    expect(column(page, "Group")).to_have_value("brand")


def test_the_posts_own_columns_are_guessed_and_not_the_authors(desktop):
    header = "user_description,profile_image,full_text,screenshot"
    upload(desktop, f"{header}\nI am a fan of long walks and good books,me.png,lovely,a.png")
    expect(column(desktop, "Text")).to_have_value("full_text")
    expect(column(desktop, "Image")).to_have_value("screenshot")


def test_a_zip_files_images_are_found_in_a_subfolder_and_its_paths_stay_its_own(desktop, server):
    files = {
        "a.csv": "text,image\nlovely,a.png",
        "b.csv": "text,image\nawful,",
        "media/a.png": FIRST,
        "media/x.png": SECOND,
    }
    upload(page := desktop, zipped(files), "posts.zip")
    score(page)
    expect(page.locator("#warnings")).to_contain_text("x.png")
    scored = pd.read_csv(downloaded(page))
    assert scored.note_codes.isna().all() and scored.file.tolist() == ["posts.zip/a.csv", "posts.zip/b.csv"]


def test_a_long_post_is_shown_whole_with_its_passage_in_view(desktop, server, monkeypatch):
    for detector in (server.model.detector, server.detect):
        monkeypatch.setattr(detector.processor, "passage_tokens", 12)
    low, high = sorted(
        ["What a lovely day in town today.", "The walk was just awful today."],
        key=lambda text: server.detect(text, image=FIRST, writing="closed today")["probability"],
    )
    choose(page := desktop, FIRST)
    for sentences in ([high, *[low] * 60], [*[low] * 60, high]):
        check(page, text := " ".join(sentences))
        expect(page.locator("#text-effects")).to_have_text(text)
        expect(page.locator("#text-effects s")).to_have_count(0)
        expect(page.locator(".measure b").nth(1)).to_have_text(f"{server.detect(text)['probability']:.1%}")
        box, mark = (
            page.locator(selector).first.bounding_box() for selector in ("#text-effects", "#text-effects mark")
        )
        assert box["y"] <= mark["y"] < box["y"] + box["height"]


def test_a_warning_about_an_image_is_repeated_and_typed_words_outlast_a_wrong_file(desktop, server, monkeypatch):
    monkeypatch.setattr(server.model.detector.processor, "run_ocr", lambda *_: ("xq zv", [ILLEGIBLE]))
    choose(page := desktop, FIRST)
    for text in ("a day", "a lovely day"):
        check(page, text)
        expect(page.locator("#text-effects")).to_have_text(text)
        expect(page.locator("#verdict .notice")).to_have_text(ILLEGIBLE.text)
    image, button = (page.locator(selector).bounding_box() for selector in ("#preview", "#remove"))
    assert button["y"] >= image["y"] + image["height"]
    page.locator("#attributes").fill("my own")
    page.locator("#image-file").focus()
    choose(page, b"no image")
    expect(page.locator("#image-problem")).not_to_be_empty()
    expect(page.locator("#attributes")).to_have_value("my own")
    expect(page.locator("#image-file")).to_be_focused()


def test_a_post_in_another_language_gets_no_verdict_or_the_multilingual_models(desktop, server, monkeypatch):
    detector, text = server.model.detector, "Qué maravilla, otra vez se ha retrasado el tren de la mañana"
    monkeypatch.setattr(detector.processor, "languages", ["en"])
    check(desktop, text)
    expect(desktop.locator("#verdict h2")).to_have_text("No verdict")
    monkeypatch.setattr(server.detect, "name", "multilingual")
    monkeypatch.setattr(server.detect.processor, "languages", ["en", "es"])
    monkeypatch.setattr(detector, "load_multilingual", lambda: server.detect)
    check(desktop, text)
    expect_verdict(desktop, server.detect(text))
    expect(desktop.locator("#verdict")).to_contain_text("multilingual")
