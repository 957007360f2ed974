"""`--freeze_vision` and its cache."""

import pytest
import torch
from helpers import as_dicts, encode, siglip_model, tiny_model

from modeling_filmsarc import FilmSarcTrainer
from modeling_filmsarc.images import load_image
from modeling_filmsarc.training import features


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def frozen(tmp_path, build, rows=None, **settings):
    """A trainer, and a list that gets the number of images in each pass of the vision model."""
    model, processor = build()
    settings = {"eval_strategy": "no", "save_strategy": "no", "use_cpu": True, "bf16": False, **settings}
    arguments = FilmSarcTrainer.arguments(str(tmp_path), num_train_epochs=2, **settings)
    passes, run = [], model.get_image_features
    model.get_image_features = lambda pixels, *rest: passes.append(len(pixels)) or run(pixels, *rest)
    return FilmSarcTrainer(model, arguments, processing_class=processor, train_dataset=rows, freeze_vision=True), passes


@pytest.mark.parametrize("build", [tiny_model, siglip_model])
def test_each_image_is_computed_once_ever_and_gives_the_plain_scores(tmp_path, build):
    rows = as_dicts(40)
    trainer, passes = frozen(tmp_path, build, rows)
    before = [weight.clone() for weight in trainer.model.vision_encoder.parameters()]
    trainer.train()
    rows[0]["attributes"] = None
    cached = torch.tensor(trainer.predict(rows).predictions)
    assert sum(passes) == len({row["image"] for row in rows}) < 40
    torch.testing.assert_close(list(trainer.model.vision_encoder.parameters()), before, atol=0, rtol=0)
    torch.testing.assert_close(cached, trainer.model.eval()(**encode(trainer.processing_class, rows)).logits)

    again, passes = frozen(tmp_path, build, as_dicts(40))
    again.train()
    assert not passes
    torch.testing.assert_close(again.model.state_dict(), trainer.model.state_dict(), atol=0, rtol=0)


def test_the_key_is_the_content_of_the_image_and_of_the_backbone(tmp_path):
    def computed(image, build=tiny_model, **settings):
        trainer, passes = frozen(tmp_path, build, **settings)
        trainer.predict([{**as_dicts(1)[0], "image": image}])
        return bool(passes)

    def changed_weights():
        model, processor = tiny_model()
        next(model.vision_encoder.parameters()).data[0] += 1
        return model, processor

    first, second = list(dict.fromkeys(row["image"] for row in as_dicts(9)))[:2]
    path = tmp_path / "image.png"
    path.write_bytes(first)
    assert computed(str(path)) and not computed(first) and not computed(path.rename(tmp_path / "moved.png"))
    path.write_bytes(second)
    assert computed(str(path))
    assert computed(load_image(first)) and not computed(load_image(first))
    assert computed(first, changed_weights) and computed(first, bf16=True)
    assert computed(first, lambda: tiny_model(image_size=64))


def test_an_interrupted_run_keeps_what_it_had_cached(tmp_path, monkeypatch):
    rows, written, write = as_dicts(40), [], features.write_bytes

    def interrupted(path, content):
        if len(written) == 20:
            raise KeyboardInterrupt
        written.append(write(path, content))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(features, "write_bytes", interrupted)
        frozen(tmp_path, tiny_model, rows)[0].train()
    trainer, passes = frozen(tmp_path, tiny_model, rows)
    trainer.train()
    assert sum(passes) == len({row["image"] for row in rows}) - 20
