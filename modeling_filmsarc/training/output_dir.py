"""Protecting `--output_dir`, and resuming a run only when its settings and its data match.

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
_MANIFEST_FILE = PENDING_FILE  # in that folder, the list of those files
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


def prepare_output_dir(settings: Settings) -> None:
    """Check that the run may write into its folder, and complete a save that was interrupted."""
    folder = settings.output_dir
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise OutputError(f"--output_dir {folder} is not a folder.")
    if settings.parent and settings.parent.folder.resolve() == folder.resolve():
        raise OutputError("--output_dir must not be the checkpoint that is fine-tuned.")
    if (folder / _STAGING_FOLDER).is_dir() and settings.training.should_save:
        _move_into_place(folder)
    _refuse_foreign_files(folder)


def find_checkpoint_to_resume(settings: Settings) -> str | None:
    """Return the checkpoint to resume from, or None to start anew. Refuse to replace another run."""
    folder = settings.output_dir
    resume_flag = (settings.training.resume_from_checkpoint or "").lower()
    explicit = None if resume_flag in ("", "true", "false") else Path(str(settings.training.resume_from_checkpoint))
    if explicit and not _is_complete(explicit):
        raise ArgumentError(f"--resume_from_checkpoint {explicit} is not a complete checkpoint-N folder.")
    if settings.run.overwrite_output_dir:
        return _check_optimizer_state(explicit, settings) if explicit else None

    checkpoints = list(filter(_is_complete, _checkpoints(folder)))
    has_unfinished_run = checkpoints and (folder / PENDING_FILE).exists()
    if (folder / RESULTS_FILE).exists() and not has_unfinished_run:
        raise OutputError(
            f"{folder} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir."
        )
    if explicit:
        return _check_optimizer_state(explicit, settings)
    if not checkpoints:
        if resume_flag == "true":
            raise ArgumentError(f"{folder} has no checkpoint to resume from.")
        return None
    if resume_flag == "false":
        raise _other_run_error(folder, "checkpoints")
    if changed := changed_settings(settings):
        raise _other_run_error(folder, f"other values of {', '.join(changed[:8])}")
    return _check_optimizer_state(checkpoints[-1], settings)


def begin_run(settings: Settings, posts: list[Post], resume_from: str | None) -> None:
    """Record the run. Every process checks, and one writes."""
    folder = settings.output_dir
    posts_hash = sha256(json.dumps([(post.split, post.label, post.digest()) for post in posts]).encode())
    is_auto_resume = resume_from and resume_from != str(Path(settings.training.resume_from_checkpoint or ""))
    if is_auto_resume and _read_record(folder).get("posts_hash", posts_hash) != posts_hash:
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
        write_json(staging / _MANIFEST_FILE, {"files": [path.name for path in staging.iterdir()]})
    _move_into_place(folder)
    if not settings.run.keep_checkpoints:
        _remove_checkpoints(folder)


def changed_settings(settings: Settings) -> list[str]:
    """Return the flags in which the run in `output_dir` differs. A flag that it did not record had its default."""
    now, before = _make_record(settings), own_defaults() | _read_record(settings.output_dir)
    earlier_training_flags = before.keys() & vars(settings.training).keys()
    compared = (now.keys() | earlier_training_flags) - _INCIDENTAL_FLAGS - {"uses_own_posts"}
    return sorted(name for name in compared if before.get(name) != now.get(name))


def _make_record(settings: Settings) -> dict[str, Any]:
    parent, datasets = settings.parent, settings.data.dataset
    unused = MODEL_FLAGS - settings.given.keys() if parent else set()  # a parent keeps its own architecture
    record = {name: value for name, value in settings.values.items() if name not in _INCIDENTAL_FLAGS | unused}
    record |= {"seed": settings.training.seed, "data_seed": settings.data_seed}
    # Record now which datasets are public, since a local path such as `data/posts` looks like a Hub id.
    public = [name if name in DATASETS or local_path(name) is None else None for name in datasets]
    hashes = list(map(file_sha256, datasets))
    lists: dict[str, list[Any]] = {"dataset": datasets, "public_dataset": public, "table_sha256": hashes}
    record |= {name: values[0] if len(datasets) == 1 else values for name, values in lists.items()}

    has_own_dataset = any(name not in DATASETS for name in datasets)
    record["uses_own_posts"] = has_own_dataset or bool(parent and parent.uses_own_posts)
    backbones = [settings.model.text_model, *([settings.model.vision_model] if settings.model.reads_images else [])]
    on_hub = [name for name in backbones if name not in TINY_TEXT_MODELS and not Path(name).exists()]
    record["base_models"] = parent.base_models if parent else on_hub
    return json.loads(json.dumps(record))


def _read_record(folder: Path) -> dict[str, Any]:
    return next((read_json(folder / name) for name in (PENDING_FILE, SETTINGS_FILE) if (folder / name).exists()), {})


def _move_into_place(folder: Path) -> None:
    """Install the staged files. config.json is deleted first and installed last, so a partial folder cannot load.

    Calling this again after an interruption completes the work.
    """
    staging, commit_files = folder / _STAGING_FOLDER, (RESULTS_FILE, "config.json")
    if any((staging / name).exists() for name in commit_files):
        new_files = read_json(staging / _MANIFEST_FILE)["files"]
        old_files = [path.name for path in folder.iterdir() if _matches(path, _RESULT_FILES)]
        for name in (*reversed(commit_files), *old_files):
            is_installed = name in new_files and not (staging / name).exists()
            if not is_installed:
                (folder / name).unlink(missing_ok=True)
        other_files = [name for name in new_files if name not in commit_files]
        for name in (*other_files, *commit_files):
            if (staging / name).exists():
                (staging / name).replace(folder / name)
    (folder / PENDING_FILE).unlink(missing_ok=True)
    shutil.rmtree(staging)


def _refuse_foreign_files(folder: Path) -> None:
    """Refuse files that no run wrote and that a run would destroy. The Trainer deletes old `checkpoint-N` folders."""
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
    """Return the checkpoint's path. Without this state, the Trainer would silently resume with a fresh optimizer."""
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
    """Whether the checkpoint has its state file, which the Trainer writes last."""
    try:
        return bool(read_json(checkpoint / STATE_FILE))
    except (OSError, InputError):
        return False
