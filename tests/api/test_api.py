"""`filmsarc serve`: its routes in this process, and then as a process of its own."""

import base64
import json
import os
import platform
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient
from helpers import FILMSARC, free_port, listening, posts, run

from modeling_filmsarc import images, load_detector
from modeling_filmsarc.api import http
from modeling_filmsarc.api import server as api_server
from modeling_filmsarc.api.server import build_api
from modeling_filmsarc.data.demo import HEIGHT, WIDTH
from modeling_filmsarc.errors import ArgumentError, NetworkError
from modeling_filmsarc.publishing.handler import EndpointHandler

POSTS = [{"text": post.text, "image": base64.b64encode(post.image).decode(), "writing": "open"} for post in posts()]


@pytest.fixture
def detector(words_checkpoint):
    return load_detector(words_checkpoint)


@pytest.fixture
def client(detector):
    with TestClient(build_api(detector, 64, None)) as client:
        yield client


def approx(answer):
    return answer | {key: pytest.approx(answer[key], abs=1e-5) for key in ("score", "probability")}


def metric(client, name):
    return float(next(line for line in client.get("/metrics").text.splitlines() if line.startswith(name)).split()[-1])


def test_it_answers_as_the_handler_does(client, words_checkpoint):
    endpoint = EndpointHandler(str(words_checkpoint))
    for request in ({"inputs": POSTS[0]}, {"inputs": {"text": "a\ud83d day"}, "parameters": {"threshold": 1}}):
        for route in ("/predict", "/"):
            assert client.post(route, content=json.dumps(request)).json() == approx(endpoint(request))
    request = {"inputs": [POSTS[1], {"writing": "sale", "attributes": "sun"}], "parameters": {"top_k": None}}
    assert client.post("/predict", json=request).json() == [list(map(approx, both)) for both in endpoint(request)]
    assert client.get("/health").json() == {"status": "ok"} and client.get("/docs").status_code == 200
    assert "inputs" in client.get("/openapi.json").json()["components"]["schemas"]["RequestBody"]["properties"]


def test_a_bad_post_gets_its_own_error_and_no_path_or_url_is_opened(client, web, tmp_path):
    (path := tmp_path / "a.png").write_bytes(web.files.setdefault("a.png", posts()[0].image))
    bad = [{"text": "a", "image": image} for image in (str(path), f"{web.url}/a.png", {"path": str(path)})]
    bad += [7, {"text": ["a"]}, {"text": "a", "attributes": [1]}, {"text": "a", "writing": ["a"]}]
    *errors, good = client.post("/predict", json={"inputs": [*bad, POSTS[0]]}).json()
    assert [list(one) for one in errors] == [["error"]] * len(bad) and "score" in good and not web.requests
    assert metric(client, 'filmsarc_posts_total{outcome="failed"}') == len(bad)
    requests = [{"inputs": bad[4]}, {"inputs": bad[4:5], "parameters": {"errors": "raise"}}, {"inputs": 7}]
    for body in (*map(json.dumps, requests), "{", "[" * 100_000, '{"inputs": [], "parameters": {"threshold": NaN}}'):
        assert (response := client.post("/predict", content=body)).status_code == 400 and response.json()["error"]


def test_past_a_limit_it_refuses_at_once_and_what_waits_is_batched(client, detector, monkeypatch):
    assert client.post("/predict", json={"inputs": [{"text": "a"}] * 65}).status_code == 413
    assert client.post("/predict", json={"inputs": {"text": "a", "image": "A" * 14_000_004}}).status_code == 413
    with monkeypatch.context() as patch:
        patch.setattr(api_server, "MAX_BODY_BYTES", 10)
        assert [client.post("/predict", content=body).status_code for body in (bytes(11), iter([bytes(11)]))] == [
            413
        ] * 2

    gate, answers, sizes = threading.Event(), detector.predict_posts, []
    detector.predict_posts = lambda posts: (sizes.append(len(posts)), gate.wait(), answers(posts))[2]
    with ThreadPoolExecutor(32) as pool:
        waiting = [pool.submit(client.post, "/predict", json={"inputs": [{"text": "a"}] * 2}) for _ in range(32)]
        while metric(client, "filmsarc_queued_posts") < 64:
            time.sleep(0.01)
        refusal = client.post("/predict", json={"inputs": {"text": "a"}})
        gate.set()
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert [one.result().status_code for one in waiting] == [200] * 32 and max(sizes) > 2
    assert metric(client, "filmsarc_queued_posts") == 0


def test_a_requests_work_and_its_parsed_size_are_bounded(client):
    assert client.post("/predict", json={"inputs": ["a " * 1000] * 51}).status_code == 413
    assert client.post("/explain", json={"inputs": ["a"] * 9}).status_code == 413
    assert client.post("/predict", content=b'{"inputs": [' + b"[]," * 150_000 + b"[]]}").status_code == 413


@pytest.mark.parametrize("route", ["/predict", "/explain"])
def test_a_short_request_passes_a_long_one(client, detector, route):
    begun, gate, predict = threading.Event(), threading.Event(), detector.predict_posts

    def hold_long_posts(posts, **options):
        if len(posts[0].text) > 1000:
            begun.set()
            assert gate.wait(20)
        return predict(posts, **options)

    detector.predict_posts = hold_long_posts
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(client.post, route, json={"inputs": "a day " * 300})
        assert begun.wait(20)
        assert client.post("/predict", json={"inputs": "a day"}).status_code == client.get("/health").status_code == 200
        assert not long.done()
        gate.set()
    assert long.result().status_code == 200


def test_it_explains_as_the_detector_does(client, detector):
    post = POSTS[0] | {"context": "Your train is cancelled."}
    expected = detector.explain(post | {"image": posts()[0].image})
    assert client.post("/explain", json={"inputs": post}).json() == expected and expected["effects"]["context"]
    for threshold, label in ((0, "sarcastic"), (1, "not_sarcastic")):
        given = [post, 7, ["a"], {"text": "a", "image": "/a.png"}, {"text": "a", "image": post["image"][:200]}]
        good, *bad = client.post("/explain", json={"inputs": given, "parameters": {"threshold": threshold}}).json()
        assert good["label"] == good["text_alone"]["label"] == label and [list(one) for one in bad] == [["error"]] * 4
    refusal = client.post("/explain", json={"inputs": "a", "parameters": {"top_k": 2}})
    assert refusal.status_code == 400 and "top_k" in refusal.json()["error"]


def test_concurrent_images_are_decoded_once_each_and_within_one_budget(client, detector, monkeypatch):
    monkeypatch.setattr(images, "_BUDGET", images.PixelBudget(2 * WIDTH * HEIGHT))
    decode, now, counts, detector.engine.threads = images._to_upright_rgb, [], [], 8

    def slow_decode(*given):
        now.append(1)
        time.sleep(0.02)
        counts.append(len(now))
        return decode(*given)

    monkeypatch.setattr(images, "_to_upright_rgb", slow_decode)
    detector.processor.run_ocr = lambda *_: (time.sleep(0.02), now.pop(), ("", []))[2]
    requests = [{"inputs": [{"image": post["image"]} for post in POSTS[n : n + 4]]} for n in range(0, 24, 4)]
    with ThreadPoolExecutor(6) as pool:
        assert {one.status_code for one in pool.map(lambda one: client.post("/predict", json=one), requests)} == {200}
    assert len(counts) == 24 and max(counts) == 2


@pytest.fixture
def address(detector):
    """Of a real server in this process, since the test client can neither leave nor stall."""
    server = uvicorn.Server(uvicorn.Config(build_api(detector, 64, None), log_config=None))
    with http.listen("127.0.0.1", 0) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        yield listener.getsockname()
        server.should_exit = True
        thread.join(20)
    assert not thread.is_alive()


def sent(address, body, missing=0):
    connection = socket.create_connection(address, timeout=20)
    connection.sendall(
        b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body) + missing, body)
    )
    return connection


def test_the_posts_of_a_client_that_has_left_are_not_scored(address, detector):
    begun, gate, answers, texts = threading.Event(), threading.Event(), detector.predict_posts, []
    detector.predict_posts = lambda posts: (
        texts.extend(p.text for p in posts),
        begun.set(),
        gate.wait(20),
        answers(posts),
    )[3]
    client = httpx.Client(base_url="http://{}:{}".format(*address), timeout=20)

    def wait_for(count):
        assert any(metric(client, "filmsarc_queued_posts") == count or time.sleep(0.01) for _ in range(1000))

    with sent(address, b'{"inputs": "first"}') as first:
        begun.wait(20)
        with sent(address, b'{"inputs": ["left", "left"]}'), sent(address, b'{"inputs": ', missing=9):
            wait_for(4)
        wait_for(1)
        gate.set()
        assert first.recv(99).startswith(b"HTTP/1.1 200")
    assert client.post("/predict", json={"inputs": "last"}).status_code == 200 and texts == ["first", "last"]
    assert metric(client, 'filmsarc_requests_total{status="499"}') == 2


def test_a_stalled_upload_is_given_up(address, monkeypatch):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.1)
    with sent(address, b'{"inputs": ', missing=9) as stalled:
        assert stalled.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_32_clients_get_the_serial_answers_and_sigterm_loses_none(words_checkpoint):
    port, token = free_port(), {"Authorization": "Bearer secret"}
    command = FILMSARC, "serve", words_checkpoint, "--port", port, "--threshold", 0
    with listening(port, *command, env=os.environ | {"FILMSARC_TOKEN": "secret"}) as process:
        client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            for route in ("/predict", "/explain"):
                assert client.post(route, json={"inputs": POSTS[0]}, headers=headers).status_code == 401
        assert (client.get("/metrics").status_code, client.get("/health").status_code) == (401, 200)

        def ask(post):
            return client.post("/predict", json={"inputs": post}, headers=token).json()

        serial = list(map(ask, POSTS))
        with ThreadPoolExecutor(32) as pool:
            assert list(pool.map(ask, POSTS * 3)) == list(map(approx, serial)) * 3
        assert {answer["label"] for answer in serial} == {"sarcastic"} and len({one["score"] for one in serial}) > 20

        def slow_body():
            yield b'{"inputs": '
            while "filmsarc_queued_posts 1.0" not in client.get("/metrics", headers=token).text:
                time.sleep(0.01)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(OSError):  # it has stopped listening
                while True:
                    socket.create_connection(("127.0.0.1", port)).close()
                    time.sleep(0.02)
            yield json.dumps(POSTS[0]).encode() + b"}"

        assert httpx.post(f"{client.base_url}/predict", content=slow_body(), headers=token).json() == serial[0]
        assert process.wait() == 0


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The pools are glibc's")
def test_threads_can_be_made_to_share_one_pool_of_memory():
    script = """
import ctypes, os, threading
from modeling_filmsarc.inference.hardware import share_freed_memory
share_freed_memory()
threading.Thread(target=bytearray, args=[10_000]).start()
os.dup2(1, 2)
ctypes.CDLL(None).malloc_stats()
"""
    assert run(sys.executable, "-c", script).count("Arena") == 1


def test_wrong_settings_are_refused(cli, words_checkpoint, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert cli("serve", words_checkpoint, "--port", busy.getsockname()[1]).refused(NetworkError, "--port")
    assert cli("serve", words_checkpoint, "--max_queue", 3).refused(ArgumentError, "64")
    monkeypatch.setenv("FILMSARC_TOKEN", "")
    assert cli("serve", words_checkpoint).refused(ArgumentError, "FILMSARC_TOKEN")
