"""The environment without torch, in which an export is scored and served."""

import csv
import subprocess
import sys
import tomllib

from helpers import ROOT, meme, run, write_rows

from modeling_filmsarc import load_detector

SERVE = """
import asyncio, importlib.util, json, sys, uvicorn, urllib.request
from modeling_filmsarc.commands import serve

def ask(server, sockets):
    url = "http://127.0.0.1:%s/predict" % sockets[0].getsockname()[1]
    async def both():
        serving = asyncio.create_task(server.serve(sockets))
        answer = await asyncio.to_thread(urllib.request.urlopen, url, b'{"inputs": "a day"}')
        print(json.load(answer)["probability"])
        server.should_exit = True
        await serving
    asyncio.run(both())

assert not any(map(importlib.util.find_spec, ("torch", "transformers", "datasets")))
uvicorn.Server.run = ask
serve.main([sys.argv[1], "--port", "0"])
"""


def test_its_requirements_are_among_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    light = {line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if not line.startswith("#")}
    assert light < {*project["dependencies"], *project["optional-dependencies"]["serve"]}


def test_a_fresh_one_is_small_and_scores_and_serves(real_data, words_export, words_checkpoint, tmp_path, monkeypatch):
    """It needs the package index, so it runs with the tests that need the Hub."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", light := tmp_path / "light")
    for wanted in (("-r", ROOT / "requirements-light.txt"), ("--no-deps", ROOT)):
        run(sys.executable, "-m", "pip", "--python", light, "install", "--no-compile", *wanted)
    assert sum(path.lstat().st_size for path in light.rglob("*")) < 700e6

    (tmp_path / "meme.png").write_bytes(meme())
    write_rows(tmp_path / "posts.csv", rows := [{"text": "a day", "image": ""}, {"text": "so", "image": "meme.png"}])
    expected = [f"{answer['probability']:.6f}" for answer in load_detector(words_export)(rows)]
    run(light / "bin/filmsarc", "predict", words_export, "posts.csv", "--output", "scored.parquet")
    output = run(light / "bin/filmsarc", "predict", words_export, "posts.csv")
    assert [f"{float(row['probability']):.6f}" for row in csv.DictReader(output.splitlines())] == expected
    assert f"{float(run(light / 'bin/python', '-c', SERVE, words_export)):.6f}" == expected[0]

    refused = subprocess.run([light / "bin/filmsarc", "predict", words_checkpoint, "posts.csv"], capture_output=True)
    assert refused.returncode == 2 and b"pip install ." in refused.stderr and b"Traceback" not in refused.stderr
