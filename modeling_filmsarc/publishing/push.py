"""Publishing a checkpoint, with a Space on request, or an exported dataset. Each repo gets one commit."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, SpaceHardware, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import HFValidationError, validate_repo_id

from ..data.export import FORMAT_KEY
from ..errors import ArgumentError, InputError, NetworkError, first_line
from ..inference.checkpoint import SETTINGS_FILE, Checkpoint, shipped_folder
from ..inference.seen_posts import SEEN_FILE
from ..post import SPLITS
from ..switches import option
from ..tables.files import atomic_folder, check_empty_folder, read_json, write_json
from .staging import EXAMPLES_FOLDER, stage_model, stage_space

SPACE_FOLDER = "space"  # inside the folder of a dry run
_DATASET_FILES = [f"{split}.parquet" for split in SPLITS]
# Files of an earlier push that are deleted if the new one lacks them. Any others in the repo stay.
_STALE_FILES = [f"{EXAMPLES_FOLDER}/[0-9].png", SEEN_FILE, "test_predictions.jsonl", *_DATASET_FILES]
# The Hub refuses a card with any other licence (huggingface.co/docs/hub/repositories-licenses).
_LICENCES = """
afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0
cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0
cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research intel-research isc lgpl
lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by
ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++ osl-3.0 other pddl postgresql unknown unlicense wtfpl zlib
"""


@dataclass
class PushOptions:
    dry_run: Path | None = option(None, "Only stage and check the files, in this folder.", type=Path, metavar="DIR")
    revision: str | None = option(None, "The branch to commit to. It is created if it does not exist.")
    space: str | None = option(None, "Also publish the web app, as the Space with this id.")
    license: str | None = option(None, "The Hub's name for the weights' licence, such as apache-2.0.")
    examples: str | None = option(None, "A table of up to 8 posts for the card and the Space.")
    with_seen_posts: bool = option(False, "Also publish the hashes by which anyone can recognize a training post.")


class StagedRepo(NamedTuple):
    kind: str
    repo_id: str
    folder: Path
    allowed_files: list[str] | None = None


def publish(source: Path, repo_id: str, private: bool | None, options: PushOptions) -> Iterator[str]:
    """Publish a checkpoint or a dataset, and yield a line for each thing that has been done."""
    _check_names(repo_id, options)
    checkpoint = None if _is_dataset(source) else Checkpoint(source)
    if not checkpoint and (options.space or options.examples or options.license or options.with_seen_posts):
        raise ArgumentError("A dataset takes only --dry_run, --revision and --public. Its card is its README.md.")
    licence = options.license and _hub_licence(options.license)
    if options.dry_run:
        check_empty_folder(options.dry_run, "--dry_run")
    elif not get_token():
        raise NetworkError("No Hugging Face token. Run `hf auth login`, or set HF_TOKEN to a token that may write.")
    if private is None:
        private = not checkpoint or checkpoint.uses_own_posts

    with tempfile.TemporaryDirectory() as scratch:
        repos = [StagedRepo("dataset", repo_id, source, ["README.md", *_DATASET_FILES])]
        if checkpoint:
            repos = _stage(checkpoint, Path(scratch), repo_id, licence, options)
            if not private and (derived := _derived_from_training_text(checkpoint, repos[0].folder)):
                yield f"These come from the training text, and will be public: {'; '.join(derived)}."
        if options.dry_run:
            yield from _keep(repos, options.dry_run, private)
            return
        for repo in repos:
            url = upload(repo, private, None if repo.kind == "space" else options.revision)
            yield f"Published the {'private' if private else 'public'} {repo.kind}: {url}"
    if options.space and private:
        yield "To let the Space read the private model, add a read token to its secrets as HF_TOKEN."


def upload(repo: StagedRepo, private: bool, revision: str | None) -> str:
    """Commit the folder, and return the repo's URL."""
    api, repo_id, kind = HfApi(), repo.repo_id, repo.kind
    with _as_network_error(repo_id, api.endpoint):
        # A free account gets a Gradio Space only on ZeroGPU. A Space that exists keeps its hardware.
        sdk, hardware = ("gradio", SpaceHardware.ZERO_A10G) if kind == "space" else (None, None)
        url = api.create_repo(
            repo_id, repo_type=kind, private=private, exist_ok=True, space_sdk=sdk, space_hardware=hardware
        )
        # The Hub ignores `private` for a repo that exists.
        if private and api.repo_info(repo_id, repo_type=kind).private is False:
            raise ArgumentError(f"{repo_id} exists and is public. Make it private in its settings, or pass --public.")
        if revision and revision != "main":
            api.create_branch(repo_id, branch=revision, repo_type=kind, exist_ok=True)
        api.upload_folder(
            repo_id=repo_id,
            folder_path=repo.folder,
            repo_type=kind,
            revision=revision,
            allow_patterns=repo.allowed_files,
            delete_patterns=_STALE_FILES,
            commit_message="Publish with filmsarc",
        )
    return str(url)


def _stage(
    checkpoint: Checkpoint, scratch: Path, repo_id: str, licence: str | None, options: PushOptions
) -> list[StagedRepo]:
    repos = [StagedRepo("model", repo_id, scratch / "model")]
    repos[0].folder.mkdir()
    space = stage_model(checkpoint, repos[0].folder, repo_id, options.revision, licence, options.examples)
    if options.with_seen_posts:
        write_json(repos[0].folder / SEEN_FILE, checkpoint.seen_posts.to_json())
    if options.space:
        repos.append(StagedRepo("space", options.space, scratch / SPACE_FOLDER))
        stage_space(repos[1].folder, repos[0].folder, space)
    return repos


def _derived_from_training_text(checkpoint: Checkpoint, folder: Path) -> list[str]:
    word_list, tagger_words = read_json(folder / "processor_config.json")["word_list"], checkpoint.config.tagger_words
    settings = checkpoint.read_record(SETTINGS_FILE)
    has_pretrained_tokenizer = bool(checkpoint.base_models) and not settings.get("text_model", "").startswith("tiny")
    derived = {
        f"the GRU's {len(word_list):,} words, in processor_config.json": word_list,
        f"the tagger's {len(tagger_words):,} words, in config.json": tagger_words and settings.get("fit_tagger", True),
        "the vocabulary in tokenizer.json, unless it is a pretrained one": not has_pretrained_tokenizer,
        f"a hash of each post, in {SEEN_FILE}": (folder / SEEN_FILE).exists(),
    }
    return [description for description, is_present in derived.items() if is_present]


def _keep(repos: list[StagedRepo], target: Path, private: bool) -> list[str]:
    lines = []
    with atomic_folder(target) as partial:
        for kind, repo_id, folder, allowed in repos:
            subfolder = SPACE_FOLDER if kind == "space" else ""
            others = [path.name for path in folder.iterdir() if allowed and path.name not in allowed]
            shutil.copytree(folder, partial / subfolder, ignore=lambda *_: others, dirs_exist_ok=True)  # noqa: B023
            visibility = "private" if private else "public"
            lines.append(f"Staged the {visibility} {kind} {repo_id} in {target / subfolder}. Nothing was uploaded.")
    return lines


def _check_names(repo_id: str, options: PushOptions) -> None:
    for name in filter(None, (repo_id or "/", options.space)):
        try:
            validate_repo_id(name)
        except HFValidationError as error:
            raise ArgumentError(str(error)) from None
        if "/" not in name:
            raise ArgumentError(f"Give the repo with its owner, as in your-name/{name}.")
    if options.revision is not None and not re.fullmatch(r"\w[\w./-]*", options.revision):
        raise ArgumentError(f"--revision {options.revision!r} is not the name of a branch.")


def _is_dataset(folder: Path) -> bool:
    if (folder / "config.json").is_file() or shipped_folder(str(folder)):
        return False
    if (folder / "README.md").is_file() and FORMAT_KEY.encode() in (folder / "README.md").read_bytes():
        return True
    raise ArgumentError(f"{folder} is neither a finished checkpoint nor a folder from `filmsarc dataset`.")


def _hub_licence(typed: str) -> str:
    name = typed.strip().lower()
    if name not in _LICENCES.split():
        nearest = [*get_close_matches(name, _LICENCES.split()), "other"]
        raise ArgumentError(f"--license {typed} is not a name that the Hub knows. Try {' or '.join(nearest)}.")
    return name


@contextmanager
def _as_network_error(repo_id: str, endpoint: str) -> Iterator[None]:
    by_status = {
        401: "The Hub did not accept the token. Run `hf auth login` again.",
        402: f"The Hub asks for a paid plan for {repo_id}. What came before it is published.",
        403: f"The token may not write to {repo_id}. Check the owner's name and the token's rights.",
    }
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # from the Hub's client or its HTTP library
        refusal = next((cause for cause in (error, error.__cause__) if isinstance(cause, HfHubHTTPError)), None)
        if refusal and refusal.response.status_code in by_status:
            raise NetworkError(by_status[refusal.response.status_code]) from None
        if isinstance(error, ValueError):
            raise NetworkError(f"The Hub refused the files for {repo_id}: {' '.join(str(error).split())}") from None
        failure = f"The upload to {repo_id} failed" if refusal else f"Could not reach {endpoint}"
        raise NetworkError(f"{failure} ({first_line(error)}). It is safe to repeat the command.") from None
