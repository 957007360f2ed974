"""Writing the files of a model repo and of its Space. They are all made anew, so nothing else can slip in."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from huggingface_hub import SpaceCardData

from ..data.demo import showcase_posts
from ..errors import CheckpointError, TableError
from ..inference.checkpoint import DEFAULT_MODEL, SHIPPED_FOLDER, Checkpoint
from ..post import Post
from ..switches import ScoringConfig
from ..tables.columns import PostReader, TableOptions, readable_fields, required_fields
from ..tables.files import write_json
from ..tables.images import check_images, make_thumbnail
from ..tables.readers import Table
from ..tables.sources import Source
from .card import RunRecord, make_model_card

EXAMPLES_FOLDER = "examples"
SPACE_FILE = "space.json"
MAX_EXAMPLES, MAX_EXAMPLE_SIDE = 8, 512
TOLERANCE = 1e-5
_HERE = Path(__file__).parent
_REQUIREMENTS = ("ftfy", "pi-heif", "pillow", "py3langid", "pydantic", "torch", "torchvision", "transformers")
_RUN_HANDLER = """
import json, runpy, sys
sys.modules["modeling_filmsarc"] = None  # importing the package now fails
handler = runpy.run_path(sys.argv[1] + "/handler.py")["EndpointHandler"](sys.argv[1], device="cpu")
print("\\n" + json.dumps(handler(json.load(sys.stdin))))
"""


def stage_model(
    checkpoint: Checkpoint,
    folder: Path,
    repo: str,
    revision: str | None,
    licence: str | None,
    examples_table: str | None,
) -> dict[str, Any]:
    """Fill `folder`, check that it works without this package, and return what a Space must know of it."""
    detector: Any = checkpoint.load_detector("cpu", "float32")
    record = RunRecord(checkpoint)
    examples = write_examples(folder, checkpoint, examples_table)
    posts = [post | {"image": (folder / post["image"]).read_bytes()} if "image" in post else post for post in examples]
    answers = detector(posts, top_k=None)

    detector.save_pretrained(folder)
    shutil.copyfile(_HERE / "handler.py", folder / "handler.py")
    packages = [*(["onnxruntime", "rapidocr"] if detector.config.reads_writing else []), *_REQUIREMENTS]
    (folder / "requirements.txt").write_text("".join(f"{name}>={_lower_bound(name)}\n" for name in packages))
    make_model_card(record, detector, repo, revision, licence, examples, answers).save(folder / "README.md")
    check_standalone(folder, posts, answers)
    return {"model": repo, "revision": revision, "notices": record.notices(detector.processor), "examples": examples}


def check_standalone(folder: Path, posts: list[dict[str, Any]], expected: list[list[dict[str, Any]]]) -> None:
    """Score the posts through the folder's own handler, offline and in another process, and compare."""
    inputs = [post | {"image": base64.b64encode(post.get("image", b"")).decode()} for post in posts]
    with tempfile.TemporaryDirectory() as home:
        process = subprocess.run(
            [sys.executable, "-B", "-P", "-c", _RUN_HANDLER, folder.absolute()],
            input=json.dumps({"inputs": inputs, "parameters": {"top_k": None}}),
            env=os.environ | {"HF_HOME": home, "HF_MODULES_CACHE": home, "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
            errors="replace",
        )
    if process.returncode:
        cause = (process.stderr.strip() or f"exit status {process.returncode}").splitlines()[-1]
        raise CheckpointError(f"The staged model does not work without filmsarc, so nothing was uploaded: {cause}")
    for (ours, *_), (theirs, *_) in zip(expected, json.loads(process.stdout.splitlines()[-1]), strict=True):
        if not abs((ours["probability"] or 0) - (theirs["probability"] or 0)) <= TOLERANCE:
            raise CheckpointError(f"The staged model gives {theirs} instead of {ours}, so nothing was uploaded.")


def stage_space(folder: Path, model_folder: Path, space: dict[str, Any]) -> None:
    """A Space carries the package's source, since the web app reads tables as the commands do."""
    unused = shutil.ignore_patterns("__pycache__", "shipped", "commands", "studies", "training")
    shutil.copytree(_HERE.parent, folder / _HERE.parent.name, ignore=unused)
    shutil.copyfile(_HERE / "space_app.py.txt", folder / "app.py")
    if (model_folder / EXAMPLES_FOLDER).exists():
        shutil.copytree(model_folder / EXAMPLES_FOLDER, folder / EXAMPLES_FOLDER)
    write_json(folder / SPACE_FILE, space)
    requirements = (line for line in requires("filmsarc") or () if "extra ==" not in line)
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
    metadata = SpaceCardData(
        title="Is it sarcastic?",
        sdk="gradio",
        sdk_version=_lower_bound("gradio"),
        python_version="3.12",  # ZeroGPU has no 3.11
        app_file="app.py",
        models=[space["model"]],
    )
    card = f"---\n{metadata.to_yaml()}\n---\n\nA web app for trying `{space['model']}`.\n"
    (folder / "README.md").write_text(card, encoding="utf-8")


def write_examples(folder: Path, checkpoint: Checkpoint, table: str | None) -> list[dict[str, Any]]:
    """Return the posts that a card or the web app shows, and write their images under `folder`.

    They are the user's, the starter's or drawn ones, and never training posts.
    """
    config, posts = checkpoint.scoring_config, showcase_posts()
    if table:
        posts = _read_examples(Path(table), config)
    elif config.picture_as_words and checkpoint.base_models and not config.needs_attributes:
        posts = _read_examples(SHIPPED_FOLDER / DEFAULT_MODEL / EXAMPLES_FOLDER / "posts.csv", config)
        posts = [post for post in posts if config.reads_context or not post.context]
    examples = []
    for number, post in enumerate(posts, 1):
        example: dict[str, Any] = {"text": post.text}
        if config.reads_context and post.context:
            example["context"] = post.context
        if config.reads_images and post.image:
            example["image"] = f"{EXAMPLES_FOLDER}/{number}.png"
            (folder / EXAMPLES_FOLDER).mkdir(exist_ok=True)
            make_thumbnail(post.image, MAX_EXAMPLE_SIDE).save(folder / example["image"])
        if post.attributes and (config.needs_attributes or table):
            example["attributes"] = post.attributes
        examples.append(example)
    return examples


def _read_examples(path: Path, config: ScoringConfig) -> list[Post]:
    table = Table(path)
    if not 1 <= table.count <= MAX_EXAMPLES:
        raise TableError(f"--examples takes 1 to {MAX_EXAMPLES} posts, and {path} has {table.count:,}.")
    required = ["text", *required_fields(config)]
    reader = PostReader(Source.from_table(table, path.parent), TableOptions(), required, readable_fields(config))
    posts = [reader.read(number, row) for number, row in table]
    check_images(posts, config.needs_image)
    for post in posts:
        if post.error or (config.needs_attributes and not post.attributes):
            raise TableError(f"{post.location}: {post.error or 'this checkpoint needs attributes'}")
    return posts


def _lower_bound(package: str) -> str:
    return dict(re.findall(r"^([\w-]+)>=([\d.]+)", "\n".join(requires("filmsarc") or ()), re.MULTILINE))[package]
