"""What `speed.py` times: the full-size `paper` model and posts for it, real or made up."""

import os
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import RobertaConfig

from modeling_filmsarc.configuration_filmsarc import FilmSarcConfig
from modeling_filmsarc.data.loading import read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.modeling_filmsarc import FilmSarcModel
from modeling_filmsarc.post import Post
from modeling_filmsarc.processing_filmsarc import FilmSarcProcessor
from modeling_filmsarc.tagger import TaggerHead
from modeling_filmsarc.training.build import save_tiny_text_model, save_tiny_vision_model

MADE_UP_POSTS, MADE_UP_PHOTOS = 2000, 64


@dataclass
class Workload:
    checkpoint: str
    posts: list[Post]  # with photos that have a short side of 224
    full_size: list[str]  # JPEG files as people post them


def prepare(folder: Path, data: Path | None, small: bool = False) -> Workload:
    """Without `data`, nothing is downloaded: the weights are random and the posts are made up."""
    torch.manual_seed(0)
    if data:
        posts = read_posts(str(data / "mismatch"), DataOptions(), FieldSelection(images=True))
        posts = [post for post in posts if post.split == "train"]
        full_size = sorted(str(path) for path in (data / "full_size").glob("*.jpg"))
        processor = FilmSarcProcessor.from_backbones([post.text for post in posts])
        model = FilmSarcModel.from_backbones(processor)
    else:
        posts, full_size = _made_up_posts(folder)
        model, processor = _random_model(folder, posts, small)
    for part in (model, processor):
        part.save_pretrained(folder / "checkpoint")
    random.Random(0).shuffle(posts)
    return Workload(str(folder / "checkpoint"), posts, full_size)


def _made_up_posts(folder: Path) -> tuple[list[Post], list[str]]:
    """Their lengths are about those of the benchmark's tweets."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 4))) for _ in range(900)]
    sizes = {"small": (300, 224), "full": (1024, 768)}
    for number in range(MADE_UP_PHOTOS):
        image = Image.frombytes("RGB", (64, 48), rng.randbytes(64 * 48 * 3))
        for name, size in sizes.items():
            image.resize(size).save(folder / f"{name}-{number}.jpg")
    posts = []
    for number in range(MADE_UP_POSTS):
        text = " ".join(rng.choices(words, k=min(60, 1 + int(rng.gammavariate(3.5, 4)))))
        photo = os.fspath(folder / f"small-{number % MADE_UP_PHOTOS}.jpg")
        posts.append(Post(text, photo, rng.sample(words, 5), label=number % 2))
    return posts, [os.fspath(folder / f"full-{number}.jpg") for number in range(MADE_UP_PHOTOS)]


def _random_model(folder: Path, posts: list[Post], small: bool) -> tuple[Any, Any]:
    texts = [post.text for post in posts]
    text_model = save_tiny_text_model(folder / "text", texts, 1)
    processor = FilmSarcProcessor.from_backbones(texts, text_model=text_model, image_size=32 if small else 224)
    if small:
        sizes: dict[str, Any] = {"gru_size": 8, "film_channels": 8, "film_head_channels": 8, "film_output_size": 8}
        model = FilmSarcModel.from_backbones(processor, vision_model=save_tiny_vision_model(folder / "vision"), **sizes)
    else:
        text, attribute = (RobertaConfig(num_hidden_layers=n, max_position_embeddings=514) for n in (1, 12))
        config = FilmSarcConfig(text_config=text, attribute_config=attribute, word_vocab_size=processor.word_vocab_size)
        model = FilmSarcModel(config)
    words, features = processor.word_list[:1000], model.config.vision_config.hidden_sizes[-1]
    model.set_tagger(TaggerHead(words, torch.randn(len(words), features), torch.zeros(len(words))), processor)
    return model, processor
