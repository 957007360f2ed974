"""Which weights learn at which rate."""

import re
from typing import Any

from torch import nn
from transformers import PreTrainedModel, TrainingArguments

from .recipe import Recipe

# The optimizer group of each of the model's parts. Any other, such as one that a subclass adds, is in "head".
GROUPS = {
    "text_encoder": "text",
    "attribute_encoder": "text",
    "vision_encoder": "vision",
    "film_generator": "film",
    "filmed_network": "film",
}
_LAYER = re.compile(r"\blayers?\.(\d+)\.")


def parameter_groups(model: nn.Module, args: TrainingArguments, recipe: Recipe) -> list[dict[str, Any]]:
    """The optimizer's groups. A text encoder's top layer comes first, and has the full rate."""
    settings = {
        "text": {"lr": args.learning_rate, "weight_decay": args.weight_decay},
        "vision": {"lr": recipe.vision_learning_rate, "weight_decay": args.weight_decay},
        "film": {"lr": recipe.film_learning_rate, "weight_decay": recipe.film_weight_decay},
        "head": {"lr": recipe.head_learning_rate, "weight_decay": args.weight_decay},
    }
    members: dict[str, dict[float, list[nn.Parameter]]] = {group: {} for group in settings}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            part = name.split(".")[0]
            group = GROUPS.get(part, "head")
            share = recipe.layer_decay ** layers_above(name, getattr(model, part)) if group == "text" else 1
            members[group].setdefault(share, []).append(parameter)
    return [
        {**settings[group], "params": shares[share], "lr": settings[group]["lr"] * share}
        for group, shares in members.items()
        for share in sorted(shares, reverse=True)
    ]


def layers_above(name: str, encoder: PreTrainedModel) -> int:
    if layer := _LAYER.search(name):
        return encoder.config.num_hidden_layers - 1 - int(layer[1])
    return encoder.config.num_hidden_layers if "embeddings" in name else 0
