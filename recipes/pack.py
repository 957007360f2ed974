"""Keep only what a run has learnt, as a shipped model: `python recipes/pack.py RUN... NAME`.

Several runs from one parent are averaged, perhaps with the parent itself, as a model soup (Wortsman et al., 2022).
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import torch
from safetensors import safe_open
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

MAX_PARAMETERS = 9_900_000  # in float16, just under 20 MB

Weights = dict[str, Tensor]


def pack(runs: list[Path], name: str, languages: list[str], parent_weight: float = 0) -> None:
    """The first run gives the settings. The model gets the tagger that all shipped models share."""
    run = runs[0]
    checkpoint, folder = Checkpoint(run), SHIPPED_FOLDER / name
    settings = checkpoint.read_record(SETTINGS_FILE)
    weights = merge_runs(runs, settings.get("model_name_or_path"), parent_weight)
    halved = {key: weight.half().contiguous() if weight.dim() == 2 else weight for key, weight in weights.items()}

    processor = read_json(run / "processor_config.json") | {"languages": languages}
    del processor["auto_map"], processor["processor_class"]
    parts = dict(zip(("text_model", "vision_model"), settings["base_models"], strict=True))
    tagger_words = Checkpoint(DEFAULT_MODEL).scoring_config.tagger_words
    write_bytes(folder / WEIGHTS_FILE, save(halved))
    write_json(folder / PARTS_FILE, parts | {"processor": processor})
    write_json(folder / "config.json", checkpoint.config_json | {"tagger_words": tagger_words, "cautions": []})
    write_json(folder / SETTINGS_FILE, settings | {"data_dir": None})
    write_bytes(folder / SEEN_FILE, (run / SEEN_FILE).read_bytes())


def merge_runs(
    runs: list[Path], parent: str | None, parent_weight: float = 0, max_parameters: int = MAX_PARAMETERS
) -> Weights:
    """Return the weighted mean of the runs and their parent, as a head and as adapters on the backbone."""
    if not 0 <= parent_weight < 1 or (parent_weight and not parent):
        raise SystemExit("--parent_weight is from 0 to below 1, and needs runs that started from a shipped model.")
    run_weight = (1 - parent_weight) / len(runs)
    adapters = [(read_adapters(run), run_weight) for run in runs]
    heads = [(read_head(run), run_weight) for run in runs]
    if parent:
        shipped = load_file(SHIPPED_FOLDER / parent / WEIGHTS_FILE)
        adapters.append((shipped, 1))  # every run has the parent's change in full
        heads.append((shipped, parent_weight))
    head = {key: torch.stack([share * one[key].float() for one, share in heads]).sum(dim=0) for key in heads[0][0]}
    room = max_parameters - sum(weight.numel() for weight in head.values())
    return head | truncate(add_adapters(adapters), room)


def read_head(run: Path) -> Weights:
    with safe_open(run / "model.safetensors", "pt") as file:
        keys = [key for key in list(file.keys()) if not (is_backbone_weight(key) or key.startswith("tagger."))]
        return {key: file.get_tensor(key) for key in keys}


def read_adapters(run: Path) -> Weights:
    if not (run / ADAPTERS_FILE).is_file():
        raise SystemExit(f"{run} has no adapters. Train with --lora_rank.")
    return load_file(run / ADAPTERS_FILE)


def add_adapters(adapters: list[tuple[Weights, float]]) -> dict[str, tuple[Tensor, Tensor]]:
    """Concatenate each matrix's factors B and A, so that their product is the weighted sum of the changes."""
    lefts, rights = defaultdict(list), defaultdict(list)
    for factors, coefficient in adapters:
        for name in (key.removesuffix(LORA_B) for key in factors if key.endswith(LORA_B)):
            lefts[name].append(coefficient * factors[name + LORA_B].float())
            rights[name].append(factors[name + LORA_A].float())
    return {name: (torch.cat(lefts[name], dim=1), torch.cat(rights[name])) for name in lefts}


def truncate(factors: dict[str, tuple[Tensor, Tensor]], max_parameters: int) -> Weights:
    """Keep those singular directions, among all matrices, that hold the most of the change for each parameter."""
    decompositions, directions = {}, []
    for name, (left, right) in factors.items():
        basis, coordinates = torch.linalg.qr(left)
        u, values, vh = torch.linalg.svd(coordinates @ right, full_matrices=False)
        decompositions[name] = (basis @ u * values.sqrt(), values.sqrt()[:, None] * vh)
        cost = left.shape[0] + right.shape[1]
        directions += [(value**2 / cost, cost, name) for value in values.tolist()]

    ranks: Counter[str] = Counter()
    for _, cost, name in sorted(directions, reverse=True):
        max_parameters -= cost
        if max_parameters < 0:
            break
        ranks[name] += 1
    truncated: Weights = {}
    for name, rank in ranks.items():
        left, right = decompositions[name]
        truncated |= {name + LORA_B: left[:, :rank], name + LORA_A: right[:rank]}
    return truncated


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="Each run's --output_dir.")
    parser.add_argument("name", help="The name to ship it under.")
    parser.add_argument("--languages", nargs="+", default=["en"], help="The languages that it is known to read.")
    parser.add_argument("--parent_weight", type=float, default=0, help="The parent's share of the mean.")
    pack(**vars(parser.parse_args()))
