import json
import os
import sys

import pytest
import torch
from helpers import QUICK, ROOT, free_port, kill_when, parse_settings, read_rows, run, write_rows, write_table
from safetensors.torch import load_file
from transformers import TrainingArguments

from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.errors import ColumnError, InputError, LabelError, OutputError, TableError

KEEP_ALL = ("--keep_checkpoints", "--save_total_limit", "9")


def read(path):
    return json.loads(path.read_text())


def test_the_demo_learns_and_leaves_a_whole_checkpoint(checkpoint, results):
    assert results["test_accuracy"] >= 0.95 and results["test_tagged_accuracy"] >= 0.95
    assert results["test_tagger_precision"] > 0.8
    assert {f"test_{name}" for name in ("f1", "precision", "recall", "macro_f1", "auc")} < results.keys()
    assert {path.suffix for path in checkpoint.iterdir()} == {".json", ".jsonl", ".py", ".safetensors"}


@pytest.mark.parametrize(
    ("without", "epochs", "low", "high"),
    [(["coattention"], 6, 0.95, 1), (["film"], 10, 0.95, 1), (["film", "coattention"], 3, 0.45, 0.55)],
)
def test_each_fusion_learns_the_demo_and_text_alone_cannot(cli, tmp_path, without, epochs, low, high):
    result = cli("train", "--output_dir", tmp_path, "--num_train_epochs", epochs, "--without", *without)
    assert "demo (synthetic)" in result.out and "majority class" in result.out
    assert low <= read(tmp_path / "test_results.json")["test_accuracy"] <= high


def test_the_best_epoch_by_validation_f1_is_kept(cli, table, tmp_path, monkeypatch):
    scripted, evaluate = iter([0.2, 0.9, 0.4]), FilmSarcTrainer.evaluate
    monkeypatch.setattr(FilmSarcTrainer, "evaluate", lambda *a, **k: {**evaluate(*a, **k), "eval_f1": next(scripted)})
    out = tmp_path / "run"
    cli("train", *QUICK, "--dataset", table, "--output_dir", out, "--num_train_epochs", 3, *KEEP_ALL)
    final, best, last = (load_file(out / name / "model.safetensors") for name in ("", "checkpoint-8", "checkpoint-12"))
    assert "tagger.weight" in final and "tagger.weight" not in best
    assert torch.equal(final["classifier.weight"], best["classifier.weight"])
    assert not torch.equal(final["classifier.weight"], last["classifier.weight"])


def test_a_perfect_epoch_ends_the_run_and_changes_no_result(cli, table, tmp_path, monkeypatch):
    evaluate = FilmSarcTrainer.evaluate

    def perfect_from_the_second_epoch(self, *args, **kwargs):
        return evaluate(self, *args, **kwargs) | {"eval_f1": min(1, self.state.epoch / 2)}

    monkeypatch.setattr(FilmSarcTrainer, "evaluate", perfect_from_the_second_epoch)
    command = ("train", *QUICK, "--dataset", table, "--num_train_epochs", 3, "--output_dir")
    assert "training ends" in cli(*command, short := tmp_path / "short").err
    assert "training ends" not in cli(*command, whole := tmp_path / "whole", "--keep_checkpoints").err
    assert (short / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    ended, unbroken = read(short / "test_results.json"), read(whole / "test_results.json")
    assert (ended.pop("epochs"), unbroken.pop("epochs")) == (2, 3) and ended == unbroken


def test_the_command_line_wins_over_yaml_and_that_over_the_preset(tmp_path):
    (tmp_path / "run.yaml").write_text(
        "learning_rate: 1e-4\ngru_size: 9\nwithout: [film]\naugment: no\neval_strategy: no"
    )
    settings = parse_settings([str(tmp_path / "run.yaml"), "--gru_size", "7"])
    assert (settings.training.learning_rate, settings.model.gru_size, settings.model.without) == (1e-4, 7, ["film"])
    assert (settings.training.augment, settings.model.text_model, settings.model.text_cleaning) == (
        False,
        "tiny",
        "light",
    )
    paper = parse_settings(["--dataset", "mmsd"])
    assert (paper.model.gru_size, paper.model.text_cleaning, paper.training.learning_rate) == (4096, "benchmark", 1e-6)
    assert (paper.training.num_train_epochs, paper.training.per_device_train_batch_size) == (15, 32)


@pytest.mark.parametrize(("capable", "expected"), [({"avx2": True}, False), ({"avx512_bf16": True}, True)])
def test_bfloat16_is_the_default_only_where_it_is_native(monkeypatch, capable, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capable)
    assert parse_settings(["--preset", "paper", "--use_cpu"]).training.bf16 is expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning_rte 1", "--learning_rte"),
        ("--without gru", "invalid choice"),
        ("--without film cls coattention", "leaves no model"),
        ("--num_train_epochs 0", "above 0"),
        ("--film_learning_rate -1", "0 or more"),
        ("--layer_decay 1.5", "at most 1"),
        ("--metric_for_best_model f2", "f2"),
        ("--dataset mmsd --preset tiny --data_dir nowhere", "lacks text/train.txt"),
        ("--seed -1", "from 0"),
        ("--prediction_loss_only", "cannot be true"),
        ("--push_to_hub", "filmsarc push"),
        ("--report_to abacus", "not installed"),
        ("--data_dir somewhere", "--data_dir"),
        ("--dataset posts.csv", "no file posts.csv"),
        ("--dataset mmsd3", "is not demo"),
        ("--dataset mmsd --word_vectors gone.txt", "--word_vectors none"),
        ("--dataset mmsd --text_model ./gone", "is not a folder"),
        ("--model_name_or_path ./gone", "is not a folder"),
        ("--model_name_or_path starter --gru_size 3", "--gru_size"),
        ("--resume_from_checkpoint gone", "--resume_from_checkpoint"),
        ("gone.yaml", "Cannot read gone.yaml"),
        ("posts.csv", "write --dataset posts.csv"),
    ],
)
def test_a_wrong_flag_or_path_fails_before_any_download(cli, hub, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    assert cli("train", *flags.split()).refused(InputError, message)
    assert not hub.requests and not list(tmp_path.iterdir())


def test_a_finished_run_is_replaced_only_on_request(cli, table, tmp_path):
    command = ("train", *QUICK, "--dataset", table, "--output_dir", tmp_path / "run")
    assert cli(*command).status == 0
    weights = (tmp_path / "run/model.safetensors").read_bytes()
    assert cli(*command, "--seed", 1).refused(OutputError, "--overwrite_output_dir")
    assert (tmp_path / "run/model.safetensors").read_bytes() == weights
    assert cli(*command, "--seed", 1, "--overwrite_output_dir").status == 0
    assert (tmp_path / "run/model.safetensors").read_bytes() != weights
    # The table that a model learnt from is evaluated on the rows that it held out.
    metrics = json.loads(cli("evaluate", tmp_path / "run", "--dataset", table, "--json").out)
    results = read(tmp_path / "run/test_results.json")
    assert (metrics["split"], metrics["rows"], metrics["auc"]) == ("test", results["test_rows"], results["test_auc"])


def test_fine_tuning_starts_from_the_checkpoint(cli, checkpoint, tmp_path):
    flags = ("--max_train_samples", 64, "--max_eval_samples", 100, "--max_steps", 1, "--output_dir", tmp_path)
    assert cli("train", "--model_name_or_path", checkpoint, *flags).status == 0
    assert read(tmp_path / "test_results.json")["test_accuracy"] > 0.9
    assert read(tmp_path / "processor_config.json")["text_cleaning"] == "light"
    cli("train", "--model_name_or_path", checkpoint, *flags, "--text_cleaning", "benchmark", "--overwrite_output_dir")
    assert read(tmp_path / "processor_config.json")["text_cleaning"] == "benchmark"


def test_bad_rows_are_named_before_training_or_skipped_and_counted(cli, table, tmp_path):
    rows = read_rows(table)
    rows[0] |= {"image": "gone.png", "label": "1"}
    rows[5] |= {"label": "maybe"}
    command = ("train", *QUICK, "--dataset", write_rows(table, rows), "--output_dir", tmp_path / "run")
    assert cli(*command).refused(TableError, "row 2: missing image", "row 7: the label 'maybe'", "--skip_bad_rows")
    assert not (tmp_path / "run").exists()
    result = cli(*command, "--skip_bad_rows")
    assert result.status == 0 and "2 of 40 rows (0 not_sarcastic, 1 sarcastic, 1 with no label)" in result.err


def test_blank_texts_and_a_diverged_run_give_no_result(cli, table, tmp_path):
    command = ("train", *QUICK, "--dataset", table, "--output_dir", tmp_path / "run")
    assert cli(*command, "--learning_rate", "1e30").refused(InputError, "diverged")
    write_rows(table, [{**row, "text": ""} for row in read_rows(table)])
    assert cli(*command).refused(ColumnError)
    assert not (tmp_path / "run/test_results.json").exists()


def test_less_common_flags_work_and_every_row_is_still_scored(cli, tmp_path):
    flags = ["--max_train_samples", 32, "--max_eval_samples", 13, "--dataloader_drop_last", "--neftune_noise_alpha", 1]
    name = "activation" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient"  # by version
    flags += [f"--{name}_checkpointing", "true", "--gradient_accumulation_steps", 2, "--label_smoothing_factor", 0.1]
    assert cli("train", *QUICK, *flags, "--per_device_eval_batch_size", 8, "--output_dir", tmp_path).status == 0
    assert read(tmp_path / "test_results.json")["test_majority_accuracy"] in {count / 13 for count in range(7, 13)}


def test_a_table_without_attributes(cli, tmp_path):
    table = write_table(tmp_path / "t.csv", 40, ["text", "image", "label"])
    command = ("train", *QUICK, "--dataset", table, "--output_dir", tmp_path / "run")
    assert cli(*command, "--without", "film").refused(ColumnError, "attributes")
    assert "Co-attention is off" in cli(*command).err
    assert read(tmp_path / "run/config.json")["without"] == ["coattention"]
    assert cli("predict", tmp_path / "run", table).status == 0


def test_a_killed_run_resumes_to_the_same_weights(cli, table, tmp_path):
    flags = [
        *QUICK,
        "--dataset",
        str(table),
        "--num_train_epochs",
        "8",
        "--save_strategy",
        "steps",
        "--save_steps",
        "7",
    ]
    flags += ["--use_cpu", *KEEP_ALL]
    out = tmp_path / "killed"
    kill_when((out / "checkpoint-14").exists, "train", *flags, "--output_dir", out)  # inside an epoch, while saving
    assert not (out / "test_results.json").exists()
    assert cli("train", *flags, "--output_dir", out, "--seed", 1).refused(OutputError, "seed")
    assert "Resuming from" in cli("train", *flags, "--output_dir", out).err
    cli("train", *flags, "--output_dir", tmp_path / "unbroken")
    for name in ("checkpoint-32/model.safetensors", "model.safetensors"):
        torch.testing.assert_close(load_file(out / name), load_file(tmp_path / "unbroken" / name), atol=0, rtol=0)
    assert read(out / "test_results.json") == read(tmp_path / "unbroken/test_results.json")


def test_two_processes_share_the_training_rows_and_score_each_row_once(cli, tmp_path):
    script = tmp_path / "watched.py"
    script.write_text(f"""
import json, os, runpy
from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.training.batches import AugmentedPosts
seen, fetch = [], AugmentedPosts.__getitem__
AugmentedPosts.__getitem__ = lambda self, index: seen.append(index) or fetch(self, index)
evaluate = FilmSarcTrainer.evaluate  # the first epoch is the best, and the second process cannot load it
FilmSarcTrainer.evaluate = lambda self, *a, **k: evaluate(self, *a, **k) | dict(eval_f1=0.5 / self.state.epoch)
if os.environ["RANK"] == "1":
    FilmSarcTrainer._load_best_model = lambda self: None
try:
    runpy.run_path({str(ROOT / "train_hf.py")!r}, run_name="__main__")
finally:
    json.dump(seen, open({str(tmp_path)!r} + "/rank%(RANK)s-of-%(WORLD_SIZE)s.json" % os.environ, "w"))
""")
    launch = ("--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port())
    flags = (
        *QUICK,
        "--num_train_epochs",
        2,
        "--max_train_samples",
        64,
        "--max_eval_samples",
        37,
        "--train_sampling_strategy",
        "random",
    )
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"}
    out = tmp_path / "run"
    run(
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        *launch,
        script,
        *flags,
        "--output_dir",
        out,
        env=environment,
    )
    first, second = (read(tmp_path / f"rank{rank}-of-2.json") for rank in (0, 1))
    assert len(first) == len(second) and sorted(first + second) == list(range(128))
    alone = json.loads(cli("evaluate", out, "--dataset", "demo", "--max_eval_samples", 37, "--json").out)
    results = read(out / "test_results.json")
    for name in ("accuracy", "majority_accuracy", "auc", "ece"):
        assert results[f"test_{name}"] == pytest.approx(alone[name], abs=1e-6)


def test_real_photos_with_no_attributes_train_on_pretrained_backbones(real_data, outside_environment, cli, tmp_path):
    rows = read_rows(real_data / "mismatch/test.csv")[:30]
    rows = [{"Text": r["text"], "Image": real_data / "mismatch" / r["image"], "Label": r["label"]} for r in rows]
    table = write_rows(tmp_path / "posts.csv", rows, delimiter=";")
    flags = ("--preset", "paper", "--word_vectors", "none", "--gru_size", 64, "--attribute_layers", 1, "--max_steps", 1)
    command = (sys.executable, ROOT / "train_hf.py", "--dataset", table, *flags, "--output_dir", tmp_path / "run")
    run(*command, "--save_strategy", "no", "--per_device_train_batch_size", 4, env=outside_environment)
    assert read(tmp_path / "run/config.json")["tagger_words"][:2] == ["tench", "goldfish"]
    result = cli("predict", tmp_path / "run", table)
    assert result.status == 0 and len({row["probability"] for row in result.rows}) > 20


def test_a_table_with_a_handful_of_one_label_is_refused_before_the_first_step(cli, tmp_path):
    rows = [{"text": f"post number {n}", "label": int(n < 5)} for n in range(200)]
    flags = "--dataset", write_rows(tmp_path / "rare.csv", rows), "--without", "film", "coattention"
    result = cli("train", *flags, "--text_model", "tiny", "--output_dir", tmp_path / "run")
    assert result.refused(LabelError, "3 sarcastic") and not list(tmp_path.glob("run/*"))
