"""The parts that the `siglip` preset adds, on a small random SigLIP."""

import json
import shutil

import pytest
import torch
import transformers as hf
from helpers import (
    ABLATIONS,
    as_dicts,
    encode,
    parse_settings,
    posts,
    siglip_flags,
    siglip_model,
    tiny_model,
    tiny_siglip,
    without_package,
    write_table,
)

from modeling_filmsarc import FilmSarcModel, FilmSarcPipeline, FilmSarcTrainer
from modeling_filmsarc.errors import ArgumentError, Code, InputError
from modeling_filmsarc.images import load_image
from modeling_filmsarc.inference.checkpoint import SETTINGS_FILE, Checkpoint
from modeling_filmsarc.publishing.handler import EndpointHandler
from modeling_filmsarc.tables.files import write_json
from modeling_filmsarc.tagger import NOUNS
from modeling_filmsarc.text_encoder import Tokens, encode_pair
from modeling_filmsarc.training.output_dir import _make_record, changed_settings
from modeling_filmsarc.vision import Agreement

close = torch.testing.assert_close


@torch.no_grad()
def test_pixels_and_embeddings_are_siglips_own():
    model, processor = siglip_model()
    post = posts()[0]
    batch = processor(text=f"@name {post.text}", images=post.image)
    pixels = hf.SiglipImageProcessorPil(size={"height": 56, "width": 56})(load_image(post.image), return_tensors="pt")
    close(batch["pixel_values"], pixels["pixel_values"])
    ids = hf.AutoTokenizer.from_pretrained(tiny_siglip())(
        post.text, padding="max_length", max_length=12, truncation=True
    )
    assert batch["agreement_ids"].tolist() == [ids["input_ids"]]

    theirs = hf.SiglipModel.from_pretrained(tiny_siglip())(batch["agreement_ids"], batch["pixel_values"])
    features = model.get_image_features(batch["pixel_values"])
    close(features["grid"][0, :, 1, 2], theirs.vision_model_output.last_hidden_state[0, 1 * 7 + 2])
    close(features["pooled"], theirs.image_embeds)
    close(model.get_text_features(batch["agreement_ids"]), theirs.text_model_output.pooler_output)


def test_agreement_against_values_worked_out_by_hand():
    agreement = Agreement(4)
    images, texts = torch.eye(4)[[0, 1]] * 3, torch.eye(4)[[0, 1]] * 5
    # Centred on (1/2, 1/2, 0, 0) and at unit length, each is (1, -1, 0, 0) / sqrt(2), or the opposite.
    close(agreement(images, texts), torch.tensor([[1.0, 1, 0, 0, 4]] * 2))
    close(agreement.eval()(images[:1], texts[1:]), torch.tensor([[-1.0, -1, 0, 0, -4]]))


def test_film_starts_as_the_identity_and_reads_what_differs_between_texts():
    generator = siglip_model()[0].film_generator.train()
    cls_state, text_embeds = torch.randn(8, 64), torch.randn(8, 32)
    gamma, beta = generator(cls_state, text_embeds)
    assert (gamma == 1).all() and (beta == 0).all()

    torch.nn.init.normal_(generator.projection.weight)
    close(generator(cls_state + 20, text_embeds - 20), generator(cls_state, text_embeds), atol=1e-3, rtol=0)


def test_without_the_agreement_view_the_text_tower_still_conditions_film():
    model, processor = siglip_model(agreement=False)
    torch.nn.init.normal_(model.film_generator.projection.weight)
    batch = encode(processor, as_dicts(6))
    other_texts = {**batch, "agreement_ids": batch["agreement_ids"].roll(1, dims=0)}
    assert "agreement" not in model.view_sizes
    assert not model.eval()(**batch).logits.allclose(model(**other_texts).logits)


@pytest.mark.parametrize(("freeze", "agreeing"), [(True, 0), (False, 1)])
def test_a_new_model_starts_as_a_classifier_of_the_cosine_whichever_way_it_points(freeze, agreeing, tmp_path):
    model, processor = siglip_model()
    rows = as_dicts(40)
    with torch.no_grad():
        batch = encode(processor, rows)
        pair = model.get_image_features(batch["pixel_values"])["pooled"]
        cosines = Agreement(32)(pair, model.get_text_features(batch["agreement_ids"]))[:, -1]
    labels = ((cosines > cosines.mean()) == agreeing).long()
    rows = [{**row, "label": label} for row, label in zip(rows, labels.tolist(), strict=True)]

    def train(rows):
        steps = {"max_steps": 1, "warmup_steps": 1, "bf16": False}  # the only step has a rate of 0
        arguments = FilmSarcTrainer.arguments(str(tmp_path), eval_strategy="no", save_strategy="no", **steps)
        FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=rows, freeze_vision=freeze).train()
        return (model.cpu().eval()(**batch).logits.argmax(dim=1) == labels).float().mean()

    assert train(rows) >= 0.85
    assert train([{**row, "label": 1 - row["label"]} for row in rows]) >= 0.85, "a trained model must not start anew"


@torch.no_grad()
@pytest.mark.parametrize("text_model", ["tiny", "tiny-bert"])
def test_a_shared_encoder_reads_the_tokenizers_own_sentence_pair(text_model):
    model, processor = siglip_model(text_model=text_model)
    texts, attributes = ["a lovely day in town", "ugly"], ["sun", "storm cloud tree"]
    batch = processor(texts, None, attributes)
    ids = [batch[name] for name in processor.model_input_names[:4]]
    (p, _), (q, mask), _ = encode_pair(model.text_encoder, Tokens(*ids[:2]), Tokens(*ids[2:]), model.config.pair_format)
    if text_model == "tiny-bert":
        mask[:, 0] = 0  # its one [SEP] between the two has gone with the text
    for row, (text, words) in enumerate(zip(texts, attributes, strict=True)):
        pair = model.text_encoder(
            processor.tokenizer(text, f" {words}", return_tensors="pt")["input_ids"]
        ).last_hidden_state[0]
        close(torch.cat([p[row][batch["attention_mask"][row] == 1], q[row][mask[row] == 1]]), pair)


@pytest.mark.parametrize("without", ABLATIONS, ids=str)
def test_each_ablation_learns_everywhere_but_in_siglips_frozen_parts(without, tmp_path):
    model, processor = siglip_model(without=without)
    batch = encode(processor, as_dicts(6))
    assert ("pixel_values" in batch) == ("agreement_ids" in batch) == ("film" not in without)
    assert "word_ids" not in batch and not hasattr(model, "attribute_encoder")
    model.train()(**batch)  # moves the running statistics, which must be saved too
    before = model.eval()(**batch).logits
    model.save_pretrained(tmp_path)
    loaded = FilmSarcModel.from_pretrained(tmp_path)
    close(loaded(**batch).logits, before)
    assert tiny_siglip() not in (tmp_path / "config.json").read_text()
    loaded.train()(**batch, labels=torch.tensor([0, 1] * 3)).loss.backward()
    for name, weight in loaded.named_parameters():
        assert (weight.grad is None) == name.startswith(("agreement_encoder", "vision_encoder.head")), name


@torch.no_grad()
def test_a_score_does_not_depend_on_the_batch_and_an_image_is_optional(siglip_checkpoint):
    model, processor = Checkpoint(siglip_checkpoint).load()
    rows = as_dicts(7)
    rows[0]["text"], rows[1]["text"], rows[2]["attributes"] = "what a lovely day " * 900, "", ["a big fire"] * 200
    rows[3]["attributes"] = rows[4]["attributes"] = rows[4]["image"] = rows[5]["image"] = None
    alone = torch.cat([model(**encode(processor, [row])).logits for row in rows])
    batch = encode(processor, rows)
    batch["pixel_values"][4:6] = 1  # what stands in for a missing image must not matter
    close(model(**batch).logits, alone, atol=1e-4, rtol=0)
    answers = FilmSarcPipeline(model, processor=processor, device="cpu")(rows, batch_size=7)
    assert [answer["score"] for answer in answers] == pytest.approx(alone.softmax(1).amax(1).tolist(), abs=1e-4)
    assert [len(answer["attributes"]) for answer in answers[3:6]] == [5, 0, 5]


def test_training_hides_its_share_of_images_and_half_of_their_attributes():
    model, processor = siglip_model(picture_dropout=0.4)
    seen = {}
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.update(fusion=inputs[0]))
    model.coattention.register_forward_pre_hook(lambda _, inputs: seen.update(mask=inputs[3]))
    model.train()(**encode(processor, as_dicts(40) * 10))
    hidden, unnamed = ~seen["fusion"][:, :12].any(dim=1), seen["mask"].sum(dim=1) == 2
    assert torch.equal(hidden, ~seen["fusion"][:, -33:].any(dim=1))
    assert 130 < hidden.sum() < 190 and 55 < unnamed.sum() < 105 and hidden[unnamed].all()


def test_only_a_checkpoint_that_was_trained_so_takes_a_post_without_an_image(cli, checkpoint, siglip_checkpoint, table):
    assert cli("predict", checkpoint, "--text", "lovely").refused(ArgumentError, "--image")
    alone = cli("predict", siglip_checkpoint, "--text", "lovely").rows[0]["probability"]
    table.write_text("text,image\nlovely,\nlovely,gone.png\nlovely,images/0.png\n")
    result = cli("predict", siglip_checkpoint, table)
    assert result.status == 1 and "1 of 3" in result.err
    assert float(result.rows[0]["probability"]) == pytest.approx(float(alone), abs=1e-5)
    assert result.rows[1]["note_codes"] == Code.MISSING_IMAGE and result.rows[2]["probability"] != alone
    table.write_text("text,photo\nlovely,images/0.png\n")
    assert "--image_column" in cli("predict", siglip_checkpoint, table).err
    assert EndpointHandler(str(siglip_checkpoint))({"inputs": {"text": "lovely"}})["attributes"] == []


def test_the_preset_learns_what_neither_text_nor_image_tells_alone(siglip_checkpoint):
    results = json.loads((siglip_checkpoint / "test_results.json").read_text())
    assert results["test_accuracy"] > 0.92 and results["test_majority_accuracy"] <= 0.8  # either alone is no better


@pytest.mark.slow
def test_without_attributes_siglips_own_nouns_name_the_images(cli, tmp_path):
    table = write_table(tmp_path / "posts.csv", 40, ("text", "image", "label"))
    steps = ("--min_steps", 15, "--min_batch_size", 12, "--keep_checkpoints")  # so that no lucky epoch ends it
    result = cli("train", "--dataset", table, *siglip_flags(), *steps, "--output_dir", tmp_path / "run")
    assert result.status == 0
    assert json.loads((tmp_path / "run/trainer_state.json").read_text())["train_batch_size"] == 12
    assert json.loads((tmp_path / "run/test_results.json").read_text())["epochs"] == 5
    model, processor = Checkpoint(tmp_path / "run").load()
    assert model.config.tagger_words == list(NOUNS) and len(set(NOUNS)) == len(NOUNS)
    batch = processor(text="a photo of storm", images=posts()[0].image)
    theirs = hf.SiglipModel.from_pretrained(tiny_siglip())(batch["agreement_ids"], batch["pixel_values"])
    close(model.tagger.weight[NOUNS.index("storm")], theirs.text_embeds[0])


@pytest.mark.parametrize("build", [siglip_model, tiny_model])
def test_only_the_last_vision_layers_are_tuned_on_request(build, tmp_path):
    model, processor = build()
    before = {name: weight.clone() for name, weight in model.vision_encoder.named_parameters()}
    arguments = FilmSarcTrainer.arguments(str(tmp_path), eval_strategy="no", save_strategy="no", max_steps=3)
    options = {"tune_vision_layers": 1, "vision_learning_rate": 1e-3}
    FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=as_dicts(8), **options).train()
    moved = [name for name, weight in model.vision_encoder.named_parameters() if not weight.cpu().equal(before[name])]
    assert moved and all(name.startswith(("encoder.layers.1.", "encoder.stages.1.")) for name in moved)


def test_the_preset_is_the_default_and_yields_to_flags(table, checkpoint, siglip_checkpoint):
    def settings(*flags):
        return parse_settings(flags).values

    presets = {"demo": "tiny", "mmsd": "paper", "mmsd2": "siglip", table: "siglip", "owner/name": "siglip"}
    assert {name: settings("--dataset", name)["preset"] for name in presets} == presets
    assert settings("--dataset", table, "--model_name_or_path", checkpoint)["preset"] == "tiny"
    assert settings("--dataset", "mmsd", "--model_name_or_path", siglip_checkpoint)["preset"] == "siglip"
    given = settings("--dataset", table, "--attribute_layers", 1, "--tune_vision_layers", 2, "--num_train_epochs", 1)
    assert not (given["shared_encoder"] or given["freeze_vision"] or given["min_steps"])
    assert given["layer_decay"] < 1 == settings("--dataset", table, "--learning_rate", 2e-5)["layer_decay"]
    with pytest.raises(InputError, match="rule each other out"):
        settings("--freeze_vision", "--tune_vision_layers", 2)
    with pytest.raises(InputError, match="reach --min_steps"):
        settings("--dataset", table, "--min_batch_size", 12, "--num_train_epochs", 1)


def test_a_run_from_before_a_flag_goes_on_only_as_it_began(tmp_path):
    same = ["--output_dir", tmp_path, "--preset", "siglip", "--learning_rate", "3e-5", "--scaled_coattention", "false"]
    before = _make_record(parse_settings(same))
    del before["layer_decay"], before["scaled_coattention"]
    write_json(tmp_path / SETTINGS_FILE, before)
    assert changed_settings(parse_settings(same)) == []
    assert changed_settings(parse_settings(same[:6])) == ["scaled_coattention"]


def test_it_is_published_and_scores_without_this_package(cli, siglip_checkpoint, unchecked, table, tmp_path):
    assert cli("push", siglip_checkpoint, "owner/name", "--dry_run", tmp_path / "staged").status == 0
    script = """
from transformers import pipeline
detect = pipeline("sarcasm-detection", model=sys.argv[1], trust_remote_code=True, device="cpu")
print(json.dumps(detect([{"text": "lovely", "image": sys.argv[2]}, {"text": "an ugly day"}], batch_size=2)))
"""
    image = table.parent / "images/0.png"
    model, processor = Checkpoint(siglip_checkpoint).load()
    expected = model(**processor(["lovely", "an ugly day"], [image, None])).logits.softmax(1).amax(1).tolist()
    assert [one["score"] for one in without_package(script, tmp_path / "staged", image)] == pytest.approx(expected)


def test_training_keeps_a_given_picture_mask():
    model, processor = siglip_model()
    batch, seen = encode(processor, as_dicts(20)), []
    batch["picture_mask"][:10] = 0
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, :12].any(dim=1)))
    model.train()(**batch)
    assert not seen[0][:10].any() and seen[0][10:].any()


def test_a_bert_pair_gets_its_token_types():
    config = hf.BertConfig(vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    encoder, ones = hf.BertModel(config).eval(), torch.ones(1, 3).long()
    p, q, _ = encode_pair(
        encoder, Tokens(torch.tensor([[2, 5, 3]]), ones), Tokens(torch.tensor([[2, 6, 3]]), ones), "bert"
    )
    own = encoder(torch.tensor([[2, 5, 3, 6, 3]]), token_type_ids=torch.tensor([[0, 0, 0, 1, 1]])).last_hidden_state
    close(torch.cat([p.values, q.values[:, 1:]], dim=1), own)


def test_the_text_tower_gets_lower_case_whatever_its_tokenizer_does(tmp_path):
    folder = shutil.copytree(tiny_siglip(), tmp_path / "siglip2")
    write_json(folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text()) | {"normalizer": None})
    ids = siglip_model(vision_model=str(folder))[1](["A Lovely DAY", "a lovely day"])["agreement_ids"]
    assert ids[0].equal(ids[1])
