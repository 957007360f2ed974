"""Loading the pretrained parts that a new model starts from. Opening a checkpoint loads none of them.

A backbone's name is a folder, a Hub id, or a Hub id with a revision, as in `FacebookAI/roberta-base@e2da8e2`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tokenizers import Tokenizer, normalizers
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

from .errors import CheckpointError, first_line
from .tagger import NOUNS, TaggerHead
from .vision import get_family


def split_revision(name: str) -> tuple[str, str | None]:
    if os.path.exists(name):
        return name, None
    repo, _, revision = str(name).partition("@")
    return repo, revision or None


def hub_kwargs(name: str) -> dict[str, Any]:
    """Return the arguments of `from_pretrained` for a name."""
    repo, revision = split_revision(name)
    return {"pretrained_model_name_or_path": repo, "revision": revision}


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    try:
        return AutoTokenizer.from_pretrained(**hub_kwargs(name), trust_remote_code=False)
    except (ImportError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise CheckpointError(f"Cannot load the tokenizer of {name}, which may need a package: {reason}") from None


def load_text_config(name: str, layers: int | None) -> PreTrainedConfig:
    """Load the config of a BERT-like encoder, cut to its first `layers` layers."""
    config = _load_config(name)
    if config.is_encoder_decoder or not (hasattr(config, "vocab_size") and hasattr(config, "num_hidden_layers")):
        raise CheckpointError(f"{name} is not a BERT-like text encoder: its type is {config.model_type}.")
    if layers is None:
        return config
    if not 1 <= layers <= config.num_hidden_layers:
        raise CheckpointError(f"{name} has {config.num_hidden_layers} layers, so {layers} of them cannot be used.")
    config.num_hidden_layers = layers
    for key in ("layer_types", "attention_window"):  # ModernBERT and Longformer list a value for each layer
        if isinstance(values := getattr(config, key, None), list):
            setattr(config, key, values[:layers])
    return config


def load_vision_config(name: str, stages: int | None = None) -> PreTrainedConfig:
    config = _load_config(name)
    # A classifier's thousand labels would be saved with every checkpoint.
    config.id2label, config.label2id = {0: "LABEL_0", 1: "LABEL_1"}, {"LABEL_0": 0, "LABEL_1": 1}
    return _reset_path_and_dtype(get_family(config).encoder_config(config, stages))


def load_image_settings(name: str) -> dict[str, Any]:
    """Return the processor settings that give the same pixels as the backbone's own image processor."""
    config = load_vision_config(name)
    family = get_family(config)
    settings: dict[str, Any] = {"image_size": config.image_size} if family.has_patches else {}
    repo, revision = split_revision(name)
    if not cached_file(repo, IMAGE_PROCESSOR_NAME, revision=revision, _raise_exceptions_for_missing_entries=False):
        return settings | family.image_settings
    with quiet():
        processor = AutoImageProcessor.from_pretrained(repo, revision=revision, trust_remote_code=False)
    settings |= {"image_mean": processor.image_mean, "image_std": processor.image_std}
    settings["resample"] = int(processor.resample)
    size = processor.size.get("shortest_edge") or processor.size["height"]
    if getattr(processor, "crop_pct", None):  # a ResNet, which reads a square of any size
        return settings | {"crop_share": processor.crop_pct}
    if processor.do_center_crop:
        crop_size = processor.crop_size["height"]
        return settings | {"image_size": crop_size, "crop_share": crop_size / size}
    return settings | {"image_size": size, "whole_picture": True}  # resized without cropping


def load_text_tower_config(name: str) -> PreTrainedConfig:
    dual_config = _load_config(name)
    config = _reset_path_and_dtype(dual_config.text_config)
    if hasattr(dual_config, "projection_dim"):
        config.projection_dim = dual_config.projection_dim
    for key in ("bos_token_id", "eos_token_id"):  # SigLIP's unused defaults lie outside its vocabulary
        if (getattr(config, key) or 0) >= config.vocab_size:
            setattr(config, key, None)
    return config


def load_text_tower_tokenizer(name: str) -> str:
    """Return the tower's tokenizer as JSON, set to the lower case and the fixed length that it was trained on."""
    with quiet():
        tokenizer = TokenizersBackend.from_pretrained(**hub_kwargs(name))
    backend = tokenizer.backend_tokenizer
    length = load_text_tower_config(name).max_position_embeddings
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
    backend.enable_truncation(length)
    backend.enable_padding(length=length, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    return backend.to_str()


def copy_weights(name: str, target: PreTrainedModel) -> None:
    """Fill `target` from the pretrained model `name`, which may have more layers."""
    with quiet():
        loaded: Any = type(target).from_pretrained(**hub_kwargs(name), config=target.config, output_loading_info=True)
    source, report = loaded
    keys = target.state_dict().keys()
    if missing := sorted(keys & set(report["missing_keys"])):
        raise CheckpointError(f"{name} lacks {len(missing)} weights that its config describes, such as {missing[0]}.")
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key in keys})


def has_pretrained_tagger(name: str) -> bool:
    config = _load_config(name)
    return get_family(config).has_text_tower or "ResNetForImageClassification" in (config.architectures or ())


@torch.no_grad()
def load_pretrained_tagger(name: str) -> TaggerHead:
    """Return a text tower's embeddings of everyday nouns, or else the vision model's own classifier."""
    family = get_family(_load_config(name))
    if family.has_text_tower:
        tower = family.build_text_tower(load_text_tower_config(name)).eval()
        copy_weights(name, tower)
        tokenizer = Tokenizer.from_str(load_text_tower_tokenizer(name))
        ids = torch.tensor([tokenizer.encode(f"a photo of {noun}").ids for noun in NOUNS])
        embeddings = torch.cat([family.text_features(tower, batch) for batch in ids.split(32)])
        return TaggerHead(list(NOUNS), torch.nn.functional.normalize(embeddings, dim=1), torch.zeros(len(NOUNS)))
    with quiet():
        model = AutoModelForImageClassification.from_pretrained(**hub_kwargs(name))
    names = [model.config.id2label[index].split(",")[0].lower() for index in range(model.config.num_labels)]
    return TaggerHead(names, model.classifier[1].weight.detach(), model.classifier[1].bias.detach())


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' reports on unused weights, since parts of a backbone are left out on purpose."""
    verbosity = logging.get_verbosity()
    previous_hook = logging.set_tqdm_hook(hide_progress_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def hide_progress_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A tqdm hook for transformers' bars. The Hub's bars for downloads stay."""
    return factory(*args, **kwargs | {"disable": True})


def _load_config(name: str) -> PreTrainedConfig:
    try:
        with quiet():
            return _reset_path_and_dtype(AutoConfig.from_pretrained(**hub_kwargs(name), trust_remote_code=False))
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot open {name}: {first_line(error)}") from None


def _reset_path_and_dtype(config: PreTrainedConfig) -> PreTrainedConfig:
    config.name_or_path = ""  # it would be saved, and may be a local path
    config.dtype = torch.float32  # training needs full precision, however the weights were stored
    return config
