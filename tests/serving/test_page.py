"""`filmsarc app` in headless Chromium."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import free_port, posts
from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(browser, checkpoint):
    port = free_port()
    with subprocess.Popen([Path(sys.executable).with_name("filmsarc"), "app", checkpoint, "--port", str(port)]) as app:
        try:
            while True:
                assert app.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            app.kill()


@pytest.fixture
def page(browser, url):
    page = browser.new_page()
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.goto(url)
    yield page
    page.close()


def upload(page, content):
    page.locator("#picture input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": content}
    )
    page.locator("#picture img").wait_for(state="attached")


def check(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_role("button", name="Check").click()


def shown(answer):
    return f"{answer['score'] if answer['label'] == 'sarcastic' else 1 - answer['score']:.1%}"


def test_upload_submit_read_the_verdict_and_edit_the_words(page, detect):
    post = next({"text": post.text, "image": post.image} for post in posts() if post.label)
    verdict, words = page.locator("#verdict"), page.get_by_label("Attribute words")
    expect(page.locator(".notice")).to_contain_text("synthetic")
    upload(page, post["image"])
    check(page, post["text"])
    expect(verdict.locator("h2")).to_have_text("Sarcastic")
    expect(verdict).to_contain_text(shown(detect(post)))
    expect(words).to_have_value(", ".join(detect(post)["attributes"]))
    expect(page.locator("#why img")).to_be_visible()

    words.fill("Sun   yellow storm")
    check(page, "a view")
    expect(words).to_have_value("Sun, yellow, storm")
    expect(verdict).to_contain_text(shown(detect({**post, "text": "a view", "attributes": "sun yellow storm"})))

    page.locator("#picture").get_by_label("Remove Image").click()
    expect(words).to_have_value("")
    expect(verdict).to_contain_text("The verdict appears here")
    expect(page.locator("#why img")).to_be_hidden()


def test_markup_in_the_text_stays_text(page):
    text = "<img src=x onerror=\"document.title='run'\"> <u>a</u> **b** ${1+1} {{c}}"
    upload(page, posts()[0].image)
    check(page, text)
    expect(page.locator("#verdict q")).to_have_text(text)
    assert page.locator("#verdict q *").count() == 0 and page.title() == "filmsarc"


def test_a_missing_or_bad_file_gets_a_message(page):
    check(page, "a lovely day")
    expect(page.get_by_text("Add the post's picture first.").first).to_be_visible()
    upload(page, b"not a picture")
    check(page, "a lovely day")
    expect(page.get_by_text("cannot be read as a picture").first).to_be_visible()
