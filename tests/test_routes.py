"""The same posts, good and bad, get the same answers whichever way they come in."""

import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import edit_json, posts, probabilities, without_package
from transformers import AutoModel

from modeling_filmsarc import FilmSarcProcessor, load_detector
from modeling_filmsarc.api.server import build_api
from modeling_filmsarc.app.server import AppJob
from modeling_filmsarc.encoding import CONTEXT_NOT_READ
from modeling_filmsarc.errors import Code, InputError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.post import FIELDS, Post

IMAGE = posts()[0].image
SENTENCES = ["The walk in town was awful, as usual.", "I must say that my weekend looks lovely!", "What a view today."]
LONG = " ".join(SENTENCES[number * number % 7 % 3] for number in range(30))
# Each post, with the codes of its notes.
TEXTS = {
    "a text": ({"text": "what a lovely day"}, []),
    "a text to clean": ({"text": "@ann 𝐥𝐨𝐯𝐞𝐥𝐲 &amp; wet 🙄 /s https://example.org/a"}, []),
    "a reply": ({"text": "wonderful", "context": "the walk was awful"}, []),
    "a quotation": ({"text": "> the walk was awful\n\nwonderful"}, []),
    "a long post": ({"text": LONG}, []),
    "a long reply": ({"text": LONG, "context": "the walk was awful"}, []),
    "a long context": ({"text": "a", "context": "day " * 60}, [Code.CONTEXT_TRUNCATED]),
}
GOOD = TEXTS | {
    "an image": ({"text": "lovely", "image": IMAGE, "writing": "open"}, []),
    "a long post with an image": ({"text": LONG, "image": IMAGE, "writing": "so closed " * 40}, []),
    "its words": ({"text": "lovely", "attributes": "wet road, storm"}, []),
    "a meme": ({"text": "", "writing": "such a lovely day"}, []),
    "half an emoji": ({"text": "a\ud83d day"}, []),
}
NO_VERDICT = {
    "empty": ({"text": ""}, [Code.EMPTY]),
    "missing": ({"text": None, "context": "a day"}, [Code.EMPTY]),
    "a mention and a link": ({"text": "@ann https://example.org/a"}, [Code.EMPTY]),
    "deleted": ({"text": "[deleted]"}, [Code.DELETED]),
}
BAD = [
    {"text": ["a"]},
    {"text": "a", "attributes": [1]},
    {"text": "a", "writing": ["a"]},
    {"text": "a", "context": {"id": 7}},
    {"text": "a", "image": b"no image"},
]
# A table names its columns by flags, so these reach only the routes that take keys.
MISNAMED = [{"caption": "a", "image": IMAGE}, {"Text": "a", "writing": "b"}, {"text": "a", "photo": "b"}, {"id": 7}]
WITHOUT_PACKAGE = """
import base64, runpy
from transformers import AutoModel, AutoModelForSequenceClassification, AutoProcessor, AutoTokenizer, pipeline
folder, body, text_count = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
posts = [post | {"image": base64.b64decode(post["image"])} if "image" in post else post for post in body["inputs"]]
load = lambda kind: kind.from_pretrained(folder, trust_remote_code=True)
column = lambda name: [post.get(name) for post in posts]
to_answers = lambda output: [{"probability": value} for value in output.logits.softmax(1)[:, 1].tolist()]

processor, tokenizer = load(AutoProcessor), load(AutoTokenizer)
inputs = processor(*map(column, ("text", "image", "attributes")), writing=column("writing"), context=column("context"))
texts, contexts = column("text")[:text_count], [context or "" for context in column("context")[:text_count]]
tokens = tokenizer(texts, contexts, padding=True, truncation=True, return_tensors="pt")
tasks = ("sarcasm-detection", "text-classification")
routes = {task: pipeline(task, model=folder, trust_remote_code=True)(posts) for task in tasks}
routes["the handler"] = runpy.run_path(folder + "/handler.py")["EndpointHandler"](folder)(body)
routes["AutoModel"] = to_answers(load(AutoModel)(**inputs))
routes["AutoTokenizer"] = to_answers(load(AutoModelForSequenceClassification)(**tokens))
print(json.dumps(routes))
"""


def with_images(given, encode):
    return [post | {"image": encode(post["image"])} if "image" in post else post for post in given]


def body_of(given):
    inputs = with_images(given, lambda content: base64.b64encode(content).decode())
    return {"inputs": inputs, "parameters": {"errors": "return"}}


def served(checkpoint, body):
    with TestClient(build_api(load_detector(checkpoint), 64, None)) as client:
        return client.post("/predict", content=json.dumps(body)).json()


def scored_table(cli, checkpoint, given, folder):
    def saved(content):
        (path := folder / f"{len(content)}.png").write_bytes(content)
        return str(path)

    rows = [{"id": number, **post} for number, post in enumerate(with_images(given, saved))]
    (folder / "posts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    answers = []
    for row in cli("predict", checkpoint, folder / "posts.jsonl").rows:
        probability = float(row["probability"]) if row["probability"] else None
        answer = {
            "label": row["prediction"] or None,
            "probability": probability,
            "note_codes": row["note_codes"].split(),
        }
        answers.append({"error": row["error"]} if row["error"] and Code.DELETED not in row["note_codes"] else answer)
    return answers


def explained(checkpoint, given):
    job = AppJob(Checkpoint(checkpoint), "cpu")
    for post in given:
        try:
            yield job.explain(Post.from_input(post))
        except InputError as error:
            yield {"error": str(error)}


def assert_same_answers(routes, expected):
    for route, answers in routes.items():
        assert len(answers) >= len(TEXTS), route
        for case, (answer, reference) in enumerate(zip(answers, expected, strict=False)):
            assert ("error" in answer) == ("error" in reference), (route, case)
            for key in answer.keys() & {"label", "probability", "attributes"}:
                assert answer[key] == pytest.approx(reference[key], abs=1e-4), (route, case, key)
            if "note_codes" in answer:  # only an explanation notes its passage
                assert set(answer["note_codes"]) - {Code.IN_PASSAGES} == set(reference["note_codes"]), (route, case)


def routes_with_package(cli, checkpoint, folder):
    """Return the answers of `load_detector`, and those of the package's other routes."""
    given = [*(post for post, _ in (GOOD | NO_VERDICT).values()), *BAD, *MISNAMED]
    return load_detector(checkpoint)(given, errors="return"), {
        "the HTTP API": served(checkpoint, body_of(given)),
        "the web app": list(explained(checkpoint, given)),
        "the command": scored_table(cli, checkpoint, given[: -len(MISNAMED)], folder),
    }


@pytest.mark.parametrize("name", ["words_checkpoint", "grown_checkpoint"])
def test_every_route_gives_one_verdict(name, cli, request, unchecked, tmp_path):
    checkpoint = shutil.copytree(request.getfixturevalue(name), tmp_path / "run")
    edit_json(checkpoint / "processor_config.json", passage_tokens=32)
    edit_json(checkpoint / "config.json", logit_shift=-1.0)
    good = [post for post, _ in GOOD.values()]
    scores = sorted(probabilities(load_detector(checkpoint)(good)))
    gap = np.diff(scores[2:-2]).argmax() + 2
    edit_json(checkpoint / "config.json", threshold=(scores[gap] + scores[gap + 1]) / 2)
    assert cli("push", checkpoint, "me/model", "--dry_run", tmp_path / "staged").status == 0

    expected, routes = routes_with_package(cli, checkpoint, tmp_path)
    routes |= without_package(WITHOUT_PACKAGE, tmp_path / "staged", json.dumps(body_of(good)), len(TEXTS))
    assert len(routes) == 8
    assert_same_answers(routes, expected)

    cases = (GOOD | NO_VERDICT).values()
    assert [answer["note_codes"] for answer in expected[: len(cases)]] == [notes for _, notes in cases]
    assert {answer["label"] for answer in expected[len(GOOD) : len(cases)]} == {None}
    assert all("error" in answer for answer in expected[len(cases) :])
    verdicts = [answer["label"] == "sarcastic" for answer in expected[: len(GOOD)]]
    assert 2 < sum(verdicts) < len(GOOD) - 2
    assert verdicts != [score >= 0.5 for score in probabilities(expected[: len(GOOD)])]


def test_every_route_of_an_export_gives_one_verdict(cli, words_export, tmp_path):
    expected, routes = routes_with_package(cli, words_export, tmp_path)
    assert_same_answers(routes, expected)


def test_a_detector_saves_an_ordinary_checkpoint(words_checkpoint, tmp_path):
    detect = load_detector(words_checkpoint)
    detect.save_pretrained(tmp_path)
    model, processor = (
        AutoModel.from_pretrained(tmp_path, trust_remote_code=True),
        FilmSarcProcessor.from_pretrained(tmp_path),
    )
    assert model(**processor("a day")).logits.softmax(1)[0, 1].item() == pytest.approx(detect("a day")["probability"])


def test_a_plain_string_is_a_post_and_a_series_gives_a_column(words_checkpoint):
    detect, table = load_detector(words_checkpoint), pd.DataFrame({"text": ["a day", None]}, index=[7, 3])
    table["answer"] = detect(table.text)
    assert table.answer[7] == detect("a day") and table.answer[3]["note_codes"] == [Code.EMPTY]
    for inputs in ("a day", ["a day"]):
        assert str(detect("a day")["probability"])[:7] in json.dumps(served(words_checkpoint, {"inputs": inputs}))


def test_a_model_that_reads_no_contexts_says_so_once_and_keeps_its_scores(cli, text_checkpoint, tmp_path):
    detect, post = load_detector(text_checkpoint), {"text": "a day", "attributes": "sun"}
    answers = detect([post | {"context": "an awful walk"}] * 3)
    assert probabilities(answers) == pytest.approx(probabilities([detect(post)] * 3), abs=1e-6)
    assert answers[0]["note_codes"] == [Code.CONTEXT_NOT_READ]
    pd.DataFrame([post | {"Context": "an awful walk"}] * 3).to_csv(tmp_path / "posts.csv")
    result = cli("predict", text_checkpoint, tmp_path / "posts.csv")
    assert (result.out + result.err).count(CONTEXT_NOT_READ.text) == 1
    assert float(result.rows[0]["probability"]) == pytest.approx(answers[0]["probability"], abs=1e-5)


def test_the_digest_follows_every_field(tmp_path):
    (path := tmp_path / "a.png").write_bytes(IMAGE)
    changed = [Post.from_fields({"text": "a", name: str(path) if name == "image" else "b"}) for name in FIELDS]
    assert len({post.digest() for post in (Post("a"), *changed)}) == len(FIELDS) + 1
    assert Post("a", IMAGE).digest() == Post("a", str(path), id="7").digest()
