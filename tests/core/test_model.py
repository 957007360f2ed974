import json

import pytest
import torch
import transformers as hf
from helpers import ABLATIONS, as_dicts, encode, posts, tiny_model, without_package

from modeling_filmsarc import FilmSarcConfig, FilmSarcModel, FilmSarcProcessor
from modeling_filmsarc.errors import ArgumentError, CheckpointError, InputError, LabelError
from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.switches import FORMAT_VERSION
from modeling_filmsarc.text_encoder import close_gaps
from modeling_filmsarc.training.build import save_tiny_text_model, save_tiny_vision_model

close = torch.testing.assert_close
PARTS = {
    "film": {"vision_encoder", "film_generator", "filmed_network"},
    "coattention": {"attribute_encoder", "coattention"},
    "cls": set(),
}


def gradients_missing(model, processor):
    model.train()
    model(**encode(processor, as_dicts(6)), labels=torch.tensor([0, 1] * 3)).loss.backward()
    return [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]


@pytest.fixture(scope="module")
def resnet_with_classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    labels = dict(enumerate(["Tabby cat, tabby", "sun", "tree", "fire engine", "gift", "house", "snow"]))
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[6, 8, 16, 24], depths=[1] * 4, id2label=labels)
    hf.ResNetForImageClassification(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("without", ABLATIONS, ids=str)
def test_each_ablation_has_only_its_own_weights_and_all_of_them_learn(without, resnet_with_classifier, tmp_path):
    model, processor = tiny_model(given_attributes=False, without=without, vision_model=resnet_with_classifier)
    expected = {"classifier"}.union(*(parts for name, parts in PARTS.items() if name not in without))
    expected |= set() if {"cls", "coattention"} <= set(without) else {"text_encoder"}
    assert {name.split(".")[0] for name, _ in model.named_parameters()} == expected
    assert (model.tagger is not None) == (not {"film", "coattention"} & set(without))
    before = model(**encode(processor, as_dicts(3))).logits
    model.save_pretrained(tmp_path)
    loaded = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert isinstance(loaded, FilmSarcModel)
    close(loaded(**encode(processor, as_dicts(3))).logits, before)
    assert gradients_missing(model, processor) == gradients_missing(loaded, processor) == []
    frozen = {name[:31] for name, weight in loaded.named_parameters() if not weight.requires_grad}
    assert frozen == ({"vision_encoder.encoder.stages.3"} if model.tagger else set())


def test_the_inputs_of_a_branch_that_is_off_are_never_read():
    _, processor = tiny_model(without=["film", "coattention"])
    assert set(processor(text=["a"], images=["missing.png"], attributes=[42])) == {"input_ids", "attention_mask"}


@pytest.mark.parametrize("kind", ["Bert", "Electra"])
def test_other_encoders_start_from_their_first_pretrained_layers(kind, tmp_path):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({w for p in posts() for w in p.attributes})]
    hf.BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3}
    sizes["max_position_embeddings"] = 40
    source = getattr(hf, f"{kind}Model")(getattr(hf, f"{kind}Config")(vocab_size=len(vocabulary), **sizes)).eval()
    source.save_pretrained(tmp_path)
    model, processor = tiny_model(text_model=str(tmp_path), text_layers=2)
    ids = processor(text="sun tree", images=posts()[0].image)["input_ids"]
    layers = source(ids, output_hidden_states=True).hidden_states
    close(model.text_encoder(ids).last_hidden_state, layers[2])
    close(model.attribute_encoder(ids).last_hidden_state, layers[3])
    assert model(**processor(text="sun " * 99, images=posts()[0].image, attributes="sun")).logits.isfinite().all()
    assert gradients_missing(model, processor) == []
    assert str(tmp_path) not in model.config.to_json_string()
    with pytest.raises(InputError, match="has 3 layers"):
        tiny_model(text_model=str(tmp_path), text_layers=4)


@pytest.mark.parametrize("kind", ["ModernBert", "Longformer"])
def test_an_encoder_with_a_setting_for_each_layer_can_be_cut_and_saved(kind, tmp_path):
    tokenizer = tiny_model()[1].tokenizer
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    sizes |= {"attention_window": [4, 4, 4]} if kind == "Longformer" else {}
    for part in (tokenizer, getattr(hf, f"{kind}Model")(getattr(hf, f"{kind}Config")(**sizes))):
        part.save_pretrained(tmp_path / "encoder")
    model, processor = tiny_model(text_model=str(tmp_path / "encoder"), text_layers=2)
    model.save_pretrained(tmp_path / "model")
    loaded, batch = FilmSarcModel.from_pretrained(tmp_path / "model"), encode(processor, as_dicts(3))
    assert loaded.config.text_config.num_hidden_layers == 2
    close(loaded(**batch).logits, model.eval()(**batch).logits)


def test_the_default_config_is_the_papers_size():
    with torch.device("meta"):
        model = FilmSarcModel(FilmSarcConfig())
        assert model.get_image_features(torch.zeros(1, 3, 224, 224))["grid"].shape == (1, 1024, 14, 14)
    assert model.classifier.in_features == 1024 + 2 * 768
    assert (len(model.text_encoder.encoder.layer), len(model.attribute_encoder.encoder.layer)) == (1, 12)
    assert model.film_generator.projection.weight.shape == (4 * 2 * 128, 4096)


def test_the_tiny_grid_is_seven_by_seven(checkpoint):
    model, processor = Checkpoint(checkpoint).load()
    assert model.get_image_features(encode(processor, as_dicts(1))["pixel_values"])["grid"].shape[2:] == (7, 7)


@torch.no_grad()
def test_a_score_does_not_depend_on_batch_order_or_padding(checkpoint):
    model, processor = Checkpoint(checkpoint).load()
    rows = as_dicts(7)
    rows[0]["text"], rows[1]["text"], rows[2]["text"] = "what a lovely day " * 900, "🙄", "https://t.co/x"
    rows[3]["attributes"], rows[4]["attributes"], rows[5]["attributes"] = None, ["sun"], ["a big red fire"] * 200
    alone = torch.cat([model(**encode(processor, [row])).logits for row in rows])
    assert alone.isfinite().all() and len(alone[:, 1].unique()) == 7
    batch = encode(processor, rows)
    assert batch["input_ids"].shape[1] == batch["attribute_ids"].shape[1] == 128 and batch["word_ids"].shape[1] == 80
    close(model(**batch).logits, alone, atol=1e-4, rtol=0)
    close(model(**encode(processor, rows[::-1])).logits.flip(0), alone, atol=1e-4, rtol=0)


def test_a_training_batch_of_one_row_works_and_the_trunks_statistics_stay():
    model, processor = tiny_model()
    before = [buffer.clone() for buffer in model.vision_encoder.buffers()]
    model.train()(**encode(processor, as_dicts(1)), labels=torch.tensor([1])).loss.backward()
    assert model.film_generator.gru.weight_hh_l0.grad.abs().sum() > 0
    close(list(model.vision_encoder.buffers()), before)


@torch.no_grad()
def test_the_tagger_starts_as_the_resnets_classifier_and_tokenizes_as_the_processor_does(resnet_with_classifier):
    model, processor = tiny_model(given_attributes=False, vision_model=resnet_with_classifier)
    assert model.config.tagger_words[:4] == ["tabby cat", "sun", "tree", "fire engine"]
    rows = [{"text": row["text"], "image": row["image"]} for row in as_dicts(3)]
    batch = encode(processor, rows)
    output = model(**batch)
    classifier = hf.ResNetForImageClassification.from_pretrained(resnet_with_classifier)
    assert output.tags.tolist() == classifier(batch["pixel_values"]).logits.topk(5).indices.tolist()

    for row, tags in zip(rows, output.tags, strict=True):
        row["attributes"] = [model.config.tagger_words[index] for index in tags]
    given = encode(processor, rows)
    tokenized = close_gaps(model.tagger.tokenize(output.tags), processor.tokenizer.pad_token_id)
    close(tuple(tokenized), (given["attribute_ids"], given["attribute_mask"]))
    assert model(**given).tags is None
    close(model(**given).logits, output.logits)


def test_a_checkpoint_without_images_says_that_it_needs_attributes(text_checkpoint):
    model, processor = Checkpoint(text_checkpoint).load()
    with pytest.raises(InputError, match="needs attributes"):
        model(**processor(text=["a", "b"], attributes=["sun", None]))


def test_word_vectors_reach_the_embedding(tmp_path):
    text_model = save_tiny_text_model(tmp_path / "text", ["a day"], 1)
    vectors = {"day": torch.tensor([1.0, 2.0]), "unseen": torch.tensor([3.0, 4.0])}
    processor = FilmSarcProcessor.from_backbones(["a day", "A day, once"], text_model=text_model, extra_words=vectors)
    assert processor.word_list == ["a", "day", "unseen"]
    vision_model = save_tiny_vision_model(tmp_path / "vision")
    model = FilmSarcModel.from_backbones(processor, word_vectors=vectors, gru_size=4, vision_model=vision_model)
    assert model.config.text_config.vocab_size == len(processor.tokenizer)
    assert model.film_generator.embedding.weight[[0, 3, 4]].tolist() == [[0, 0], [1, 2], [3, 4]]


def test_configs_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="leaves no model"):
        FilmSarcConfig(without=["cls", "film", "coattention"])
    with pytest.raises(InputError, match="not gru"):
        FilmSarcConfig(without=["gru"])
    with pytest.raises(InputError, match="Upgrade"):
        FilmSarcConfig(format_version=FORMAT_VERSION + 1)


def test_a_checkpoint_works_and_saves_again_without_this_package(checkpoint, table, hub, tmp_path):
    script = """
from transformers import AutoModel, AutoModelForSequenceClassification, AutoProcessor, pipeline
folder, image, copy = sys.argv[1:]
model = AutoModel.from_pretrained(folder, trust_remote_code=True)
processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
other = AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True)
logits = model(**processor(text=["a lovely day"], images=[image], attributes=None, return_tensors="pt")).logits
pipeline("sarcasm-detection", model=folder, trust_remote_code=True).save_pretrained(copy)
detect = pipeline("sarcasm-detection", model=copy, trust_remote_code=True)
answers = detect([{"text": "a lovely day", "image": image}] * 2, batch_size=2)
print(json.dumps([logits.tolist(), type(other).__name__, answers[0]]))
"""
    image = table.parent / "images/0.png"
    logits, name, answer = without_package(script, checkpoint, image, tmp_path / "copy")
    model, processor = Checkpoint(checkpoint).load()
    expected = model(**processor(text="a lovely day", images=image)).logits
    close(torch.tensor(logits), expected)
    assert name == "FilmSarcModel"
    assert answer["score"] == pytest.approx(expected.softmax(1).max().item(), abs=1e-5)
    assert not hub.requests, "loading must fetch no backbone"
    assert json.loads((tmp_path / "copy/config.json").read_text())["format_version"] == FORMAT_VERSION


def test_a_label_from_0_to_1_is_a_soft_label_and_any_other_is_refused():
    model, processor = tiny_model()
    batch = encode(processor, as_dicts(1))
    output = model(**batch, labels=torch.tensor([0.9]))
    close(output.loss, -output.logits.log_softmax(dim=1)[0] @ torch.tensor([0.1, 0.9]))
    for label in (-1, 2, torch.nan):
        with pytest.raises(LabelError):
            model(**batch, labels=torch.tensor([label]))
    with pytest.raises(ArgumentError, match="num_labels"):
        FilmSarcConfig(num_labels=3)


def test_from_backbones_closes_the_benchmarks_number_leak_by_default(tmp_path):
    texts = ["waited <num> min", "a day"]
    text_model = save_tiny_text_model(tmp_path, texts, 1)
    clean = FilmSarcProcessor.from_backbones(texts, text_model=text_model).clean
    assert clean("waited <num> min") == clean("waited 45 min")
    assert FilmSarcProcessor.from_backbones(texts[1:], text_model=text_model).text_cleaning == "light"


def test_a_checkpoint_with_more_or_fewer_weights_than_the_model_is_refused(tmp_path):
    model, processor = tiny_model()
    processor.save_pretrained(tmp_path)
    model.extra = torch.nn.Linear(2, 2)
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no place for, such as extra"):
        Checkpoint(tmp_path).load()
    del model.extra, model.coattention
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lacks weights, such as coattention"):
        Checkpoint(tmp_path).load()


def test_a_tokenizer_that_needs_another_package_gets_a_message(tmp_path):
    hf.DebertaV2Config().save_pretrained(tmp_path)
    (tmp_path / "spm.model").write_bytes(b"\n\x0e\n\x05[PAD]")
    with pytest.raises(CheckpointError, match="tiktoken"):
        FilmSarcProcessor.from_backbones(text_model=str(tmp_path))
