import io
import json

import numpy as np
import pytest
import torch
from helpers import (
    SHORT,
    as_dicts,
    kill_when,
    parse_settings,
    plain_image,
    posts,
    read_rows,
    saved,
    siglip_flags,
    write_rows,
)
from matplotlib.figure import Figure
from PIL import Image

from modeling_filmsarc.data.splits import group_images, split_for_fold
from modeling_filmsarc.errors import ArgumentError, LabelError, OutputError
from modeling_filmsarc.evaluation.compare import bootstrap_rows
from modeling_filmsarc.post import Post
from modeling_filmsarc.studies.baselines import BASELINES, build_baseline
from modeling_filmsarc.studies.grid import GRIDS, load_grid
from modeling_filmsarc.training.batches import PostCollator

SMALL = ("--dataset", "demo", "--max_train_samples", 16, "--max_eval_samples", 12, "--max_steps", 1)
SMALL += ("--eval_strategy", "no", "--save_strategy", "no", "--no_calibrate")
GRID = """
title: Two <b>rows</b>
flags: {max_train_samples: 64, max_eval_samples: 24, num_train_epochs: 2}
rows:
  - {name: Text | only, flags: {without: [film, coattention]}, published: {f1: 0.25}}
  - {name: =CNN, baseline: cnn, flags: {num_train_epochs: 9, per_device_train_batch_size: 4}}
  - {name: Theirs, quoted: true, published: {f1: 0.75, accuracy: 0.8}}
"""


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", GRIDS)
def test_every_named_grid_runs_through_offline(cli, hub, tmp_path, name, monkeypatch):
    if name != "table4":  # the plot is drawn anew after each run
        monkeypatch.setattr("modeling_filmsarc.studies.table._plot", lambda *_: Figure())
    result = cli("study", name, *SMALL, "--seeds", 1, "--output_dir", tmp_path)
    assert result.status == 0 and not hub.requests, result.err
    rows, table = load_grid(name, {"dataset": ["demo"]})[1], read_rows(tmp_path / "results.csv")
    assert [line["status"] for line in table] == ["run"] * len(rows)
    assert result.out.strip() == (tmp_path / "results.md").read_text("utf-8").strip()
    assert Image.open(tmp_path / "results.png").width > 500
    configs = {path.parts[-3]: read(path) for path in tmp_path.glob("*/seed-1/config.json")}
    if name == "table3":
        kinds = [configs[row]["text_config"]["model_type"] for row in ("film-electra", "film-bert", "without-film")]
        assert kinds == ["electra", "bert", "roberta"] and configs["without-cls"]["without"] == ["cls"]
    if name == "table4":
        assert sorted(one["text_config"]["num_hidden_layers"] for one in configs.values()) == [1, 2, 5, 12]


def test_a_killed_study_goes_on_where_it_stopped(cli, tmp_path):
    (grid := tmp_path / "grid.yaml").write_text(GRID)
    out = tmp_path / "killed"
    command = ["study", str(grid), "--seeds", "1", "2", "--output_dir"]
    kill_when(lambda: list(out.glob("cnn/seed-1/checkpoint-[3-9]?")), *command, out)
    first = out / "text-only/seed-1/test_results.json"
    written = first.stat().st_mtime_ns
    # The killed process had a cache of its own, so this one does not know its tables.
    assert "| =CNN | 0 | not run |" in cli(*command, out, "--table_only", "--overwrite").out
    result = cli(*command, out)
    assert "Run 1 of 5: =CNN, seed 1" in result.err and "Resuming from" in result.err
    assert first.stat().st_mtime_ns == written and "Run 1" not in cli(*command, out).err
    cli(*command, tmp_path / "unbroken", "--rows", "cnn")
    text, cnn, quoted, *_ = read_rows(out / "results.csv")
    assert {**cnn, "epoch_seconds": 0} == {**read_rows(tmp_path / "unbroken/results.csv")[1], "epoch_seconds": 0}

    scores = [read(out / f"text-only/seed-{seed}/test_results.json")["test_accuracy"] for seed in (1, 2)]
    assert float(text["accuracy"]) == pytest.approx(np.mean(scores), abs=1e-4)
    assert float(text["accuracy_std"]) == pytest.approx(abs(scores[0] - scores[1]) / 2**0.5, abs=1e-4)
    assert float(text["epoch_seconds"]) > 0 and (quoted["f1"], quoted["published_f1"]) == ("", "0.75")
    tested = [(out / f"cnn/seed-{seed}/test_predictions.jsonl").read_text().splitlines() for seed in (1, 2)]
    assert tested[0] != tested[1] and len({tuple(json.loads(line)["id"] for line in one) for one in tested}) == 1
    assert cnn["name"] == "'=CNN" and "<b>" not in result.out and "Text &#124; only" in result.out
    assert cli(*command, out, "--learning_rate", 1).refused(OutputError, "learning_rate")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: []", "needs `rows`"),
        ("rows: [{name: a, text_layers: 2}]", "not text_layers"),
        ("rows: [{name: a}, {name: b, flags: {text_layer: 2}}]", "row 2: unrecognized"),
        ("rows: [{name: a}, {name: b, flags: {num_train_epochs: 0}}]", "b: --num_train_epochs"),
        ("rows: [{name: a, baseline: svm}]", "not svm"),
        ("rows: [{name: a b}, {name: A/B}]", "same name"),
        ("rows: [{name: a, flags: {seed: 1}}]", "--seeds"),
        ("rows: [{name: a, published: {f1: 75}}]", "from 0 to 1"),
    ],
)
def test_a_wrong_grid_is_refused_before_any_run(cli, tmp_path, text, message):
    (tmp_path / "grid.yaml").write_text(text)
    assert cli("study", tmp_path / "grid.yaml", "--output_dir", tmp_path / "out").refused(ArgumentError, message)
    assert not (tmp_path / "out").exists()


def test_the_bootstrap_interval_is_the_binomial_one():
    is_right = np.arange(1600) % 5 > 0
    low, high = np.quantile(bootstrap_rows(lambda rows: is_right[rows].mean(axis=-1), 1600), [0.025, 0.975])
    assert (low, high) == pytest.approx((0.8 - 1.96 * 0.01, 0.8 + 1.96 * 0.01), abs=0.002)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_reads_its_own_inputs_masks_padding_and_learns_everywhere(name):
    model, processor = build_baseline(
        name, parse_settings(["--without", *BASELINES[name].without] if BASELINES[name].without else []).model, posts()
    )
    rows, collate = as_dicts(5), PostCollator(processor)
    rows[0]["text"], rows[1]["text"], rows[2]["text"] = "", "lovely", "what a lovely day, " * 9

    def logits(rows):
        return model.eval()(**collate(rows)).logits

    torch.testing.assert_close(logits(rows), torch.cat([logits([row]) for row in rows]))
    reads = {
        key: not logits([{**row, key: rows[4][key]} for row in rows]).equal(logits(rows)) for key in ("text", "image")
    }
    assert reads == {"text": name != "resnet", "image": "film" not in BASELINES[name].without}
    model.train()(**collate(rows)).loss.backward()
    assert [key for key, weight in model.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("name", ["cnn", "miarn"])
def test_a_text_baseline_learns_what_the_text_tells(cli, tmp_path, name):
    lines = [f"{post.text.replace(',', '')} {'yeah right' * post.label},{post.label}\n" for post in posts(400)]
    (tmp_path / "posts.csv").write_text("text,label\n" + "".join(lines))
    (tmp_path / "grid.yaml").write_text(f"rows: [{{name: a, baseline: {name}, flags: {{head_learning_rate: 0.01}}}}]")
    data = ("--dataset", tmp_path / "posts.csv", "--word_vectors", "none", "--num_train_epochs", 3, "--bf16", "false")
    assert cli("study", tmp_path / "grid.yaml", *data, "--seeds", 1, "--output_dir", tmp_path).status == 0
    assert float(read_rows(tmp_path / "results.csv")[0]["accuracy"]) > 0.95


def test_an_image_baseline_runs_on_cached_siglip_features(cli, tmp_path):
    (tmp_path / "grid.yaml").write_text("rows: [{name: a, baseline: res_bert}]")
    assert (
        cli("study", tmp_path / "grid.yaml", *SMALL, *siglip_flags(), "--seeds", 1, "--output_dir", tmp_path).status
        == 0
    )


@pytest.mark.parametrize("name", ["hfm", "dr_net", "iimi", "bridge"])
def test_a_fusion_baseline_learns_what_needs_both_the_text_and_the_image(cli, tmp_path, name):
    """Only praise of a red image is sarcastic. The demo itself takes minutes: see benchmarks/demo_baselines.yaml."""
    rows = []
    for n in range(160):
        is_praise, is_red = n % 2, n // 2 % 2
        (tmp_path / f"{n}.png").write_bytes(plain_image((250 * is_red, n // 4, 250 - 250 * is_red)))
        text = f"{'lovely' if is_praise else 'awful'} day {n}"
        rows.append({"text": text, "image": f"{n}.png", "attributes": "sky", "label": is_praise * is_red})
        rows[-1]["split"] = "test" if n < 60 else "train"
    (tmp_path / "grid.yaml").write_text(f"rows: [{{name: a, baseline: {name}}}]")
    flags = ("--dataset", write_rows(tmp_path / "posts.csv", rows), "--preset", "tiny", "--freeze_vision", "--seeds", 1)
    flags += (
        "--max_steps",
        100,
        "--per_device_train_batch_size",
        16,
        *SHORT,
        "--head_learning_rate",
        1e-2 if BASELINES[name].has_word_vectors else 5e-4,
    )
    result = cli("study", tmp_path / "grid.yaml", *flags, "--output_dir", tmp_path / "out")
    fused, *alone = (float(row["auc"]) for row in read_rows(tmp_path / "out/results.csv"))
    assert fused > 0.97 > max(alone), result.out


def noise(seed, size=(300, 200), **options):
    cells = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return saved(Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC), "JPEG", **options)


def test_folds_keep_repeated_texts_and_resized_images_together():
    rows = [Post(f"text {n}", noise(n), label=n % 2) for n in range(40)]
    rows += [Post(f"other {n}", noise(n, (120, 80), quality=60), label=n % 2) for n in range(20)]
    rows += [Post(f"OTHER  {n}", None, label=n % 2) for n in range(20)]
    assert len(set(group_images(post.image for post in rows).values())) == 40
    tested = []
    for fold in range(4):
        split_for_fold(rows, fold, 4, seed=0)
        tested += [place for place, post in enumerate(rows) if post.split == "test"]
        assert all(rows[n].split == rows[40 + n].split == rows[60 + n].split for n in range(20))
    assert sorted(tested) == list(range(80))
    with pytest.raises(LabelError):
        split_for_fold([Post("the same", label=n % 2) for n in range(40)], 0, 4, seed=0)


def test_a_small_table_is_cross_validated_beside_the_linear_rows(cli, tmp_path):
    rows = []
    for n in range(48):
        image = Image.open(io.BytesIO(noise(n))).point(lambda level, n=n: level // 2 + 120 * (n % 2))
        image.save(tmp_path / f"{n}.png")
        rows.append({"text": f"post {n} {'yeah right' * (n % 2)}", "image": f"{n}.png", "label": n % 2})
    (tmp_path / "grid.yaml").write_text("rows: [{name: a, baseline: cnn}]")
    flags = ("--dataset", write_rows(tmp_path / "posts.csv", rows), "--preset", "tiny", "--max_steps", 1, "--folds", 2)
    result = cli("study", tmp_path / "grid.yaml", *flags, "--seeds", 1, "--output_dir", tmp_path / "out")
    assert "--dataset posts.csv" in result.out and tmp_path.name not in result.out.replace("&#95;", "_")
    _, words, images = read_rows(tmp_path / "out/results.csv")
    assert float(words["auc"]) > 0.95 < float(images["auc"])
    lines = [line for path in tmp_path.glob("out/a/*/test_predictions.jsonl") for line in path.read_text().splitlines()]
    assert len({json.loads(line)["id"] for line in lines}) == len(lines) == 48
