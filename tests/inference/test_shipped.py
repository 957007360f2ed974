"""Packing a starter and joining it to its backbones, on small ones. Then the real one, where it can be fetched."""

import csv
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, SHORT, meme, posts, run, tiny_siglip, write_rows
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from stand_in import Repo

from modeling_filmsarc import load_detector
from modeling_filmsarc.errors import NetworkError
from modeling_filmsarc.inference import checkpoint as checkpoints
from modeling_filmsarc.inference import loading
from modeling_filmsarc.inference.checkpoint import SHIPPED_FOLDER, WEIGHTS_FILE, Checkpoint
from modeling_filmsarc.training.build import save_tiny_text_model

POST = {"text": "a lovely day", "image": str(ROOT / "docs/storm.png"), "writing": "closed"}
FLAGS = [part for name, value in POST.items() for part in (f"--{name}", value)]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_packed_run_is_whole_again_and_then_needs_no_hub(cli, hub, unchecked, tmp_path, monkeypatch):
    backbones = {"text": save_tiny_text_model(tmp_path / "t", [p.text for p in posts()], 2), "vision": tiny_siglip()}
    flags = ["--preset", "starter", "--lora_rank", 2, "--max_steps", 5, "--bf16", "false", *SHORT]
    for kind, folder in backbones.items():
        repo = hub.repos["model", f"tiny/{kind}"] = Repo.of(folder)
        flags += [f"--{kind}_model", f"tiny/{kind}@{repo.at('main')[0]}"]
    assert cli("train", *flags, "--output_dir", "run").status == 0
    examples, folder = SHIPPED_FOLDER / "starter/examples", tmp_path / "files/starter"
    tagger = {name: load_file("run/model.safetensors")[f"tagger.{name}"] for name in ("weight", "bias")}
    folder.mkdir(parents=True)
    shutil.copy("run/config.json", folder)
    save_file(tagger, tagger_file := tmp_path / "tagger.safetensors")
    monkeypatch.setattr(checkpoints, "SHIPPED_FOLDER", folder.parent)
    for module in (checkpoints, loading):
        monkeypatch.setattr(module, "TAGGER_FILE", tagger_file)
    pack = runpy.run_path(str(ROOT / "recipes/pack.py"))["pack"]
    pack([Path("run")], "starter", ["en"])
    shutil.copytree(examples, folder / "examples")
    (folder / "README.md").write_text("# A starter\n\n## Its own results\n")

    shutil.rmtree(Path(constants.HF_HUB_CACHE, "models--tiny--vision"))
    hub.requests.clear()
    monkeypatch.setattr(checkpoints, "MIN_INT8_HIDDEN_SIZE", 0)
    whole, joined = load_detector("run", precision="float32"), load_detector()
    assert joined.precision == "int8"
    assert joined("a day") and cli("predict", "--text", "a day", "--device", "cpu").status == 0
    assert not hub.requests  # a text needs no vision model
    assert "MB of tiny/vision" in cli("predict", *FLAGS, "--device", "cpu").err
    torch.testing.assert_close(joined.model.state_dict(), whole.model.state_dict(), atol=1e-4, rtol=1e-3)
    hub.requests.clear()
    (int8,), (row,) = cli("predict", *FLAGS, "--device", "cpu").rows, cli("predict", *FLAGS, "--float32").rows
    assert float(int8["probability"]) == pytest.approx(float(row["probability"]), abs=0.02)
    script = f"""
import pathlib, sys
from modeling_filmsarc import commands, load_detector
from modeling_filmsarc.inference import checkpoint, hardware
checkpoint.SHIPPED_FOLDER, checkpoint.TAGGER_FILE = pathlib.Path("files"), pathlib.Path("tagger.safetensors")
checkpoint.MIN_INT8_HIDDEN_SIZE = 0
hardware._GPU_DRIVERS = ["."]  # even beside a GPU, one post is not worth torch
assert commands.main(["predict", *{FLAGS}]) == 0
assert load_detector(precision="int8").explain("a day")["effects"]["text"]
assert not sys.modules.keys() & {{"torch", "transformers"}}
"""
    assert int8["probability"] in run(sys.executable, "-c", script)
    assert float(row["probability"]) == pytest.approx(whole(POST)["probability"], abs=1e-3)
    assert row["prediction"] == joined(POST)["label"]
    explained = json.loads(cli("explain", *FLAGS, "--json", "--device", "cpu").out)
    assert explained["probability"] == pytest.approx(float(int8["probability"]), abs=1e-5)
    few = ("--dataset", "demo", "--max_eval_samples", 20)
    assert cli("evaluate", *few).status == 0
    assert (
        "started from, starter"
        in cli("train", "--model_name_or_path", "starter", *few, "--max_steps", 3, "--output_dir", "more").out
    )
    pack([Path("more")], "second", ["en"])
    torch.testing.assert_close(
        *(load_detector(one).model.state_dict() for one in ("second", "more")), atol=1e-4, rtol=1e-3
    )
    assert cli("push", "starter", "me/sarcasm", "--dry_run", "staged").status == 0
    assert "## Its own results" in Path("staged/README.md").read_text() and not hub.requests

    texts = sorted({post.text for post in posts()}, key=lambda text: joined(text)["probability"])
    # Four in five of the upper half are sarcastic, and one in five of the lower.
    labels = np.array([(2 * row >= len(texts)) == bool(row % 5) for row in range(len(texts))])
    rows = [{"text": text, "label": int(one), "split": "validation"} for text, one in zip(texts, labels, strict=True)]
    calibrate = runpy.run_path(str(ROOT / "recipes/calibrate.py"))["calibrate"]
    calibrate("starter", [str(write_rows(tmp_path / "feed.csv", rows))], prevalence=0.1, max_samples=None)
    scores = np.array([one["probability"] for one in load_detector()(texts)])
    assert 0.1 * scores[labels].mean() + 0.9 * scores[~labels].mean() == pytest.approx(0.1, abs=0.02)
    assert scores[0] < 0.1 < scores[-1]
    assert load_detector().config.threshold == 0.5
    flipped = write_rows(tmp_path / "flipped.csv", [row | {"label": 1 - row["label"]} for row in rows])
    with pytest.raises(SystemExit, match="no better than chance"):
        calibrate("starter", [str(flipped)], prevalence=0.1, max_samples=None)


def test_runs_are_averaged_and_only_their_smallest_directions_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SHIPPED_FOLDER", tmp_path)
    merge_runs = runpy.run_path(str(ROOT / "recipes/pack.py"))["merge_runs"]
    left, right = (f"text_encoder.dense.weight{suffix}" for suffix in (loading.LORA_B, loading.LORA_A))
    runs = []
    for axes, sizes, bias in (([0, 1], [8.0, 2.0], 1.0), ([2, 3], [6.0, 1.0], 3.0)):
        runs.append(tmp_path / f"run{bias:.0f}")
        runs[-1].mkdir()
        directions = torch.eye(4)[axes]
        adapters = {left: directions.T.contiguous() * torch.tensor(sizes), right: directions}
        save_file(adapters, runs[-1] / checkpoints.ADAPTERS_FILE)
        save_file({"classifier.bias": torch.tensor([bias])}, runs[-1] / "model.safetensors")

    for max_parameters, diagonal in {33: [4, 1, 3, 0.5], 32: [4, 1, 3, 0.0], 17: [4, 0, 3, 0.0]}.items():
        merged = merge_runs(runs, None, max_parameters=max_parameters)
        assert sum(weight.numel() for weight in merged.values()) <= max_parameters
        assert merged["classifier.bias"] == 2
        torch.testing.assert_close(merged[left] @ merged[right], torch.tensor(diagonal).diag())

    parent = {left: torch.eye(4), right: torch.eye(4), "classifier.bias": torch.tensor([6.0])}
    save_file(parent, tmp_path / "run1" / WEIGHTS_FILE)
    merged = merge_runs(runs, "run1", parent_weight=0.5)
    assert merged["classifier.bias"] == 4
    torch.testing.assert_close(merged[left] @ merged[right], torch.tensor([3, 1.5, 2.5, 1.25]).diag())
    with pytest.raises(SystemExit, match="parent_weight"):
        merge_runs(runs, None, parent_weight=0.5)


def test_without_its_backbones_one_line_says_so(cli, tmp_path):
    result = cli("predict", "--text", "a lovely day")
    assert result.refused(NetworkError, "FacebookAI/roberta-large") and len(result.err.splitlines()) == 1
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("name", ["starter", "fast", "multilingual"])
def test_the_packaged_files_are_small_and_come_from_the_recipe(name):
    folder = SHIPPED_FOLDER / name
    assert (folder / WEIGHTS_FILE).stat().st_size < 20e6
    assert Checkpoint(name).config.threshold == 0.5 and Checkpoint(name).config.prevalence
    recipe = yaml.safe_load((ROOT / f"recipes/{folder.name}.yaml").read_bytes())
    settings = json.loads((folder / "training_settings.json").read_bytes())
    assert {name: settings[name] for name in recipe.keys() & settings.keys()}.items() <= recipe.items()


def test_no_pair_is_among_the_training_posts():
    def texts(name):
        with (ROOT / name).open(encoding="utf-8") as file:
            return {row["text"].lower().rstrip(".!") for row in csv.DictReader(file)}

    assert len(pairs := texts("benchmarks/pairs.csv")) >= 40 and not pairs & texts("recipes/contrasts.csv")


def test_the_real_starter_reads_texts_images_writing_and_tags(real_data, outside_environment, tmp_path):
    (tmp_path / "meme.png").write_bytes(meme("I LOVE BEING IGNORED"))
    script = """
import csv, json, sys
from modeling_filmsarc import load_detector
detect = load_detector(precision="float32")
pairs = [row for row in csv.DictReader(open(sys.argv[1])) if row["given_as"] == "attributes"]
sides = [[{"text": row["text"], "attributes": row[side]} for row in pairs] for side in ("contradicts", "fits")]
texts = ["Oh great, the printer is jammed again", "The meeting starts at ten", "The meeting starts at ten /s"]
int8 = [one["probability"] for one in load_detector(precision="int8")(sides[1])]
print(json.dumps([*(detect(one, batch_size=12) for one in (*sides, [*texts, {"image": "meme.png"}])), int8]))
"""
    output = run(sys.executable, "-c", script, ROOT / "benchmarks/pairs.csv", env=outside_environment)
    against, fitting, others, int8 = json.loads(output.splitlines()[-1])
    assert sum(a["probability"] > b["probability"] for a, b in zip(against, fitting, strict=True)) >= 0.85 * len(
        fitting
    )
    assert [answer["label"] for answer in others[:3]] == ["sarcastic", "not_sarcastic", "sarcastic"]
    gaps = np.abs(np.subtract(int8, [answer["probability"] for answer in fitting]))
    assert np.quantile(gaps, 0.95) < 0.1 and gaps.max() < 0.25  # the latter is what an export must meet
    assert "IGNORED" in others[3]["writing"]


@pytest.mark.parametrize("name", ["starter", "fast", "multilingual"])
def test_a_shipped_model_keeps_its_scores(real_data, outside_environment, name):
    """The float32 probabilities in shipped_scores.json change only with a model's weights or its calibration."""
    script = """
import json, sys
from modeling_filmsarc import load_detector
detect = load_detector(sys.argv[1], precision="float32", device="cpu")
print(json.dumps([answer["probability"] for answer in detect(json.loads(sys.argv[2]))]))
"""
    pinned = json.loads((ROOT / "tests/fixtures/shipped_scores.json").read_bytes())
    output = run(sys.executable, "-c", script, name, json.dumps(pinned["posts"]), env=outside_environment)
    assert json.loads(output.splitlines()[-1]) == pytest.approx(pinned[name], rel=2e-3)
