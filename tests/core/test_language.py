import json
import shutil

import pytest
from fastapi.testclient import TestClient
from helpers import edit_json, posts, probabilities, write_rows

from modeling_filmsarc import language, load_detector
from modeling_filmsarc.api.server import build_api
from modeling_filmsarc.errors import Code
from modeling_filmsarc.inference.checkpoint import PARTS_FILE, SHIPPED_FOLDER
from modeling_filmsarc.language import find_languages, is_foreign

SPANISH = [
    "Qué bien, otra vez lunes y el tren lleva una hora de retraso",
    "Me encanta cuando llueve justo el día que lavo el coche",
    "Muchas gracias por dejarme esperando toda la mañana",
    "Hoy hace mucho frío y no quiero salir de la cama",
    "Nadie podía haber imaginado que esto iba a salir mal",
]
OTHERS = ["Na toll, schon wieder Regen", "شكرا جزيلا على التأخير", "太好了，又下雨了", "Ну спасибо", "बहुत बढ़िया"]
ENGLISH = [
    "Lovely.",
    "ugly",
    "@jürgen_müller #schönerTag https://beispiel.de/größe",
    "🙂 10/10",
    "Beyoncé at the café again",
    "",
]


def test_only_a_post_that_is_clearly_in_another_language_is_foreign():
    assert all(is_foreign(text, ["en"]) for text in (*SPANISH, *OTHERS))
    assert not any(is_foreign(text, ["en"]) for text in ENGLISH)
    assert not any(is_foreign(text, known) for text in SPANISH for known in ([], ["en", "es"]))
    assert is_foreign("What a wonderful day to miss the train", ["es"])


def test_plain_english_does_not_load_the_identifier(monkeypatch):
    monkeypatch.setattr(language, "_load_identifier", lambda: pytest.fail("it was loaded"))
    assert not is_foreign("Oh great, another Monday 🙄 @ann", ["en"])


def test_a_language_counts_once_it_is_common_in_the_training_posts():
    english = [post.text for post in posts(200)]
    assert find_languages([*english, *OTHERS, SPANISH[0]]) == ["en"] and find_languages(["", "ok"] * 50) == []
    assert find_languages(english + SPANISH * 4) == ["en", "es"] and find_languages(SPANISH * 4 + ["ok"] * 20) == ["es"]


def test_a_run_and_the_shipped_models_record_their_languages(words_checkpoint):
    assert json.loads((words_checkpoint / "processor_config.json").read_text())["languages"] == ["en"]
    assert all(
        "en" in json.loads(path.read_text())["processor"]["languages"]
        for path in SHIPPED_FOLDER.glob(f"*/{PARTS_FILE}")
    )


def test_a_named_model_gives_no_verdict_in_a_language_that_it_has_not_learnt(cli, words_checkpoint, tmp_path):
    texts = ["what a lovely day", SPANISH[0]]
    english, spanish, meme = load_detector(words_checkpoint)([*texts, {"text": "lol", "writing": OTHERS[0]}])
    assert english["label"] and not english["notes"]
    for answer in (spanish, meme):
        assert (answer["label"], answer["probability"], answer["note_codes"]) == (None, None, [Code.OTHER_LANGUAGE])
    table, scored = write_rows(tmp_path / "posts.csv", [{"text": text} for text in texts]), tmp_path / "scored.csv"
    assert cli("predict", words_checkpoint, table, "--output", scored).status == 0
    found = json.loads(cli("report", scored, "--json").out)
    assert (found["posts"], found["left_out"]["other_language"]) == (1, 1)

    edit_json(shutil.copytree(words_checkpoint, tmp_path / "any") / "processor_config.json", languages=[])
    assert load_detector(tmp_path / "any")(SPANISH[0])["label"]


def test_without_a_named_model_a_foreign_post_goes_to_multilingual(cli, words_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where small models stand for the shipped ones
    for name in ("starter", "multilingual"):
        shutil.copytree(words_checkpoint, name)
    edit_json(tmp_path / "multilingual/processor_config.json", languages=["en", "es"])
    edit_json(tmp_path / "multilingual/config.json", logit_shift=2.0)
    detect, texts = load_detector(), ["what a lovely day", SPANISH[0]]
    assert detect(texts[0])["model"] == "starter" and "multilingual" not in vars(detect)

    expected = [load_detector(name)(text) for name, text in zip(("starter", "multilingual"), texts, strict=True)]
    with TestClient(build_api(load_detector(), 64, None)) as client:
        served = client.post("/predict", json={"inputs": texts}).json()
    table = cli("predict", write_rows(tmp_path / "posts.csv", [{"text": text} for text in texts])).rows
    for answers in (detect(texts), served, table, [*map(detect.explain, texts)]):
        assert [answer["model"] for answer in answers] == ["starter", "multilingual"]
        assert probabilities(answers) == pytest.approx(probabilities(expected), abs=1e-5)
    assert load_detector("starter")(SPANISH[0])["label"] is None
