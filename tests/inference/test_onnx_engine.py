"""The ONNX engine and its quantizer, against the model in PyTorch."""

import json
import pickle
from threading import Event

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import meme, posts, saved, words_model
from PIL import Image, ImageDraw
from scipy.special import expit
from transformers import AutoConfig, AutoModel, AutoTokenizer

from modeling_filmsarc import FilmSarcPipeline, load_detector
from modeling_filmsarc.errors import ArgumentError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.onnx.export import write_export
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.files import cache_folder
from modeling_filmsarc.training.build import save_tiny_text_model

POSTS = [
    *({"text": post.text, "image": post.image, "writing": ""} for post in posts()),
    {"text": "a"},
    {"text": "a </s> <pad> day 🙄", "attributes": ["wet road"], "writing": "closed today " * 90},
    {"text": "great " * 900, "attributes": ["storm"] * 200, "writing": "sale"},
]
BAD = [{"text": "a day", "image": b"no image"}, {"text": "a" * 100_001}]


def probabilities(answers):
    return np.array([answer["probability"] for answer in answers])


@pytest.fixture(scope="module")
def plain(words_checkpoint):
    return load_detector(words_checkpoint, batch_size=8)


@pytest.fixture
def int8(words_export):
    return load_detector(words_export)


def test_quantizing_moves_a_score_little_and_the_batch_not_at_all(int8, plain):
    exact = plain(POSTS)
    worded = [post | {"attributes": answer["attributes"]} for post, answer in zip(POSTS, exact, strict=True)]
    assert 0 < abs(probabilities(int8(worded)) - probabilities(exact)).max() < 0.05 * np.ptp(probabilities(exact))
    together = int8(POSTS)
    assert probabilities(together) == pytest.approx(probabilities(map(int8, POSTS)), abs=1e-6)
    assert (
        np.mean([ours["attributes"] == theirs["attributes"] for ours, theirs in zip(together, exact, strict=True)])
        > 0.7
    )
    assert int8(BAD, errors="return") == plain(BAD, errors="return")


def test_the_cache_is_the_export_and_every_build_is_the_same(words_checkpoint, words_export, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    threads = torch.get_num_threads()
    torch.set_num_threads(threads + 2)  # which changes the last digits of float32's sums
    try:
        detect = load_detector(words_checkpoint, precision="int8", threshold=0)
        assert detect("a day") and not list(cache_folder("int8").glob("*/tagger.onnx"))
        assert probabilities(detect(POSTS)).tolist() == probabilities(load_detector(words_export)(POSTS)).tolist()
    finally:
        torch.set_num_threads(threads)
    cached = {path.name: path for path in cache_folder("int8").glob("*/*")}
    assert {*cached, "model.onnx"} == {path.name for path in words_export.iterdir()}
    for name in ("post.onnx.data", "tagger.onnx.data", "reader.onnx"):
        assert cached[name].read_bytes() == (words_export / name).read_bytes()
    assert pickle.loads(pickle.dumps(detect))(POSTS[0]) == detect(POSTS[0])


def test_it_explains_and_embeds_as_the_pipeline_does(int8, plain):
    post = {"text": "what a lovely day", "attributes": ["storm", "wet road"], "writing": "so closed"}
    ours, theirs = int8.explain(post), plain.explain(post)
    assert ours.keys() == theirs.keys() and ours["shares"] == pytest.approx(theirs["shares"], abs=0.03)
    assert ours["coattention"]["words"] == theirs["coattention"]["words"]
    np.testing.assert_allclose(ours["coattention"]["values"], theirs["coattention"]["values"], atol=0.03)
    without = int8.explain(post | {"text": "what a day"})["logit"]
    assert ours["effects"]["text"][2]["effect"] == pytest.approx(ours["logit"] - without, abs=1e-5)
    np.testing.assert_allclose(int8.embed([post, "a"]), plain.embed([post, "a"]), atol=0.1)


def test_a_repeated_image_is_read_once_and_a_text_needs_no_vision_model(int8):
    int8("a day")
    assert int8.engine.tagger_session is None
    read = []
    int8.engine.preprocessor.run_ocr = lambda frames, _: read.append(frames) or ("sale", [])
    answers = int8([{"text": text, "image": posts()[0].image} for text in ("a", "b", "a")])
    assert len(read) == 1 and answers[0] == answers[2] != answers[1]


def test_the_int8_reader_reads_a_meme(int8):
    assert int8(image=meme())["writing"].replace(" ", "") == "WHENTHEWIFIWORKS"
    assert int8.engine.preprocessor.ocr_networks


def test_only_int8_decodes_a_phones_photo_at_half_its_size(int8, plain, monkeypatch):
    photo, sizes = saved(Image.new("RGB", (4032, 3024), "teal"), "JPEG"), []
    for detect in (int8, plain):
        monkeypatch.setattr(
            detect.engine.preprocessor, "run_ocr", lambda frames, _: sizes.append(next(frames).size) or ("", [])
        )
        detect(image=photo)
    assert sizes == [(2016, 1512), (4032, 3024)]


def test_the_int8_reader_keeps_the_words_and_the_spaces_of_small_print(int8):
    lines = [
        "We regret that your train to Leeds is cancelled.",
        "A replacement bus will leave at 23:45, all being well.",
    ]
    image = Image.new("RGB", (540, 120), "white")
    ImageDraw.Draw(image).text((12, 20), "\n\n".join(lines), "black", font_size=18)
    assert int8(image=image)["writing"] == " ".join(lines)


def test_an_image_is_read_while_later_ones_are_fetched(words_export, monkeypatch):
    job, is_read = PredictJob(Checkpoint(words_export)), Event()
    job.detector.engine.preprocessor.run_ocr = lambda *_: is_read.set() or ("", [])

    def download(url, _):
        assert url.endswith("first") or is_read.wait(20)
        return meme(url), False

    monkeypatch.setattr("modeling_filmsarc.images.download", download)
    predictions = job.score([Post("a day", f"http://127.0.0.1/{name}") for name in ("first", "second")])
    assert all(prediction.label for prediction in predictions)


def test_other_programs_have_one_graph_from_the_tensors_to_the_logits(words_export, int8, plain):
    graph = onnx.load(words_export / "model.onnx", load_external_data=False).graph
    assert [one.name for one in graph.input] == plain.processor.model_input_names
    assert [one.name for one in graph.output] == ["logits"]
    session = onnxruntime.InferenceSession(words_export / "model.onnx")
    for post in POSTS[:6]:
        inputs = {name: tensor.numpy() for name, tensor in plain.processor.encode_rows([post]).items()}
        (logits,) = session.run(None, inputs)
        assert expit(logits[0, 1]) == pytest.approx(int8(post)["probability"], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["xlm-roberta", "modernbert"])
def test_it_runs_other_backbones(family, tmp_path):
    folder = save_tiny_text_model(tmp_path / "text", [post.text for post in posts()], 2)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    tokens = {
        "vocab_size": len(AutoTokenizer.from_pretrained(folder)),
        "pad_token_id": 1,
        "bos_token_id": 0,
        "eos_token_id": 2,
    }
    own = {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2} if family == "modernbert" else {}
    config = AutoConfig.for_model(family, **sizes, **tokens, **own, max_position_embeddings=130, initializer_range=0.2)
    AutoModel.from_config(config).save_pretrained(folder)
    model, processor = words_model(text_model=folder, text_layers=2)
    model.set_tagger(None, processor)  # the vision model is the same for all, and slow to trace
    worded = [{"text": post.text * (1 + n % 3), "attributes": post.attributes} for n, post in enumerate(posts(12))]
    exact = probabilities(FilmSarcPipeline(model, processor=processor, device="cpu")(worded))
    (tmp_path / "export").mkdir()
    write_export(model, processor, tmp_path / "export", "int8")
    assert abs(probabilities(load_detector(tmp_path / "export")(worded)) - exact).max() < 0.1 * np.ptp(exact)


def test_int8_is_the_default_for_a_model_of_the_starters_kind_that_gains_by_it(words_checkpoint, checkpoint, tmp_path):
    def usual(folder, width, device="cpu"):
        config = json.loads((folder / "config.json").read_bytes())
        config["text_config"]["hidden_size"] = width
        (tmp_path / "config.json").write_text(json.dumps(config))
        return Checkpoint(tmp_path).default_precision(device)

    assert usual(words_checkpoint, 768) == "int8"
    assert [usual(words_checkpoint, 64), usual(words_checkpoint, 768, "cuda"), usual(checkpoint, 768)] == [None] * 3


def test_what_does_not_go_together_is_refused(cli, words_checkpoint, words_export):
    assert cli("predict", words_checkpoint, "--text", "a", "--int8", "--device", "cuda").refused(
        ArgumentError, "--device"
    )
    assert cli("predict", words_checkpoint, "--text", "a", "--int8", "--bf16").refused(ArgumentError, "--bf16")
    assert cli("predict", words_export, "--text", "a", "--float32").refused(ArgumentError, "float32")
    with pytest.raises(ArgumentError):
        load_detector(words_checkpoint, precision="int4")
