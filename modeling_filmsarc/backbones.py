"""Loading the pretrained parts that a new model starts from. Opening a checkpoint loads none of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, PreTrainedModel, ResNetForImageClassification, SiglipTextModel, TokenizersBackend
from transformers.utils import logging

from .configuration_filmsarc import FilmSarcConfig
from .errors import InputError
from .nouns import NOUNS
from .vision import is_siglip

PICTURE_DROPOUT = 0.1


def new_config(
    processor: Any, text_model: str, vision_model: str, text_layers: int | None, attribute_layers: int | None,
    values: dict[str, Any],
) -> FilmSarcConfig:  # fmt: skip
    """The config of a model on these backbones that fits the processor. `values` holds any other settings."""
    values = {"picture_dropout": PICTURE_DROPOUT * processor.optional_picture, **values}
    values |= {name: getattr(processor, name) for name in ("without", "word_vocab_size", "film_generator")}
    values["text_config"] = load_text_config(text_model, text_layers)
    uses_coattention = "coattention" not in processor.without
    if uses_coattention:
        values["attribute_config"] = load_text_config(text_model, attribute_layers)
    if "film" not in processor.without:
        stage = values.get("film_stage", FilmSarcConfig.film_stage)
        # Without co-attention there is no tagger, so a ResNet's later stages would never run.
        values["vision_config"] = vision = load_vision_config(vision_model, None if uses_coattention else stage)
        if is_siglip(vision) != processor.whole_picture:
            raise InputError(f"The processor is not made for {vision_model}: give it the same `vision_model`.")
        if bool(values["picture_dropout"]) != processor.optional_picture:
            raise InputError("`picture_dropout` above 0 and the processor's `optional_picture` go together.")
        if not is_siglip(vision):
            values["film_stage"] = min(stage, len(vision.depths))
        elif processor.agreement_vocabulary:
            values["agreement_config"] = load_agreement_config(vision_model)
    return FilmSarcConfig(**values)


def load_text_config(name: str, layers: int | None) -> Any:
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


def load_vision_config(name: str, stages: int | None = None) -> Any:
    """The config of SigLIP's image tower, or of a ResNet's first `stages` stages without its thousand labels."""
    config = _config(name)
    if config.model_type == "siglip":
        return _portable(config.vision_config)
    if config.model_type != "resnet":
        raise InputError(f"{name} is not a ResNet or a SigLIP of fixed size: its type is {config.model_type}.")
    dropped = ("id2label", "label2id", "stage_names", "out_features", "out_indices")
    values = {key: value for key, value in config.to_dict().items() if key not in dropped}
    return type(config)(**{**values, "depths": config.depths[:stages], "hidden_sizes": config.hidden_sizes[:stages]})


def load_agreement_config(name: str) -> Any:
    """The config of SigLIP's text tower."""
    config = _portable(_config(name).text_config)
    config.bos_token_id = config.eos_token_id = None  # unused, and transformers warns about its own defaults
    return config


def load_agreement_vocabulary(name: str) -> str:
    """SigLIP's tokenizer as JSON, set to the fixed length that its text tower was trained on."""
    with quiet():
        tokenizer = TokenizersBackend.from_pretrained(name)
    backend, length = tokenizer.backend_tokenizer, load_agreement_config(name).max_position_embeddings
    backend.enable_truncation(length)
    backend.enable_padding(length=length, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    return backend.to_str()


def copy_weights(name: str, target: PreTrainedModel) -> None:
    """Fill `target` from the pretrained model `name`, which may have more layers."""
    with quiet():
        loaded: Any = type(target).from_pretrained(name, config=target.config, output_loading_info=True)
    source, report = loaded
    wanted = target.state_dict().keys()
    if missing := sorted(wanted & set(report["missing_keys"])):
        raise InputError(f"{name} lacks {len(missing)} of the weights that its config describes, such as {missing[0]}.")
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key in wanted})


def has_classifier(name: str) -> bool:
    """Whether this vision model can name pictures with no training."""
    config = _config(name)
    return config.model_type == "siglip" or "ResNetForImageClassification" in (config.architectures or ())


def image_classifier(name: str) -> tuple[list[str], torch.Tensor, torch.Tensor]:
    """The class names, weight and bias of a ResNet's own classifier, or of SigLIP's embeddings of everyday nouns."""
    if _config(name).model_type == "siglip":
        return _noun_classifier(name)
    with quiet():
        model: Any = ResNetForImageClassification.from_pretrained(name)
    names = [model.config.id2label[index].split(",")[0].lower() for index in range(model.config.num_labels)]
    return names, model.classifier[1].weight.detach(), model.classifier[1].bias.detach()


@torch.no_grad()
def _noun_classifier(name: str) -> tuple[list[str], torch.Tensor, torch.Tensor]:
    with quiet():
        tower = SiglipTextModel.from_pretrained(name, config=load_agreement_config(name))
    prompts = Tokenizer.from_str(load_agreement_vocabulary(name)).encode_batch([f"a photo of {one}" for one in NOUNS])
    batches = torch.tensor([prompt.ids for prompt in prompts]).split(32)
    weight = torch.nn.functional.normalize(torch.cat([tower(input_ids=ids).pooler_output for ids in batches]), dim=1)
    return list(NOUNS), weight, torch.zeros(len(NOUNS))


def _config(name: str) -> Any:
    with quiet():
        return _portable(AutoConfig.from_pretrained(name, trust_remote_code=False))


def _portable(config: Any) -> Any:
    config.name_or_path = ""  # it would be saved, and may be a folder on this machine
    config.dtype = torch.float32  # training needs full weights, however they were stored
    return config


@contextmanager
def quiet() -> Iterator[None]:
    """Parts are left out on purpose, so transformers' reports on unused weights and tokens are noise."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
