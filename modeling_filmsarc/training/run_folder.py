"""The rules of `--output_dir`: a finished run is kept, and an unfinished one goes on where it stopped."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..data.cache import file_digest
from ..data.files import read_json, write_json, write_whole
from ..data.post import Post
from ..data.registry import NAMED
from ..data.user_data import local_path
from ..errors import InputError
from ..inference.checkpoints import RESULTS_FILE, SETTINGS_FILE
from .arguments import ModelArguments, Settings, plain_defaults
from .tiny import is_tiny

PREDICTIONS_FILE = "test_predictions.jsonl"
# These may differ between a run and its continuation, and are not recorded.
_INCIDENTAL = {
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "keep_checkpoints", "hub_token"),
    *("disable_tqdm", "logging_steps", "log_level", "dataloader_num_workers", "per_device_eval_batch_size"),
}


def recorded(settings: Settings) -> dict[str, Any]:
    values = {key: value for key, value in settings.values.items() if key not in _INCIDENTAL | _unused(settings)}
    values |= {"seed": settings.training.seed, "data_seed": settings.data_seed}
    # Noted now, because later nobody can tell the folder `data/posts` from a Hub id.
    datasets = settings.data.dataset
    each = {
        "dataset": datasets,
        "public_dataset": [name if name in NAMED or local_path(name) is None else None for name in datasets],
        "table_sha256": [file_digest(name) for name in datasets],
    }
    values |= {key: found[0] if len(datasets) == 1 else found for key, found in each.items()}
    values["base_models"] = [
        name for name in _starting_points(settings) if not is_tiny(name) and not Path(name).exists()
    ]
    return json.loads(json.dumps(values))


def _unused(settings: Settings) -> set[str]:
    """A checkpoint that is fine-tuned keeps its own shape, whatever the preset's is."""
    return {one.name for one in fields(ModelArguments)} - {"text_cleaning"} if settings.start else set()


def _starting_points(settings: Settings) -> list[str]:
    if settings.start:
        return (
            settings.start.record(SETTINGS_FILE)["base_models"] if settings.start.is_starter else [settings.start.name]
        )
    model = settings.model
    return [model.text_model, model.vision_model] if model.reads_pictures else [model.text_model]


def changed_settings(folder: Path, settings: Settings) -> list[str]:
    """The flags in which the run in this folder differs. One that its release did not have yet was at its default."""
    now, written = recorded(settings), read_json(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}
    before = {key: value for key, value in plain_defaults().items() if key in now} | written
    return sorted(key for key in (before.keys() | now.keys()) - _unused(settings) if before.get(key) != now.get(key))


def checkpoint_to_resume(settings: Settings) -> str | None:
    """Check that the run may write into its folder, and return the checkpoint to go on from, if any."""
    folder = Path(str(settings.training.output_dir))
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"--output_dir {folder} is not a folder.")
    if (start := settings.run.model_name_or_path) and Path(start).resolve() == folder.resolve():
        raise InputError("--output_dir must not be the checkpoint that is fine-tuned.")
    asked = settings.training.resume_from_checkpoint
    named = asked if asked and asked.lower() not in ("true", "false") else None
    if named and not _is_whole(Path(named)):
        raise InputError(f"--resume_from_checkpoint {named} is not a whole checkpoint-N folder.")
    if settings.run.overwrite_output_dir:
        return named
    is_ours = (folder / SETTINGS_FILE).exists()
    if (folder / RESULTS_FILE).exists() or (not is_ours and (folder / "config.json").exists()):
        raise InputError(f"{folder} holds a finished run. Choose another --output_dir, or pass --overwrite_output_dir.")
    whole = [path for path in _checkpoints(folder) if _is_whole(path)]
    if named:
        return named
    if not whole:
        if asked and asked.lower() == "true":
            raise InputError(f"{folder} has no checkpoint to resume from.")
        return None
    if changed := changed_settings(folder, settings):
        raise InputError(
            f"{folder} holds an unfinished run with other values of {', '.join(changed[:8])}. Repeat its command to "
            "resume it, name a checkpoint with --resume_from_checkpoint, or start anew with --overwrite_output_dir."
        )
    return str(whole[-1])


def begin(settings: Settings, resuming: bool) -> None:
    folder = Path(str(settings.training.output_dir))
    (folder / RESULTS_FILE).unlink(missing_ok=True)
    if not resuming:
        _remove_checkpoints(folder)
    write_json(folder / SETTINGS_FILE, recorded(settings))


@contextmanager
def finishing(settings: Settings, results: dict[str, Any], scored: list[tuple[Post, float]]) -> Iterator[Path]:
    """The folder to save the model in. The results are written last, and so mark a finished run."""
    folder = Path(str(settings.training.output_dir))
    yield folder
    lines = (json.dumps({"id": post.id, "label": post.label, "probability": score}) + "\n" for post, score in scored)
    write_whole(folder / PREDICTIONS_FILE, "".join(lines).encode())
    write_json(folder / RESULTS_FILE, results)
    if not settings.run.keep_checkpoints:
        _remove_checkpoints(folder)


def _remove_checkpoints(folder: Path) -> None:
    for path in _checkpoints(folder):
        shutil.rmtree(path)


def _checkpoints(folder: Path) -> list[Path]:
    numbered = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*") if path.is_dir()}
    return sorted((path for path in numbered if numbered[path].isdecimal()), key=lambda path: int(numbered[path]))


def _is_whole(checkpoint: Path) -> bool:
    """The Trainer writes its state last, so a run that was killed while saving lacks it."""
    try:
        return bool(read_json(checkpoint / "trainer_state.json"))
    except (OSError, InputError):
        return False
