import base64
import json

import pytest
from helpers import plain_image, posts

from modeling_filmsarc.data.demo import HEIGHT, WIDTH
from modeling_filmsarc.publishing import handler
from modeling_filmsarc.publishing.handler import EndpointHandler


def encoded(content):
    return base64.b64encode(content).decode()


POST = {"text": "a lovely day", "image": encoded(posts()[0].image)}


@pytest.fixture(scope="module")
def endpoint(checkpoint):
    return EndpointHandler(str(checkpoint))


def test_it_answers_as_the_pipeline_does(endpoint, detect):
    post = {**POST, "image": posts()[0].image}
    expected = detect(post)
    wrapped = base64.encodebytes(posts()[0].image).decode()
    for image in (POST["image"], wrapped, f"data:image/png;base64,{POST['image']}"):
        assert json.loads(json.dumps(endpoint({"inputs": {**POST, "image": image}}))) == expected
    assert endpoint({"inputs": [POST], "parameters": None}) == [expected]
    assert endpoint({"inputs": []}) == []
    assert endpoint({"inputs": POST, "parameters": {"top_k": None}}) == detect(post, top_k=None)
    answers = endpoint({"inputs": [{**POST, "attributes": ["fire"]}] + [POST] * (handler.MAX_POSTS - 1)})
    assert answers[0]["attributes"] == ["fire"] and answers[-1]["score"] == pytest.approx(expected["score"], abs=1e-5)


def test_on_request_a_bad_post_gets_its_own_error(endpoint):
    given = [{**POST, "image": "?"}, POST, {**POST, "text": ["a"]}]
    bad, good, listed = endpoint({"inputs": given, "parameters": {"errors": "return", "threshold": 0}})
    assert "base64" in bad["error"] and good["label"] == "sarcastic" and "text" in listed["error"]


def test_a_model_without_images(text_checkpoint):
    endpoint = EndpointHandler(str(text_checkpoint))
    assert endpoint({"inputs": {"text": "a", "attributes": "sun"}})["attributes"] == ["sun"]
    with pytest.raises(ValueError, match="needs attributes"):
        endpoint({"inputs": {"text": "a"}})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (None, "inputs"),
        ({}, "inputs"),
        ({"inputs": 7}, "`text`"),
        ({"inputs": [POST, 7]}, "Post 1: A post is a text"),
        ({"inputs": {**POST, "text": ["a"]}}, "text must be a string"),
        ({"inputs": {**POST, "text": "a" * 100_001}}, "100,000"),
        ({"inputs": {"text": "a"}}, "blank image"),
        ({"inputs": {"text": "a", "image_url": "a"}}, "must be called `image`"),
        ({"inputs": {**POST, "image": "été"}}, "base64"),
        ({"inputs": {**POST, "image": encoded(b"not an image")}}, "base64"),
        ({"inputs": {**POST, "image": encoded(plain_image(kind="EPS"))}}, "base64"),
        ({"inputs": {**POST, "image": encoded(posts()[0].image[:200])}}, "broken image"),
        ({"inputs": {**POST, "image": "A" * (handler.MAX_IMAGE_CHARACTERS + 4)}}, "too large"),
        ({"inputs": {**POST, "attributes": {"a": 1}}}, "attributes"),
        ({"inputs": {**POST, "attributes": [1]}}, "attributes"),
        ({"inputs": [POST] * (handler.MAX_POSTS + 1)}, "may hold 64 posts"),
        ({"inputs": POST, "parameters": {"num_workers": 99}}, "num_workers"),
        ({"inputs": POST, "parameters": []}, "parameters"),
        ({"inputs": POST, "parameters": {"top_k": "all"}}, "top_k"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_says_why(endpoint, request_, message):
    with pytest.raises(ValueError, match=message):
        endpoint(request_)


@pytest.mark.parametrize(
    ("limit", "value"), [("characters of base64", len(POST["image"])), ("pixels", WIDTH * HEIGHT), ("screens", 1)]
)
def test_the_limits_on_a_whole_request(endpoint, monkeypatch, limit, value):
    monkeypatch.setitem(handler.REQUEST_LIMITS, limit, value)
    assert len(endpoint({"inputs": [POST]})) == 1
    with pytest.raises(handler.TooLargeError, match=limit):
        endpoint({"inputs": [POST, POST]})


def test_a_request_cannot_name_a_file_or_a_url(endpoint, web, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(web.files.setdefault("a.png", posts()[0].image))
    url = f"{web.url}/a.png"
    for image in (str(path), path.as_uri(), url, {"path": str(path)}, [url], encoded(url.encode()), f"data:,{url}"):
        with pytest.raises(ValueError, match="base64"):
            endpoint({"inputs": {"text": "a", "image": image}})
    assert not web.requests
