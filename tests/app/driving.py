"""Serving the web app, and driving it in a browser."""

import io
import threading
import zipfile
from contextlib import contextmanager
from types import SimpleNamespace

from helpers import free_port, posts
from playwright.sync_api import expect

from modeling_filmsarc import load_detector
from modeling_filmsarc.app import server as app
from modeling_filmsarc.app.server import AppJob
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.publishing.staging import write_examples

expect.set_options(timeout=30_000)
SIZES = {"desktop": {"width": 1200, "height": 900}, "phone": {"width": 360, "height": 640}}
FIRST, SECOND = posts()[0].image, next(post.image for post in posts() if post.attributes != posts()[0].attributes)


@contextmanager
def served(checkpoint, folder, fetches, client="", examples=None, port=None):
    """The model answers only while `gate` is set."""
    gate, asked, opened = threading.Event(), threading.Event(), Checkpoint(checkpoint)
    gate.set()

    def gated(run):
        return lambda *given: (asked.set(), gate.wait(), run(*given))[2]

    model = AppJob(opened, "cpu", gated)
    model.detector.processor.run_ocr = lambda *_: ("closed today", [])
    page = app.build_app(model, ["A <b>notice</b>"], write_examples(folder, opened, examples), folder, fetches, client)
    running, url, _ = page.launch(server_port=port or free_port(), prevent_thread_lock=True, quiet=True)
    yield SimpleNamespace(url=url, gate=gate, asked=asked, folder=folder, model=model, detect=load_detector(checkpoint))
    running.get_blocks().close(verbose=False)


@contextmanager
def opened(browser, server, size, **options):
    with browser.new_context(viewport=size, **options) as context:
        page, failures = context.new_page(), []
        page.on("pageerror", lambda error: failures.append(error))
        page.on("request", lambda one: one.url.startswith((server.url, "data:")) or failures.append(one.url))
        page.goto(server.url)
        yield page
        server.gate.set()
        assert not failures and page.evaluate("document.documentElement.scrollWidth") <= size["width"]


@contextmanager
def held(server):
    """Inside, a check that has reached the model waits there."""
    server.gate.clear()
    server.asked.clear()
    yield lambda page: [page.wait_for_timeout(20) for _ in iter(server.asked.is_set, True)]
    server.gate.set()


def choose(page, content, name="a.png", field="#image-file"):
    page.locator(field).set_input_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def check(page, text=None):
    if text is not None:
        page.get_by_role("textbox", name="Text", exact=True).fill(text)
    page.get_by_role("button", name="Check").click()


def expect_verdict(page, answer):
    expect(page.locator("#state")).to_have_text("")
    expect(page.locator("#verdict b").first).to_have_text(f"{answer['probability']:.1%}")


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, one in files.items():
            archive.writestr(name, one)
    return content.getvalue()


def upload(page, content, name="posts.csv"):
    page.get_by_role("tab", name="Many posts").click()
    choose(page, content.encode() if isinstance(content, str) else content, name, "#table-file")
    expect(page.locator("#table-name")).to_contain_text(", with")


def column(page, role):
    return page.locator(f"select[data-role='{role}']")


def score(page):
    page.get_by_role("button", name="Score").click()


def downloaded(page, link="Download the scored file"):
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    return download.value.path()
