"""The ONNX engine, which runs an export on the CPU without torch, and the cache of int8 exports."""

import hashlib
import logging
import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock
from tokenizers import Tokenizer

from ... import __version__
from ...detector import Engine
from ...encoding import Arrays, Preprocessor, batched, map_in_threads
from ...errors import CheckpointError, InputError, OutputError, first_line
from ...ocr import NETWORK_FILES, disable_onnx_telemetry
from ...post import Post
from ...switches import ScoringConfig
from ...tables.files import cache_folder, read_json
from ..hardware import count_threads

logger = logging.getLogger(__name__)

# The first graph is for other programs. It shares the weight files of the other two.
MODEL_GRAPH, POST_GRAPH, TAGGER_GRAPH = "model.onnx", "post.onnx", "tagger.onnx"
MANIFEST_FILE = "export.json"
BATCH_TOKENS = 384  # enough to amortize reading the weights, and few enough to stay in the CPU's cache
MIN_JPEG_SIDE = 1500  # about the most that OCR uses, and half the short side of a phone's photo


class PlainTokenizer:
    """The part of a transformers tokenizer that `Preprocessor` uses. Importing the real one would take seconds."""

    is_fast = True
    model_max_length = float("inf")

    def __init__(self, folder: Path) -> None:
        self.backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True
        config = read_json(folder / "tokenizer_config.json")
        special_ids = [self.backend.token_to_id(config[f"{name}_token"]) for name in ("cls", "sep", "pad")]
        self.cls_token_id, self.sep_token_id, self.pad_token_id = special_ids

    def __len__(self) -> int:
        return self.backend.get_vocab_size()

    def __call__(self, texts: list[str], return_offsets_mapping: bool = False, **_: bool) -> dict[str, list[Any]]:
        encodings = [self.backend.encode(text, add_special_tokens=False) for text in texts]
        offsets = [encoding.offsets for encoding in encodings if return_offsets_mapping]
        return {"input_ids": [encoding.ids for encoding in encodings], "offset_mapping": offsets}


class OnnxEngine(Engine):
    """Runs an export. A model that gets images as words has its tagger in a separate graph, which texts skip."""

    def __init__(self, folder: Path, preprocessor: Preprocessor | None = None) -> None:
        self.threads = count_threads()
        self.config = ScoringConfig.from_json(read_json(folder / "config.json"))
        self.preprocessor = preprocessor or _load_preprocessor(folder)
        manifest, graph = _migrate_export(folder, self.config)
        self.precision = manifest["precision"]
        self.fusion_size = manifest["fusion_width"]
        self.has_tagger_graph = manifest["tags_apart"]
        self.reads_pixels = self.config.reads_images and not self.has_tagger_graph
        self.preprocessor.min_jpeg_side = MIN_JPEG_SIDE if self.precision == "int8" else None
        self.reopen: Callable[[], OnnxEngine] = partial(OnnxEngine, folder.absolute(), preprocessor)
        self.find_image_folder: Callable[[], Path] = folder.absolute  # the cache keeps the image graphs elsewhere
        self.session = _open_session(graph, folder, self.threads if self.reads_pixels else 1)
        self.tagger_session: Any = None
        self._lock = Lock()

    def __reduce__(self) -> Any:
        return self.reopen, ()

    def prepare_for_images(self) -> None:
        with self._lock:
            if self.has_tagger_graph and not self.tagger_session:
                folder = self.find_image_folder()
                self.preprocessor.ocr_networks = folder if (folder / NETWORK_FILES["Rec"]).is_file() else None
                self.tagger_session = _open_session(folder / TAGGER_GRAPH, folder, threads=1)

    def load_images(self, post: Post) -> Post:
        post = super().load_images(post)
        if post.image is None or not self.has_tagger_graph:
            return post
        (outputs,) = _run(self.tagger_session, {"pixel_values": self.preprocessor.normalize_pixels(post.image)[None]})
        return replace(post, image=None, attributes=[self.config.tagger_words[index] for index in outputs["tags"]])

    def run(self, passages: list[Post], batch_size: int | None = None) -> list[Arrays]:
        batch_size = batch_size or 32
        if self.reads_pixels:
            batches = (self.preprocessor.encode(batch, split=False) for batch in batched(passages, batch_size))
            return [row for arrays in batches for row in _run(self.session, arrays)]

        # Each core takes whole batches, which beats sharing each product. A batch has one shape, and so no padding.
        encoded = [self.preprocessor.encode_words([passage], split=False) for passage in passages]
        keys = [tuple(array.tobytes() for array in arrays.values()) for arrays in encoded]
        distinct = dict(zip(keys, encoded, strict=True))
        by_shape = defaultdict(list)
        for key, arrays in distinct.items():
            by_shape[tuple(array.shape[1] for name, array in arrays.items() if name.endswith("_ids"))].append(key)
        key_batches: list[list[Any]] = []
        for shape in sorted(by_shape, key=sum, reverse=True):
            key_batches += batched(by_shape[shape], min(batch_size, max(1, BATCH_TOKENS // sum(shape))))
        top_k = next((value.shape[1] for value in self.session.get_inputs() if value.name == "tags"), 0)

        def run_batch(batch: list[Any]) -> list[tuple[Any, Arrays]]:
            inputs = {name: np.concatenate([distinct[key][name] for key in batch]) for name in distinct[batch[0]]}
            inputs["tags"] = np.zeros((len(batch), top_k), np.int64)  # unused, since `load_images` has set the words
            return list(zip(batch, _run(self.session, inputs), strict=True))

        outputs = {key: row for rows in map_in_threads(run_batch, key_batches, self.threads) for key, row in rows}
        return [outputs[key] for key in keys]


def cached_export(fingerprint: str, write: Callable[[Path], object], open_: Callable[[Path], Any] | None = None) -> Any:
    """Open a cached export, and first `write` it if it is missing or damaged. By default, return its folder."""
    folder = cache_folder("int8") / f"{__version__}-{fingerprint}"

    def open_checked() -> Any:
        if open_ and (folder / MANIFEST_FILE).is_file():
            return open_(folder)
        read_manifest(folder)
        return folder

    with suppress(InputError, OSError):
        return open_checked()
    workspace = cache_folder("building") / folder.name
    try:
        workspace.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{workspace}.lock"):
            with suppress(InputError, OSError):
                return open_checked()  # another process has built it meanwhile
            if folder.exists():
                logger.warning("The cached model in %s is damaged, so it is built again.", folder)
            shutil.rmtree(workspace, ignore_errors=True)  # what a killed build has left
            write(workspace / folder.name)
            shutil.rmtree(folder, ignore_errors=True)
            folder.parent.mkdir(exist_ok=True)
            shutil.move(workspace / folder.name, folder)
            workspace.rmdir()
    except (OSError, OutputError) as error:
        raise OutputError(
            f"The int8 model is missing or damaged, and cannot be written to {folder} ({error}). "
            "Set HF_DATASETS_CACHE to a folder that is writable and has room."
        ) from None
    return open_checked()


def checksum(path: Path) -> str:
    """Return the file's xxh3 hash. It detects damage but not forgery, and is fast enough for every start."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def read_manifest(folder: Path) -> dict[str, Any]:
    """Verify the checksums. ONNX Runtime would accept weights that a crash has left as zeros, and score wrongly."""
    try:
        manifest = read_json(folder / MANIFEST_FILE)
        for name, expected in dict(manifest["checksums"]).items():
            if checksum(folder / name) != expected:
                raise ValueError(f"{name} is not as it was written")
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"The export {folder} is damaged: {first_line(error)}. Export it again.") from None
    return manifest


def _migrate_export(folder: Path, config: ScoringConfig) -> tuple[dict[str, Any], Path | bytes]:
    """Return an export's manifest and graph. An export of release 0.2.0 has one graph, which gives only logits."""
    if (folder / MANIFEST_FILE).is_file() or (folder / POST_GRAPH).is_file():
        return read_manifest(folder), folder / POST_GRAPH
    manifest = {"precision": "onnx", "fusion_width": 0, "tags_apart": False}
    if not config.tagger_words:
        return manifest, folder / MODEL_GRAPH
    import onnx

    model = onnx.load(folder / MODEL_GRAPH, load_external_data=False)
    tagger = next(node for node in model.graph.node if node.op_type == "TopK")
    model.graph.node.append(onnx.helper.make_node("Identity", [tagger.output[1]], ["tags"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("tags", onnx.TensorProto.INT64, None))
    return manifest, model.SerializeToString()


def _load_preprocessor(folder: Path) -> Preprocessor:
    try:
        settings = read_json(folder / "processor_config.json")
        known = {setting.name for setting in fields(Preprocessor)}
        return Preprocessor(PlainTokenizer(folder), **{name: settings[name] for name in settings.keys() & known})
    except Exception as error:  # the tokenizers library raises a bare one
        raise CheckpointError(f"Cannot open the processor in {folder}: {first_line(error)}") from None


def _open_session(graph: Path | bytes, folder: Path, threads: int) -> Any:
    disable_onnx_telemetry()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would hold the cores
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    slow_fusions = ["SkipLayerNormFusion"]  # on a CPU, that kernel takes several times as long as its two parts
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], disabled_optimizers=slow_fusions)
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise CheckpointError(f"Cannot open the graph in {folder}: {first_line(error)}") from None


def _run(session: Any, inputs: Arrays) -> list[Arrays]:
    """Return each row's outputs."""
    outputs = session.run(
        None, {value.name: np.ascontiguousarray(inputs[value.name]) for value in session.get_inputs()}
    )
    names = [value.name for value in session.get_outputs()]
    return [dict(zip(names, row, strict=True)) for row in zip(*outputs, strict=True)]
