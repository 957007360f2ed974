"""The throughput, latency and memory of `filmsarc serve`: `python benchmarks/service.py [CHECKPOINT]`. For Linux.

Each request holds one text of recipes/contrasts.csv, and no two in flight are the same. The clients share the machine.
"""

import asyncio
import base64
import csv
import json
import resource
import socket
import subprocess
import time
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

import numpy as np
from PIL import Image
from timing import FILMSARC, ROOT, flag_parser, report

from modeling_filmsarc.api.server import MAX_EXPLAINED_POSTS
from modeling_filmsarc.commands.flags import positive_int
from modeling_filmsarc.publishing.handler import MAX_POSTS, REQUEST_LIMITS
from modeling_filmsarc.tables.images import encode_image

CLIENTS = 32
PROBE_SECONDS = 10  # behind each heavy request


async def call(port: int, route: str, body: bytes = b"") -> tuple[Any, float]:
    """Return the answer and its seconds. A client library would take as much of the cores as the model does."""
    start = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        head = f"{'POST' if body else 'GET'} {route} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        response_head, _, content = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    if b" 200 " not in response_head[:20]:
        raise SystemExit(f"{route} refused a request: {content[:200]!r}")
    return json.loads(content), time.perf_counter() - start


async def send_all(port: int, bodies: list[bytes], clients: int) -> tuple[list[float], dict[str, float]]:
    """Return each request's probability, and the rate and latencies."""
    free_clients = asyncio.Semaphore(clients)

    async def send(body: bytes) -> tuple[Any, float]:
        async with free_clients:
            return await call(port, "/predict", body)

    start = time.perf_counter()
    answers, seconds = zip(*await asyncio.gather(*map(send, bodies)), strict=True)
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    figures = {"per_second": len(bodies) / (time.perf_counter() - start), "median_ms": median, "p99_ms": tail}
    rounded = {name: round(float(value), 1) for name, value in figures.items()}
    return [answer["probability"] or 0 for answer in answers], rounded


async def probe_behind(port: int, route: str, heavy_body: bytes, short_bodies: list[bytes]) -> dict[str, float]:
    """Return the longest waits of `/health` and of a short post while a heavy request runs."""
    heavy = asyncio.create_task(call(port, route, heavy_body))
    deadline = time.perf_counter() + PROBE_SECONDS
    health_waits, post_waits = [], []
    for body in cycle(short_bodies):
        await asyncio.sleep(0.1)
        health_waits.append((await call(port, "/health"))[1])
        post_waits.append((await call(port, "/predict", body))[1])
        if heavy.done() or time.perf_counter() > deadline:
            break
    _, heavy_seconds = await heavy
    waits = {"own_seconds": heavy_seconds, "health_seconds": max(health_waits), "short_post_seconds": max(post_waits)}
    return {name: round(seconds, 2) for name, seconds in waits.items()}


def to_body(inputs: Any) -> bytes:
    return json.dumps({"inputs": inputs}).encode()


def distinct_images(name: str, size: tuple[int, int], count: int) -> list[dict[str, str]]:
    """Each file ends in a byte of its own, since a repeated image is read only once."""
    content = encode_image(Image.open(ROOT / "docs" / name).convert("RGB").resize(size), "JPEG")
    return [{"image": base64.b64encode(content + bytes([number])).decode()} for number in range(count)]


def heavy_requests(texts: list[str]) -> dict[str, tuple[str, bytes]]:
    """Return the route and the body of requests that are at the limits."""
    limit = REQUEST_LIMITS["characters of text"]
    words = " ".join(texts).split()
    prose = " ".join(np.random.default_rng(0).choice(words, limit))

    def split_prose(count: int) -> list[str]:
        length = limit // count
        return [prose[number * length :][:length] for number in range(count)]

    return {
        "one long post": ("/predict", to_body(split_prose(1))),
        f"{MAX_POSTS} long posts": ("/predict", to_body(split_prose(MAX_POSTS))),
        f"{MAX_POSTS} images": ("/predict", to_body(distinct_images("meme.png", (2000, 1500), MAX_POSTS))),
        "long explanations": ("/explain", to_body(split_prose(MAX_EXPLAINED_POSTS))),
    }


async def measure(port: int, test: str, request_count: int) -> dict[str, Any]:
    with (ROOT / "recipes/contrasts.csv").open(encoding="utf-8") as file:
        attributes_by_text = {row["text"]: row["attributes"] for row in csv.DictReader(file)}
    bodies = [to_body({"text": text, "attributes": words}) for text, words in attributes_by_text.items()]
    await send_all(port, bodies[:CLIENTS], 1)  # as a warm-up

    if test == "heavy":
        requests = heavy_requests(list(attributes_by_text))
        return {name: await probe_behind(port, *request, bodies) for name, request in requests.items()}
    if test == "large_photos":
        photos = [to_body(post) for post in distinct_images("rain.jpg", (8000, 6000), CLIENTS)]
        return {f"{CLIENTS} clients": (await send_all(port, photos, CLIENTS))[1]}
    serial, alone = await send_all(port, bodies, 1)
    concurrent, together = await send_all(port, list(islice(cycle(bodies), request_count)), CLIENTS)
    largest_gap = max(abs(ours - theirs) for ours, theirs in zip(concurrent, cycle(serial)))
    return {"1 client": alone, f"{CLIENTS} clients": together, "largest_gap": largest_gap}


def main() -> None:
    parser = flag_parser(__doc__)
    parser.add_argument("checkpoint", nargs="?", default="starter")
    parser.add_argument("--requests", type=positive_int, default=1000)
    test_help = "heavy: the waits behind requests at the limits. large_photos: each client sends 48 megapixels."
    parser.add_argument("--test", choices=("load", "heavy", "large_photos"), default="load", help=test_help)
    flags = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with subprocess.Popen([FILMSARC, "serve", flags.checkpoint, "--port", str(port)]) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    asyncio.run(call(port, "/health"))
                    break
                time.sleep(0.5)
            results = asyncio.run(measure(port, flags.test, flags.requests))
        finally:
            server.terminate()
    peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000
    report(results | {"peak_megabytes": peak_megabytes}, flags.json)


if __name__ == "__main__":
    main()
