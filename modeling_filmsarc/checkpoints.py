"""Opening a checkpoint with the installed code. Nothing that is inside a checkpoint is run or unpickled."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedConfig

from .backbones import quiet
from .configuration_filmsarc import FilmSarcConfig
from .errors import InputError, first_line
from .modeling_filmsarc import FilmSarcModel
from .processing_filmsarc import FilmSarcProcessor

ONNX_FILE = "model.onnx"


def check_location(name: str, what: str) -> None:
    """Refuse at once what can only be a folder and is not there. Anything else may be a Hub id."""
    path = Path(name)
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"{what} {name} has no config.json. If it is a training run, that has not finished.")
    elif (
        path.exists()
        or name.startswith((".", "/", "~"))
        or name.count("/") > 1
        or ("/" in name and path.parent.is_dir())
    ):
        raise InputError(f"{what} {name} is not a folder.")


def load_config(name: str) -> FilmSarcConfig:
    check_location(name, "The checkpoint")
    try:
        values, _ = PreTrainedConfig.get_config_dict(name)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open the checkpoint {name}: {first_line(error)}") from None
    if values.get("model_type") != FilmSarcConfig.model_type:
        raise InputError(f"{name} is not a filmsarc checkpoint: its model type is {values.get('model_type')}.")
    with quiet():  # transformers warns about SigLIP's default token ids, which no checkpoint uses
        return FilmSarcConfig.from_dict(values)


def is_onnx(name: str) -> bool:
    return Path(name, ONNX_FILE).is_file() and not Path(name, "model.safetensors").exists()


def load_checkpoint(name: str, text_cleaning: str | None = None) -> tuple[Any, Any]:
    """The model and the processor of a folder or Hub id. `text_cleaning` replaces the saved kind."""
    config = load_config(name)
    if is_onnx(name):
        raise InputError(f"{name} is an ONNX export, which can only score. Name the checkpoint that it was made from.")
    try:
        loaded: Any = FilmSarcModel.from_pretrained(name, config=config, use_safetensors=True, output_loading_info=True)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot open the checkpoint {name}: {first_line(error)}") from None
    model, report = loaded
    if report["missing_keys"]:
        raise InputError(f"The checkpoint {name} lacks weights, such as {min(report['missing_keys'])}.")
    return model, load_processor(name, config, text_cleaning)


def load_processor(name: str, config: FilmSarcConfig, text_cleaning: str | None = None) -> Any:
    changes: dict[str, Any] = {"text_cleaning": text_cleaning} if text_cleaning else {}
    try:
        processor: Any = FilmSarcProcessor.from_pretrained(name, trust_remote_code=False, **changes)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot open the checkpoint {name}: {first_line(error)}") from None
    if (
        processor.without != config.without
        or (config.has_gru and processor.word_vocab_size != config.word_vocab_size)
        or ("agreement_ids" in processor.model_input_names) != config.has_agreement
    ):
        raise InputError(f"The processor in {name} is missing or belongs to another model.")
    return processor
