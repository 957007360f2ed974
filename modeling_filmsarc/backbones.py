"""Loading the pretrained parts that a new model starts from. Opening a checkpoint never comes here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, PreTrainedModel, ResNetForImageClassification
from transformers.utils import logging

from .errors import InputError


def load_text_config(name: str, layers: int | None) -> Any:
    """The config of a BERT-like encoder, cut to its first `layers` layers."""
    config = _config(name)
    if config.is_encoder_decoder or not all(hasattr(config, key) for key in ("vocab_size", "num_hidden_layers")):
        raise InputError(f"{name} is not a BERT-like text encoder: its type is {config.model_type}.")
    if layers is not None:
        if not 1 <= layers <= config.num_hidden_layers:
            raise InputError(f"{name} has {config.num_hidden_layers} layers, so {layers} of them cannot be used.")
        config.num_hidden_layers = layers
    return config


def load_vision_config(name: str, stages: int | None = None) -> Any:
    """The config of a ResNet, cut to its first `stages` stages and without its classifier's thousand labels."""
    config = _config(name)
    if config.model_type != "resnet":
        raise InputError(f"{name} is not a ResNet, such as microsoft/resnet-50: its type is {config.model_type}.")
    dropped = ("id2label", "label2id", "stage_names", "out_features", "out_indices")
    values = {key: value for key, value in config.to_dict().items() if key not in dropped}
    return type(config)(**{**values, "depths": config.depths[:stages], "hidden_sizes": config.hidden_sizes[:stages]})


def copy_weights(name: str, target: PreTrainedModel) -> None:
    """Fill `target` from the pretrained model `name`, which may have more layers."""
    with _quiet():
        source, report = AutoModel.from_pretrained(name, config=target.config, output_loading_info=True)
    wanted = target.state_dict().keys()
    if missing := sorted(wanted & set(report["missing_keys"])):
        raise InputError(f"{name} lacks {len(missing)} of the weights that its config describes, such as {missing[0]}.")
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key in wanted})


def has_classifier(name: str) -> bool:
    return "ResNetForImageClassification" in (load_vision_config(name).architectures or ())


def image_classifier(name: str) -> tuple[list[str], torch.Tensor, torch.Tensor]:
    """The class names, weight and bias of a ResNet's own classifier."""
    with _quiet():
        model: Any = ResNetForImageClassification.from_pretrained(name)
    names = [model.config.id2label[index].split(",")[0].lower() for index in range(model.config.num_labels)]
    return names, model.classifier[1].weight.detach(), model.classifier[1].bias.detach()


def _config(name: str) -> Any:
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config.name_or_path = ""  # it would be saved, and may be a folder on this machine
    config.dtype = torch.float32  # training needs full weights, however they were stored
    return config


@contextmanager
def _quiet() -> Iterator[None]:
    """Layers are left out on purpose, so transformers' report of each unused weight is noise."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
