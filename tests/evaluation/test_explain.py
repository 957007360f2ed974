import json

import numpy as np
import pytest
import torch
from helpers import ABLATIONS, posts, siglip_model, tiny_model, words_model
from PIL import Image

from modeling_filmsarc import FilmSarcPipeline, explain
from modeling_filmsarc.errors import CheckpointError, ImageError, OutputError
from modeling_filmsarc.evaluation.plots import overlay_heat_map


def test_the_heat_maps_peak_is_on_the_telling_object(detect):
    hits = []
    for post in posts(100):
        (x, y), (left, top, right, bottom) = explain(detect, post.text, post.image)["heat_map"]["peak"], post.box
        hits.append(left <= x <= right and top <= y <= bottom)
    assert sum(hits) >= 0.8 * len(hits)


@pytest.mark.parametrize("build", [tiny_model, siglip_model])
@pytest.mark.parametrize("without", ABLATIONS, ids=str)
def test_the_shares_add_up_to_the_logit_and_each_is_its_branchs(build, without):
    model, processor = build(without=without)
    model.config.temperature, model.classifier.bias.data = 2.0, torch.tensor([0.3])
    post, detect = posts()[0], FilmSarcPipeline(model, processor=processor, device="cpu")
    found = explain(detect, post.text, post.image, post.attributes)
    inputs = processor(post.text, post.image, post.attributes)
    assert sum(found["shares"].values()) == pytest.approx(model(**inputs).logits[0, 1].item(), abs=1e-5)
    assert (found["heat_map"] is None, found["coattention"] is None) == ("film" in without, "coattention" in without)
    first, size = next(iter(model.config.view_sizes.items()))
    model.classifier.weight.data[0, :size] = 0
    assert found["logit"] - model(**inputs).logits[0, 1].item() == pytest.approx(found["shares"][first], abs=1e-5)


@pytest.mark.parametrize("build", [tiny_model, siglip_model])
def test_coattention_is_equation_3_by_word(build):
    model, processor = build()
    seen, detect = [], FilmSarcPipeline(model, processor=processor, device="cpu")
    model.coattention.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    found = explain(detect, "what a zzz🙄 day", posts()[0].image, ["sun", "wet road"])["coattention"]
    assert (found["words"], found["attributes"]) == (["what", "a", "zzz🙄", "day"], ["sun", "wet road"])
    scale = model.config.text_config.hidden_size**0.5 if model.config.scaled_coattention else 1
    affinity = torch.tanh(seen[0][0] @ model.coattention.weight @ seen[2][0].T / scale)  # each side ends with [SEP]
    assert found["values"][0][0] == pytest.approx(affinity[1, 1].item(), abs=1e-6)
    assert found["values"][2][1] == pytest.approx(affinity[3:-2, 2:-1].max().item(), abs=1e-6)


def test_the_command_draws_any_post_and_prints_the_same_numbers(cli, checkpoint, siglip_checkpoint, table, tmp_path):
    image, figure = table.parent / "images/0.png", tmp_path / "new/why.png"
    for text in ("$\\broken{ <b> 🙄 你好$ " + "lovely " * 300, ""):
        result = cli("explain", checkpoint, "--text", text, "--image", image, "--output", figure, "--json")
        assert json.loads(result.out) == explain(checkpoint, text, image) and Image.open(figure).width > 800
        scored = cli("predict", checkpoint, "--text", text, "--image", image).rows[0]["probability"]
        assert json.loads(result.out)["probability"] == pytest.approx(float(scored), abs=1e-5)
    assert "agreement +0.00" in cli("explain", siglip_checkpoint, "--text", "lovely", "--output", figure).out
    assert cli("explain", checkpoint, "--text", "a").refused(ImageError)
    assert cli("explain", checkpoint, "--text", "a", "--image", "gone.png").refused(ImageError, "gone.png")
    assert cli("explain", checkpoint, "--text", "a", "--image", image, "--output", image).refused(OutputError)


def test_a_slow_tokenizer_gets_a_message(monkeypatch):
    model, processor = tiny_model()
    monkeypatch.setattr(type(processor.tokenizer), "is_fast", False)
    with pytest.raises(CheckpointError):
        explain(FilmSarcPipeline(model, processor=processor, device="cpu"), "a day", posts()[0].image, "sun")


@pytest.mark.parametrize("build", [tiny_model, siglip_model, words_model])
def test_a_words_effect_is_what_the_logit_loses_without_it(build):
    model, processor = build(given_attributes=True)
    detect = FilmSarcPipeline(model, processor=processor, device="cpu")
    post = {
        "text": "what  a lovely 你好",
        "image": posts()[0].image,
        "attributes": ["sun", "wet road"],
        "writing": "so closed",
    }
    found = detect.explain(post)

    def lost(**change):
        return pytest.approx(
            found["logit"] - model(**processor.encode_rows([post | change])).logits[0, 1].item(), abs=1e-5
        )

    text, attributes, writing = (found["effects"][name] for name in ("text", "attributes", "writing"))
    assert [post["text"][one["start"] : one["end"]] for one in text] == ["what", "a", "lovely", "你", "好"]
    assert text[2]["effect"] == lost(text="what a 你好") != 0
    assert attributes[1] == {"words": "wet road", "effect": lost(attributes=["sun"])}
    assert [one["effect"] for one in writing] == (
        [lost(writing="closed"), lost(writing="so")] if build is words_model else []
    )
    alone = pytest.approx(detect.explain(post["text"])["probability"], abs=1e-6) if build is words_model else None
    assert (found["text_alone"] and found["text_alone"]["probability"]) == alone
    assert len(detect.explain(post | {"attributes": "sun"})["effects"]["attributes"]) == 1


def test_the_heat_covers_all_that_the_model_saw():
    model, processor = tiny_model()
    image = Image.new("RGB", (320, 320), "white")
    heat_map = FilmSarcPipeline(model, processor=processor, device="cpu").explain(
        {"text": "a", "image": image, "attributes": "a"}
    )["heat_map"]
    shown = np.asarray(overlay_heat_map(heat_map | {"values": np.ones((7, 7)).tolist()}, image))
    assert heat_map["seen"] == [20, 20, 300, 300] != heat_map["box"]
    assert (shown[20:300, 20:300] == shown[160, 160]).all() and (shown[300, 300] != shown[160, 160]).any()
