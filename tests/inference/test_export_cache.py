"""Damaged exports, and the cache of int8 exports, which rebuilds them."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import meme

from modeling_filmsarc import load_detector
from modeling_filmsarc.errors import InputError, OutputError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.tables.files import cache_folder

DAMAGES = {
    "ends in zeros": lambda content: content[:-40] + bytes(40),
    "has a hole": lambda content: content[:100] + bytes(len(content) - 200) + content[-100:],
    "is cut": lambda content: content[: len(content) // 2],
    "is gone": lambda content: None,
}
FILES = ("post.onnx.data", "post.onnx", "tagger.onnx", "export.json", "processor_config.json", "tokenizer_config.json")


def damage(path, kind):
    """As a crash does it, which leaves the file's times as they were."""
    status, content = path.stat(), DAMAGES[kind](path.read_bytes())
    path.unlink()
    if content:
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def builds(words_export, tmp_path, monkeypatch):
    """An empty cache, whose builds are copies of the export that is already there."""
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    made = []
    monkeypatch.setattr(
        Checkpoint, "export", lambda _, target, **__: made.append(shutil.copytree(words_export, target))
    )
    return made


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_export_is_refused_in_one_line(cli, words_export, tmp_path, kind):
    for name in FILES:
        damage(shutil.copytree(words_export, tmp_path / name) / name, kind)
        result = cli("predict", tmp_path / name, "--text", "a day")
        assert result.refused(InputError, str(tmp_path / name)) and len(result.err.splitlines()) == 1


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_cache_is_made_anew(words_checkpoint, builds, kind, caplog):
    right = load_detector(words_checkpoint, precision="int8")("a day")
    (cached,) = cache_folder("int8").iterdir()
    for number, name in enumerate((*FILES, "config.json"), 2):
        damage(cached / name, kind)
        assert load_detector(words_checkpoint, precision="int8")("a day") == right and len(builds) == number
    assert "is damaged" in caplog.text


def test_the_parts_for_images_are_made_on_need_and_mended(words_checkpoint, builds):
    post = {"text": "a day", "image": meme()}
    detect = load_detector(words_checkpoint, precision="int8")
    assert detect([post | {"attributes": ["sky"], "writing": ""}, "a day"]) and len(builds) == 1
    right = detect(post)
    damage(next(cache_folder("int8").glob("*-images/reader.onnx")), "ends in zeros")
    assert load_detector(words_checkpoint, precision="int8")(post) == right and len(builds) == 3


def test_of_several_that_start_together_one_builds(words_checkpoint, builds):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: load_detector(words_checkpoint, precision="int8")("a day"), range(4)))
    assert answers == answers[:1] * 4 and len(builds) == 1


def test_a_cache_that_cannot_be_written_to_is_named(cli, words_checkpoint, builds, tmp_path):
    (tmp_path / "cache").touch()
    assert cli("predict", words_checkpoint, "--int8", "--text", "a").refused(OutputError, "HF_DATASETS_CACHE")
