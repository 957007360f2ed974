"""The web app in headless Chromium, at the width of a desktop and of a phone."""

import base64
import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
from driving import (
    FIRST,
    SECOND,
    SIZES,
    check,
    choose,
    column,
    downloaded,
    expect_verdict,
    held,
    opened,
    score,
    served,
    upload,
    zipped,
)
from helpers import ROOT, free_port, plain_image, saved, write_rows
from PIL import Image
from playwright.sync_api import Page, expect

from modeling_filmsarc.app import server as app
from modeling_filmsarc.app import table_tab
from modeling_filmsarc.errors import Code, NetworkError
from modeling_filmsarc.images import load_image
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.publishing.staging import write_examples


def test_a_verdict_has_its_reasons_and_goes_out_of_date(page, server):
    text = "<img src=x onerror=\"document.title='run'\"> lovely 🙄 你好 {{7*7}}"
    choose(page, FIRST)
    check(page, text)
    expect_verdict(page, answer := server.detect(text, image=FIRST, writing="closed today"))
    expect(page.locator(".measure")).to_have_text(
        [
            f"Probability of sarcasm {answer['probability']:.1%}",
            f"Without the image {server.detect(text)['probability']:.1%}",
        ]
    )
    expect(page.locator("#text-effects")).to_have_text(text)
    expect(page.locator("#attribute-effects mark")).to_have_text(answer["attributes"])
    expect(page.locator("#writing-effects mark")).to_have_text(["closed", "today"])
    expect(page.locator("#attributes")).to_have_value(", ".join(answer["attributes"]))
    assert page.title() == "filmsarc" and page.locator("#verdict").get_attribute("aria-live") == "polite"
    expect(page.locator("details img")).to_be_hidden()
    page.locator("#why summary").click()
    expect(page.locator("details img")).to_have_attribute("alt", re.compile("share of the logit"))
    for control in page.locator("button:visible, input:visible, summary:visible").all():
        assert min(control.bounding_box()[side] for side in ("width", "height")) >= 24

    for field in ("#text", "#attributes", "#writing"):
        before = page.locator(field).input_value()
        page.locator(field).fill("storm")
        expect(page.locator("#state")).to_contain_text("Out of date")
        page.locator(field).fill(before)
        expect(page.locator("#state")).to_have_text("")
    page.locator("#attributes").fill("wet road, storm")
    check(page)
    expect_verdict(page, server.detect(text, attributes="wet road, storm", writing="closed today"))


def test_a_late_answer_is_never_taken_for_the_current_one(page, server):
    choose(page, FIRST)
    with held(server) as arrive:
        check(page, "a lovely day")
        arrive(page)
        choose(page, SECOND)
    with page.expect_response(re.compile("call/check/")):  # the queue has one worker, so the first has ended
        page.evaluate("import('./page/server.js').then(server => server.call('check', ['', {}]))")
    expect(page.locator("#verdict")).to_have_text("The verdict appears here.")
    expect(page.locator("#attributes")).to_have_value("")
    check(page)
    expect_verdict(page, server.detect("a lovely day", image=SECOND, writing="closed today"))
    page.get_by_role("button", name="Remove image").click()
    expect(page.locator("#attributes")).to_have_value("")

    with held(server) as arrive:
        page.locator("#text").press("Enter")
        arrive(page)
        page.locator("#text").fill("an awful walk")
        page.locator("#text").press("Enter")
    expect_verdict(page, server.detect("an awful walk"))


def test_an_images_words_go_with_it(desktop, server):
    page, text = desktop, "a lovely day"
    own = server.detect(text, image=SECOND, writing="closed today")

    def edit():
        choose(page, FIRST)
        check(page, text)
        expect(page.locator("#writing")).to_have_value("closed today")
        page.locator("#attributes").fill("storm")
        page.locator("#writing").fill("edited")

    def expect_the_second_images_words():
        choose(page, SECOND)
        check(page, text)
        expect_verdict(page, own)
        expect(page.locator("#attributes")).to_have_value(", ".join(own["attributes"]))
        expect(page.locator("#writing")).to_have_value("closed today")

    edit()
    expect_the_second_images_words()
    edit()
    page.get_by_role("button", name="Remove image").click()
    check(page)
    expect_verdict(page, server.detect(text))
    expect(page.locator(".measure")).to_have_count(1)
    edit()
    page.goto(f"{server.url}page/page.css")
    page.go_back()
    expect(page.locator("#text")).to_have_value(text)  # So the browser has restored the form.
    expect_the_second_images_words()


def test_firefox_does_not_restore_the_words_of_an_image_that_has_gone(server, tmp_path):
    driver = pytest.importorskip("marionette_driver")
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH")
    for name, content in {"first.png": FIRST, "second.png": SECOND, "posts.csv": b"text\na lovely day"}.items():
        (tmp_path / name).write_bytes(content)
    firefox = driver.marionette.Marionette(
        bin=binary, port=free_port(), headless=True, gecko_log="-", workspace=str(tmp_path)
    )
    own = server.detect("a lovely day", image=SECOND, writing="closed today")

    def find(selector):
        return firefox.find_element("css selector", selector)

    def go_back():
        firefox.execute_script("window.onunload = () => {}", sandbox=None)  # This keeps the page out of the cache.
        firefox.navigate(f"{server.url}page/page.css")
        firefox.go_back()

    def reload():
        """Marionette's own reload is the forced one, which restores nothing."""
        firefox.execute_script("document.body.className = 'old'; location.reload()")
        find("body:not(.old) #examples")
        driver.Wait(firefox, 30).until(lambda _: firefox.execute_script("return document.readyState") == "complete")

    try:
        firefox.start_session({"timeouts": {"implicit": 30_000}})
        firefox.navigate(server.url)
        find("#text").send_keys("a lovely day")
        for leave in (go_back, reload):
            find("#image-file").send_keys(str(tmp_path / "first.png"))
            find("#attributes").send_keys("storm")
            find("#writing").send_keys("edited")
            find("#unwritten").click()
            leave()
            assert find("#text").get_property("value") == "a lovely day"  # So Firefox has restored the form.
            find("#image-file").send_keys(str(tmp_path / "second.png"))
            find("#post .primary").click()
            assert find("#verdict b").text == f"{own['probability']:.1%}"
            assert find("#attributes").get_property("value") == ", ".join(own["attributes"])
            assert find("#writing").get_property("value") == "closed today" and find("#writing").is_enabled()
    finally:
        firefox.cleanup()


def test_an_image_can_be_said_to_have_no_writing(desktop, server):
    choose(page := desktop, FIRST)
    check(page, "a lovely day")
    expect(page.locator("#writing")).to_have_value("closed today")
    page.get_by_label("The image has no text").check()
    expect(page.locator("#state")).to_contain_text("Out of date")
    check(page)
    expect_verdict(page, server.detect("a lovely day", image=FIRST, writing=""))
    expect(page.locator("#writing-effects")).to_have_count(0)
    page.get_by_role("button", name="Remove image").click()
    expect(page.get_by_label("The image has no text")).not_to_be_checked()
    page.locator("#attributes").fill("storm")
    check(page)
    expect(page.locator(".measure span")).to_have_text(["Probability of sarcasm", "Without the image's words"])


def test_a_context_is_read_and_an_example_brings_its_own(browser, words_checkpoint, tmp_path):
    text, context = "a lovely day", "an awful <b>storm"
    examples = write_rows(tmp_path / "e.csv", [{"text": text, "context": context}, {"text": "a walk", "context": ""}])
    with (
        served(words_checkpoint, tmp_path, False, examples=examples) as server,
        opened(browser, server, SIZES["phone"]) as page,
    ):
        answer = server.detect(text, context=context)
        page.get_by_role("button", name=context).click()
        expect(page.locator(".measure")).to_have_text(
            [
                f"Probability of sarcasm {answer['probability']:.1%}",
                f"Without the context {server.detect(text)['probability']:.1%}",
            ]
        )
        expect(page.locator("#context-effects")).to_have_text(context)
        page.locator("#context").fill("storm " * 500)
        expect(page.locator("#state")).to_contain_text("Out of date")
        check(page)
        expect(page.locator("#verdict .notice")).to_have_text(server.detect(text, context="storm " * 500)["notes"])
        expect(page.locator("#verdict .notice")).to_contain_text("context")
        page.get_by_role("button", name="a walk").click()
        expect(page.locator("#context")).to_have_value("")

        upload(page, f"id,parent_id,body\n2,1,{text}\n1,,{context}", "thread.csv")
        expect(page.locator("#rows th small")).to_have_text(["Text", "Context", "Not read", "Not read"])
        score(page)
        assert pd.read_csv(downloaded(page)).probability[0] == pytest.approx(answer["probability"], abs=1e-6)
        upload(page, f"text,parent\n{text},{context}")
        column(page, "Context").select_option("parent")
        score(page)
        assert pd.read_csv(downloaded(page)).probability[0] == pytest.approx(answer["probability"], abs=1e-6)


def test_the_shipped_examples_have_contexts_only_for_a_model_that_reads_them(tmp_path, monkeypatch):
    starter = Checkpoint("starter")
    for reads_context, expected in {False: (6, 0), True: (8, 2)}.items():
        monkeypatch.setattr(starter.scoring_config, "reads_context", reads_context)
        examples = write_examples(tmp_path, starter, None)
        assert (len(examples), sum("context" in example for example in examples)) == expected


def test_the_verdict_is_called_at_the_models_threshold(desktop, server, monkeypatch):
    for threshold, verdict in {0.99: "Not sarcastic", 0.01: "Sarcastic"}.items():
        monkeypatch.setattr(server.model.detector.config, "threshold", threshold)
        check(desktop, "a lovely day")
        expect(desktop.locator("#verdict h2")).to_have_text(verdict)


def test_pasting_needs_no_field(desktop, server):
    copy = """([type, bytes]) =>
        navigator.clipboard.write([new ClipboardItem({[type]: new Blob([new Uint8Array(bytes)], {type})})])"""
    for kind, content in {"image/png": FIRST, "text/plain": b"a lovely day"}.items():
        desktop.locator("h1").click()
        desktop.evaluate(copy, [kind, list(content)])
        desktop.keyboard.press("Control+V")
    expect(desktop.locator("#preview")).to_be_visible()
    expect(desktop.locator("#text")).to_have_value("a lovely day")
    desktop.keyboard.press("Enter")
    expect_verdict(desktop, server.detect("a lovely day", image=FIRST, writing="closed today"))


def test_what_was_typed_stays(page, server):
    page.locator("#attributes").fill("my own")
    choose(page, FIRST)
    with held(server) as arrive:
        check(page, "a lovely day")
        arrive(page)
        page.locator("#writing").fill("typed meanwhile")
    expect(page.locator("#state")).to_contain_text("Out of date")
    page.context.set_offline(True)
    check(page)
    expect(page.locator("#post-problem")).to_contain_text("Check the connection")
    page.context.set_offline(False)
    for sent in (server.folder / "uploads").iterdir():  # as if it had expired
        shutil.rmtree(sent)
    check(page)
    expect_verdict(page, server.detect("a lovely day", attributes="my own", writing="typed meanwhile"))
    expect(page.locator("#post-problem")).to_be_empty()


def test_a_fault_gets_a_lasting_message_at_its_field_and_an_unread_part_a_note(page, server, tmp_path):
    check(page)
    expect(page.locator("#text-problem")).to_have_text("Type the post's text, or add an image.")
    choose(page, FIRST[:200])
    check(page, "a lovely day")
    expect(page.locator("#image-problem")).to_contain_text("no image, or is damaged")
    expect(page.locator("#attributes")).to_be_editable()

    (path := tmp_path / "moved.png").write_bytes(FIRST)
    page.locator("#image-file").set_input_files(path)
    expect(page.locator("#preview")).to_be_visible()
    path.unlink()
    for sent in (server.folder / "uploads").iterdir():
        shutil.rmtree(sent)
    check(page)
    expect(page.locator("#image-problem")).to_contain_text("Add the image again")

    page.get_by_role("button", name="Remove image").click()
    check(page, "https://example.com/a")
    expect(page.locator("#verdict")).to_contain_text("No verdict")
    check(page, "lovely day " * 100 + "the end")
    expect(page.locator("#verdict")).to_contain_text("Only the first 128 tokens of the text were read")
    expect(page.locator("#text-effects s")).to_contain_text("the end")


def test_the_preview_is_the_image_as_the_model_sees_it(page):
    wide, exif = Image.new("RGB", (80, 40), "red"), Image.Exif()
    exif[0x0112] = 6
    files = {
        "IMG_0001.HEIC": (ROOT / "tests/fixtures/turned.heic").read_bytes(),
        "a.tiff": saved(wide, "TIFF"),
        "turned.webp": saved(wide, "WEBP", exif=exif),
        "moving.gif": saved(wide, "GIF", save_all=True, append_images=[Image.new("RGB", wide.size, "blue")]),
        "clear.png": saved(Image.new("RGBA", wide.size)),
    }
    for name, content in files.items():
        choose(page, content, name)
        expect(page.locator("#preview")).to_be_visible()
        shown, seen = (
            load_image(base64.b64decode(page.locator("#preview").get_attribute("src").split(",")[1])),
            load_image(content),
        )
        assert shown.size == seen.size and shown.getpixel((3, 3)) == pytest.approx(seen.getpixel((3, 3)), abs=8)
        if name.endswith("HEIC"):
            check(page)
            expect(page.locator("#verdict h2")).to_be_visible()


def test_a_tapped_example_shows_its_verdict_in_view(page):
    page.locator("#examples button").last.click()
    expect(page.locator("#verdict h2")).to_be_in_viewport()
    expect(page.locator("#preview")).to_be_visible()


def test_a_table_gives_its_report_and_no_path_or_url_is_opened(page, server, web, tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(web.files.setdefault("a.png", plain_image()))
    images = ["a.png", secret, secret.as_uri(), f"../../../../../../../../..{secret}", f"{web.url}/a.png", "b.png"]
    table = "Body;photo;lang\n" + "".join(f"a lovely day;{image};en\n" for image in images) + "=ugly;;<b>de\n" * 69
    page.get_by_role("tab", name="Many posts").click()
    score(page)
    expect(page.locator("#table-problem")).to_contain_text("Choose a table")
    upload(page, zipped({"posts.csv": f"Our posts\n{table}", "a.png": FIRST}), "march.zip")
    expect(page.locator("#table-name")).to_have_text("march.zip, with 75 posts")
    expect(page.locator("#rows th small")).to_have_text(["Text", "Image", "Not read"])
    expect(page.locator("#rows tr").nth(1).locator("td")).to_have_text(["a lovely day", "a.png", "en"])
    column(page, "Group").select_option("lang")
    with held(server):
        score(page)
        expect(page.locator("#table-state")).to_have_text("Read 0 of 75 posts…")
        expect(page.locator("progress")).to_be_visible()
    expect(page.locator("#table-state")).to_have_text("Scored 75 of 75 posts.")
    expect(page.locator("#warnings")).to_contain_text("5 of 75 posts")
    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_contain_text("march")
    expect(report.locator("body")).to_contain_text("<b>de")
    expect(report.locator("img").first).to_be_visible()
    expect(report.locator("p").last).not_to_be_in_viewport()
    page.keyboard.press("End")
    expect(report.locator("p").last).to_be_in_viewport()
    scored = pd.read_csv(downloaded(page))
    own = server.detect("a lovely day", image=FIRST, writing="closed today")["probability"]
    assert scored.probability[:5].tolist() == pytest.approx(
        [own, *[server.detect("a lovely day")["probability"]] * 4], abs=1e-5
    )
    assert (scored.note_codes[1:6] == Code.MISSING_IMAGE).all() and not web.requests
    assert str(server.folder) not in scored.to_csv()


def test_columns_are_guessed_from_their_cells_and_can_be_changed_or_turned_off(desktop, server):
    table = "Nr,Beitrag,Titel,Bild,Published,label\n1,what a lovely day,awful walk,a.png,2026-01-01,positive\n"
    upload(page := desktop, zipped({"posts.csv": table, "a.png": FIRST}), "posts.zip")
    for role, name in {
        "Text": "Beitrag",
        "Image": "Bild",
        "Date": "Published",
        "Group": "",
        "Sarcasm label": "",
    }.items():
        expect(column(page, role)).to_have_value(name)
    column(page, "Text").select_option("Titel")
    column(page, "Image").select_option("")
    page.get_by_text("More settings").click()
    column(page, "Sarcasm label").select_option("label")
    score(page)
    expect(page.locator("#table-problem")).to_have_text(
        re.compile("^posts.zip/posts.csv, row 2: the label 'positive' .* the field “Labels that mean sarcastic”")
    )
    page.get_by_label("Labels that mean not sarcastic").fill("positive")
    score(page)
    assert pd.read_csv(downloaded(page)).probability[0] == pytest.approx(
        server.detect("awful walk")["probability"], abs=1e-5
    )

    upload(page, json.dumps({"data": {"words": "a lovely day"}, "image": "a.png"}), "nested.jsonl")
    expect(column(page, "Text")).to_have_value("data.words")
    column(page, "Image").select_option("")
    score(page)
    assert pd.read_csv(downloaded(page)).note.isna().all()


def test_a_scored_file_gives_the_same_scores_again(desktop, server, cli, words_checkpoint, tmp_path):
    texts = ["@united a lovely day", "- awful", "=lovely", "'tis lovely"]
    upload(page := desktop, "text,context\n" + "".join(f"{text},{text}\n" for text in texts))
    score(page)
    (scored := tmp_path / "scored.csv").write_bytes(downloaded(page).read_bytes())
    assert pd.read_csv(scored).text[0] == "'@united a lovely day"
    upload(page, scored.read_bytes(), "again.csv")
    expect(page.locator("#rows td:first-child")).to_have_text(texts)
    score(page)
    again = pd.read_csv(downloaded(page))
    assert again.probability_2.tolist() == again.probability.tolist()
    rows = cli("predict", words_checkpoint, scored).rows
    assert [row["text"] for row in rows] == again.text.tolist()
    assert [float(row["probability_2"]) for row in rows] == pytest.approx(again.probability.tolist(), abs=2e-6)
    foreign = write_rows(tmp_path / "foreign.csv", [{"text": "'@home' she said"}])
    assert cli("predict", words_checkpoint, foreign).rows[0]["text"] == "''@home' she said"


def test_the_report_advises_in_the_web_apps_fields(desktop, server):
    upload(page := desktop, "text,date\na lovely day,1/2/2026\nan awful walk,2/1/2026")
    report = page.frame_locator("iframe").locator("body")
    score(page)
    expect(report).to_contain_text("the field “Date format”")
    expect(report).not_to_contain_text("--")
    column(page, "Date").select_option("")
    score(page)
    expect(report).to_contain_text("No column of dates was found. If there is one, name it with the field “Date”.")


def test_a_warning_is_shown_with_the_field_that_answers_it(desktop):
    text = "Какой прекрасный день для пикника, просто замечательный"
    upload(page := desktop, f"text\n{text}\n".encode("cp1251"))
    expect(page.locator("#warnings")).to_have_text(
        re.compile(r"^Reading posts.csv as \S+ If its letters come out wrong, name another with the field “Encoding”.$")
    )
    page.get_by_text("More settings").click()
    page.get_by_label("Encoding").fill("koi8-r")
    page.get_by_label("Encoding").press("Tab")
    expect(page.locator("#rows td")).to_have_text(text.encode("cp1251").decode("koi8-r"))
    expect(page.locator("#warnings")).to_be_empty()
    score(page)
    assert pd.read_csv(downloaded(page)).text[0] == text.encode("cp1251").decode("koi8-r")


@pytest.mark.parametrize("stop", [lambda page: page.get_by_role("button", name="Cancel").click(), Page.reload])
def test_a_run_ends_when_it_is_cancelled_or_left(desktop, server, stop, caplog, capfd):
    table = "text\n" + "".join(f"a lovely day {number}\n" for number in range(20_000))
    upload(page := desktop, table, "long.csv")
    with held(server) as arrive:
        score(page)
        arrive(page)
        stop(page)
    upload(page, "text\na lovely day")
    score(page)
    expect(page.locator("#table-state")).to_have_text(
        "Scored 1 of 1 post."
    )  # One run at a time, so the first has ended.
    assert not list(server.folder.glob("uploads/*/long-scored.csv"))
    assert "Error" not in caplog.text + capfd.readouterr().err


def test_a_run_can_be_ended_from_another_thread(server, tmp_path):
    (path := tmp_path / "sent/posts.csv").parent.mkdir()
    path.write_text("text\n" + "a lovely day\n" * 600)
    steps = table_tab.score_table(server.model, path, False, {})
    with ThreadPoolExecutor(1) as other:
        assert [other.submit(next, steps).result()["done"] for _ in range(2)] == [0, 256]
    assert next(steps)["done"] == 512
    steps.close()
    assert not list(tmp_path.glob("*.csv"))


def test_gradios_own_routes_and_large_uploads_are_refused(server, web, tmp_path):
    for route in (f"gradio_api/file={web.url}/a.png", f"gradio_api/proxy={web.url}", "uploads/../examples/9.png"):
        assert httpx.get(server.url + route).status_code == 404
    assert httpx.post(f"{server.url}uploads?name=a.png", content=bytes(50_000_001)).status_code == 413
    (path := tmp_path / "sent/posts.zip").parent.mkdir()
    cases = {"saved dataset": {"state.json": "{}"}, "takes 1 to 20,000": {"a.csv": "text\n" + "a\n" * 20_001}}
    for message, files in cases.items():
        path.write_bytes(zipped(files))
        assert message in next(table_tab.score_table(server.model, path, False, {}))["message"]
    assert not web.requests


def test_a_model_with_film_shows_its_heat_map_and_a_local_page_fetches_an_exports_images(
    browser, checkpoint, web, tmp_path, monkeypatch
):
    status = {"id": "1", "content": "<p>lovely</p>", "account": {}, "spoiler_text": "", "created_at": "2026-01-01"}
    status["media_attachments"] = [{"type": "image", "url": f"{web.url}/a.png", "preview_url": f"{web.url}/a.png"}]
    with served(checkpoint, tmp_path, fetches=True) as server, opened(browser, server, SIZES["phone"]) as page:
        expect(page.locator(".notice:visible")).to_have_text("A <b>notice</b>")
        expect(page.locator("#context")).to_be_hidden()
        check(page, "a lovely day")
        expect(page.locator("#image-problem")).to_contain_text("This model needs one")
        choose(page, FIRST)
        check(page)
        expect_verdict(page, server.detect("a lovely day", image=FIRST))
        expect(page.locator("#heat")).to_be_visible()
        upload(page, json.dumps([status]), "toots.json")
        web.files["a.png"] = FIRST
        score(page)
        expect(page.locator("#table-state")).to_have_text("Scored 0 of 1 post.")
        assert not web.requests  # an export's link may not lead to this machine
        monkeypatch.setattr("modeling_filmsarc.download.is_public_address", lambda _: True)
        score(page)
        expect(page.locator("#table-state")).to_have_text("Scored 1 of 1 post.")
        assert httpx.get(server.url, headers={"Host": "elsewhere.example"}).status_code == 404


CLIENT = """
export const Client = {
  connect: async (origin) => ({
    async *submit(name, [token, { text }]) {
      const { mode } = await (await fetch(`${origin}/config`)).json();
      if (text === "over") yield { type: "status", stage: "error", message: "Your quota is used up." };
      yield { type: "data", data: [{ verdict: `${mode} ${name} ${text}`, why: "" }] };
    },
  }),
};
"""


def test_a_space_calls_through_gradios_client_and_works_without_it(browser, words_checkpoint, web, tmp_path):
    client, headers = f"{web.url}/client.js", {"Access-Control-Allow-Origin": "*"}
    with served(words_checkpoint, tmp_path, False, client) as server, browser.new_page() as page:
        page.goto(server.url)  # The client is not there.
        check(page, "a lovely day")
        expect_verdict(page, server.detect("a lovely day"))
        page.route(client, lambda route: route.fulfill(body=CLIENT, content_type="text/javascript", headers=headers))
        page.reload()
        check(page, "a lovely day")
        expect(page.locator("#answer")).to_have_text("server /check a lovely day")
        check(page, "over")
        expect(page.locator("#post-problem")).to_have_text("Your quota is used up.")


def test_the_command_fetches_only_on_loopback_and_names_the_flag_for_a_busy_port(cli, words_checkpoint, monkeypatch):
    homes = []
    monkeypatch.setattr(app, "build_app", lambda *_, fetches_urls: homes.append(fetches_urls))
    monkeypatch.setattr(app, "_launch", lambda *_, **__: None)
    assert [cli("app", words_checkpoint, *flags).status for flags in ((), ("--public", "--port", 0))] == [0, 0]
    assert homes == [True, False]
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert cli("app", words_checkpoint, "--port", busy.getsockname()[1]).refused(NetworkError, "--port")
