"""The detector's engine on ONNX Runtime. It runs an export's folder on the CPU, and never loads torch."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import xxhash
from tokenizers import Tokenizer

from ..branches import ScoringConfig
from ..data.cores import cores
from ..data.files import read_json
from ..detector import Detector, by_row, checked_options, chunks
from ..encoding import Arrays, Preprocessor, in_parallel
from ..errors import InputError, first_line
from ..post import Post
from ..writing import NETWORKS, silence_onnx_runtime

# The first graph is for other programs, and all that earlier releases wrote. It shares the others' files of weights.
MODEL_GRAPH, POST_GRAPH, TAGGER_GRAPH = "model.onnx", "post.onnx", "tagger.onnx"
RECORD_FILE = "export.json"
BATCH_TOKENS = 384  # enough to make up for reading the weights, and few enough to stay in the CPU's cache
LEAST_SIDE = 1500  # about the most that writing is read at, and half the short side of a phone's photo
SLOWER_WHEN_FUSED = ["SkipLayerNormFusion"]  # on a CPU, that kernel takes several times as long as its two parts


class PlainTokenizer:
    """As much of a transformers tokenizer as a `Preprocessor` uses. Importing the real one would take seconds."""

    is_fast, model_max_length = True, float("inf")

    def __init__(self, folder: Path) -> None:
        self.backend, names = (
            Tokenizer.from_file(str(folder / "tokenizer.json")),
            read_json(folder / "tokenizer_config.json"),
        )
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True
        special = (self.backend.token_to_id(names[f"{name}_token"]) for name in ("cls", "sep", "pad"))
        self.cls_token_id, self.sep_token_id, self.pad_token_id = special

    def __len__(self) -> int:
        return self.backend.get_vocab_size()

    def __call__(self, texts: list[str], **_: bool) -> dict[str, list[Any]]:
        found = [self.backend.encode(text, add_special_tokens=False) for text in texts]
        return {"input_ids": [one.ids for one in found], "offset_mapping": [one.offsets for one in found]}


class OnnxDetector(Detector):
    """A model that gets pictures as words has its tagger run apart, and only for posts that need it."""

    def __init__(self, folder: Path, processor: Preprocessor | None = None, **options: Any) -> None:
        """`processor` is needed only for a slow tokenizer, which has no tokenizer.json."""
        self.folder, self.defaults, self.threads = folder, {"batch_size": 32} | checked_options(options), cores()
        self.config = ScoringConfig.of_json(read_json(folder / "config.json"))
        try:
            self.processor = processor or Preprocessor(
                PlainTokenizer(folder), **read_json(folder / "processor_config.json")
            )
        except Exception as error:  # the tokenizers library raises a bare one
            raise InputError(f"Cannot open the processor in {folder}: {first_line(error)}") from None
        self._is_old = not any((folder / name).is_file() for name in (RECORD_FILE, POST_GRAPH))
        record = {} if self._is_old else checked_record(folder)
        self.precision, self.fusion_width = record.get("precision", "onnx"), record.get("fusion_width", 0)
        self.processor.least_side = LEAST_SIDE if self.precision == "int8" else None
        self._tags_apart = record.get("tags_apart", False)
        self._reads_pixels = self.config.reads_pictures and not self._tags_apart
        self._sessions: dict[str, Any] = {}
        self._lock = Lock()
        self.reopen: Callable[[], Detector] = partial(OnnxDetector, folder.absolute(), processor, **options)
        self.find_picture_parts: Callable[[], Path] = folder.absolute  # the cache has them in a folder of their own
        self._picture_folder: Path | None = None
        self._session(POST_GRAPH)

    def __reduce__(self) -> Any:
        return self.reopen, ()

    def prepare_for_pictures(self) -> None:
        with self._lock:
            if self._tags_apart and not self._picture_folder:
                self._picture_folder = folder = self.find_picture_parts()
                self.processor.writing_networks = folder if (folder / NETWORKS["Rec"]).is_file() else None

    def see(self, post: Post) -> Post:
        post = super().see(post)
        if post.image is None or not self._tags_apart:
            return post
        (tags,) = self._run(TAGGER_GRAPH, self.processor.arrays([Post(image=post.image)]))["tags"]
        return replace(post, image=None, attributes=[self.config.tagger_words[index] for index in tags])

    def run(self, posts: list[Post]) -> Arrays:
        return self._run(POST_GRAPH, self.processor.arrays(posts))

    def outputs(self, posts: list[Post], batch_size: int | None = None) -> list[Arrays]:
        """Each core takes whole batches, which beats sharing each product. A batch has one shape, and so no padding."""
        if self._reads_pixels:
            return super().outputs(posts, batch_size)
        each = [self.processor.word_arrays([post]) for post in posts]
        keys = [tuple(array.tobytes() for array in arrays.values()) for arrays in each]
        inputs, by_shape = dict(zip(keys, each, strict=True)), defaultdict(list)
        for key, arrays in inputs.items():
            by_shape[tuple(array.shape[1] for name, array in arrays.items() if name.endswith("_ids"))].append(key)
        batches: list[list[Any]] = []
        for shape in sorted(by_shape, key=sum, reverse=True):
            size = min(batch_size or self.defaults["batch_size"], max(1, BATCH_TOKENS // sum(shape)))
            batches += chunks(by_shape[shape], size)

        def run(batch: list[Any]) -> dict[Any, Arrays]:
            stacked = {name: np.concatenate([inputs[key][name] for key in batch]) for name in inputs[batch[0]]}
            unused = {"tags": np.zeros((len(batch), self._top_k), np.int64)} if self._tags_apart else {}
            return dict(zip(batch, by_row(self._run(POST_GRAPH, stacked | unused)), strict=True))

        found = {key: row for rows in in_parallel(run, batches, self.threads) for key, row in rows.items()}
        return [found[key] for key in keys]

    @property
    def _top_k(self) -> int:
        return next(one.shape[1] for one in self._session(POST_GRAPH).get_inputs() if one.name == "tags")

    def _run(self, graph: str, arrays: Arrays) -> Arrays:
        session = self._session(graph)
        found = session.run(None, {one.name: np.ascontiguousarray(arrays[one.name]) for one in session.get_inputs()})
        names = ("logits", "tags") if self._is_old else (one.name for one in session.get_outputs())
        return dict(zip(names, found, strict=False))

    def _session(self, graph: str) -> Any:
        with self._lock:
            if graph not in self._sessions:
                folder = graph == TAGGER_GRAPH and self._picture_folder or self.folder
                self._sessions[graph] = self._open(folder / (MODEL_GRAPH if self._is_old else graph))
        return self._sessions[graph]

    def _open(self, path: Path) -> Any:
        silence_onnx_runtime()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.threads if self._reads_pixels else 1, 3
        # Its idle threads would otherwise hold the cores while the next pictures are decoded.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        try:
            graph = _with_tags(path) if self._is_old and self.config.tagger_words else path
            return onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=SLOWER_WHEN_FUSED
            )
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"Cannot open {path}: {first_line(error)}") from None


def _with_tags(path: Path) -> bytes:
    """An earlier release's graph gives only the logits. Its first TopK is the tagger's."""
    import onnx

    graph = (model := onnx.load(path, load_external_data=False)).graph
    tags = next(node.output[1] for node in graph.node if node.op_type == "TopK")
    graph.output.append(onnx.helper.make_tensor_value_info(tags, onnx.TensorProto.INT64, None))
    return model.SerializeToString()


def checksum(path: Path) -> str:
    """It finds damage, and not forgery. It is fast enough to read all of the weights at every start."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def checked_record(folder: Path) -> dict[str, Any]:
    """ONNX Runtime would take weights that end in zeros, as a crash or a broken copy leaves them, and score wrongly."""
    try:
        record = read_json(folder / RECORD_FILE)
        for name, expected in dict(record.get("checksums", {})).items():
            if checksum(folder / name) != expected:
                raise InputError(f"{name} is not as it was written")
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The export {folder} is damaged: {first_line(error)}. Copy or export it again.") from None
    return record
