"""Jobs that are stopped, that run on Ray, or that send a detector to another process."""

import gzip
import json
import os
import pickle
import shutil
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

import openpyxl
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from forks import output_of
from helpers import FILMSARC, posts, read_rows, write_rows
from ray import cloudpickle

from modeling_filmsarc import load_detector
from modeling_filmsarc.errors import ArgumentError, OutputError, TableError
from modeling_filmsarc.inference import ray
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.predict import PredictJob


@pytest.fixture
def job(cli, table, words_checkpoint, monkeypatch):
    """Runs `predict` on 40 posts in chunks of 8, and stops it after some. Returns its result and the posts scored."""
    rows = [{**row, "writing": "open"} for row in read_rows(table)]
    rows[2]["image"] = "gone.png"
    write_rows(table, rows)
    score = PredictJob.score

    def predict(output, stop_after=None, model=words_checkpoint):
        scored = []

        def counted(self, posts):
            if len(scored) == stop_after:
                raise KeyboardInterrupt
            scored.extend(posts)
            return score(self, posts)

        monkeypatch.setattr(PredictJob, "score", counted)
        return cli("predict", model, table, "--batch_size", 1, "--output", table.with_name(output)), len(scored)

    return predict


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_stopped_job_goes_on_and_ends_with_the_unbroken_file(job, suffix, tmp_path):
    unbroken, _ = job(f"unbroken{suffix}")
    assert [job(f"out{suffix}", 16)[0].status for _ in range(2)] == [130] * 2
    assert not (tmp_path / f"out{suffix}").exists()
    result, scored = job(f"out{suffix}")
    assert (result.status, scored) == (1, 8) and "Kept 4 parts" in result.err and not list(tmp_path.glob(".*"))
    assert (tmp_path / f"out{suffix}").read_bytes() == (tmp_path / f"unbroken{suffix}").read_bytes()
    assert result.err.splitlines()[-1] == unbroken.err.splitlines()[-1]


def test_a_changed_text_image_or_checkpoint_is_noticed(job, table, words_checkpoint, tmp_path):
    model = shutil.copytree(words_checkpoint, tmp_path / "model")
    job("out.csv", 32, model)
    rows = read_rows(table)
    write_rows(table, [{**rows[0], "text": "another"}, *rows[1:]])
    (tmp_path / "images/9.png").write_bytes(posts(99)[98].image)
    result, scored = job("out.csv", None, model)
    assert scored == 24 and "Kept 2 parts of an earlier run, and scored 2 again" in result.err

    job("out.csv", 32, model)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"temperature": 3.0}))
    assert job("out.csv", None, model)[1] == 40


def test_two_commands_cannot_write_one_file(job, cli, words_checkpoint, tmp_path):
    job("out.csv", 8)
    with FileLock(next(tmp_path.glob(".partial-*")) / "lock"):
        assert job("out.csv")[0].refused(OutputError, "out.csv")
        assert cli("predict", words_checkpoint, "--text", "a", "--output", tmp_path / "out.csv").refused(OutputError)


def test_parquet_and_xlsx_record_their_model(job, words_checkpoint, tmp_path):
    job("out.parquet"), job("out.xlsx")
    record = json.loads(pq.read_schema(tmp_path / "out.parquet").metadata[b"filmsarc"])
    assert record == json.loads(openpyxl.load_workbook(tmp_path / "out.xlsx").properties.description)
    assert (record["model"], record["fingerprint"]) == (str(words_checkpoint), Checkpoint(words_checkpoint).fingerprint)


def test_on_ray_a_killed_worker_loses_no_row_and_a_repeated_command_keeps_its_parts(
    cli, words_export, tmp_path, monkeypatch
):
    write_rows(tmp_path / "a.csv", [{"id": n, "text": f"{posts()[n % 40].text} {n}"} for n in range(1500)])
    tweets = ({"id": str(n), "text": "lovely &amp; wet", "author_id": "1", "lang": "en"} for n in range(1500, 1600))
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, tweets)))
    inputs, folder = [words_export, tmp_path / "a.csv", tmp_path / "b.jsonl"], tmp_path / "parts"
    command = [FILMSARC, "predict", *inputs, "--batch_size", "1", "--ray", "local", "--workers", "2"]
    assert cli("predict", *inputs, "--output", tmp_path / "plain.parquet").status == 0

    with subprocess.Popen([*command, "--output", folder]) as driver:
        while not list(folder.glob("part-*")):
            assert driver.poll() is None
            time.sleep(0.005)
        family = psutil.Process(driver.pid).children(recursive=True)
        next(one for one in family if "(_Worker)" in " ".join(one.cmdline())).kill()
        assert not (folder / "_SUCCESS").exists()
    assert driver.returncode == 0 and pd.read_parquet(folder).equals(pd.read_parquet(tmp_path / "plain.parquet"))

    written = (folder / "part-00000-000000.parquet").stat().st_mtime_ns
    write_rows(tmp_path / "a.csv", read_rows(tmp_path / "a.csv")[:100])

    def without_a_cluster(job, rows, folder, _):
        worker = ray._Worker(job, Path.cwd(), folder, job.output_schema(rows.schema))
        for index in range(len(rows.readers)):
            file = {"index": index, "reader": cloudpickle.dumps(rows.row_reader(index))}
            yield from map(worker, ray._split_into_parts(Path.cwd(), job.chunk_size() * ray.CHUNKS_PER_PART, file))

    monkeypatch.setattr(ray, "connect", lambda *_, **__: nullcontext())  # a second cluster would take as long to start
    monkeypatch.setattr(ray, "_score_parts", without_a_cluster)
    assert "Kept 3 parts of an earlier run, and scored 1 again" in cli(*command[1:], "--output", folder).err
    assert (folder / "part-00000-000000.parquet").stat().st_mtime_ns == written
    assert pd.read_parquet(folder).id.astype(int).tolist() == [*range(100), *range(1500, 1600)]
    assert json.loads(cli("report", folder, "--json").out)["posts"] == 200
    (folder / "_SUCCESS").unlink()
    assert cli("report", folder, "--json").refused(TableError)
    assert cli("predict", *inputs, "--ray", "local", "--output", tmp_path).refused(OutputError)
    assert cli("predict", *inputs, "--workers", 2).refused(ArgumentError, "--ray")


def test_a_detector_survives_pickling_into_a_fresh_process(detect, checkpoint, tmp_path):
    assert type(detect).__module__.startswith("transformers_modules")
    detectors, post = [detect, load_detector(checkpoint, threshold=0)], {"text": "a day", "image": posts()[0].image}
    (tmp_path / "sent").write_bytes(pickle.dumps((detectors, post)))
    script = """
import json, pickle, sys
detectors, post = pickle.load(open(sys.argv[1], "rb"))
print(json.dumps([one(post) for one in detectors]))
"""
    output = output_of(script, tmp_path / "sent")
    assert json.loads(output.splitlines()[-1]) == [one(post) for one in detectors]


def test_in_python_a_bad_post_can_get_its_own_error(detect):
    good, bad = {"text": "a day", "image": posts()[0].image}, {"text": "a day", "image": b"no image"}
    for given in ([good, bad, {}], iter([good, bad, {}])):
        first, second, third = detect(given, errors="return", batch_size=2)
        assert first == detect(good) and "broken image" in second["error"] and "no `text`" in third["error"]
    with pytest.raises(ValueError, match="thresold"):
        detect([good], errors="return", thresold=1)


def test_ray_leaves_an_export_on_the_cpu(words_checkpoint, words_export):
    devices = [ray.choose_device(PredictJob(Checkpoint(name)), True) for name in (words_checkpoint, words_export)]
    assert devices == ["cuda", "cpu"]


def test_an_input_that_is_rewritten_meanwhile_gives_no_result(cli, words_checkpoint, tmp_path, monkeypatch):
    rows, score = [{"text": f"day {n} " * 20} for n in range(300)], PredictJob.score
    table = write_rows(tmp_path / "posts.csv", rows)
    monkeypatch.setattr(PredictJob, "score", lambda *arguments: write_rows(table, rows[:100]) and score(*arguments))
    assert cli("predict", words_checkpoint, table, "--batch_size", 8, "--output", tmp_path / "out.csv").refused(
        TableError
    )
    assert not (tmp_path / "out.csv").exists()


def test_sigterm_leaves_no_unpacked_input(words_export, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (table := tmp_path / "posts.csv.gz").write_bytes(gzip.compress(b"text\n" + b"a day\n" * 500_000))
    command = [FILMSARC, "predict", words_export, table]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, stdout=subprocess.DEVNULL) as process:
        while not list(scratch.rglob("posts.csv")):
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 143 and not list(scratch.iterdir())
