"""Opening a checkpoint with the installed code. Nothing that is inside a checkpoint is run or unpickled."""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from transformers import PreTrainedConfig
from transformers.utils import cached_file

from ..backbones import located, quiet
from ..configuration_filmsarc import FilmSarcConfig
from ..data.files import read_json
from ..errors import InputError, first_line
from ..modeling_filmsarc import FilmSarcModel
from ..pipeline_filmsarc import FilmSarcPipeline
from ..processing_filmsarc import FilmSarcProcessor
from . import starter
from .hardware import usable_device
from .seen_posts import SEEN_FILE, SeenPosts

logger = logging.getLogger(__name__)

ONNX_FILE = "model.onnx"
SETTINGS_FILE = "training_settings.json"
RESULTS_FILE = "test_results.json"
PREDICTIONS_FILE = "test_predictions.jsonl"


def load_detector(
    checkpoint: str | os.PathLike[str] = starter.NAME,
    *,
    device: str | torch.device | None = None,
    revision: str | None = None,
    **options: Any,
) -> FilmSarcPipeline:
    """The `sarcasm-detection` pipeline of a checkpoint. It gives the verdicts that `filmsarc predict` gives.

    Args:
        checkpoint: "starter", a folder or a Hub id. The starter downloads its backbones on first use.
        device: Such as "cpu" or "cuda". By default, an accelerator if there is one.
        revision: The branch, tag or commit of a checkpoint on the Hub.
        options: Defaults for each call: `batch_size`, `top_k`, and `threshold` in place of the checkpoint's.
    """
    return Checkpoint(f"{os.fspath(checkpoint)}@{revision}" if revision else checkpoint).detector(device, **options)


class Checkpoint:
    """`starter`, a folder, or a Hub id with perhaps an `@revision`. Naming one reads only its config."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        # A checkpoint of the user's own may lie in a folder of that name.
        self.is_starter = self.name == starter.NAME and not Path(self.name, "config.json").is_file()
        self.folder = starter.FILES if self.is_starter else Path(self.name)  # of its records; none on the Hub
        if not self.is_starter:
            check_location(self.name, "The checkpoint")
        with self._opening():
            values, _ = PreTrainedConfig.get_config_dict(**located(str(self.folder)))
            if values.get("model_type") != FilmSarcConfig.model_type:
                raise InputError(f"it is not a filmsarc checkpoint: its model type is {values.get('model_type')}.")
            self.config = FilmSarcConfig.from_dict(values)

    @property
    def is_onnx(self) -> bool:
        return (self.folder / ONNX_FILE).is_file() and not (self.folder / "model.safetensors").exists()

    def record(self, file: str) -> dict[str, Any]:
        """What its training run wrote into this file. A model that was saved from Python has none."""
        return read_json(self.folder / file) if (self.folder / file).is_file() else {}

    def held_out(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each dataset, the probabilities and the labels of the posts on which its run reported."""
        path, rows = self.folder / PREDICTIONS_FILE, defaultdict(list)
        with self._opening():
            for row in map(json.loads, path.read_bytes().splitlines() if path.is_file() else ()):
                rows[row.get("dataset")].append((float(row.get("probability")), int(row.get("label"))))
        return [(both[:, 0], both[:, 1]) for both in map(np.array, rows.values())]

    @cached_property
    def seen_posts(self) -> SeenPosts:
        """Unlike the other records, this one is published with a checkpoint."""
        repo, revision = located(str(self.folder) if self.is_starter else self.name).values()
        with self._opening():
            path = cached_file(repo, SEEN_FILE, revision=revision, _raise_exceptions_for_missing_entries=False)
            return SeenPosts.from_record(read_json(Path(path)) if path else {})

    def detector(self, device: str | torch.device | None = None, **options: Any) -> FilmSarcPipeline:
        where, (model, processor) = usable_device(device), self.load()
        self.repeat_cautions()
        return FilmSarcPipeline(
            model, processor=processor, device=where, **{"threshold": self.config.threshold, **options}
        )

    def repeat_cautions(self) -> None:
        for caution in self.config.cautions:
            logger.warning("Warning: %s", caution)

    def load(self, text_cleaning: str | None = None) -> tuple[FilmSarcModel, FilmSarcProcessor]:
        """`text_cleaning` replaces the saved kind."""
        if self.is_onnx:
            raise InputError(
                f"{self.name} is an ONNX export, which can only score. Name the checkpoint it was made from."
            )
        processor = self.processor(text_cleaning)
        with self._opening():
            loaded: Any = FilmSarcModel.from_pretrained(
                **self._source, config=self.config, use_safetensors=True, output_loading_info=True
            )
        model, report = loaded
        if report["missing_keys"]:
            raise InputError(f"The checkpoint {self.name} lacks weights, such as {min(report['missing_keys'])}.")
        if report["unexpected_keys"]:
            raise InputError(
                f"The checkpoint {self.name} has weights that FilmSarcModel has no place for, such as "
                f"{min(report['unexpected_keys'])}. If a subclass saved it, open it with that class."
            )
        return model, processor

    def processor(self, text_cleaning: str | None = None) -> FilmSarcProcessor:
        source, config = dict(self._source), self.config
        if text_cleaning:
            source["text_cleaning"] = text_cleaning
        with self._opening():
            processor: Any = FilmSarcProcessor.from_pretrained(**source, trust_remote_code=False)
        if (
            any(
                getattr(processor, name) != getattr(config, name)
                for name in ("without", "reads_pictures", "reads_writing")
            )
            or (config.has_gru and processor.word_vocab_size != config.word_vocab_size)
            or bool(processor.agreement_vocabulary) != config.has_agreement
        ):
            raise InputError(f"The processor in {self.name} is missing or belongs to another model.")
        return processor

    @cached_property
    def _source(self) -> dict[str, Any]:
        return located(str(starter.assembled(self.config)) if self.is_starter else self.name)

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with quiet():  # transformers warns about SigLIP's default token ids, which no checkpoint uses
                yield
        except (TypeError, AttributeError) as error:
            raise InputError(f"Cannot open the checkpoint {self.name}: its JSON files are damaged ({error}).") from None
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(f"Cannot open the checkpoint {self.name}: {first_line(error)}") from None


def check_location(name: str, what: str) -> None:
    """Refuse at once what can only be a folder and is not there. Anything else may be a Hub id."""
    path, repo = Path(name), name.partition("@")[0]
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise InputError(f"{what} {name} has no config.json: it is no model's folder, or its run has not finished.")
    elif (
        Path(repo).exists()
        or repo.startswith((".", "/", "~"))
        or repo.count("/") > 1
        or ("/" in repo and Path(repo).parent.is_dir())
    ):
        raise InputError(f"{what} {name} is not a folder.")
