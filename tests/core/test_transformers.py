"""What people expect of any model in transformers, and of its processor."""

import numpy as np
import pytest
import torch
from helpers import as_dicts, encode, siglip_model, tiny_model, words_model
from peft import LoraConfig, PeftModel, get_peft_model

from modeling_filmsarc import FilmSarcModel, FilmSarcPipeline, FilmSarcTrainer
from modeling_filmsarc.images import load_image

close = torch.testing.assert_close


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("build", [tiny_model, siglip_model])
def test_states_attentions_tuples_and_sdpa(build, attention, tmp_path):
    saved, processor = build(text_layers=2)
    saved.save_pretrained(tmp_path)
    model, batch = (
        FilmSarcModel.from_pretrained(tmp_path, attn_implementation=attention),
        encode(processor, as_dicts(3)),
    )
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    close(output.logits, saved(**batch).logits, atol=1e-5, rtol=0)
    assert (len(output.hidden_states), len(output.attentions)) == (3, 2)
    close(output.attentions[0].sum(dim=3), torch.ones_like(output.attentions[0][..., 0]))
    assert model.text_encoder.config._attn_implementation == attention and list(model(**batch)) == ["logits"]
    loss, logits = model(**batch, labels=torch.ones(3), return_dict=False)
    assert loss.dim() == 0 and logits.shape == (3, 2)
    model.config.output_hidden_states = True
    assert model(**batch).hidden_states


def test_the_processor_takes_arrays_and_the_usual_lengths():
    _, processor = tiny_model()
    image = load_image(as_dicts(1)[0]["image"])
    array, expected = np.asarray(image), processor("a day", image)["pixel_values"]
    for given in (array, array / 255, array.transpose(2, 0, 1), array[None]):
        assert processor("a day", given)["pixel_values"].equal(expected)
    assert processor(["a", "b"], np.stack([array, array]))["pixel_values"].shape[0] == 2

    def ids(text, **options):
        return processor(text, image, **options)["input_ids"][0].tolist()

    long, (first, last) = "what a lovely day " * 5, (processor.cls_id, processor.sep_id)
    assert ids(long, max_length=6, truncation=True) == [*ids(long)[:5], last]
    assert ids(long, max_length=6, truncation=False) == ids(long)
    assert ids("", max_length=4, padding="max_length") == [first, last, *[processor.tokenizer.pad_token_id] * 2]
    for wrong in ({"padding": "left"}, {"max_length": 0}, {"stride": 2}, {"images": array - 1.0e3}):
        with pytest.raises(ValueError):
            processor("a", **{"images": image} | wrong)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["SEQ_CLS", None])
@pytest.mark.parametrize("build", [tiny_model, siglip_model])
def test_a_reloaded_adapter_gives_the_live_models_logits(build, task, tmp_path):
    base, processor = build(given_attributes=build is tiny_model)
    base.config.temperature = 2.0
    base.save_pretrained(tmp_path / "base")
    batch = encode(processor, as_dicts(5))
    before = base(**batch).logits
    model = get_peft_model(base, LoraConfig(task_type=task, target_modules=["query", "value"]))
    arguments = FilmSarcTrainer.arguments(
        str(tmp_path), max_steps=3, warmup_steps=0, learning_rate=1e-2, bf16=False, use_cpu=True
    )
    sets = {"train_dataset": as_dicts(16), "eval_dataset": as_dicts(40)}
    FilmSarcTrainer(model, arguments, processing_class=processor, **sets).train()
    model.save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(FilmSarcModel.from_pretrained(tmp_path / "base"), tmp_path / "adapter")
    live = model.eval()(**batch).logits
    close(reloaded(**batch).logits, live, atol=1e-5, rtol=0)
    assert (live - before).abs().max() > 1e-3


def test_a_posts_vector_gives_its_logit():
    model, processor = words_model()
    detect, texts = FilmSarcPipeline(model, processor=processor, device="cpu"), ["a day", "what a view", "ugly"]
    vectors = detect.embed(texts, batch_size=2)
    close(model.classifier(torch.tensor(vectors))[:, 0], model(**processor(texts)).logits[:, 1], atol=1e-5, rtol=0)
    assert detect.embed("ugly") == pytest.approx(vectors[2], abs=1e-5) and detect.embed([]).shape == (0, 128)
