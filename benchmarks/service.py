"""The throughput, latency and memory of `filmsarc serve`: `python benchmarks/service.py [CHECKPOINT]`. For Linux.

Each request holds one text of recipes/contrasts.csv, and no two in flight are the same. The clients share the machine.
With `--large_photos`, each client sends one JPEG of 48 megapixels instead, for the server's peak memory.
"""

import asyncio
import base64
import csv
import io
import json
import resource
import socket
import subprocess
import time
from contextlib import suppress
from typing import Any

import numpy as np
import psutil
from PIL import Image
from timing import ROOT, count, filmsarc, flag_parser, report

CLIENTS = 32


async def ask(port: int, bodies: list[bytes], clients: int) -> tuple[list[Any], dict[str, float]]:
    """Plain sockets, since a client library would take as much of the cores as the model does."""
    answers, seconds, todo = dict[int, Any](), list[float](), enumerate(bodies)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number, body in todo:
            sent = time.perf_counter()
            writer.write(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            answers[number] = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            seconds.append(time.perf_counter() - sent)
        writer.close()

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    middle, tail = np.percentile(seconds, [50, 99]) * 1000
    rates = {"per_second": len(bodies) / (time.perf_counter() - start), "median_ms": middle, "p99_ms": tail}
    rounded = {name: round(float(one), 1) for name, one in rates.items()}
    return [answers[number] for number in range(len(bodies))], rounded


def large_photos() -> list[bytes]:
    """Each ends in a byte of its own, since a repeated image is read once."""
    Image.open(ROOT / "docs/rain.jpg").resize((8000, 6000)).save(file := io.BytesIO(), "JPEG")
    photos = (base64.b64encode(file.getvalue() + bytes([number])).decode() for number in range(CLIENTS))
    return [json.dumps({"inputs": {"text": "Lovely weather", "image": photo}}).encode() for photo in photos]


def main() -> None:
    parser = flag_parser(__doc__)
    parser.add_argument("checkpoint", nargs="?", default="starter")
    parser.add_argument("--requests", type=count, default=10_000)
    parser.add_argument("--large_photos", action="store_true")
    flags = parser.parse_args()
    with (ROOT / "recipes/contrasts.csv").open(encoding="utf-8") as file:
        posts = list({row["text"]: row["attributes"] for row in csv.DictReader(file)}.items())
    bodies = [json.dumps({"inputs": {"text": text, "attributes": words}}).encode() for text, words in posts]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(filmsarc("serve", flags.checkpoint, "--port", port)) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    asyncio.run(ask(port, bodies[:CLIENTS], 1))
                    break
                time.sleep(0.5)
            if flags.large_photos:
                answers, _ = asyncio.run(ask(port, large_photos(), CLIENTS))
                server.terminate()
                server.wait()
                peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 // 1_000_000
                return report({"scored": sum("score" in one for one in answers), "peak_megabytes": peak}, flags.json)
            serial, one = asyncio.run(ask(port, bodies, 1))
            rows, rounds, megabytes, gap = np.arange(flags.requests) % len(bodies), [], [], 0.0
            for some in np.array_split(rows, 5):
                answers, rates = asyncio.run(ask(port, [bodies[row] for row in some], CLIENTS))
                gap = max(gap, *(abs(a["score"] - serial[row]["score"]) for a, row in zip(answers, some, strict=True)))
                rounds.append(rates)
                megabytes.append(psutil.Process(server.pid).memory_info().rss // 1_000_000)
        finally:
            server.terminate()
    many = {name: float(np.median([rates[name] for rates in rounds])) for name in one}
    report({"1 client": one, f"{CLIENTS} clients": many, "largest_gap": gap, "megabytes": megabytes}, flags.json)


if __name__ == "__main__":
    main()
