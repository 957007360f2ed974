import pytest
import torch
from helpers import ABLATIONS, as_dicts, encode, tiny_model
from transformers import TrainingArguments

from modeling_filmsarc import FilmSarcConfig, FilmSarcModel, FilmSarcTrainer
from modeling_filmsarc.evaluation.metrics import compute_metrics
from modeling_filmsarc.training.arguments import dependent_defaults
from modeling_filmsarc.training.batches import EpochSampler
from modeling_filmsarc.training.fitting import fit_tagger_head


def trainer_for(tmp_path, rows=None, without=(), arguments=None, **options):
    model, processor = tiny_model(without=list(without))
    settings = {"eval_strategy": "no", "save_strategy": "no", "use_cpu": True, "bf16": False, **(arguments or {})}
    arguments = FilmSarcTrainer.arguments(str(tmp_path), **settings)
    return FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=rows, **options)


@pytest.mark.parametrize("without", ABLATIONS, ids=str)
def test_every_parameter_is_in_one_group_at_its_rate(tmp_path, without):
    trainer = trainer_for(tmp_path, without=without, vision_learning_rate=2e-6)
    groups = trainer.create_optimizer().param_groups
    expected = {
        **dict.fromkeys(("text_encoder", "attribute_encoder"), (1e-6, 1e-2)),
        **dict.fromkeys(("film_generator", "filmed_network"), (3e-4, 1e-5)),
        **dict.fromkeys(("coattention", "classifier"), (1e-4, 1e-2)),
        "vision_encoder": (2e-6, 1e-2),
    }
    for name, parameter in trainer.model.named_parameters():
        found = [(g["lr"], g["weight_decay"]) for g in groups for member in g["params"] if member is parameter]
        assert found == [expected[name.split(".")[0]]], name
    assert all(group["fused"] for group in groups)


@pytest.mark.parametrize("kind", ["roberta", "bert", "distilbert", "modernbert"])
def test_each_lower_layer_learns_more_slowly(tmp_path, kind):
    sizes = {"model_type": kind, "hidden_size": 8, "num_attention_heads": 2}
    encoders = {"text_config": sizes | {"num_hidden_layers": 3}, "attribute_config": sizes | {"num_hidden_layers": 2}}
    model = FilmSarcModel(FilmSarcConfig(without=["film"], **encoders))
    arguments = FilmSarcTrainer.arguments(str(tmp_path), eval_strategy="no", learning_rate=8, use_cpu=True)
    options = {"processing_class": tiny_model()[1], "head_learning_rate": 5}
    groups = FilmSarcTrainer(model, arguments, layer_decay=0.5, **options).create_optimizer().param_groups
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}

    def from_the_bottom(part):
        return list(dict.fromkeys(rates[weight] for weight in part.parameters()))

    assert from_the_bottom(model.text_encoder) == [1, 2, 4, 8] and from_the_bottom(model.attribute_encoder) == [2, 4, 8]
    assert from_the_bottom(model.coattention) == [5] and groups[0]["lr"] == 8  # the log shows the first
    with pytest.raises(ValueError, match="layer_decay"):
        FilmSarcTrainer(model, arguments, layer_decay=0, **options)


def test_metrics_against_values_worked_out_by_hand():
    # Two hits, one miss, two false alarms and one right rejection. Of the 9 pairs, 5 are in order and 1 is tied.
    assert compute_metrics([0.9, 0.6, 0.2, 0.6, 0.5, 0.3], [1, 1, 1, 0, 0, 0]) == pytest.approx(
        {"f1": 4 / 7, "precision": 1 / 2, "recall": 2 / 3, "accuracy": 1 / 2, "macro_f1": (4 / 7 + 2 / 5) / 2}
        | {"auc": 5.5 / 9, "majority_accuracy": 1 / 2, "ece": (0.1 + 2 * 0.1 + 0.8 + 0.5 + 0.3) / 6}
    )
    assert compute_metrics([0.1, 0.2, 0.3], [0, 0, 1])["f1"] == 0


def test_each_epoch_has_every_row_once_in_batches_of_like_length():
    lengths = torch.randint(5, 60, (1003,), generator=torch.Generator().manual_seed(0))
    sampler = EpochSampler(1003, 7, 10, lambda epoch: lengths.tolist(), shuffle=True)
    first = list(sampler)
    sampler.set_epoch(1)
    second = [index - 1003 for index in sampler]
    assert sorted(first) == sorted(second) == list(range(1003)) and first != second
    assert lengths[first[:1000]].view(-1, 10).amax(dim=1).sum() * 10 < 1.1 * lengths.sum()


def test_only_training_batches_are_augmented(tmp_path):
    rows = as_dicts(1)
    trainer = trainer_for(tmp_path, rows)
    plain = encode(trainer.processing_class, rows)["pixel_values"]
    assert torch.equal(next(iter(trainer.get_eval_dataloader(rows)))["pixel_values"], plain)
    assert not torch.equal(next(iter(trainer.get_train_dataloader()))["pixel_values"], plain)
    assert torch.equal(
        next(iter(trainer_for(tmp_path, rows, augment=False).get_train_dataloader()))["pixel_values"], plain
    )


def test_balanced_weights_give_each_label_half_of_the_loss(tmp_path):
    rows = [{**row, "label": int(index == 0)} for index, row in enumerate(as_dicts(4))]
    trainer = trainer_for(tmp_path, rows, class_weight="balanced")
    trainer._adapt_to_data(rows, rows)
    loss, output = trainer.compute_loss(trainer.model.train(), trainer.data_collator(rows), return_outputs=True)
    surprise = -output.logits.log_softmax(dim=1)
    assert loss.item() == pytest.approx((surprise[0, 1] + surprise[1:, 0].mean()).item() / 2)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_notebook_trains_on_a_list_in_which_some_posts_lack_attributes(tmp_path, bfloat16):
    rows = as_dicts(9)  # the last batch has one row
    rows[3]["attributes"] = None
    model, processor = tiny_model()
    arguments = TrainingArguments(str(tmp_path), num_train_epochs=1, use_cpu=True, bf16=bfloat16)
    trainer = FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=rows)
    assert 0 < trainer.train().training_loss < 3
    assert set(model.config.tagger_words) == {word for row in rows for word in row["attributes"] or ()}
    with torch.no_grad():
        alone = torch.cat([model.eval()(**encode(processor, [row])).logits for row in rows])
    in_order = torch.tensor(trainer.predict(rows).predictions)
    torch.testing.assert_close(in_order, alone, atol=0.05 if bfloat16 else 1e-5, rtol=0)


def test_the_ridge_fit_finds_words_that_the_features_hold():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(600, 12, generator=generator) + 3
    given = [[f"Word{index}" for index in row] for row in features[:, :8].topk(2).indices.tolist()]
    words, weight, bias = fit_tagger_head(features[:500], given[:500])
    tagged = [[words[index] for index in row] for row in (features[500:] @ weight.T + bias).topk(2).indices]
    hits = [word.capitalize() in own for words, own in zip(tagged, given[500:], strict=True) for word in words]
    assert sum(hits) / len(hits) > 0.8  # guessing gets 0.25


def test_with_two_gpus_and_no_launcher_it_keeps_to_one(tmp_path, caplog):
    model, processor = tiny_model()
    arguments = FilmSarcTrainer.arguments(str(tmp_path), eval_strategy="no", use_cpu=True, max_steps=1)
    arguments._n_gpu = 2
    trainer = FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=as_dicts(4))
    trainer.train()
    assert trainer.model_wrapped is model and "accelerate launch" in caplog.text


def test_defaults_follow_the_gpu_and_the_way_that_workers_start(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))  # a T4
    monkeypatch.setattr("multiprocessing.get_all_start_methods", lambda: ["spawn"])
    defaults = dependent_defaults({"use_cpu": False})
    assert (defaults["fp16"], defaults["bf16"], defaults["dataloader_num_workers"]) == (True, False, 0)
    assert "fp16" not in dependent_defaults({"use_cpu": False, "bf16": False})
