"""The rules of `--output_dir`: a finished run is kept, and an unfinished one goes on where it stopped."""

import json
import shutil
from pathlib import Path
from typing import Any

from ..data.cache import digest, write_whole
from ..data.posts import BUILT_IN
from ..data.user_data import local_path
from ..errors import InputError
from .arguments import Settings, plain_defaults
from .tiny import is_tiny

SETTINGS_FILE = "training_settings.json"
PREDICTIONS_FILE = "test_predictions.jsonl"
RESULTS_FILE = "test_results.json"  # written last, so it marks a finished run
# These may differ between a run and its continuation, and are not recorded.
_INCIDENTAL = {
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "keep_checkpoints", "hub_token"),
    *("disable_tqdm", "logging_steps", "log_level", "dataloader_num_workers", "per_device_eval_batch_size"),
}


def recorded(settings: Settings) -> dict[str, Any]:
    values = {key: value for key, value in settings.values.items() if key not in _INCIDENTAL}
    values |= {"seed": settings.training.seed, "data_seed": settings.data_seed}
    # Noted now, because later nobody can tell the folder `data/posts` from a Hub id.
    dataset = settings.data.dataset
    values["public_dataset"] = dataset if dataset in BUILT_IN or local_path(dataset) is None else None
    values["base_models"] = [
        name for name in _starting_points(settings) if not is_tiny(name) and not Path(name).exists()
    ]
    return json.loads(json.dumps({**values, "table_sha256": table_digest(dataset)}))


def _starting_points(settings: Settings) -> list[str]:
    if settings.run.model_name_or_path:
        return [settings.run.model_name_or_path]
    return [settings.model.text_model, *[settings.model.vision_model] * ("film" not in settings.model.without)]


def table_digest(dataset: str) -> str | None:
    """Identifies a dataset that is one file, so that `evaluate` can keep to the rows that training held out."""
    path = Path(dataset).expanduser()
    return digest(path.read_bytes()) if path.is_file() else None


def read_settings(folder: Path) -> dict[str, Any]:
    """What a run recorded. A model that was saved from Python has no such file."""
    return read_json(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).is_file() else {}


def changed_settings(folder: Path, settings: Settings) -> list[str]:
    """The flags in which the run in this folder differs. One that its release did not have yet was at its default."""
    now = recorded(settings)
    before = {key: value for key, value in plain_defaults().items() if key in now} | read_settings(folder)
    return sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))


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


def finish(settings: Settings, results: dict[str, Any]) -> None:
    folder = Path(str(settings.training.output_dir))
    write_json(folder / RESULTS_FILE, results)
    if not settings.run.keep_checkpoints:
        _remove_checkpoints(folder)


def _remove_checkpoints(folder: Path) -> None:
    for path in _checkpoints(folder):
        shutil.rmtree(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_whole(path, (json.dumps(values, indent=2) + "\n").encode())


def _checkpoints(folder: Path) -> list[Path]:
    numbered = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*") if path.is_dir()}
    return sorted((path for path in numbered if numbered[path].isdecimal()), key=lambda path: int(numbered[path]))


def _is_whole(checkpoint: Path) -> bool:
    """The Trainer writes its state last, so a run that was killed while saving lacks it."""
    try:
        return bool(read_json(checkpoint / "trainer_state.json"))
    except (OSError, InputError):
        return False
