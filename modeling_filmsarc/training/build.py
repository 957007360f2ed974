"""Building a run's model and processor: a new one, or a checkpoint that may get the FiLM branch."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase, digits, punctuation
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, BertTokenizer, PreTrainedConfig, ResNetConfig, RobertaTokenizer

from .. import backbones
from ..data.word_vectors import load_word_vectors
from ..errors import ArgumentError, InputError
from ..inference.checkpoint import SETTINGS_FILE, Checkpoint, check_location
from ..modeling_filmsarc import FilmSarcModel
from ..post import Post
from ..processing_filmsarc import DEFAULT_IMAGE_DROPOUT, FilmSarcProcessor
from ..text import clean, split_words
from .presets import PRESETS
from .settings import FILM_SIZES, ModelArguments, Settings

logger = logging.getLogger(__name__)

# Small random backbones, which need no download.
TINY = "tiny"
TINY_TEXT_MODELS = {TINY: "roberta", "tiny-bert": "bert", "tiny-electra": "electra"}
TINY_VOCABULARY, TINY_LENGTH = 2000, 128
_CONFIG_FLAGS = (
    "word_size",
    "gru_size",
    *FILM_SIZES,
    "shared_encoder",
    "scaled_coattention",
    "picture_dropout",
    "pooling",
)


def check_backbones(args: ModelArguments) -> None:
    """Read only the backbones' configs, so that a wrong name or depth shows before anything large is downloaded."""
    if args.text_model not in TINY_TEXT_MODELS:
        check_location(args.text_model, "--text_model")
        backbones.load_text_config(args.text_model, max(args.text_layers or 1, args.attribute_layers or 1))
    if args.reads_images and args.vision_model != TINY:
        check_location(args.vision_model, "--vision_model")
        backbones.load_vision_config(args.vision_model)


def build_model(args: ModelArguments, posts: list[Post], **config: Any) -> tuple[FilmSarcModel, FilmSarcProcessor]:
    """Build an untrained model and its processor. `posts` is the training split, and the only data that they see."""
    without = _branches_to_omit(args, posts)
    builds_vocabulary = args.has_gru or args.text_model in TINY_TEXT_MODELS
    texts = [clean(post.text, args.text_cleaning) for post in posts if builds_vocabulary]
    vectors = {}
    if args.has_gru:
        vectors = load_word_vectors(args.word_vectors, {word for text in texts for word in split_words(text)})
    with tempfile.TemporaryDirectory() as scratch:
        text_model, vision_model = args.text_model, args.vision_model
        if text_model in TINY_TEXT_MODELS:
            texts += [" " + " ".join(post.attributes).lower() for post in posts if "coattention" not in without]
            depth = max(args.text_layers or 1, args.attribute_layers or 1)
            text_model = save_tiny_text_model(Path(scratch, "text"), texts, depth, text_model)
        if vision_model == TINY:
            vision_model = save_tiny_vision_model(Path(scratch, "vision"))
        processor = FilmSarcProcessor.from_backbones(
            [post.text for post in posts],
            text_model=text_model,
            vision_model=vision_model,
            agreement=args.agreement or not args.has_gru,  # FiLM itself needs the text tower
            with_film=args.has_film,
            extra_words=vectors,
            text_cleaning=args.text_cleaning,
            image_size=args.image_size,
            passage_tokens=args.passage_tokens,
            optional_picture=args.picture_dropout > 0,
            **args.switches | {"without": without},
        )
        model = FilmSarcModel.from_backbones(
            processor,
            text_layers=args.text_layers,
            attribute_layers=args.attribute_layers,
            word_vectors=vectors,
            agreement_view=args.agreement,
            tagger=args.picture_as_words or not any(post.attributes for post in posts),
            **{name: getattr(args, name) for name in _CONFIG_FLAGS},
            **config,
        )
    return model, processor


def load_parent(settings: Settings, parent: Checkpoint) -> tuple[FilmSarcModel, FilmSarcProcessor]:
    model, processor = parent.load(settings.values["text_cleaning"])
    if settings.run.with_film:
        known = [parent.read_record(SETTINGS_FILE).get("vision_model"), *parent.base_models[1:]]
        candidates = [settings.given.get("vision_model"), *known] if parent.config.reads_images else []
        default = None if candidates else settings.given.get("vision_model", PRESETS["siglip"]["vision_model"])
        sizes = {name: getattr(settings.model, name) for name in FILM_SIZES}
        add_film(model, processor, next(filter(None, candidates), default), settings.model.agreement, **sizes)
    return model, processor


@torch.no_grad()
def add_film(
    model: FilmSarcModel, processor: FilmSarcProcessor, vision_model: str | None, agreement: bool = True, **sizes: int
) -> None:
    """Add the FiLM branch and the agreement view in place. They start with zero weights, so no score changes."""
    config = model.config
    had_vision = config.reads_images
    if not had_vision:
        config.vision_config = backbones.load_vision_config(str(vision_model))
        vars(processor).update(backbones.load_image_settings(str(vision_model)))
    if config.vision.has_text_tower:
        if not vision_model:
            raise ArgumentError("Name the checkpoint's vision model with --vision_model.")
        config.agreement_config = backbones.load_text_tower_config(vision_model)
        processor.agreement_vocabulary = backbones.load_text_tower_tokenizer(vision_model)
    config.update(sizes | {"picture_dropout": config.picture_dropout or DEFAULT_IMAGE_DROPOUT})
    config.agreement_view = agreement
    config.standardized_film = True
    config.without = processor.without = [name for name in config.without if name != "film"]
    config.film_generator = processor.film_generator = "transformer"
    processor.optional_picture = True

    old_weights = dict(
        zip(model.view_sizes, model.classifier.weight.split([*model.view_sizes.values()], 1), strict=True)
    )
    if not had_vision:
        model.vision_encoder = config.vision.build(config.vision_config)
        backbones.copy_weights(str(vision_model), model.vision_encoder)
        if config.can_tag and backbones.has_pretrained_tagger(str(vision_model)):
            model.set_tagger(backbones.load_pretrained_tagger(str(vision_model)), processor)
    model.build_image_views()
    model.film_generator.apply(model._init_weights)
    model.filmed_network.apply(model._init_weights)
    if config.has_text_tower:
        backbones.copy_weights(str(vision_model), model.agreement_encoder)
    model.view_sizes = config.view_sizes
    columns = [old_weights.get(name, torch.zeros(1, size)) for name, size in model.view_sizes.items()]
    model.classifier.weight = torch.nn.Parameter(torch.cat(columns, dim=1))
    model.classifier.in_features = sum(model.view_sizes.values())
    model.vision_encoder.requires_grad_(True)
    model.eval()


def save_tiny_text_model(folder: Path, texts: Iterable[str], layers: int, name: str = TINY) -> str:
    """Save a tiny random text encoder, with a tokenizer that is trained on `texts`."""
    tokenizer = _byte_level_tokenizer(texts) if name == TINY else _word_piece_tokenizer(texts)
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model(
        TINY_TEXT_MODELS[name],
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        num_hidden_layers=layers,
        max_position_embeddings=TINY_LENGTH + 2,
        type_vocab_size=1,
        initializer_range=0.1,
    )
    return _save_random_model(config, folder)


def save_tiny_vision_model(folder: Path) -> str:
    """Save a tiny random ResNet with a stride of 8, and return its folder."""
    config = ResNetConfig(embedding_size=16, hidden_sizes=[16, 48], depths=[1, 1], layer_type="basic")
    return _save_random_model(config, folder)


def _branches_to_omit(args: ModelArguments, posts: list[Post]) -> list[str]:
    if not args.can_tag or any(post.attributes for post in posts):
        return args.without
    if args.vision_model != TINY and backbones.has_pretrained_tagger(args.vision_model):
        logger.info("The posts have no attributes, so %s tags their images.", args.vision_model)
        return args.without
    if args.picture_as_words or args.reads_writing:
        if any(post.image for post in posts):
            raise InputError(f"The posts have no attributes, and {args.vision_model} cannot tag images by itself.")
        return args.without
    logger.warning("Co-attention is off: the posts have no attributes, and this vision model cannot tag images.")
    return [*args.without, "coattention"]


def _byte_level_tokenizer(texts: Iterable[str]) -> Any:
    special_tokens = {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "<mask>": 4}
    blank = RobertaTokenizer(vocab=special_tokens, model_max_length=TINY_LENGTH)
    return blank.train_new_from_iterator([list(texts)], TINY_VOCABULARY, show_progress=False)


def _word_piece_tokenizer(texts: Iterable[str]) -> Any:
    """Whole words and single letters. The library's own trainer breaks ties at random, so no seed would hold."""
    letters = [prefix + letter for letter in ascii_lowercase + digits for prefix in ("", "##")]
    words = [word for text in texts for word in split_words(text)]
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *punctuation, *letters, *words]))
    vocabulary = {token: index for index, token in enumerate(tokens[:TINY_VOCABULARY])}
    return BertTokenizer(vocab=vocabulary, model_max_length=TINY_LENGTH)


def _save_random_model(config: PreTrainedConfig, folder: Path) -> str:
    """Save a random model from any process. `save_pretrained` would write only in the main one."""
    model = AutoModel.from_config(config)
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)
