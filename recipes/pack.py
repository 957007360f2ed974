"""Keep only what a run has learnt, as a shipped model: `python recipes/pack.py RUN NAME [--tagger NAME]`."""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from modeling_filmsarc.data.files import read_json, write_json, write_whole
from modeling_filmsarc.inference import shipped
from modeling_filmsarc.inference.checkpoints import (
    ADAPTERS_FILE,
    PREDICTIONS_FILE,
    SETTINGS_FILE,
    Checkpoint,
    write_held_out,
)
from modeling_filmsarc.inference.seen_posts import SEEN_FILE


def pack(run: Path, name: str, tagger: str | None = None, languages: list[str] | None = None) -> None:
    """With `tagger`, the model has the tagger of that shipped model in place of its own."""
    checkpoint, folder = Checkpoint(run), shipped.FOLDER / name
    if not (run / ADAPTERS_FILE).is_file():
        raise SystemExit(f"{run} has no adapters. Train with --lora_rank.")
    settings, config, learnt = checkpoint.record(SETTINGS_FILE), checkpoint.values, load_file(run / ADAPTERS_FILE)
    parts = dict(zip(("text_model", "vision_model"), settings["base_models"], strict=True))
    if start := settings.get("model_name_or_path"):  # a shipped model, whose adapters are kept beside the new ones
        for key, factor in load_file(shipped.FOLDER / start / shipped.WEIGHTS).items():
            if shipped.is_backbones(key):
                both = [factor.float(), *([learnt[key]] if key in learnt else [])]
                learnt[key] = torch.cat(both, dim=int(key.endswith(shipped.LEFT)))
    for key, weight in load_file(run / "model.safetensors").items():
        if not (shipped.is_backbones(key) or (tagger and key.startswith("tagger."))):
            learnt[key] = weight
    halved = {key: one.half() if one.dim() == 2 and one.is_floating_point() else one for key, one in learnt.items()}
    write_whole(folder / shipped.WEIGHTS, save(halved))
    if tagger:
        parts["tagger"], config["tagger_words"] = tagger, Checkpoint(tagger).scoring.tagger_words
    processor = read_json(run / "processor_config.json")
    own = {key: value for key, value in processor.items() if key not in ("auto_map", "processor_class")}
    own |= {"languages": languages} if languages else {}
    write_json(folder / shipped.PARTS, parts | {"processor": own})
    write_json(folder / "config.json", config)
    write_json(folder / SETTINGS_FILE, settings | {"data_dir": None})
    write_whole(folder / SEEN_FILE, (run / SEEN_FILE).read_bytes())
    # For correcting a share of sarcasm, the errors on held-out posts.
    rows = map(json.loads, (run / PREDICTIONS_FILE).read_bytes().splitlines())
    write_held_out(folder, ((Path(row["dataset"]).stem, row["label"], row["probability"]) for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="The run's --output_dir.")
    parser.add_argument("name", help="The name to ship it under.")
    parser.add_argument("--tagger", help="The shipped model whose tagger it shares.")
    parser.add_argument("--languages", nargs="+", help="Those that it is known to read. By default, those it learnt.")
    pack(**vars(parser.parse_args()))
