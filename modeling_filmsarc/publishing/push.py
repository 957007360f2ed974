"""`filmsarc push`: publish a checkpoint, with a Space if asked, or an exported dataset."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub.utils import HFValidationError, validate_repo_id

from ..data.card import FORMAT_KEY
from ..data.post import SPLITS
from ..errors import InputError
from ..flags import Parser
from .examples import add_examples_flag
from .staging import stage_model, stage_space
from .upload import check_token, upload

SPACE_FOLDER = "space"  # inside the folder of a dry run


def main(argv: list[str]) -> int:
    flags = _parse(argv)
    is_dataset = _is_dataset(flags.folder)
    if is_dataset and (flags.space or flags.examples or flags.license):
        raise InputError("--space, --examples and --license are for checkpoints. For a dataset, edit its README.md.")
    if flags.dry_run is None:
        check_token()
    elif flags.dry_run.exists() and (flags.dry_run.is_file() or any(flags.dry_run.iterdir())):
        raise InputError(f"--dry_run {flags.dry_run} is not an empty folder.")

    with tempfile.TemporaryDirectory() as scratch:
        # What goes to each repo: its kind, its id, and its files by their paths there.
        if is_dataset:
            names = ["README.md", *(f"{split}.parquet" for split in SPLITS)]
            repos = [("dataset", flags.repo_id, {n: flags.folder / n for n in names if (flags.folder / n).is_file()})]
        else:
            repos = _stage(flags, Path(scratch))
        for kind, repo_id, files in repos:
            if flags.dry_run:
                target = flags.dry_run / SPACE_FOLDER if kind == "space" else flags.dry_run
                _copy(files, target)
                print(f"Staged the {kind} {repo_id} in {target}: {len(files)} files. Nothing was uploaded.")
            else:
                private = is_dataset if flags.private is None else flags.private
                url = upload(files, repo_id, kind, private, None if kind == "space" else flags.revision)
                print(f"Published the {'private ' * private}{kind}: {url}")
    if flags.space and flags.private and not flags.dry_run:
        print("To let the Space read the private model, add a read token to its secrets as HF_TOKEN.")
    return 0


def _parse(argv: list[str]) -> Any:
    parser = Parser("push", "Publish a checkpoint, or a folder from `filmsarc dataset`, to the Hugging Face Hub.")
    parser.add_argument("folder", type=Path, metavar="CHECKPOINT", help="A training run's folder, or a dataset's.")
    parser.add_argument("repo_id", metavar="REPO_ID", help="Such as your-name/sarcasm.")
    parser.add_argument("--dry_run", type=Path, metavar="DIR", help="Only stage and check the files, in this folder.")
    seen = parser.add_mutually_exclusive_group()
    seen.add_argument("--private", action="store_true", default=None, help="The default for a dataset.")
    seen.add_argument("--public", action="store_false", default=None, dest="private", help="The default for a model.")
    parser.add_argument("--revision", help="The branch to commit to. It is made if it is not there.")
    parser.add_argument("--space", metavar="SPACE_ID", help="Also publish a page to try the model on.")
    parser.add_argument("--license", help="The Hub's name for the weights' licence, such as apache-2.0.")
    add_examples_flag(parser)
    flags = parser.parse(argv)
    for repo_id in filter(None, (flags.repo_id or "/", flags.space)):
        try:
            validate_repo_id(repo_id)
        except HFValidationError as error:
            raise InputError(str(error)) from None
        if "/" not in repo_id:
            raise InputError(f"Give the repo with its owner, as in your-name/{repo_id}.")
    if flags.revision is not None and not re.fullmatch(r"\w[\w./-]*", flags.revision):
        raise InputError(f"--revision {flags.revision!r} is not the name of a branch.")
    return flags


def _is_dataset(folder: Path) -> bool:
    if (folder / "config.json").is_file():
        return False
    if (folder / "README.md").is_file() and FORMAT_KEY.encode() in (folder / "README.md").read_bytes():
        return True
    raise InputError(f"{folder} is neither a finished checkpoint nor a folder from `filmsarc dataset`.")


def _stage(flags: Any, scratch: Path) -> list[tuple[str, str, dict[str, Path]]]:
    model = scratch / "model"
    model.mkdir()
    space = stage_model(flags.folder, model, flags.repo_id, flags.revision, flags.license, flags.examples)
    repos = [("model", flags.repo_id, _files(model))]
    if flags.space:
        stage_space(scratch / SPACE_FOLDER, model, space)
        repos.append(("space", flags.space, _files(scratch / SPACE_FOLDER)))
    return repos


def _files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _copy(files: dict[str, Path], target: Path) -> None:
    for name, path in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)
