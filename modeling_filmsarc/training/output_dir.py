"""The rules of `--output_dir`, and the record of settings by which one run is never taken for another.

A run replaces only what a run wrote. A finished run stays whole until the next one has finished too, and an
unfinished one resumes where it stopped.
"""

import json
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..data.loading import local_path
from ..data.registry import DATASETS
from ..errors import ArgumentError, CheckpointError, InputError, OutputError
from ..inference.checkpoint import ADAPTERS_FILE, PREDICTIONS_FILE, RESULTS_FILE, SETTINGS_FILE
from ..inference.seen_posts import SEEN_FILE
from ..post import Post
from ..tables.files import atomic_folder, file_sha256, read_json, sha256, write_json
from .build import TINY_TEXT_MODELS
from .settings import MODEL_FLAGS, Settings, own_defaults

PENDING_FILE = "unfinished_settings.json"  # becomes SETTINGS_FILE at the end
STATE_FILE = "trainer_state.json"
_STAGING_FOLDER = ".finished"  # holds a complete result while its files are moved into place
_RESULT_FILES = (
    *(path.name for path in Path(__file__).parents[1].glob("[!_]*.py")),
    *(RESULTS_FILE, SETTINGS_FILE, PREDICTIONS_FILE, SEEN_FILE, ADAPTERS_FILE, STATE_FILE),
    *("config.json", "processor_config.json", "model.safetensors", "model-*-of-*.safetensors", "model.*.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.json", "vocab.txt", "merges.txt", "bpe.codes", "spm.model", "spiece.model", "sentencepiece.bpe.model"),
)
_TRAINER_FILES = ("*.py", "*.pt", "*.pth", "*.bin", ".tmp*", "global_step*", "latest", "*fsdp*", "optimizer_*")
# These may differ between a run and its continuation, and are not recorded.
_INCIDENTAL_FLAGS = {
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "keep_checkpoints", "hub_token", "ddp_timeout"),
    *("disable_tqdm", "logging_steps", "log_level", "dataloader_num_workers", "per_device_eval_batch_size"),
}


def find_checkpoint_to_resume(settings: Settings) -> str | None:
    """Check that the run may write into its folder, and return the checkpoint to resume from, if there is one."""
    folder = settings.output_dir
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise OutputError(f"--output_dir {folder} is not a folder.")
    if settings.parent and settings.parent.folder.resolve() == folder.resolve():
        raise OutputError("--output_dir must not be the checkpoint that is fine-tuned.")
    if (folder / _STAGING_FOLDER).is_dir() and settings.training.should_save:
        _move_into_place(folder)
    _refuse_foreign_files(folder)

    requested = settings.training.resume_from_checkpoint or "false"
    named = None if requested.lower() in ("true", "false") else Path(requested)
    if named and not _is_complete(named):
        raise ArgumentError(f"--resume_from_checkpoint {named} is not a complete checkpoint-N folder.")
    saved = list(filter(_is_complete, _checkpoints(folder)))
    if settings.run.overwrite_output_dir:
        return _check_optimizer_state(named, settings) if named else None
    if (folder / RESULTS_FILE).exists() and not (saved and (folder / PENDING_FILE).exists()):
        raise OutputError(
            f"{folder} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir."
        )
    if not (named or saved):
        if requested.lower() == "true":
            raise ArgumentError(f"{folder} has no checkpoint to resume from.")
        return None
    if not named and (changed := changed_settings(settings)):
        raise _other_run_error(folder, f"other values of {', '.join(changed[:8])}")
    return _check_optimizer_state(named or saved[-1], settings)


def begin_run(settings: Settings, posts: list[Post], resume_from: str | None) -> None:
    """Record the run. Every process checks, and one writes."""
    folder = settings.output_dir
    posts_hash = sha256(json.dumps([(post.split, post.label, post.digest()) for post in posts]).encode())
    is_repeated = resume_from and resume_from != str(Path(settings.training.resume_from_checkpoint or ""))
    if is_repeated and _read_record(folder).get("posts_hash", posts_hash) != posts_hash:
        raise _other_run_error(folder, "other posts, labels or images")
    if settings.training.should_save:
        if not resume_from:
            _remove_checkpoints(folder)
        write_json(folder / PENDING_FILE, _make_record(settings) | {"posts_hash": posts_hash})


@contextmanager
def finish_run(settings: Settings) -> Iterator[Path]:
    """Yield a folder for the results. Once they are complete, they replace those of the last run."""
    folder = settings.output_dir
    with atomic_folder(folder / _STAGING_FOLDER) as staging:
        yield staging
        shutil.copyfile(folder / PENDING_FILE, staging / SETTINGS_FILE)
        write_json(staging / PENDING_FILE, {"files": [path.name for path in staging.iterdir()]})
    _move_into_place(folder)
    if not settings.run.keep_checkpoints:
        _remove_checkpoints(folder)


def changed_settings(settings: Settings) -> list[str]:
    """Return the flags in which the run in `output_dir` differs. A flag that it did not record had its default."""
    now, before = _make_record(settings), own_defaults() | _read_record(settings.output_dir)
    ever_flags = now.keys() | before.keys() & vars(settings.training).keys()
    compared = ever_flags - _INCIDENTAL_FLAGS - {"uses_own_posts"}
    return sorted(name for name in compared if before.get(name) != now.get(name))


def _make_record(settings: Settings) -> dict[str, Any]:
    parent, datasets = settings.parent, settings.data.dataset
    unused = MODEL_FLAGS - settings.given.keys() if parent else set()  # a parent keeps its own architecture
    record = {name: value for name, value in settings.values.items() if name not in _INCIDENTAL_FLAGS | unused}
    record |= {"seed": settings.training.seed, "data_seed": settings.data_seed}
    # Later, nobody could tell the folder `data/posts` from a Hub id.
    public = [name if name in DATASETS or local_path(name) is None else None for name in datasets]
    hashes = list(map(file_sha256, datasets))
    lists: dict[str, list[Any]] = {"dataset": datasets, "public_dataset": public, "table_sha256": hashes}
    record |= {name: values[0] if len(datasets) == 1 else values for name, values in lists.items()}

    record["uses_own_posts"] = not DATASETS.keys() >= set(datasets) or bool(parent and parent.uses_own_posts)
    backbones = [settings.model.text_model, *([settings.model.vision_model] if settings.model.reads_images else [])]
    on_hub = [name for name in backbones if name not in TINY_TEXT_MODELS and not Path(name).exists()]
    record["base_models"] = parent.base_models if parent else on_hub
    return json.loads(json.dumps(record))


def _read_record(folder: Path) -> dict[str, Any]:
    return next((read_json(folder / name) for name in (PENDING_FILE, SETTINGS_FILE) if (folder / name).exists()), {})


def _move_into_place(folder: Path) -> None:
    """Nothing opens a folder without its config, so that goes first and comes back last. This can be repeated."""
    staging, last = folder / _STAGING_FOLDER, (RESULTS_FILE, "config.json")
    if any((staging / name).exists() for name in last):
        new = read_json(staging / PENDING_FILE)["files"]
        old = [path.name for path in folder.iterdir() if _matches(path, _RESULT_FILES)]
        for name in (*reversed(last), *old):
            if name not in new or (staging / name).exists():
                (folder / name).unlink(missing_ok=True)
        for name in sorted(new, key=lambda name: last.index(name) if name in last else -1):
            if (staging / name).exists():
                (staging / name).replace(folder / name)
    (folder / PENDING_FILE).unlink(missing_ok=True)
    shutil.rmtree(staging)


def _refuse_foreign_files(folder: Path) -> None:
    """The Trainer, too, deletes any folder whose name begins like a checkpoint's."""
    holds_run = bool(_read_record(folder).keys() & {"preset", "dataset"})

    def is_at_risk(path: Path) -> bool:
        if not re.match(r"checkpoint-\d", path.name):
            return _matches(path, _RESULT_FILES) and not holds_run
        is_ours = holds_run and path in _checkpoints(folder)
        return not (is_ours and all(_matches(file, _RESULT_FILES + _TRAINER_FILES) for file in path.iterdir()))

    if names := sorted(path.name for path in folder.glob("*") if is_at_risk(path)):
        raise OutputError(
            f"{folder} holds {', '.join(names[:8])}, which no run wrote, and which a run would replace or delete. "
            "Choose another --output_dir."
        )


def _check_optimizer_state(checkpoint: Path, settings: Settings) -> str:
    """Without the optimizer's state, the Trainer would silently go on to other weights."""
    is_sharded = settings.training.fsdp or settings.training.deepspeed
    for name in () if is_sharded else ("optimizer.pt", "scheduler.pt"):
        if not zipfile.is_zipfile(checkpoint / name):
            raise CheckpointError(
                f"{checkpoint / name} is missing or damaged, so the run cannot resume from there. Name another "
                "checkpoint with --resume_from_checkpoint, or start anew with --overwrite_output_dir."
            )
    return str(checkpoint)


def _other_run_error(folder: Path, difference: str) -> OutputError:
    return OutputError(
        f"{folder} holds an unfinished run with {difference}. Repeat its command to resume it, name a checkpoint "
        "with --resume_from_checkpoint, or start anew with --overwrite_output_dir."
    )


def _matches(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns)


def _remove_checkpoints(folder: Path) -> None:
    for path in _checkpoints(folder):
        (path / STATE_FILE).unlink(missing_ok=True)  # so that a half-removed one is never taken for complete
        shutil.rmtree(path)


def _checkpoints(folder: Path) -> list[Path]:
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*") if path.is_dir()}
    return sorted((path for path in steps if steps[path].isdecimal()), key=lambda path: int(steps[path]))


def _is_complete(checkpoint: Path) -> bool:
    """The Trainer writes its state last, so a run that was killed while saving lacks it."""
    try:
        return bool(read_json(checkpoint / STATE_FILE))
    except (OSError, InputError):
        return False
