"""Every family of vision model, with small random weights."""

import shutil

import pytest
import torch
import transformers as hf
from helpers import as_dicts, encode, posts, siglip_model, tiny_model, tiny_siglip

from modeling_filmsarc import FilmSarcModel
from modeling_filmsarc.errors import InputError
from modeling_filmsarc.images import load_image

close = torch.testing.assert_close
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SQUARE = {"image_size": 32, "patch_size": 8}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}


def backbone(family, folder):
    torch.manual_seed(0)
    if family == "clip":
        shutil.copytree(tiny_siglip(), folder, dirs_exist_ok=True)  # for its tokenizer
        text = SIZES | {"vocab_size": 99, "max_position_embeddings": 12, "bos_token_id": 0, "eos_token_id": 1}
        model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=SIZES | SQUARE, projection_dim=12))
        images = hf.CLIPImageProcessorPil(**CROPPED)
    elif family == "dinov2":
        model, images = hf.Dinov2Model(hf.Dinov2Config(**SIZES | SQUARE)), hf.BitImageProcessorPil(**CROPPED)
    else:
        model = hf.ViTModel(hf.ViTConfig(**SIZES | SQUARE))
        images = hf.ViTImageProcessorPil(size={"height": 32, "width": 32})
    for part in (model, images):
        part.save_pretrained(folder)
    return model.eval(), images


@pytest.mark.parametrize("family", ["clip", "dinov2", "vit"])
def test_a_family_gives_its_own_pixels_and_features_and_is_trained_and_saved(family, tmp_path):
    theirs, images = backbone(family, tmp_path / "backbone")
    model, processor = siglip_model(vision_model=str(tmp_path / "backbone"))
    image = load_image(posts()[0].image).resize((96, 64))
    batch = processor("a lovely day", image, "sun")
    close(batch["pixel_values"], images(image, return_tensors="pt")["pixel_values"], atol=0.02, rtol=0)

    features = model.get_image_features(batch["pixel_values"])
    if family == "clip":
        both = theirs(batch["agreement_ids"], batch["pixel_values"])
        states, pooled = both.vision_model_output.last_hidden_state, both.image_embeds
        close(torch.nn.functional.normalize(model.get_text_features(batch["agreement_ids"])), both.text_embeds)
    else:
        states = theirs(batch["pixel_values"]).last_hidden_state
        pooled = torch.nn.functional.normalize(states[:, 0])
    close(features["grid"][0, :, 1, 2], states[0, 1 + 1 * 4 + 2])
    close(features["pooled"], pooled)

    batch = encode(processor, as_dicts(4))
    model.save_pretrained(tmp_path / "model")
    loaded = FilmSarcModel.from_pretrained(tmp_path / "model")
    close(loaded(**batch).logits, model(**batch).logits)
    loaded.train()(**batch, labels=torch.tensor([0, 1] * 2)).loss.backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in loaded.parameters())


def test_another_family_is_refused_by_name(tmp_path):
    hf.SwinConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not swin"):
        tiny_model(vision_model=str(tmp_path))


def test_hooks_fire_on_the_resnet_and_the_gru_and_change_no_score():
    model, processor = tiny_model()
    batch, fired = encode(processor, as_dicts(3)), []
    plain = model(**batch).logits
    parts = [model.vision_encoder, model.vision_encoder.encoder.stages[1], model.film_generator.gru]
    for part in parts:
        part.register_forward_hook(lambda part, *_: fired.append(part))
    close(model(**batch).logits, plain, atol=1e-5, rtol=0)
    assert set(fired) == set(parts)


def test_the_vision_model_runs_only_for_the_posts_that_have_an_image():
    model, processor = siglip_model()
    rows, passes = [row | {"image": None} for row in as_dicts(3)], []
    model.vision_encoder.register_forward_hook(lambda _, __, output: passes.append(len(output.pooler_output)))
    model(**encode(processor, rows))
    assert passes == []
    model(**encode(processor, [*rows, *as_dicts(2)]))
    assert passes == [2]
