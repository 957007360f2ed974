"""`filmsarc export`: a checkpoint as an ONNX folder that `filmsarc predict` and ONNX Runtime can run."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..analysis.onnx_model import OnnxModel, require_onnx
from ..checkpoints import ONNX_FILE, load_checkpoint
from ..data.demo import showcase_posts
from ..data.post import Post
from ..errors import InputError
from ..flags import Parser
from ..training.run_folder import SETTINGS_FILE, read_settings, write_json

TOLERANCE = 1e-4


def main(argv: list[str]) -> int:
    parser = Parser("export", "Write a checkpoint as ONNX, for `filmsarc predict` or ONNX Runtime.")
    parser.add_argument("checkpoint", help="A folder or Hub id.")
    parser.add_argument("--output_dir", type=Path, help="A new folder. By default, the checkpoint's name and -onnx.")
    parser.add_argument("--int8", action="store_true", help="Round the matrix products to eight bits.")
    flags = parser.parse(argv)
    require_onnx("onnx", "onnxscript", "onnxruntime")
    source = Path(flags.checkpoint).resolve() if Path(flags.checkpoint).is_dir() else Path(Path(flags.checkpoint).name)
    target = flags.output_dir or source.with_name(f"{source.name}-onnx{'-int8' * flags.int8}")
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is not an empty folder. Name another with --output_dir.")

    model, processor = load_checkpoint(flags.checkpoint)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(scratch, "export")
        for part in (model.config, processor):
            part.save_pretrained(folder)
        # So that `evaluate` still keeps to the rows that training held out.
        trained = read_settings(source)
        write_json(
            folder / SETTINGS_FILE, {key: trained[key] for key in trained.keys() & {"data_seed", "table_sha256"}}
        )
        difference = _write(model, processor, folder, flags.int8)
        shutil.copytree(folder, target, dirs_exist_ok=True, copy_function=shutil.move)
    print(f"Wrote {target}. On a few drawn posts, its probabilities are within {difference:.1e} of the checkpoint's.")
    return 0


def _write(model: Any, processor: Any, folder: Path, int8: bool) -> float:
    """Write the graph, and return how far its answers are from the model's."""
    from .onnx_graph import write_graph
    from .onnx_int8 import quantize_products

    def encode(posts: list[Post]) -> dict[str, torch.Tensor]:
        return dict(processor([p.text for p in posts], [p.image for p in posts], [p.attributes for p in posts]))

    def difference(path: Path) -> float:
        output: Any = OnnxModel(path, model.config)(**trial)
        return float((output.logits.softmax(dim=1) - expected).abs().max())

    example = showcase_posts()
    # Another number of posts and other lengths than the graph was traced with.
    trial = encode([replace(post, text=f"{post.text} " * 3, attributes=post.attributes[:2]) for post in example[:3]])
    with torch.no_grad():
        expected = model(**trial).logits.softmax(dim=1)
    graph = (folder.parent if int8 else folder) / ONNX_FILE
    write_graph(model, encode(example), graph)
    if not (gap := difference(graph)) <= TOLERANCE:
        raise InputError(f"The graph's probabilities are {gap:.1e} off the checkpoint's, so nothing was written.")
    if not int8:
        return gap
    quantize_products(graph, folder / ONNX_FILE, model.config)
    return difference(folder / ONNX_FILE)
