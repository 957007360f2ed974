"""What makes this a Hugging Face package. Each part must exist and be used by the product, and none may be removed."""

import re
import runpy
import sys
import tomllib

import datasets
import evaluate
import pytest
import transformers
from helpers import QUICK, ROOT, as_dicts, encode, tiny_model
from huggingface_hub import ModelCard

from modeling_filmsarc import FilmSarcConfig, FilmSarcModel, FilmSarcTrainer, SarcasmMetrics, TwitterTriples, load_posts
from modeling_filmsarc.errors import InputError

LIBRARIES = "torch transformers datasets accelerate evaluate torchvision safetensors huggingface_hub"
TOP_LEVEL = "pyproject.toml README.md modeling_filmsarc train_hf.py push_to_hub.py tests dataset_card.md"


def test_the_top_level_is_whole_and_each_library_is_required_and_imported():
    assert all((ROOT / name).exists() for name in TOP_LEVEL.split())
    required = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    source = "\n".join(path.read_text("utf-8") for path in (ROOT / "modeling_filmsarc").rglob("*.py"))
    imported = re.findall(r"^ *(?:from|import) (\w+)", source, re.MULTILINE)
    assert set(LIBRARIES.split()) <= {line.split(">=")[0] for line in required} & set(imported)


def test_the_readme_shows_the_three_uses():
    code = "".join(re.findall(r"```\w+\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL))
    assert re.search(r"AutoModel\.from_pretrained\(.*trust_remote_code=True\)", code)
    assert "accelerate launch train_hf.py" in code and "python push_to_hub.py" in code


@pytest.mark.parametrize(("script", "command"), [("train_hf.py", "train"), ("push_to_hub.py", "push")])
def test_the_scripts_are_the_commands(script, command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / script), run_name="__main__")
    assert f"filmsarc {command}" in capsys.readouterr().out


def test_auto_model_opens_a_filmed_resnet_with_co_attention(checkpoint):
    assert issubclass(FilmSarcConfig, transformers.PretrainedConfig)
    assert issubclass(FilmSarcModel, transformers.PreTrainedModel)
    model = transformers.AutoModel.from_pretrained(checkpoint, trust_remote_code=True)
    processor = transformers.AutoProcessor.from_pretrained(checkpoint, trust_remote_code=True)
    assert "AutoModel" in model.config.auto_map and model.config.vision_config.model_type == "resnet"
    model(**encode(processor, as_dicts(2), return_tensors="pt")).logits.sum().backward()
    for part in (model.film_generator, model.filmed_network, model.coattention):
        assert any(weight.grad is not None and weight.grad.any() for weight in part.parameters())


def test_a_published_model_has_examples_for_the_widget(cli, words_checkpoint, unchecked, tmp_path):
    assert cli("push", words_checkpoint, "someone/sarcasm", "--dry_run", tmp_path / "staged").status == 0
    examples = ModelCard.load(tmp_path / "staged/README.md").data.widget
    assert examples and all(example["text"] and example["output"] for example in examples)
    assert len({example["text"] for example in examples}) == len(examples)


@pytest.mark.parametrize("name", ["mmsd", "mmsd2"])
def test_the_builder_is_the_only_way_to_the_benchmark(name, cli, tmp_path, monkeypatch):
    def refuse(builder):
        raise InputError(f"the builder of {builder.config.name} was asked")

    assert issubclass(TwitterTriples, datasets.GeneratorBasedBuilder)
    monkeypatch.setattr(TwitterTriples, "download_and_prepare", refuse)
    with pytest.raises(InputError, match=f"the builder of {name} was"):
        load_posts(name)
    for command in (["dataset"], ["train", *QUICK]):
        assert cli(*command, "--dataset", name, "--output_dir", tmp_path / "out").refused(
            InputError, f"the builder of {name} was"
        )


def test_the_trainer_has_its_own_optimizer_groups_and_takes_its_metrics_from_evaluate(tmp_path, monkeypatch):
    assert issubclass(FilmSarcTrainer, transformers.Trainer) and issubclass(SarcasmMetrics, evaluate.Metric)
    model, processor = tiny_model()
    rates = {"film_learning_rate": 0.1, "head_learning_rate": 0.2, "vision_learning_rate": 0.3}
    arguments = FilmSarcTrainer.arguments(str(tmp_path), learning_rate=0.4, eval_strategy="no")
    trainer = FilmSarcTrainer(model, arguments, processing_class=processor, **rates)
    trainer.create_optimizer()
    assert {group["lr"] for group in trainer.optimizer.param_groups} == {0.1, 0.2, 0.3, 0.4}
    monkeypatch.setattr(SarcasmMetrics, "_compute", lambda _, predictions, references: {"rows": len(references)})
    assert trainer.evaluate(as_dicts(6))["eval_rows"] == 6


def test_the_metric_takes_probabilities_at_once_or_in_batches(hub):
    scores, labels = [0.9, 0.6, 0.4, 0.7, 0.1], [1, 1, 1, 0, 0]
    results = SarcasmMetrics().compute(predictions=scores, references=labels, threshold=0.3)
    expected = {"f1": 2 / 3, "accuracy": 0.6, "auc": 4 / 6, "recall_at_threshold": 1, "precision_at_threshold": 0.75}
    assert {name: results[name] for name in expected} == pytest.approx(expected)
    first, second = SarcasmMetrics(), SarcasmMetrics()
    first.add_batch(predictions=scores[:2], references=labels[:2])
    second.add(prediction=0.2, reference=1)
    first.add_batch(predictions=scores[2:], references=labels[2:])
    assert first.compute(threshold=0.3) == results and second.compute()["accuracy"] == 0
    assert not hub.requests


@pytest.mark.parametrize(
    ("predictions", "references"),
    [([2.3, -1.0], [1, 0]), ([float("nan")], [1]), ([None], [1]), ([1, 0], [0.9, 0.2]), ([0.5], [2]), ([], [])],
)
def test_the_metric_refuses_logits_and_what_is_no_label(predictions, references):
    with pytest.raises(InputError):
        SarcasmMetrics().compute(predictions=predictions, references=references)
