"""The int8 engine against the model in PyTorch."""

import numpy as np
import pytest
from helpers import posts

from modeling_filmsarc.inference import int8_engine
from modeling_filmsarc.inference.checkpoints import Checkpoint
from modeling_filmsarc.inference.int8_engine import Int8Engine
from modeling_filmsarc.inference.torch_engine import TorchEngine

POSTS = [
    *({"text": post.text, "image": post.image, "writing": ""} for post in posts()),
    {"text": ""},
    {"text": "a </s> <pad> day 🙄", "attributes": ["wet road"], "writing": "closed today " * 90},
    {"text": "great " * 900, "attributes": ["storm"] * 200, "writing": "sale"},
    {"text": "a day", "image": b"no picture"},
    {"text": "a" * 100_001},
]


@pytest.fixture(scope="module")
def plain(words_checkpoint):
    return TorchEngine.of(Checkpoint(words_checkpoint), "cpu", 8, None).answers(POSTS)


@pytest.fixture
def engine(words_checkpoint):
    return Int8Engine(Checkpoint(words_checkpoint))


def with_margin(monkeypatch, margin):
    for name in ("TEXT_MARGIN", "TAGGED_MARGIN"):
        monkeypatch.setattr(int8_engine, name, margin)


def test_near_the_threshold_it_gives_the_models_own_answers(engine, plain, monkeypatch):
    with_margin(monkeypatch, np.inf)
    *answers, broken, long = engine.answers(POSTS)
    assert answers == [one._replace(probability=pytest.approx(one.probability, abs=1e-5)) for one in plain[:-2]]
    assert [broken, long] == plain[-2:] and "broken image" in broken


@pytest.mark.parametrize("overflows", [False, True])
def test_rounding_moves_a_score_little_and_the_batch_not_at_all(engine, plain, monkeypatch, overflows):
    with_margin(monkeypatch, 0)
    engine._overflows |= overflows
    worded = [{"text": post["text"], **one._asdict()} for post, one in zip(POSTS[:-2], plain[:-2], strict=True)]
    rounded, exact = (np.array([one.probability for one in found]) for found in (engine.answers(worded), plain[:-2]))
    assert 0 < abs(rounded - exact).max() < 0.05 * np.ptp(exact)
    together = engine.answers(POSTS)
    assert together == [engine.answers([post])[0] for post in POSTS]
    assert np.mean([ours[1] == theirs[1] for ours, theirs in zip(together[:40], plain, strict=False)]) > 0.7


def test_a_repeated_picture_is_read_once(engine):
    read = []
    engine.processor.read_picture = lambda picture: read.append(picture) or "sale"
    answers = engine.answers([{"text": text, "image": posts()[0].image} for text in ("a", "b", "a")])
    assert len(read) == 1 and answers[0] == answers[2] != answers[1]


def test_it_is_refused_for_other_models_and_devices(cli, text_checkpoint, words_checkpoint):
    assert cli("predict", text_checkpoint, "--text", "a", "--attributes", "b", "--int8").refused("export --int8")
    assert cli("predict", words_checkpoint, "--text", "a", "--int8", "--device", "cuda").refused("on the CPU")
    assert cli("predict", words_checkpoint, "--text", "a", "--int8", "--bf16").refused("not allowed with")
