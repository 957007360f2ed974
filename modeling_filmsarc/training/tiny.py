"""The `tiny` backbones: small, random and offline, they stand where pretrained ones would."""

from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase, digits, punctuation
from typing import Any

from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, BertTokenizer, PreTrainedModel, ResNetConfig, RobertaTokenizer

from ..text import words

TINY = "tiny"
TEXT_MODELS = {TINY: "roberta", "tiny-bert": "bert", "tiny-electra": "electra"}
MAX_TOKENS = 2000
MAX_LENGTH = 128


def is_tiny(name: str) -> bool:
    return name in TEXT_MODELS


def save_text_model(folder: Path, texts: Iterable[str], layers: int, name: str = TINY) -> str:
    """Its tokenizer is learnt from `texts`."""
    tokenizer = _byte_level_tokenizer(texts) if name == TINY else _word_piece_tokenizer(texts)
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model(
        TEXT_MODELS[name],
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        num_hidden_layers=layers,
        max_position_embeddings=MAX_LENGTH + 2,
        type_vocab_size=1,
        initializer_range=0.1,
    )
    return _save(AutoModel.from_config(config), folder)


def _byte_level_tokenizer(texts: Iterable[str]) -> Any:
    """It can still spell any other text."""
    special = {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "<mask>": 4}
    blank = RobertaTokenizer(vocab=special, model_max_length=MAX_LENGTH)
    return blank.train_new_from_iterator([list(texts)], MAX_TOKENS, show_progress=False)


def _word_piece_tokenizer(texts: Iterable[str]) -> Any:
    """Whole words and single letters. The library's own trainer breaks ties at random, so no seed would hold."""
    letters = [prefix + letter for letter in ascii_lowercase + digits for prefix in ("", "##")]
    seen = [word for text in texts for word in words(text)]
    tokens = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *punctuation, *letters, *seen]))
    vocabulary = {token: index for index, token in enumerate(tokens[:MAX_TOKENS])}
    return BertTokenizer(vocab=vocabulary, model_max_length=MAX_LENGTH)


def save_vision_model(folder: Path) -> str:
    """It shrinks a picture eight times, so 56 pixels give a grid of 7 by 7."""
    config = ResNetConfig(embedding_size=16, hidden_sizes=[16, 48], depths=[1, 1], layer_type="basic")
    return _save(AutoModel.from_config(config), folder)


def _save(model: PreTrainedModel, folder: Path) -> str:
    """Not `save_pretrained`, which in distributed training writes only in the main process."""
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)
