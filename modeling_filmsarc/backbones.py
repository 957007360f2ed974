"""Loading the pretrained parts that a new model starts from. Opening a checkpoint loads none of them.

A backbone's name is a folder, a Hub id, or a Hub id at a revision, as in `FacebookAI/roberta-base@e2da8e2`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageClassification,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)
from transformers.utils import IMAGE_PROCESSOR_NAME, cached_file, logging

from .errors import InputError, first_line
from .nouns import NOUNS
from .tagger import Head
from .vision import family_of


def located(name: str) -> dict[str, Any]:
    """The arguments of `from_pretrained` for this name."""
    repo, _, revision = (name, "", "") if os.path.exists(name) else str(name).partition("@")
    return {"pretrained_model_name_or_path": repo, "revision": revision or None}


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    try:
        return AutoTokenizer.from_pretrained(**located(name), trust_remote_code=False)
    except (ImportError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot load the tokenizer of {name}, which may need another package: {reason}") from None


def load_text_config(name: str, layers: int | None) -> PreTrainedConfig:
    """The config of a BERT-like encoder, cut to its first `layers` layers."""
    config = _config(name)
    if config.is_encoder_decoder or not all(hasattr(config, key) for key in ("vocab_size", "num_hidden_layers")):
        raise InputError(f"{name} is not a BERT-like text encoder: its type is {config.model_type}.")
    if layers is not None:
        if not 1 <= layers <= config.num_hidden_layers:
            raise InputError(f"{name} has {config.num_hidden_layers} layers, so {layers} of them cannot be used.")
        config.num_hidden_layers = layers
        for key in ("layer_types", "attention_window"):  # ModernBERT and Longformer list a value for each layer
            if isinstance(values := getattr(config, key, None), list):
                setattr(config, key, values[:layers])
    return config


def load_vision_config(name: str, stages: int | None = None) -> PreTrainedConfig:
    """The config of the part that reads pictures, without a classifier's thousand labels."""
    config = _config(name)
    config.id2label, config.label2id = {0: "LABEL_0", 1: "LABEL_1"}, {"LABEL_0": 0, "LABEL_1": 1}
    return _portable(family_of(config).tower_config(config, stages))


def load_picture_settings(name: str) -> dict[str, Any]:
    """Our processor's arguments that give pixels as the backbone's own image processor does."""
    config, source = load_vision_config(name), located(name)
    family = family_of(config)
    settings: dict[str, Any] = {"image_size": config.image_size} if family.has_patches else {}
    repo, revision = source.values()
    if not cached_file(repo, IMAGE_PROCESSOR_NAME, revision=revision, _raise_exceptions_for_missing_entries=False):
        return settings | family.picture_settings
    with quiet():
        own = AutoImageProcessor.from_pretrained(**source, trust_remote_code=False)
    size = own.size.get("shortest_edge") or own.size["height"]
    kept = own.crop_size["height"] if own.do_center_crop else size
    settings |= {"image_mean": own.image_mean, "image_std": own.image_std, "resample": int(own.resample)}
    if share := getattr(own, "crop_pct", None):  # a ResNet's, which reads a square of any size
        return settings | {"crop_share": share}
    if own.do_center_crop:
        return settings | {"image_size": kept, "crop_share": kept / size}
    return settings | {"image_size": size, "whole_picture": True}


def load_agreement_config(name: str) -> PreTrainedConfig:
    """The config of the text tower of a SigLIP or a CLIP."""
    whole = _config(name)
    config = _portable(whole.text_config)
    if hasattr(whole, "projection_dim"):
        config.projection_dim = whole.projection_dim
    for key in ("bos_token_id", "eos_token_id"):  # SigLIP's defaults lie outside its vocabulary, and are never used
        if (getattr(config, key) or 0) >= config.vocab_size:
            setattr(config, key, None)
    return config


def load_agreement_vocabulary(name: str) -> str:
    """The text tower's tokenizer as JSON, set to the lower case and the fixed length that it was trained on."""
    with quiet():
        tokenizer = TokenizersBackend.from_pretrained(**located(name))
    backend, length = tokenizer.backend_tokenizer, load_agreement_config(name).max_position_embeddings
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
    backend.enable_truncation(length)
    backend.enable_padding(length=length, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    return backend.to_str()


def copy_weights(name: str, target: PreTrainedModel) -> None:
    """Fill `target` from the pretrained model `name`, which may have more layers."""
    with quiet():
        loaded: Any = type(target).from_pretrained(**located(name), config=target.config, output_loading_info=True)
    source, report = loaded
    wanted = target.state_dict().keys()
    if missing := sorted(wanted & set(report["missing_keys"])):
        raise InputError(f"{name} lacks {len(missing)} of the weights that its config describes, such as {missing[0]}.")
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key in wanted})


def names_pictures(name: str) -> bool:
    """Whether this vision model can say what a picture shows with no training."""
    config = _config(name)
    return family_of(config).has_text_tower or "ResNetForImageClassification" in (config.architectures or ())


@torch.no_grad()
def first_tagger(name: str) -> Head:
    """A text tower's embeddings of everyday nouns, or else the vision model's own classifier."""
    family = family_of(_config(name))
    if family.has_text_tower:
        tower = family.text_tower(load_agreement_config(name)).eval()
        copy_weights(name, tower)
        prompts = Tokenizer.from_str(load_agreement_vocabulary(name)).encode_batch([f"a photo of {n}" for n in NOUNS])
        batches: tuple[Tensor, ...] = torch.tensor([prompt.ids for prompt in prompts]).split(32)
        weight = torch.nn.functional.normalize(torch.cat([family.caption(tower, ids) for ids in batches]), dim=1)
        return Head(list(NOUNS), weight, torch.zeros(len(NOUNS)))
    with quiet():
        model = AutoModelForImageClassification.from_pretrained(**located(name))
    names = [model.config.id2label[index].split(",")[0].lower() for index in range(model.config.num_labels)]
    return Head(names, model.classifier[1].weight.detach(), model.classifier[1].bias.detach())


def _config(name: str) -> PreTrainedConfig:
    try:
        with quiet():
            return _portable(AutoConfig.from_pretrained(**located(name), trust_remote_code=False))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {name}: {first_line(error)}") from None


def _portable(config: PreTrainedConfig) -> PreTrainedConfig:
    config.name_or_path = ""  # it would be saved, and may be a folder on this machine
    config.dtype = torch.float32  # training needs full weights, however they were stored
    return config


@contextmanager
def quiet() -> Iterator[None]:
    """Parts are left out on purpose, so transformers' reports on unused weights and tokens are noise."""
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hides transformers' bars for loading and writing weights. The Hub's bars for downloads stay."""
    return factory(*args, **kwargs | {"disable": True})
