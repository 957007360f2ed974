"""Loading a checkpoint's config, model and processor. Importing this module registers them with transformers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from threading import RLock
from typing import Any

import torch
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor, AutoTokenizer
from transformers.initialization import no_init_weights
from transformers.pipelines import PIPELINE_REGISTRY

from ..backbones import copy_weights, hub_kwargs, load_tokenizer, quiet, split_revision
from ..configuration_filmsarc import TASK, FilmSarcConfig
from ..errors import CheckpointError, NetworkError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..pipeline_filmsarc import FilmSarcPipeline
from ..processing_filmsarc import FilmSarcProcessor
from ..tagger import TaggerHead
from ..tokenization_filmsarc import FilmSarcTokenizer
from ..vision import fold_batch_norm
from .checkpoint import PARTS_FILE, TAGGER_FILE, WEIGHTS_FILE, Checkpoint
from .hardware import has_native_bfloat16

logger = logging.getLogger(__name__)

LORA_B, LORA_A = ":left", ":right"  # after a weight's name, the two factors whose product is added to it
_LOADING = RLock()

AutoConfig.register(FilmSarcConfig.model_type, FilmSarcConfig)
AutoModel.register(FilmSarcConfig, FilmSarcModel)
AutoModelForSequenceClassification.register(FilmSarcConfig, FilmSarcModel)
AutoProcessor.register(FilmSarcConfig, FilmSarcProcessor)
AutoTokenizer.register(FilmSarcConfig, FilmSarcTokenizer)
PIPELINE_REGISTRY.register_pipeline(TASK, pipeline_class=FilmSarcPipeline, pt_model=AutoModel, type="multimodal")


def load_config(checkpoint: Checkpoint) -> FilmSarcConfig:
    with _as_checkpoint_error(checkpoint.name):
        return FilmSarcConfig.from_dict(deepcopy(checkpoint.config_json))


def load_model(checkpoint: Checkpoint) -> FilmSarcModel:
    options: dict[str, Any] = {"config": deepcopy(checkpoint.config), "use_safetensors": True}
    with _as_checkpoint_error(checkpoint.name):
        loaded: Any = FilmSarcModel.from_pretrained(
            **hub_kwargs(checkpoint.location), **options, output_loading_info=True
        )
    model, report = loaded
    if report["missing_keys"]:
        raise CheckpointError(f"The checkpoint {checkpoint.name} lacks weights, such as {min(report['missing_keys'])}.")
    if report["unexpected_keys"]:
        raise CheckpointError(
            f"The checkpoint {checkpoint.name} has weights that FilmSarcModel has no place for, such as "
            f"{min(report['unexpected_keys'])}. If a subclass saved it, open it with that class."
        )
    return model


def load_processor(checkpoint: Checkpoint, text_cleaning: str | None = None) -> FilmSarcProcessor:
    config, options = checkpoint.config, hub_kwargs(checkpoint.location)
    if text_cleaning:
        options["text_cleaning"] = text_cleaning
    with _as_checkpoint_error(checkpoint.name):
        processor: Any = FilmSarcProcessor.from_pretrained(**options, trust_remote_code=False)
    has_same_vocabulary = not config.has_gru or processor.word_vocab_size == config.word_vocab_size
    has_same_tower = bool(processor.agreement_vocabulary) == config.has_text_tower
    if not (processor.switches == config.switches and has_same_vocabulary and has_same_tower):
        raise CheckpointError(f"The processor in {checkpoint.name} is missing, or belongs to another model.")
    if processor.extra_columns:
        raise CheckpointError(f"The checkpoint {checkpoint.name} has a custom view. Open it with its own class.")
    return processor


def load_pipeline(checkpoint: Checkpoint, device: Any, precision: str, options: dict[str, Any]) -> FilmSarcPipeline:
    model, processor = checkpoint.load(lazy_vision=True)
    pipeline = FilmSarcPipeline(model, processor=processor, device=device, **options)
    pipeline.engine.precision = precision
    if precision == "bf16":
        cast_to_bfloat16(model)
    return pipeline


@torch.no_grad()
def load_shipped(
    checkpoint: Checkpoint, text_cleaning: str | None, lazy_vision: bool
) -> tuple[FilmSarcModel, FilmSarcProcessor]:
    """Merge a shipped model's LoRA factors into its backbones. Only the first call needs the Hub."""
    parts, config = checkpoint.read_record(PARTS_FILE), deepcopy(checkpoint.config)
    text_model = download_backbone(parts["text_model"], "tokenizer.json", "tokenizer_config.json")
    settings = parts["processor"] | {"text_cleaning": text_cleaning or parts["processor"]["text_cleaning"]}
    with _as_checkpoint_error(checkpoint.name), no_init_weights():
        processor = FilmSarcProcessor(load_tokenizer(text_model), **settings)
        model = FilmSarcModel(config)
        copy_weights(text_model, model.text_encoder)
    if lazy_vision:
        vars(model)["load_vision"] = _LazyVisionLoader(model.vision_encoder, parts["vision_model"])
    else:
        copy_weights(download_backbone(parts["vision_model"]), model.vision_encoder)

    model.set_tagger(TaggerHead(config.tagger_words, **load_file(TAGGER_FILE)), processor)
    learnt = load_file(checkpoint.folder / WEIGHTS_FILE)
    for name, weight in model.named_parameters():
        if name + LORA_B in learnt:
            weight.add_(learnt[name + LORA_B].double() @ learnt[name + LORA_A].double())  # the same on every CPU
        elif not is_backbone_weight(name):
            weight.copy_(learnt[name])
    return model.eval(), processor


def is_backbone_weight(name: str) -> bool:
    return name.split(".")[0].endswith("_encoder")


def download_backbone(backbone: str, *extra_files: str) -> str:
    """Return a backbone's folder in the Hub's cache. At a pinned commit, a cached file needs no request."""
    repo, revision = split_revision(backbone)
    files = ("config.json", "model.safetensors", *extra_files)
    missing = [file for file in files if not try_to_load_from_cache(repo, file, revision=revision)]
    try:
        size = sum(hf_hub_download(repo, file, revision=revision, dry_run=True).file_size or 0 for file in missing)
        if size:
            logger.warning("Downloading %s MB of %s into %s, once.", f"{size / 1e6:,.0f}", repo, constants.HF_HUB_CACHE)
        paths = [hf_hub_download(repo, file, revision=revision) for file in files]
    except Exception as error:  # from the Hub's client or its HTTP library
        raise NetworkError(
            f"The model's first use downloads {repo} from the Hugging Face Hub, and that failed. "
            f"Check the connection. The cause: {first_line(error)[:200]}"
        ) from None
    return str(Path(paths[0]).parent)


class _LazyVisionLoader:
    """Loads a vision encoder's weights just before it is first run, saved or given other weights."""

    def __init__(self, encoder: Any, backbone: str) -> None:
        self.encoder, self.backbone = encoder, backbone
        self.has_started = False
        encoder.register_forward_pre_hook(self)
        encoder.register_state_dict_pre_hook(self)
        encoder.register_load_state_dict_pre_hook(self)

    def __call__(self, *_: Any) -> None:
        with _LOADING:
            if self.has_started:
                return
            folder = download_backbone(self.backbone)
            self.has_started = True  # copying the weights runs the hooks again
            try:
                with _as_checkpoint_error(self.backbone):
                    copy_weights(folder, self.encoder)
            except BaseException:
                self.has_started = False
                raise


def fold_batch_norms(model: nn.Module) -> None:
    """Fold each of the ResNet's batch norms into its convolution for good. The model can then only score."""
    units: list[Any] = list(model.modules())
    for unit in units:
        if isinstance(getattr(unit, "normalization", None), nn.BatchNorm2d):
            weight, bias = fold_batch_norm(unit)
            unit.convolution.weight = nn.Parameter(weight.detach().contiguous(memory_format=torch.channels_last))
            unit.convolution.bias = nn.Parameter(bias.detach())
            unit.normalization = nn.Identity()


def cast_to_bfloat16(model: FilmSarcModel) -> None:
    """Cast the weights in place, except the small parts whose rounding errors would show in the answer."""
    if not has_native_bfloat16(use_cpu=model.device.type == "cpu"):
        logger.warning("This hardware has no native bfloat16, so that will probably be slower.")
    fold_batch_norms(model)
    children = dict(model.named_children())
    towers = [children[name] for name in ("vision_encoder", "agreement_encoder") if name in children]
    kept = [children[name] for name in ("classifier", "tagger", "agreement") if name in children]
    kept += [module for tower in towers for module in model.config.vision.float32_modules(tower)]

    def cast(module: nn.Module) -> None:
        if not any(part in kept for part in module.modules()):
            module.bfloat16()
        elif module not in kept:
            for child in module.children():
                cast(child)

    cast(model)
    # A bfloat16 module that follows a float32 one casts its own input.
    followers: list[nn.Module] = [part for tower in towers for part in tower.modules() if isinstance(part, nn.Linear)]
    followers += [model.filmed_network] if model.config.has_film else []
    for module in followers:
        if next(module.parameters()).dtype == torch.bfloat16:
            module.register_forward_pre_hook(lambda _, inputs: tuple(tensor.bfloat16() for tensor in inputs))


@contextmanager
def _as_checkpoint_error(name: str) -> Iterator[None]:
    try:
        with quiet():  # transformers warns about SigLIP's default token ids, which no checkpoint uses
            yield
    except (TypeError, AttributeError) as error:
        raise CheckpointError(f"Cannot open the checkpoint {name}: its JSON files are damaged ({error}).") from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise CheckpointError(f"Cannot open the checkpoint {name}: {first_line(error)}") from None
