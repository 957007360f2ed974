"""Models that get an image as words: what it shows, and what is written in it."""

import json
from copy import copy

import matplotlib
import numpy as np
import pytest
import torch
from helpers import ROOT, meme, plain_image, posts, saved, words_model, write_rows
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from modeling_filmsarc import FilmSarcPipeline, explain, load_detector, ocr
from modeling_filmsarc.errors import Code, ImageError
from modeling_filmsarc.images import load_image
from modeling_filmsarc.sarcasm_tags import strip_all_tags
from modeling_filmsarc.text import clean, split_words
from modeling_filmsarc.training.features import cached_ocr


@pytest.fixture(scope="module")
def detect():
    model, processor = words_model()
    return FilmSarcPipeline(model, processor=processor, device="cpu")


def read_writing(image):
    return ocr.run_ocr([image])[0]


def test_writing_is_read_from_an_image_of_any_shape():
    assert read_writing(load_image(meme(size=(1500, 50)))).replace(" ", "") == "WHENTHEWIFIWORKS"
    assert read_writing(load_image(plain_image(size=(1, 1)))) == ""


def test_lines_past_the_limit_are_not_read():
    image = Image.new("RGB", (480, 240), "white")
    ImageDraw.Draw(image).text((12, 40), "FIRST LINE HERE\n\nSECOND LINE", "black", font_size=36)
    processor = words_model()[1]
    assert "SECOND" in processor.run_ocr([image])[0]
    processor.max_writing_tokens = len(processor.tokenize(["first line here"])[0]) - 1
    assert processor.run_ocr([image])[0].replace(" ", "") == "FIRSTLINEHERE"


def screenshot(height, lines, mode="RGB", ground="white", font=None):
    """Each line is its middle's height, its text and its colour."""
    image = Image.new(mode, (540, height), ground)
    for middle, text, colour in lines:
        ImageDraw.Draw(image).text((12, middle), text, colour, font, "lm", font_size=24)
    return image


def test_a_tall_image_is_read_to_its_end_and_no_line_twice(detect, monkeypatch):
    lines = {
        30: "good morning",
        1080: "on the edge",
        2145: "just above",
        2175: "just below",
        7530: "thanks for nothing",
    }
    image = screenshot(7 * 1080, [(middle, text, "black") for middle, text in lines.items()])
    assert read_writing(image).replace(" ", "") == "".join(lines.values()).replace(" ", "")
    monkeypatch.setattr(ocr, "MAX_SCREENS", 1)
    answer = detect({"image": image})
    assert (answer["writing"], answer["note_codes"]) == ("good morning", [Code.TRUNCATED])


def test_light_writing_on_a_transparent_ground_is_read_and_the_pixels_keep_their_white(detect):
    image = screenshot(120, [(30, "white words", "white"), (90, "black words", "black")], "RGBA", (0, 0, 0, 0))
    for source in (saved(image), load_image(load_image(image))):
        assert detect({"image": source})["writing"] == "white words black words"
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert load_image(image).tobytes() == on_white.tobytes()
    grey = screenshot(60, [(30, "grey words", (96, 96, 96))], "RGBA", (0, 0, 0, 0))
    assert detect({"image": grey})["writing"] == "grey words"


@pytest.mark.parametrize(
    ("line", "score", "is_kept"), [("三", 0.98, False), ("V", 0.6, False), ("I", 0.95, True), ("No", 0.6, True)]
)
def test_a_lone_character_counts_only_if_it_is_clear_and_latin(line, score, is_kept):
    assert ocr.Line(line, score, 1).is_text == is_kept


def test_no_writing_is_invented_and_an_unknown_alphabet_is_owned_up_to(detect):
    sunny = detect({"image": ROOT / "modeling_filmsarc/shipped/starter/examples/sun.jpg"})
    assert (sunny["writing"], sunny["notes"]) == ("", [])
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 24)
    russian = screenshot(80, [(40, "Спасибо большое за помощь", "black")], font=font)
    assert detect({"image": russian})["note_codes"][0] == Code.ILLEGIBLE


@pytest.mark.parametrize("colour", ["white", "black", "teal"])
def test_a_blank_image_leaves_the_score_of_the_text_alone(detect, colour):
    blank = plain_image(colour, kind="JPEG")
    answer = detect("a day", image=blank, writing="")
    assert (answer["probability"], answer["note_codes"]) == (detect("a day")["probability"], [Code.UNIFORM_IMAGE])
    assert detect("", image=blank, writing="")["note_codes"] == [Code.UNIFORM_IMAGE, Code.EMPTY]
    assert detect("a day", image=blank, writing="sale") == detect("a day", writing="sale")
    assert detect("a day", image=blank, writing="", attributes="sun") == detect("a day", attributes="sun")


def test_long_writing_scores_as_its_highest_passage_or_says_that_it_was_cut():
    model, processor = words_model(passage_tokens=8)
    detect = FilmSarcPipeline(model, processor=processor, device="cpu")
    lines = ["what a lovely walk today.", "such a dreadful trip today."]
    processor.max_writing_tokens = 1 + max(len(processor.tokenize([processor.clean(one)])[0]) for one in lines)
    low, high = sorted(lines, key=lambda one: detect("look", writing=one)["probability"])
    post = {"text": "look", "image": screenshot(160, [(20 + 40 * n, [low, high][n == 3], "black") for n in range(4)])}
    post["attributes"] = "sun"
    best = max((detect(post | {"writing": one}) for one in lines), key=lambda one: one["probability"])
    answer = detect(post)
    assert answer["writing"] == f"{low} " * 3 + high and not answer["notes"]
    assert answer["probability"] == pytest.approx(best["probability"], abs=1e-6)
    found = detect.explain("look", writing=answer["writing"])
    assert [found["writing"][one["start"] : one["end"]] for one in found["effects"]["writing"]] == high.split()
    assert detect("", writing=f"{low} " * 21)["note_codes"] == [Code.TRUNCATED]
    processor.passage_tokens = 0
    assert detect(post)["note_codes"] == [Code.TRUNCATED]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["a day ", ". ", " ", "\n", "你好", "x" * 50, "lovely walk "]), max_size=15).map("".join)
)
def test_passages_hold_the_whole_writing_and_each_fits(detect, text):
    (processor := copy(detect.processor)).passage_tokens = 8
    parts = [text[start:end] for start, end in processor._split_writing(text)]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert not any(processor.is_truncated("writing", part) for part in parts)


def test_images_that_are_prepared_side_by_side_keep_their_rows(monkeypatch):
    processor, found = words_model()[1], []
    processor.run_ocr = lambda frames, _: (str(next(frames).getpixel((0, 0))), [])
    rows = [{"text": "a", "image": Image.new("RGB", (9, 9), (n, 0, 0)) if n % 3 else None} for n in range(12)]
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        found.append({name: tensor.numpy() for name, tensor in processor.encode_rows(rows).items()})
    np.testing.assert_equal(*found)
    assert processor.tokenizer.decode(found[1]["writing_ids"][5]).startswith(processor.clean("(5, 0, 0)"))
    with pytest.raises(ImageError):
        processor.encode_rows([*rows, {"text": "a", "image": b"no image"}])


def test_most_of_the_benchmarks_released_writing_is_recovered(real_data):
    lines = (real_data / "mmsd/clean_image_text.txt").read_text("utf-8").split("\n")
    released = dict(line.partition(" ")[::2] for line in lines)
    found = []
    for path in [path for path in sorted((real_data / "full_size").iterdir()) if path.stem in released][:5]:
        ours = read_writing(load_image(path)).lower().replace(" ", "")
        found += [word in ours for word in split_words(released[path.stem]) if len(word) > 2]
    assert len(found) > 20 and sum(found) > 0.75 * len(found)


def test_a_meme_without_a_text_is_a_whole_post_for_every_way_of_scoring(cli, words_checkpoint, tmp_path):
    (image := tmp_path / "meme.png").write_bytes(meme())
    detect = load_detector(words_checkpoint)
    answer = detect({"image": image})
    assert answer["writing"].replace(" ", "") == "WHENTHEWIFIWORKS" and len(answer["attributes"]) == 5
    assert detect("", attributes=answer["attributes"], writing=answer["writing"]) == answer
    assert detect({"image": image, "writing": ""})["score"] != answer["score"]
    (row,) = cli("predict", words_checkpoint, write_rows(tmp_path / "t.csv", [{"Image": "meme.png"}])).rows
    assert float(row["probability"]) == pytest.approx(answer["probability"], abs=1e-5)
    found = explain(detect, image=image, writing=answer["writing"], output=tmp_path / "why.png")
    assert found["probability"] == pytest.approx(answer["probability"], abs=1e-5) and found["heat_map"] is None


def test_a_score_does_not_depend_on_the_batch(detect):
    rows = [
        {"text": "a lovely day"},
        {"text": "an ugly day", "image": posts()[0].image, "writing": "closed today " * 90},
        {"text": "", "writing": "what a view"},
        {"text": "great " * 900, "attributes": ["storm"] * 200, "writing": "sale"},
        {"text": "great", "image": posts()[1].image, "writing": ""},
    ]
    alone, together = [detect(row) for row in rows], detect(rows, batch_size=5)
    assert together == [
        answer | {key: pytest.approx(answer[key], abs=1e-6) for key in ("score", "probability")} for answer in alone
    ]
    assert len({answer["score"] for answer in alone}) == 5


def test_given_words_spare_the_vision_model(detect):
    passes = []
    with detect.model.vision_encoder.register_forward_hook(lambda *_: passes.append(1)):
        detect(["a day", {"text": "a day", "image": posts()[0].image, "attributes": "sun", "writing": ""}])
        assert not passes
        detect("a day", image=posts()[0].image, writing="")
        assert passes


def test_a_watermark_that_tells_the_label_is_hidden(detect):
    ids = [detect.processor("", writing=one)["writing_ids"] for one in ("so fun @Sarcasm_Only", "so fun")]
    assert torch.equal(*ids)


@pytest.mark.parametrize(
    ("typed", "cleaned"),
    [
        ("@Ann.bsky.social It's GREAT 🙄 https://t.co/x", "@user it's great (face with rolling eyes)"),
        ("<user> it 's great ! # fail", "@user it's great! #fail"),
        ("Best day ever /s", "best day ever #sarcasm"),
        ("#Sarcasm best day", "best day #sarcasm"),
        ("Best day #not #fail", "best day #fail #sarcasm"),
        ("I am #not going, 5 m/s", "i am #not going, 0 m/s"),
    ],
)
def test_social_cleaning_keeps_emoji_and_gives_every_tags_one_spelling(typed, cleaned):
    assert clean(typed, "social") == cleaned
    assert "#sarcasm" not in clean(strip_all_tags(typed), "social")


def test_it_is_published_and_exported_with_its_writing(cli, words_checkpoint, tmp_path):
    assert cli("push", words_checkpoint, "me/words", "--dry_run", tmp_path / "staged").status == 0
    assert "rapidocr" in (tmp_path / "staged/requirements.txt").read_text()
    assert json.loads((tmp_path / "staged/config.json").read_text())["reads_writing"]
    assert cli("export", words_checkpoint, "--output_dir", tmp_path / "onnx").status == 0
    (tmp_path / "a.png").write_bytes(posts()[0].image)
    rows = [{"text": "lovely", "image": image, "writing": "closed"} for image in ("a.png", "")]
    table = write_rows(tmp_path / "t.csv", rows)
    plain, graph = (
        [float(row["probability"]) for row in cli("predict", one, table).rows]
        for one in (words_checkpoint, tmp_path / "onnx")
    )
    assert graph == pytest.approx(plain, abs=1e-5) and plain[0] != plain[1]


LEFT, RIGHT = ["I love it when", "my train is", "cancelled again"], ["the board says", "that all is", "on time today"]


def panel(lines):
    image = Image.new("RGB", (260, 200), "white")
    ImageDraw.Draw(image).multiline_text((14, 30), "\n".join(lines), "black", font_size=28, spacing=14)
    return image


def letters(text):
    return "".join(text).replace(" ", "")


def test_panels_and_a_posts_several_images_are_read_one_after_the_other(detect):
    comic = Image.new("RGB", (520, 200))
    for index, lines in enumerate((LEFT, RIGHT)):
        comic.paste(panel(lines), (260 * index, 0))
    for image in (comic, [saved(panel(LEFT)), saved(panel(RIGHT))]):
        assert letters(detect({"text": "", "image": image})["writing"]) == letters(LEFT + RIGHT)


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_turned_text_is_read_as_the_upright_image(angle):
    assert letters(read_writing(panel(LEFT).rotate(angle, expand=True))) == letters(LEFT)


def test_a_gifs_caption_may_start_after_its_first_frame(detect):
    gif = saved(Image.new("RGB", (260, 200), "white"), "GIF", save_all=True, append_images=[panel(LEFT)])
    assert letters(detect({"image": gif})["writing"]) == letters(LEFT)


def test_the_ocr_cache_follows_the_settings_that_decide_where_reading_stops():
    processor, image = words_model()[1], saved(panel(LEFT))
    processor.max_writing_tokens = 2
    assert letters(cached_ocr(image, processor)) == letters(LEFT[:1])
    processor.passage_tokens = 8
    assert letters(cached_ocr(image, processor)) == letters(LEFT)
