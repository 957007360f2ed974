import io

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import as_dicts, posts, probabilities, words_model
from PIL import Image

from modeling_filmsarc import FilmSarcPipeline, load_detector, load_posts
from modeling_filmsarc.errors import Code, LimitError


def scores(answers):
    return [answer["score"] for answer in answers]


def test_one_post_gives_a_label_its_score_and_the_taggers_words(detect):
    post = posts()[0]
    answer = detect({"text": post.text, "image": post.image})
    assert list(answer) == ["label", "score", "attributes", "probability", "notes", "note_codes", "model"]
    assert answer["label"] == ("not_sarcastic", "sarcastic")[post.label] and answer["score"] > 0.5
    assert len(answer["attributes"]) == 5 and len(set(answer["attributes"]) & set(post.attributes)) >= 3
    both = detect({"text": post.text, "image": post.image}, top_k=None)
    assert both[0] == answer and both[1]["label"] != answer["label"] and sum(scores(both)) == pytest.approx(1)


def test_given_attributes_win(detect):
    post = {"text": "a lovely day", "image": posts()[0].image}
    answer = detect({**post, "attributes": "wet road, storm"})
    assert answer["attributes"] == ["wet road", "storm"] and answer["score"] != detect(post)["score"]


def test_an_image_is_a_path_a_url_bytes_or_a_pil_image(detect, web, tmp_path):
    content = web.files["a.png"] = posts()[0].image
    (tmp_path / "a.png").write_bytes(content)
    sources = [
        content,
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
        f"{web.url}/a.png",
        Image.open(io.BytesIO(content)),
    ]
    assert len({detect({"text": "a lovely day", "image": source})["score"] for source in sources}) == 1


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_lists_and_generators_in_batches_give_the_single_answers(detect, batch_size):
    rows = as_dicts(7)
    rows[1]["attributes"], rows[5]["attributes"], rows[2]["text"] = None, ["sun"], ""
    singles = [detect(row) for row in rows]
    for given in (rows, tuple(rows), (row for row in rows), iter(rows)):
        answers = list(detect(given, batch_size=batch_size))
        assert scores(answers) == pytest.approx(scores(singles), abs=1e-5)
        assert [answer["attributes"] for answer in answers] == [answer["attributes"] for answer in singles]
    assert detect([]) == list(detect(iter([]))) == []
    assert detect(rows[:1]) == singles[:1]


def test_a_dataset(detect):
    rows = load_posts("demo", max_train_samples=1, max_eval_samples=5)["test"]
    assert scores(detect(rows, batch_size=2)) == pytest.approx(scores(map(detect, rows)), abs=1e-5)


def test_preprocess_gives_the_processors_tensors(detect):
    names = {"input_ids", "attention_mask", "word_ids", "attribute_ids", "attribute_mask", "pixel_values"}
    assert names == set(detect.processor.model_input_names) <= set(detect.preprocess(as_dicts(1)[0]))


@pytest.mark.parametrize(("post", "message"), [({"id": 1}, "`text`"), (7, "`text`"), ("a text", "image")])
def test_a_bad_post_gets_a_clear_error(detect, post, message):
    with pytest.raises(ValueError, match=message):
        detect(post)


def test_every_argument_is_used_or_refused(detect):
    post = {"text": "a lovely day", "image": posts()[0].image}
    answer = detect(post)
    assert detect(post["text"], image=post["image"]) == detect(**post) == answer
    assert [detect(post, threshold=cut)["label"] for cut in (0, 1)] == ["sarcastic", "not_sarcastic"]
    wrong = {
        "gone.png": lambda: detect("a", image="gone.png"),
        "`image`": lambda: detect({"text": "a", "images": post["image"]}),
        "`images`": lambda: detect("a", images=post["image"]),
        "list": lambda: detect(["a", "b"], image=post["image"]),
        "image=": lambda: detect("a", post["image"]),
        "`threshold`": lambda: detect(post, threshold=50),
    }
    for message, call in wrong.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_data_frame_is_scored_by_its_rows_and_an_empty_cell_is_no_image(siglip_checkpoint):
    detect = load_detector(siglip_checkpoint)
    rows = [{"text": "a lovely day", "image": posts()[0].image}, {"text": "an ugly day"}]
    assert detect(pd.DataFrame(rows)) == detect(rows) and detect(rows)[1]["attributes"] == []


def test_it_takes_what_transformers_text_classification_takes(words_checkpoint):
    detect, texts = load_detector(words_checkpoint), ["a lovely day", "an ugly walk"]
    reply = detect(texts[0], context=texts[1])
    assert detect({"text": texts[0], "text_pair": texts[1]}) == reply != detect(texts[0])
    options = {"truncation": True, "threshold": None, "batch_size": np.int64(2)}
    assert detect(texts, **options) == detect(texts, threshold=np.float32(detect.config.threshold)) == detect(texts)
    rows = datasets.Dataset.from_dict({"text": texts, "id": [1, 2]})
    mapped = rows.map(lambda batch: {"answer": detect(batch)}, batched=True, new_fingerprint="scored")
    assert probabilities(mapped["answer"]) == probabilities(detect(texts))
    with pytest.raises(LimitError):
        detect("day " * 200, truncation=False)


def test_a_post_with_nothing_to_judge_gets_no_verdict():
    model, processor = words_model()
    detect = FilmSarcPipeline(model, processor=processor, device="cpu")
    empty = ["", " \u200b", "\u3164", "@ann @bob", "https://example.org/a", "<Media omitted>", "\u200eimage omitted"]
    expected = dict.fromkeys(empty, Code.EMPTY) | {"[deleted]": Code.DELETED, "[Removed]": Code.REMOVED}
    for answer, code in zip(detect(list(expected)), expected.values(), strict=True):
        assert [answer[key] for key in ("label", "score", "probability", "note_codes")] == [None, None, None, [code]]
    assert all(answer["label"] for answer in detect(["🙄", "...", "@ann no", "why was this [deleted]"]))
