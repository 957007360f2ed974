"""A run replaces only what a run wrote, and is never mixed with another."""

import json
import stat

import pytest
import torch
from helpers import QUICK, read_rows, write_rows
from transformers import TrainerCallback

from modeling_filmsarc.errors import CheckpointError, OutputError
from modeling_filmsarc.inference.seen_posts import SeenPosts
from modeling_filmsarc.post import Post
from modeling_filmsarc.switches import ModelSwitches


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def train(cli, table, tmp_path):
    return lambda *flags: cli("train", *QUICK, "--dataset", table, "--output_dir", tmp_path / "run", *flags)


@pytest.fixture
def interrupted(train, monkeypatch):
    """Stops a run of two epochs when it has saved the first."""

    class Stop(TrainerCallback):
        def on_save(self, *_, **__):
            raise KeyboardInterrupt

    def run(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(
                "modeling_filmsarc.training.run.RunProgress.install", lambda trainer: trainer.add_callback(Stop)
            )
            assert train("--num_train_epochs", 2, *flags).status == 130

    return run


@pytest.mark.parametrize("name", ["images.py", "tokenizer.json", "checkpoint-1/posts.csv", "checkpoint-1-best/a.pt"])
def test_a_users_file_in_the_way_is_refused_even_with_the_overwrite_flag(train, tmp_path, name):
    (mine := tmp_path / "run" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    before = contents(tmp_path)
    for flags in ((), ("--overwrite_output_dir",)):
        assert train(*flags).refused(OutputError, name.split("/")[0])
    assert contents(tmp_path) == before


def test_other_files_may_lie_beside_a_run_and_its_weights_are_readable(train, tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "notes.py").write_text("mine")
    assert train().status == train("--overwrite_output_dir").status == 0
    assert (run / "notes.py").read_text() == "mine" and not any(path.is_dir() for path in run.iterdir())
    assert len({stat.S_IMODE(path.stat().st_mode) for path in run.iterdir()}) == 1
    (run / "checkpoint-9").mkdir()
    (run / "checkpoint-9/posts.csv").write_text("mine")
    assert train("--overwrite_output_dir").refused(OutputError, "checkpoint-9")


def test_the_old_run_is_whole_until_the_new_one_has_finished(train, interrupted, tmp_path):
    train()
    before = contents(tmp_path / "run")
    interrupted("--overwrite_output_dir", "--seed", 7)
    assert before.items() <= contents(tmp_path / "run").items()
    assert "Resuming from" in train("--num_train_epochs", 2, "--seed", 7).err
    assert json.loads((tmp_path / "run/training_settings.json").read_text())["seed"] == 7


def test_a_run_does_not_go_on_with_other_labels_or_without_its_optimizer(train, interrupted, table, tmp_path):
    rows, folder = read_rows(table), ("--dataset", tmp_path, "--num_train_epochs", 2)
    write_rows(tmp_path / "train.csv", rows)
    interrupted(*folder)
    write_rows(tmp_path / "train.csv", [row | {"label": 1 - int(row["label"])} for row in rows])
    assert train(*folder).refused(OutputError)
    write_rows(tmp_path / "train.csv", rows)
    (optimizer,) = tmp_path.glob("run/checkpoint-*/optimizer.pt")
    optimizer.write_bytes(optimizer.read_bytes()[:9000])
    assert train(*folder).refused(CheckpointError, "optimizer.pt")
    optimizer.unlink()
    assert train(*folder).refused(CheckpointError, "optimizer.pt")


def test_a_full_disk_gets_a_message(train, monkeypatch):
    save = torch.save
    monkeypatch.setattr(torch, "save", lambda value, _: save(value, "/dev/full"))
    assert train().refused(OutputError)


def test_evaluate_knows_the_posts_that_were_trained_on_in_any_file(cli, train, table, tmp_path):
    train()
    results, rows = json.loads((tmp_path / "run/test_results.json").read_text()), read_rows(table)
    copy = write_rows(tmp_path / "copy.tsv", rows[::-1], delimiter="\t", lineterminator="\n")

    def evaluate(*flags):
        result = cli("evaluate", tmp_path / "run", "--dataset", copy, "--json", *flags)
        assert f"{40 - results['test_rows']} of these 40 posts" in result.err
        return json.loads(result.out)

    held_out, everything = evaluate(), evaluate("--split", "all")
    assert (held_out["rows"], held_out["auc"]) == (results["test_rows"], results["test_auc"])
    assert (everything["rows"], everything["trained_on_rows"]) == (40, 40 - results["test_rows"])
    assert not any(row["text"] in (tmp_path / "run/seen_posts.json").read_text() for row in rows)


def test_a_fine_tuned_run_has_its_starts_rates_posts_and_backbones(cli, checkpoint, table, tmp_path):
    flags = ("--dataset", table, "--max_steps", 1, "--output_dir", tmp_path / "run")
    assert cli("train", "--model_name_or_path", checkpoint, *flags).status == 0
    settings = json.loads((tmp_path / "run/training_settings.json").read_text())
    assert settings["learning_rate"] == 1e-3 and "text_model" not in settings
    some = ("--dataset", "demo", "--split", "train", "--max_eval_samples", 5, "--json")
    assert json.loads(cli("evaluate", tmp_path / "run", *some).out)["trained_on_rows"] == 5


def test_a_seen_post_is_known_with_its_context():
    seen, model = SeenPosts(), ModelSwitches(reads_context=True)
    seen.add([Post("Great.", context="The bus is late")], model)
    assert seen.contains(Post("great.", context="The bus is late"), model)
    assert not seen.contains(Post("Great.", context="The bus is here"), model)
