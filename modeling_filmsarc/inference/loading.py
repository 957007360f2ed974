"""A checkpoint's config, model and processor. Unlike naming a checkpoint, this loads torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedConfig
from transformers.utils import cached_file

from ..backbones import located, quiet
from ..configuration_filmsarc import FilmSarcConfig
from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..processing_filmsarc import FilmSarcProcessor
from . import registration  # noqa: F401


def read_config(name: str, source: str) -> FilmSarcConfig:
    """`name` is what messages call the checkpoint, and `source` is its folder or Hub id."""
    with _opening(name):
        values, _ = PreTrainedConfig.get_config_dict(**located(source))
        if values.get("model_type") != FilmSarcConfig.model_type:
            raise InputError(f"it is not a filmsarc checkpoint: its model type is {values.get('model_type')}.")
        return FilmSarcConfig.from_dict(values)


def find_file(name: str, source: str, file: str) -> Path | None:
    repo, revision = located(source).values()
    with _opening(name):
        path = cached_file(repo, file, revision=revision, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def load_model(name: str, source: str, config: FilmSarcConfig) -> FilmSarcModel:
    with _opening(name):
        loaded: Any = FilmSarcModel.from_pretrained(
            **located(source), config=config, use_safetensors=True, output_loading_info=True
        )
    model, report = loaded
    if report["missing_keys"]:
        raise InputError(f"The checkpoint {name} lacks weights, such as {min(report['missing_keys'])}.")
    if report["unexpected_keys"]:
        raise InputError(
            f"The checkpoint {name} has weights that FilmSarcModel has no place for, such as "
            f"{min(report['unexpected_keys'])}. If a subclass saved it, open it with that class."
        )
    return model


def load_processor(name: str, source: str, config: FilmSarcConfig, text_cleaning: str | None) -> FilmSarcProcessor:
    changes: dict[str, Any] = {"text_cleaning": text_cleaning} if text_cleaning else {}
    with _opening(name):
        processor: Any = FilmSarcProcessor.from_pretrained(**located(source) | changes, trust_remote_code=False)
    if (
        any(getattr(processor, one) != getattr(config, one) for one in ("without", "reads_pictures", "reads_writing"))
        or (config.has_gru and processor.word_vocab_size != config.word_vocab_size)
        or bool(processor.agreement_vocabulary) != config.has_agreement
    ):
        raise InputError(f"The processor in {name} is missing or belongs to another model.")
    if processor.extra_columns:
        raise InputError(f"The checkpoint {name} has a view of its author's own. Open it with the class that saved it.")
    return processor


@contextmanager
def _opening(name: str) -> Iterator[None]:
    try:
        with quiet():  # transformers warns about SigLIP's default token ids, which no checkpoint uses
            yield
    except (TypeError, AttributeError) as error:
        raise InputError(f"Cannot open the checkpoint {name}: its JSON files are damaged ({error}).") from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot open the checkpoint {name}: {first_line(error)}") from None
