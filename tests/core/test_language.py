import json
import shutil
import sys

import pytest
from helpers import posts, write_rows

from modeling_filmsarc import language, load_detector
from modeling_filmsarc.inference.shipped import FOLDER, PARTS
from modeling_filmsarc.language import is_foreign, languages_of
from modeling_filmsarc.post import OTHER_LANGUAGE, TRY_MULTILINGUAL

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
    monkeypatch.setattr(language, "_identifier", lambda: pytest.fail("it was loaded"))
    assert not is_foreign("Oh great, another Monday 🙄 @ann", ["en"])


def test_without_the_identifier_there_is_no_note(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "py3langid.langid", None)
    monkeypatch.setattr(language, "_identifier", language._identifier.__wrapped__)
    assert not is_foreign(SPANISH[0], ["en"]) and "pip install py3langid" in caplog.text


def test_a_language_counts_once_it_is_common_in_the_training_posts():
    english = [post.text for post in posts(200)]
    assert languages_of([*english, *OTHERS, SPANISH[0]]) == ["en"] and languages_of(["", "ok"] * 50) == []
    assert languages_of(english + SPANISH * 4) == ["en", "es"] and languages_of(SPANISH * 4 + ["ok"] * 20) == ["es"]


def test_a_run_and_the_shipped_models_record_their_languages(words_checkpoint):
    assert json.loads((words_checkpoint / "processor_config.json").read_text())["languages"] == ["en"]
    assert all("en" in json.loads(path.read_text())["processor"]["languages"] for path in FOLDER.glob(f"*/{PARTS}"))


def test_the_note_reaches_python_and_the_table_and_the_report_leaves_the_post_out(cli, words_checkpoint, tmp_path):
    texts = ["what a lovely day", SPANISH[0]]
    assert [answer["notes"] for answer in load_detector(words_checkpoint)(texts)] == [
        [],
        [OTHER_LANGUAGE, TRY_MULTILINGUAL],
    ]
    table, scored = write_rows(tmp_path / "posts.csv", [{"text": text} for text in texts]), tmp_path / "scored.csv"
    assert "1 of 2 posts seem to be in a language" in cli("predict", words_checkpoint, table, "--output", scored).err
    found = json.loads(cli("report", scored, "--json").out)
    assert (found["posts"], found["left_out"]["other_language"]) == (1, 1)

    path = shutil.copytree(words_checkpoint, tmp_path / "older") / "processor_config.json"
    path.write_text(json.dumps({key: one for key, one in json.loads(path.read_text()).items() if key != "languages"}))
    assert load_detector(path.parent)(SPANISH[0])["notes"] == []
