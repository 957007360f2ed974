"""Sending a staged folder to the Hub, in one commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError

from ..data.post import SPLITS
from ..errors import InputError, first_line
from .examples import FOLDER

# Files of an earlier push that go when the new one lacks them. Any others in the repo are left alone.
_OURS = (f"{FOLDER}/[0-9].png", *(f"{split}.parquet" for split in SPLITS))


def check_token() -> None:
    if not get_token():
        raise InputError("No Hugging Face token. Run `hf auth login`, or set HF_TOKEN to a token that may write.")


def upload(files: dict[str, Path], repo_id: str, kind: str, private: bool, revision: str | None) -> str:
    """Commit the files, by their paths in the repo, and return the repo's address."""
    api = HfApi()
    with _one_line(repo_id, api.endpoint):
        url, is_new = _create(api, repo_id, kind, private)
        if revision and revision != "main":
            api.create_branch(repo_id, branch=revision, repo_type=kind, exist_ok=True)
        present = [] if is_new else api.list_repo_files(repo_id, repo_type=kind, revision=revision)
        stale = [name for name in present if name not in files and any(fnmatch(name, ours) for ours in _OURS)]
        operations: list[CommitOperation] = [
            *map(CommitOperationDelete, stale),
            *(CommitOperationAdd(*pair) for pair in files.items()),
        ]
        api.create_commit(
            repo_id, operations, commit_message="Publish with filmsarc", repo_type=kind, revision=revision
        )
    return url


def _create(api: HfApi, repo_id: str, kind: str, private: bool) -> tuple[str, bool]:
    def create(exist_ok: bool) -> str:
        sdk = "gradio" if kind == "space" else None
        return str(api.create_repo(repo_id, repo_type=kind, private=private, space_sdk=sdk, exist_ok=exist_ok))

    try:
        return create(exist_ok=False), True
    except HfHubHTTPError:
        url = create(exist_ok=True)
    # The Hub ignores `private` for a repo that exists.
    if private and api.repo_info(repo_id, repo_type=kind).private is False:
        raise InputError(f"{repo_id} exists and is public. Make it private in its settings, or pass --public.")
    return url, False


@contextmanager
def _one_line(repo_id: str, endpoint: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # from the Hub's client or its HTTP library
        refusal = next((one for one in (error, error.__cause__) if isinstance(one, HfHubHTTPError)), None)
        status = refusal.response.status_code if refusal else None
        if status == 401:
            raise InputError("The Hub did not accept the token. Run `hf auth login` again.") from None
        if status == 403:
            raise InputError(f"The token may not write to {repo_id}. Check the owner's name and its rights.") from None
        if status == 402:
            raise InputError(
                f"The Hub asks for a paid plan for {repo_id}, as it does for a Gradio Space on ordinary hardware. "
                "What came before it is published. Create the Space on ZeroGPU and push again, or run `filmsarc app`."
            ) from None
        if isinstance(error, ValueError):
            raise InputError(f"The Hub refused the files for {repo_id}: {' '.join(str(error).split())}") from None
        what = f"The upload to {repo_id} failed" if status else f"Could not reach {endpoint}"
        raise InputError(f"{what} ({first_line(error)}). It is safe to repeat the command.") from None
