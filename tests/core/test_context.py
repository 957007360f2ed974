"""A post's context, and a long text's passages."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from helpers import SHORT, as_dicts, encode, probabilities, recipe, siglip_model, tiny_model, words_model, write_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from modeling_filmsarc import FilmSarcPipeline, load_detector
from modeling_filmsarc.encoding import MAX_TEXT_PASSAGES
from modeling_filmsarc.errors import Code
from modeling_filmsarc.switches import ScoringConfig
from modeling_filmsarc.training.batches import BIAS_KEY, AugmentedPosts


@pytest.fixture(scope="module")
def processor():
    processor = tiny_model(without=["film", "coattention"])[1]
    processor.reads_context = True
    return processor


@pytest.mark.parametrize("words", [1, 60, 110, 124, 200])
def test_the_text_is_never_cut_for_a_context(processor, words):
    text, context = "day " * words, f"awful {'walk ' * 300}view"
    (alone,), (both,) = (processor(text, context=one)["input_ids"].tolist() for one in (None, context))
    assert both[: len(alone)] == alone and len(both) <= processor.max_tokens
    read = processor.tokenizer.decode(both[len(alone) :])
    assert read == "" if words > 120 else read.startswith("In reply to:awful walk") and read.endswith("walk view</s>")


@pytest.mark.slow
def test_a_model_learns_what_only_the_context_tells_and_explains_and_audits_it(cli, tmp_path):
    moods = {"lovely": 0, "great": 0, "awful": 1, "ugly": 1}
    rows = [
        {"text": f"nice {subject} {number}", "context": f"the {subject} was {mood}", "label": label}
        for subject, number, (mood, label) in product(("walk", "trip", "day"), range(20), moods.items())
    ]
    table, flags = (
        write_rows(tmp_path / "t.csv", rows),
        ["--preset", "tiny", "--without", "film", "coattention", *SHORT],
    )
    assert cli("train", "--dataset", table, *flags, "--max_steps", 40, "--output_dir", tmp_path / "run").status == 0
    detect = load_detector(tmp_path / "run")
    answers = [detect("nice walk", context=f"the walk was {mood}")["label"] for mood in ("awful", "lovely")]
    assert answers == ["sarcastic", "not_sarcastic"]

    post = ("--text", "nice walk", "--context", "the walk was awful")
    found = json.loads(cli("explain", tmp_path / "run", *post, "--json").out)
    assert max(found["effects"]["context"], key=lambda one: abs(one["effect"]))["words"] == "awful"
    assert found["without_context"]["probability"] == pytest.approx(detect("nice walk")["probability"], abs=1e-5)
    renamed = write_rows(
        tmp_path / "u.csv", [{"text": row["text"], "parent": row["context"], "label": row["label"]} for row in rows]
    )
    audit = cli(
        "audit",
        "--dataset",
        renamed,
        "--context_column",
        "parent",
        "--model",
        tmp_path / "run",
        "--split",
        "all",
        "--json",
    )
    aucs = {name: metrics["auc"] for name, metrics in json.loads(audit.out)["reliance"].items()}
    assert aucs["as_given"] > 0.95 and max(aucs["contexts_shuffled"], aucs["without_contexts"]) < 0.65


def test_having_a_context_is_no_sign_in_training_and_the_audit_names_it(cli, tmp_path):
    rows = [
        {"text": f"day {n}", "label": n % 2, "context": "a walk" if n % 2 or n % 8 == 0 else ""} for n in range(4000)
    ]
    augmented = AugmentedPosts(rows, ScoringConfig(), recipe(), seed=0)
    shown = [augmented[index] for index in range(len(rows))]
    shares = [np.mean([bool(row["context"]) for row in shown if row["label"] == label]) for label in (0, 1)]
    assert shares == pytest.approx([0.2, 0.2], abs=0.03)
    found = json.loads(cli("audit", "--dataset", write_rows(tmp_path / "t.csv", rows[:200]), "--json").out)
    assert "context" in [leak["kind"] for leak in found["leaks"]]


def test_each_dataset_gets_the_bias_of_its_share_within_a_bound():
    counts = {"even": (9, 9), "twice": (9, 19), "rare": (99, 0)}
    rows = [
        {"text": "", "dataset": name, "label": n}
        for name, both in counts.items()
        for n in (0, 1)
        for _ in range(both[n])
    ]
    augmented = AugmentedPosts(rows, ScoringConfig(), recipe(dataset_bias=True), seed=0)
    biases = {row["dataset"]: augmented[index][BIAS_KEY] for index, row in enumerate(rows)}
    assert biases == pytest.approx({"even": 0, "twice": np.log(2), "rare": -1})


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["a day", ".", " ", "\n", "!? ", "。", "你好", "x" * 400]), max_size=30).map("".join))
def test_passages_hold_the_whole_text_in_order(processor, text):
    spans = processor.split_text(text)
    assert "".join("".join(text[start:end].split()) for start, end in spans) == "".join(text.split())


def test_a_long_post_scores_as_its_highest_passage_wherever_that_stands():
    model, processor = words_model(passage_tokens=8)
    detect = FilmSarcPipeline(model, processor=processor, device="cpu")
    low, high = sorted(
        ["what a lovely walk today.", "such a dreadful trip today."], key=lambda one: detect(one)["probability"]
    )
    text = f"{low} " * 60 + high
    assert detect(text) == detect(high) | {
        key: pytest.approx(detect(high)[key], abs=1e-6) for key in ("score", "probability")
    }
    found = detect.explain(text)
    assert [text[one["start"] : one["end"]] for one in found["effects"]["text"]] == high.split()
    assert detect(f"{low} " * (MAX_TEXT_PASSAGES + 1))["note_codes"] == [Code.TRUNCATED]


@pytest.mark.parametrize("build", [words_model, siglip_model, tiny_model])
def test_forward_reads_long_posts_in_passages_as_the_pipeline_does(build):
    model, processor = build(passage_tokens=8)
    rows = as_dicts(3)
    rows[0]["text"] = "what a lovely walk today. such a dreadful trip today. " * 4 + "the end"
    rows[2]["text"] = "such a dreadful trip today. an awful view, as usual!"
    for row in rows:
        row["writing"] = "closed for the day. " * 30 * (row is rows[2])
    expected = probabilities(FilmSarcPipeline(model, processor=processor, device="cpu")(rows))
    logits = model(**encode(processor, rows, writing=[row["writing"] for row in rows])).logits
    assert logits.softmax(dim=1)[:, 1].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("build", [words_model, siglip_model, tiny_model])
def test_training_keeps_the_activations_of_only_each_posts_best_passage(build):
    model, processor = build(passage_tokens=8)
    sentences = ["what a lovely walk today.", "such a dreadful trip today.", "an awful view, as usual!"]
    row, other = ({**row, "writing": ""} for row in as_dicts(2))
    other["text"] = "a day"
    alone = [encode(processor, [row | {"text": text}, other], writing=["", ""]) for text in sentences]
    best = max(alone, key=lambda inputs: model(**inputs).logits[0, 1].item())
    joined = encode(processor, [row | {"text": " ".join(sentences)}, other], writing=["", ""])
    batch_sizes = []
    model.classifier.register_forward_hook(lambda _, __, z: batch_sizes.append(len(z)) if z.requires_grad else None)

    def step(inputs):
        model.train().zero_grad()
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            model(**inputs, labels=torch.tensor([1, 0])).loss.backward()
        return {name for name, weight in model.named_parameters() if weight.grad is not None}

    seen = []
    model.text_encoder.register_forward_pre_hook(lambda _, __, kwargs: seen.append(kwargs), with_kwargs=True)
    assert step(joined) == step(best)
    assert batch_sizes == [2, 2] and all(module.training for module in model.text_encoder.modules())
    _, from_joined, from_best = (kwargs["input_ids"][0][kwargs["attention_mask"][0] == 1].tolist() for kwargs in seen)
    assert from_joined == from_best
