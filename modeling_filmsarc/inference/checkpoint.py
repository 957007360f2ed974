"""Opening a checkpoint with the installed code. Nothing inside a checkpoint is run or unpickled.

torch is imported only on demand, because the ONNX engine scores without it.
"""

import hashlib
import logging
import os
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..detector import Detector, validate_options
from ..errors import ArgumentError, CheckpointError, first_line
from ..switches import ScoringConfig
from ..tables.files import atomic_folder, read_json, write_json
from .hardware import resolve_device, runs_on_cpu
from .onnx.runtime import MODEL_GRAPH, OnnxEngine, cached_export
from .seen_posts import SEEN_FILE, SeenPosts

if TYPE_CHECKING:
    import torch

    from ..configuration_filmsarc import FilmSarcConfig
    from ..modeling_filmsarc import FilmSarcModel
    from ..pipeline_filmsarc import TorchEngine
    from ..processing_filmsarc import FilmSarcProcessor

logger = logging.getLogger(__name__)

PRECISIONS = ("float32", "int8", "bf16")
MIN_INT8_HIDDEN_SIZE = 256  # a narrower encoder would not win back the time that quantizing takes
ADAPTERS_FILE = "adapters.safetensors"
SETTINGS_FILE = "training_settings.json"
RESULTS_FILE = "test_results.json"
PREDICTIONS_FILE = "test_predictions.jsonl"

# A shipped model's folder holds only its LoRA factors and heads. PARTS_FILE names its backbones on the Hub.
SHIPPED_FOLDER = Path(__file__).parents[1] / "shipped"
TAGGER_FILE = SHIPPED_FOLDER / "tagger" / "tagger.safetensors"  # all shipped models share it
WEIGHTS_FILE, PARTS_FILE = "learnt.safetensors", "parts.json"
DEFAULT_MODEL, MULTILINGUAL_MODEL = "starter", "multilingual"

_SCORING_FILES = ("config.json", "processor_config.json", "tokenizer.json", "model*.safetensors", "*.onnx*")
_SETTINGS_IN_EXPORTS = ("add_marks", "data_seed", "table_sha256")  # so that `evaluate` scores the same rows


def load_detector(
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    device: "str | torch.device | None" = None,
    revision: str | None = None,
    precision: str | None = None,
    **options: Any,
) -> Detector:
    """Load a detector with the same defaults as the commands.

    Args:
        checkpoint: "starter", "fast", "multilingual", a folder or a Hub id. By default, the starter scores English
            posts and `multilingual` the others. A shipped model downloads its backbones on first use.
        device: Such as "cpu" or "cuda". By default, an accelerator if there is one.
        revision: The branch, tag or commit of a checkpoint on the Hub.
        precision: "int8", "float32" or "bf16". The default is int8 on a CPU for a model without FiLM that reads
            images, such as the shipped ones, and otherwise float32.
        options: Defaults for each call, such as `batch_size`, `top_k` or `threshold`.

    Returns:
        A `Detector`. In float32 and bf16, it is a `FilmSarcPipeline`.

    Example:
        >>> from modeling_filmsarc import load_detector
        >>> detect = load_detector("runs/demo", threshold=0.9)
        >>> detect("what a lovely day", image="docs/storm.png")["probability"] > 0.5
        True
    """
    if revision:
        checkpoint = f"{os.fspath(checkpoint or DEFAULT_MODEL)}@{revision}"
    return Checkpoint(checkpoint).load_detector(device, precision, **options)


def shipped_folder(name: str) -> Path | None:
    """Return a shipped model's folder. A user's own checkpoint in a folder of the same name goes first."""
    names = {path.parent.name for path in SHIPPED_FOLDER.glob("*/config.json")}
    return SHIPPED_FOLDER / name if name in names and not Path(name, "config.json").is_file() else None


def check_location(name: str, what: str) -> None:
    """Refuse at once a name that can only be a folder, and is none. Anything else may be a Hub id."""
    path, repo = Path(name), name.partition("@")[0]
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise CheckpointError(f"{what} {name} has no config.json. It holds no model, or its run has not finished.")
        return
    is_in_folder = "/" in repo and Path(repo).parent.is_dir()
    if Path(repo).exists() or repo.startswith((".", "/", "~")) or repo.count("/") > 1 or is_in_folder:
        raise CheckpointError(f"{what} {name} is not a folder.")


class Checkpoint:
    """A shipped model's name, a folder, or a Hub id with an optional `@revision`. Naming one reads only its config."""

    def __init__(self, name: str | os.PathLike[str] | None = None) -> None:
        self.is_default = name is None
        self.name = os.fspath(name) if name is not None else DEFAULT_MODEL
        shipped = shipped_folder(self.name)
        self.is_shipped = shipped is not None
        self.folder = shipped or Path(self.name).absolute()  # for a Hub id, it does not exist
        if not shipped:
            check_location(self.name, "The checkpoint")
        path = self._find_file("config.json")
        self.config_json = read_json(path) if path else {}
        if self.config_json.get("model_type") != "filmsarc":
            model_type = self.config_json.get("model_type")
            raise CheckpointError(f"{self.name} is not a filmsarc checkpoint: its model type is {model_type}.")
        self.scoring_config = ScoringConfig.from_json(self.config_json)

    @property
    def location(self) -> str:
        """The argument of `from_pretrained`, which holds in any working directory."""
        return str(self.folder) if self.folder.is_dir() else self.name

    @cached_property
    def config(self) -> "FilmSarcConfig":
        from .loading import load_config

        return load_config(self)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with anything that could change a score."""
        if not self.folder.is_dir():  # the Hub's client keeps files in a folder that is named by their commit
            return Path(str(self._find_file("config.json"))).parent.name[:16]
        patterns = (*_SCORING_FILES, PARTS_FILE, WEIGHTS_FILE)
        return _hash_files(sorted(path for pattern in patterns for path in self.folder.glob(pattern)))

    @property
    def is_export(self) -> bool:
        return (self.folder / MODEL_GRAPH).is_file() and not (self.folder / "model.safetensors").exists()

    def read_record(self, file: str) -> dict[str, Any]:
        """Read a file of the training run. A model that was saved from Python has none."""
        return read_json(self.folder / file) if (self.folder / file).is_file() else {}

    @property
    def base_models(self) -> list[str]:
        """The Hub ids of the pretrained models that it started from: the text model, and then the vision model."""
        if parts := self.read_record(PARTS_FILE):
            return [parts["text_model"], parts["vision_model"]]
        return self.read_record(SETTINGS_FILE).get("base_models", [])

    @property
    def uses_own_posts(self) -> bool:
        """Whether it may have trained on posts that are not public. Without a record of its run, nobody knows."""
        settings = self.read_record(SETTINGS_FILE)
        is_public = "public_dataset" in settings and all(np.ravel(settings["public_dataset"]))
        return not self.is_shipped and settings.get("uses_own_posts", not is_public)

    @cached_property
    def seen_posts(self) -> SeenPosts:
        path = self._find_file(SEEN_FILE)
        try:
            return SeenPosts.from_json(read_json(path) if path else {})
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"{path} is damaged: {first_line(error)}") from None

    def default_precision(self, device: Any = None) -> str | None:
        hidden_size = self.config_json.get("text_config", {}).get("hidden_size", 0)
        suits_int8 = self.scoring_config.reads_only_words and hidden_size >= MIN_INT8_HIDDEN_SIZE
        return "int8" if suits_int8 and not self.is_export and runs_on_cpu(device) else None

    def load_detector(self, device: Any = None, precision: str | None = None, **options: Any) -> Detector:
        if precision not in (None, *PRECISIONS):
            raise ArgumentError(f"`precision` is one of {', '.join(PRECISIONS)}, not {precision!r}.")
        validate_options(options)
        for caution in self.scoring_config.cautions:
            logger.warning("Warning: %s", caution)
        precision = precision or self.default_precision(device)
        if self.is_export and precision:
            raise ArgumentError(f"An ONNX export keeps the precision that it was written in. Leave out {precision}.")
        if self.is_export or precision == "int8":
            if str(device or "cpu") != "cpu":
                raise ArgumentError("int8 and ONNX exports run on the CPU.", "Leave out {device}.")
            detector = Detector(self.load_onnx_engine(), **options)
        else:
            from .loading import load_pipeline

            detector = load_pipeline(self, resolve_device(device), precision or "float32", options)
        detector.name = self.name
        if self.is_default:
            detector.load_multilingual = partial(_load_multilingual, device, precision)
        return detector

    def load_onnx_engine(self) -> OnnxEngine:
        if self.is_export:
            engine = self._open_export(self.folder)
        else:
            write = partial(self.export, precision="int8", part="text")
            engine = cached_export(self.fingerprint, write, self._open_export)
            engine.find_image_folder = self._cached_image_export
            engine.load_torch_engine = self.load_torch_engine
        engine.reopen = self.load_onnx_engine  # for pickling, since another machine has no cache
        return engine

    def load_torch_engine(self) -> "TorchEngine":
        from ..pipeline_filmsarc import TorchEngine

        return TorchEngine(*self.load(lazy_vision=True))

    def load(
        self, text_cleaning: str | None = None, lazy_vision: bool = False
    ) -> tuple["FilmSarcModel", "FilmSarcProcessor"]:
        """Load the model and the processor. With `lazy_vision`, a shipped model's vision encoder loads on first use."""
        from .loading import load_model, load_processor, load_shipped

        if self.is_export:
            raise CheckpointError(f"{self.name} is an ONNX export, which can only score. Name its checkpoint.")
        if self.is_shipped:
            return load_shipped(self, text_cleaning, lazy_vision)
        processor = load_processor(self, text_cleaning)
        return load_model(self), processor

    def export(self, target: Path, precision: str, part: str | None = None) -> float:
        """Write a folder for the ONNX engine. Return the largest error of its probabilities on a few posts."""
        from .onnx.export import write_export

        model, processor = self.load(lazy_vision=part == "text")
        settings = self.read_record(SETTINGS_FILE)
        with atomic_folder(target) as folder:
            write_json(folder / SETTINGS_FILE, {key: settings[key] for key in _SETTINGS_IN_EXPORTS if key in settings})
            write_json(folder / SEEN_FILE, self.seen_posts.to_json())
            return write_export(model, processor, folder, precision, part)

    def _open_export(self, folder: Path) -> OnnxEngine:
        if (folder / "tokenizer.json").is_file():
            return OnnxEngine(folder)
        from .loading import load_processor  # a slow tokenizer needs transformers

        return OnnxEngine(folder, load_processor(self))

    def _cached_image_export(self) -> Path:
        owner = _hash_files([TAGGER_FILE]) if self.is_shipped else self.fingerprint
        return cached_export(f"{owner}-images", partial(self.export, precision="int8", part="images"))

    def _find_file(self, file: str) -> Path | None:
        if self.folder.is_dir():
            return self.folder / file if (self.folder / file).is_file() else None
        from huggingface_hub import errors, hf_hub_download  # importing this would double the time to a first answer

        repo, _, revision = self.name.partition("@")
        try:
            return Path(hf_hub_download(repo, file, revision=revision or None))
        except Exception as error:  # from the Hub's client or its HTTP library
            if isinstance(error, errors.EntryNotFoundError) and file != "config.json":
                return None
            raise CheckpointError(f"Cannot open the checkpoint {self.name}: {first_line(error)}") from None


def _load_multilingual(device: Any, precision: str | None) -> Detector:
    logger.warning("Some posts are not in English, so the model `multilingual` scores those.")
    return Checkpoint(MULTILINGUAL_MODEL).load_detector(device, precision)


def _hash_files(paths: list[Path]) -> str:
    combined = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()[:16]
