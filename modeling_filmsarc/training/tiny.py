"""The `tiny` backbones: a small RoBERTa and ResNet, random and offline, that stand where pretrained ones would."""

from collections.abc import Iterable
from pathlib import Path

from safetensors.torch import save_file
from transformers import PreTrainedModel, ResNetConfig, ResNetModel, RobertaConfig, RobertaModel, RobertaTokenizer

TINY = "tiny"
MAX_TOKENS = 2000


def save_text_model(folder: Path, texts: Iterable[str], layers: int) -> str:
    """Its byte-level tokenizer is learnt from `texts`, and can still spell any other."""
    blank = RobertaTokenizer(vocab={"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "<mask>": 4}, model_max_length=128)
    tokenizer = blank.train_new_from_iterator([list(texts)], MAX_TOKENS, show_progress=False)
    tokenizer.save_pretrained(folder)
    config = RobertaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=2,
        num_hidden_layers=layers,
        max_position_embeddings=130,
        type_vocab_size=1,
        initializer_range=0.1,
    )
    return _save(RobertaModel(config), folder)


def save_vision_model(folder: Path) -> str:
    """It shrinks a picture eight times, so 56 pixels give a grid of 7 by 7."""
    config = ResNetConfig(embedding_size=16, hidden_sizes=[16, 48], depths=[1, 1], layer_type="basic")
    return _save(ResNetModel(config), folder)


def _save(model: PreTrainedModel, folder: Path) -> str:
    """Not `save_pretrained`, which in distributed training writes only in the main process."""
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)
