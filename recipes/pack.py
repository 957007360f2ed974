"""Keep only what a run has learnt, as a shipped model: `python recipes/pack.py RUN NAME`."""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from modeling_filmsarc.inference.checkpoint import (
    ADAPTERS_FILE,
    DEFAULT_MODEL,
    PARTS_FILE,
    SETTINGS_FILE,
    SHIPPED_FOLDER,
    WEIGHTS_FILE,
    Checkpoint,
)
from modeling_filmsarc.inference.loading import LORA_A, LORA_B, is_backbone_weight
from modeling_filmsarc.inference.seen_posts import SEEN_FILE
from modeling_filmsarc.tables.files import read_json, write_bytes, write_json


def pack(run: Path, name: str, languages: list[str]) -> None:
    """The model gets the tagger that all shipped models share, in place of its own."""
    if not (run / ADAPTERS_FILE).is_file():
        raise SystemExit(f"{run} has no adapters. Train with --lora_rank.")
    checkpoint, folder = Checkpoint(run), SHIPPED_FOLDER / name
    settings = checkpoint.read_record(SETTINGS_FILE)
    weights = load_file(run / ADAPTERS_FILE)
    if parent := settings.get("model_name_or_path"):
        weights = join_adapters(load_file(SHIPPED_FOLDER / parent / WEIGHTS_FILE), weights)
    for key, weight in load_file(run / "model.safetensors").items():
        if not (is_backbone_weight(key) or key.startswith("tagger.")):
            weights[key] = weight
    halved = {key: weight.half() if weight.dim() == 2 else weight for key, weight in weights.items()}

    processor = read_json(run / "processor_config.json") | {"languages": languages}
    del processor["auto_map"], processor["processor_class"]
    parts = dict(zip(("text_model", "vision_model"), settings["base_models"], strict=True))
    tagger_words = Checkpoint(DEFAULT_MODEL).scoring_config.tagger_words
    write_bytes(folder / WEIGHTS_FILE, save(halved))
    write_json(folder / PARTS_FILE, parts | {"processor": processor})
    write_json(folder / "config.json", checkpoint.config_json | {"tagger_words": tagger_words, "cautions": []})
    write_json(folder / SETTINGS_FILE, settings | {"data_dir": None})
    write_bytes(folder / SEEN_FILE, (run / SEEN_FILE).read_bytes())


def join_adapters(parent: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """Concatenate the two models' LoRA factors, so that their product is the sum of both changes."""
    joined = dict(own)
    for key, factor in parent.items():
        if key.endswith((LORA_A, LORA_B)):
            factors = [factor.float(), own[key]] if key in own else [factor.float()]
            joined[key] = torch.cat(factors, dim=1 if key.endswith(LORA_B) else 0)
    return joined


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="The run's --output_dir.")
    parser.add_argument("name", help="The name to ship it under.")
    parser.add_argument("--languages", nargs="+", default=["en"], help="The languages that it is known to read.")
    pack(**vars(parser.parse_args()))
