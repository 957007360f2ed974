"""The contestants of `speed.py`. Each runs in a process of its own, so that its memory is its own.

A side is a function of a workload and a `Clock`. It calls `clock.turn()` before each piece of work: that ends the
timing of the last piece, waits for the parent's word, and says what to do next.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
import transformers
from baseline import Baseline
from timing import Timing
from workload import Workload

from modeling_filmsarc.inference.checkpoint import Checkpoint
from modeling_filmsarc.inference.hardware import (
    has_native_bfloat16,
    keep_freed_memory,
    prepare_cpu_training,
    resolve_device,
)
from modeling_filmsarc.inference.predict import PredictJob
from modeling_filmsarc.post import Post
from modeling_filmsarc.training.batches import PostCollator
from modeling_filmsarc.training.trainer import FilmSarcTrainer

BATCH = 32
FROZEN_POSTS = 20 * BATCH  # enough for every timed step, and quickly cached


class Clock:
    def __init__(self, pipe: Any) -> None:
        self.pipe, self.started = pipe, 0.0

    def turn(self) -> str:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.started
        peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else _peak_resident_bytes()
        self.pipe.send(Timing(seconds, peak / 1e6))
        if (task := self.pipe.recv()) is None:
            raise SystemExit
        self.started = time.perf_counter()
        return task


class Side:
    """The parent's end."""

    def __init__(self, function: Callable[..., None], workload: Workload, **options: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=_serve, args=(function, workload, far_end, options))
        self.process.start()
        far_end.close()
        self.pipe.recv()  # The side is ready.

    def time(self, task: str) -> Timing:
        self.pipe.send(task)
        return self.pipe.recv()

    def close(self) -> None:
        if self.process.is_alive():
            self.pipe.send(None)
        self.process.join()


def _serve(function: Callable[..., None], workload: Workload, pipe: Any, options: dict[str, Any]) -> None:
    sys.stdout = sys.stderr
    transformers.logging.disable_progress_bar()
    function(workload, Clock(pipe), **options)


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, `getrusage` would count the parent's peak too
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def our_training(workload: Workload, clock: Clock, freeze_vision: bool = False) -> None:
    """`filmsarc train`'s trainer with its defaults. A step includes reading and augmenting its photos."""

    class Pace(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.turn()

    model, processor = Checkpoint(workload.checkpoint).load()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_DATASETS_CACHE"] = folder
        arguments = FilmSarcTrainer.arguments(folder, eval_strategy="no", save_strategy="no", disable_tqdm=True)
        if arguments.use_cpu:
            prepare_cpu_training()
        rows = [vars(post) for post in workload.posts[: FROZEN_POSTS if freeze_vision else None]]
        options: dict[str, Any] = {"train_dataset": rows, "freeze_vision": freeze_vision, "callbacks": [Pace()]}
        FilmSarcTrainer(model, arguments, processing_class=processor, **options).train()


def our_scoring(workload: Workload, clock: Clock, checkpoint: str | None = None, bf16: bool = False) -> None:
    """`filmsarc predict`'s job, from the files to the probabilities."""
    on_cpu = resolve_device(None).type == "cpu"
    precision = "bf16" if bf16 and has_native_bfloat16(on_cpu) else None
    job = PredictJob(Checkpoint(checkpoint or workload.checkpoint), None, precision, BATCH)
    if on_cpu:
        keep_freed_memory()
    for posts in _posts_on_demand(workload, clock):
        for prediction in job.score(posts):
            if prediction.post.error:
                raise prediction.post.error


def baseline_training(workload: Workload, clock: Clock) -> None:
    baseline, encode = _baseline(workload)
    optimizer = baseline.train().optimizer()
    for posts in _posts_on_demand(workload, clock):
        baseline.step(encode(posts), optimizer)


def baseline_scoring(workload: Workload, clock: Clock) -> None:
    baseline, encode = _baseline(workload)
    baseline.eval()
    for posts in _posts_on_demand(workload, clock):
        with torch.no_grad():
            baseline(encode(posts)).sigmoid().tolist()


def _baseline(workload: Workload) -> tuple[Baseline, Callable[[list[Post]], dict[str, Any]]]:
    model, processor = Checkpoint(workload.checkpoint).load()
    device, collate = resolve_device(None), PostCollator(processor)
    for weight in model.parameters():
        weight.data = weight.data.clone()  # out of the mapped file, as weights that `torch.load` gives
    return Baseline(model.to(device)), lambda posts: {
        name: tensor.to(device) for name, tensor in collate([vars(post) for post in posts]).items()
    }


def _posts_on_demand(workload: Workload, clock: Clock) -> Iterator[list[Post]]:
    """Every side gets the same posts for a task, in no order of length."""
    streams: dict[str, Iterator[Post]] = {}
    photos = cycle(workload.full_size)
    while task := clock.turn():
        posts = list(islice(streams.setdefault(task, cycle(workload.posts)), 1 if task == "predict_one" else BATCH))
        if task in ("predict_tagged", "predict_full_size"):
            posts = [replace(post, attributes=[]) for post in posts]
        if task == "predict_full_size":
            posts = [replace(post, image=next(photos)) for post in posts]
        yield posts
