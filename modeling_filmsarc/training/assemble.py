"""Putting a new model and its processor together from the flags and the training posts."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from ..backbones import has_classifier, load_text_config, load_vision_config
from ..checkpoints import check_location
from ..data.post import Post
from ..data.word_vectors import load_word_vectors
from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor
from ..tweets import clean, words
from . import tiny
from .arguments import ModelArguments

logger = logging.getLogger(__name__)

_CONFIG_FLAGS = (
    *("word_size", "gru_size", "film_blocks", "film_channels", "film_head_channels", "film_output_size"),
    *("shared_encoder", "scaled_coattention", "picture_dropout"),
)


def check_backbones(flags: ModelArguments) -> None:
    """Read only the backbones' configs, so that a wrong name or depth shows before anything large is fetched."""
    for flag, name in (("--text_model", flags.text_model), ("--vision_model", flags.vision_model)):
        if name in (tiny.TEXT_MODELS if flag == "--text_model" else [tiny.TINY]) or (
            flag == "--vision_model" and "film" in flags.without
        ):
            continue
        check_location(name, flag)
        try:
            if flag == "--text_model":
                load_text_config(name, max(flags.text_layers or 1, flags.attribute_layers or 1))
            else:
                load_vision_config(name)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot use {flag} {name}: {first_line(error)}") from None


def assemble(flags: ModelArguments, posts: list[Post], **config_values: Any) -> tuple[Any, Any]:
    """An untrained model and its processor. `posts` is the training split, and the only data that they see."""
    without = _branches_without(flags, posts)
    texts = [clean(post.text, flags.text_cleaning) for post in posts]
    vectors = {}
    if "film" not in without and flags.film_generator == "gru":
        vectors = load_word_vectors(flags.word_vectors, {word for text in texts for word in words(text)})
    with tempfile.TemporaryDirectory() as scratch:
        text_model, vision_model = flags.text_model, flags.vision_model
        if tiny.is_tiny(text_model):
            attributes = [" " + " ".join(post.attributes).lower() for post in posts if "coattention" not in without]
            depth = max(flags.text_layers or 1, flags.attribute_layers or 1)
            text_model = tiny.save_text_model(Path(scratch, "text"), texts + attributes, depth, text_model)
        if vision_model == tiny.TINY:
            vision_model = tiny.save_vision_model(Path(scratch, "vision"))
        processor = FilmSarcProcessor.from_backbones(
            [post.text for post in posts],
            text_model=text_model,
            vision_model=vision_model,
            agreement=flags.agreement,
            extra_words=vectors,
            text_cleaning=flags.text_cleaning,
            without=without,
            image_size=flags.image_size,
            film_generator=flags.film_generator,
            optional_picture=flags.picture_dropout > 0,
        )
        model = FilmSarcModel.from_backbones(
            processor,
            text_model=text_model,
            text_layers=flags.text_layers,
            attribute_layers=flags.attribute_layers,
            word_vectors=vectors,
            tagger=not any(post.attributes for post in posts),
            **{name: getattr(flags, name) for name in _CONFIG_FLAGS},
            **config_values,
        )
    return model, processor


def _branches_without(flags: ModelArguments, posts: list[Post]) -> list[str]:
    if {"film", "coattention"} & set(flags.without) or any(post.attributes for post in posts):
        return flags.without
    if flags.vision_model != tiny.TINY and has_classifier(flags.vision_model):
        logger.info("The posts have no attributes, so %s names their pictures.", flags.vision_model)
        return flags.without
    logger.warning("Co-attention is off: the posts have no attributes, and this vision model cannot name pictures.")
    return [*flags.without, "coattention"]
