"""The model behind both of the page's tabs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from threading import Lock
from typing import Any

from ..inference.checkpoints import Checkpoint
from ..inference.engine import Answer, RawPost
from ..inference.scorer import Scorer
from ..inference.torch_engine import TorchEngine

BATCH_SIZE = 8  # small, so that a table's progress moves often


class PageModel:
    """It runs one call at a time, because explaining puts hooks on it. It is also the engine of its scorer."""

    precision = "float32"

    def __init__(
        self, checkpoint: Checkpoint, device: str | None, on_gpu: Callable[[Any], Any] = lambda run: run
    ) -> None:
        """`on_gpu` wraps each function that runs the model, as ZeroGPU's decorator must."""
        self.checkpoint, self.config, self._lock = checkpoint, checkpoint.traits, Lock()
        detect = checkpoint.detector(device)
        self.processor, self.is_on_cpu = detect.processor, detect.device.type == "cpu"
        engine = TorchEngine(detect.model, detect.processor, self.config.tagger_words, detect.device, BATCH_SIZE)

        def explain(post: RawPost) -> dict[str, Any]:
            return detect.explain(post)

        def answers(posts: Sequence[RawPost]) -> list[Answer | str]:
            return engine.answers(posts)

        self._explain, self._answers = on_gpu(explain), on_gpu(answers)

    def explain(self, post: RawPost) -> dict[str, Any]:
        with self._lock:
            return self._explain(post)

    def answers(self, posts: Sequence[RawPost]) -> list[Answer | str]:
        with self._lock:
            return self._answers(posts)

    @cached_property
    def scorer(self) -> Scorer:
        has_faster_engine = self.checkpoint.is_starter and self.is_on_cpu
        return Scorer(self.checkpoint, "cpu", BATCH_SIZE, engine=None if has_faster_engine else self)
