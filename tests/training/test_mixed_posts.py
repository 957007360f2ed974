"""Posts without images, several datasets in a run, and adapters."""

import json

import pytest
import torch
from helpers import QUICK, as_dicts, read_rows, recipe, tiny_model, words_flags, write_rows, write_table
from safetensors.torch import load_file

from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.switches import ScoringConfig
from modeling_filmsarc.training.batches import AugmentedPosts


@pytest.mark.parametrize("freeze", ["true", "false"])
def test_most_posts_may_lack_an_image(cli, tmp_path, freeze):
    rows = read_rows(table := write_table(tmp_path / "posts.csv", 200))
    write_rows(table, [row | {"image": "", "attributes": ""} if n % 4 else row for n, row in enumerate(rows)])
    result = cli("train", *QUICK, "--dataset", table, "--freeze_vision", freeze, "--output_dir", tmp_path / "run")
    assert result.status == 0 and "(photo)" not in result.err
    tested = json.loads(cli("evaluate", tmp_path / "run", "--dataset", table, "--json").out)
    assert tested["auc"] == json.loads((tmp_path / "run/test_results.json").read_text())["test_auc"]


def test_a_run_warns_where_having_an_image_goes_with_the_label(cli, tmp_path):
    rows = read_rows(table := write_table(tmp_path / "posts.csv", 200))
    write_rows(table, [row if row["label"] == "1" else row | {"image": ""} for row in rows])
    result = cli("train", *QUICK, "--dataset", table, "--max_steps", 1, "--output_dir", tmp_path / "run")
    assert result.status == 0 and "possible label leak (photo)" in result.err


def test_several_datasets_get_a_result_each_and_fine_tuning_shows_its_start(cli, words_checkpoint, tmp_path):
    rows = [{"text": f"post {n} {'yeah right' * (n % 2)}", "label": n % 2} for n in range(100)]
    datasets = ("--dataset", "demo", table := write_rows(tmp_path / "texts.csv", rows), "--repeats", 1, 2)
    flags = ("--max_train_samples", 16, "--max_eval_samples", 20, "--num_train_epochs", 1, "--bf16", "false")
    result = cli("train", "--model_name_or_path", words_checkpoint, *datasets, *flags, "--output_dir", tmp_path / "run")
    assert result.out.count("Test results on") == result.out.count("The model that it started from") == 2
    each = json.loads((tmp_path / "run/test_results.json").read_text())["datasets"]
    assert {name: found["rows"] for name, found in each.items()} == {"demo": 20, str(table): 10}
    assert json.loads((tmp_path / "run/trainer_state.json").read_text())["max_steps"] == (16 + 2 * 16) / 16
    for key, folder in {"test_auc": tmp_path / "run", "start_test_auc": words_checkpoint}.items():
        alone = cli("evaluate", folder, "--dataset", "demo", "--max_eval_samples", 20, "--json")
        assert json.loads(alone.out)["auc"] == pytest.approx(each["demo"][key])


def test_lora_changes_only_the_top_layers_by_a_low_rank_and_leaves_a_plain_model(tmp_path):
    model, processor = tiny_model(without=["film"], text_layers=2, shared_encoder=True)
    before = {name: weight.clone() for name, weight in model.text_encoder.state_dict().items()}
    arguments = FilmSarcTrainer.arguments(str(tmp_path), eval_strategy="no", max_steps=4, learning_rate=1e-2)
    options = {"train_dataset": as_dicts(8), "lora_rank": 2, "lora_layers": 1}
    FilmSarcTrainer(model, arguments, processing_class=processor, **options).train()
    after = model.cpu().text_encoder.state_dict()
    changes = {name: after[name] - weight for name, weight in before.items() if not after[name].equal(weight)}
    assert after.keys() == before.keys() and len(changes) == 6
    assert all(".layer.1." in name and torch.linalg.matrix_rank(one, rtol=1e-3) == 2 for name, one in changes.items())
    on_the_way, _ = Checkpoint(tmp_path / "checkpoint-4").load()
    torch.testing.assert_close(on_the_way.text_encoder.state_dict(), after)


def test_a_lora_run_resumes_to_the_same_weights(cli, tmp_path):
    flags = (*words_flags(), "--max_train_samples", 32, "--max_eval_samples", 20, "--num_train_epochs", 2)
    flags += ("--use_cpu", "--load_best_model_at_end", "false", "--keep_checkpoints", "--save_total_limit", 2)
    assert cli("train", *flags, "--output_dir", tmp_path / "a").status == 0
    resumed = ("--resume_from_checkpoint", tmp_path / "a/checkpoint-2", "--output_dir", tmp_path / "b")
    assert cli("train", *flags, *resumed).status == 0
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in "ab")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not any("lora" in name for name in first)


def test_a_posts_form_does_not_tell_its_dataset():
    with_photo = {"text": "nice", "attributes": ["sign"], "writing": "closed", "label": 0}
    plain, pair = (
        {"text": "so good", "label": 0},
        [{"text": "great", "attributes": ["sun"], "label": n} for n in (0, 1)],
    )
    rows = [with_photo, plain, *pair]
    config = ScoringConfig(picture_as_words=True, without=["film"], picture_dropout=0.2)
    dataset = AugmentedPosts(rows, config, recipe(as_writing=0.1, add_marks=0.05), seed=0)

    def share(post, holds):
        return sum(bool(holds(dataset[4 * epoch + rows.index(post)])) for epoch in range(2000)) / 2000

    assert share(with_photo, lambda post: not post["attributes"]) == pytest.approx(0.2, abs=0.03)
    assert share(plain, lambda post: post.get("writing") == "so good") == pytest.approx(0.1, abs=0.02)
    assert share(plain, lambda post: post["label"]) == share(plain, lambda post: "#sarcasm" in post["text"]) > 0.03
    assert share(pair[1], lambda post: post["attributes"]) == 1, "its label rests on its image"
