"""Which weights learn at which rate."""

import re
from typing import Any

from torch import nn

# The optimizer group of each of the model's parts. Any other, such as one that a subclass adds, is in "head".
GROUPS = {
    "text_encoder": "text",
    "attribute_encoder": "text",
    "vision_encoder": "vision",
    "film_generator": "film",
    "filmed_network": "film",
}
_LAYER = re.compile(r"\.layers?\.(\d+)\.")


def parameter_groups(model: Any, settings: dict[str, dict[str, float]], layer_decay: float) -> list[dict[str, Any]]:
    """The optimizer's groups, in the order of `settings`. A text encoder's top layer has the full rate."""
    members: dict[str, dict[float, list[nn.Parameter]]] = {group: {} for group in settings}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            part = name.split(".")[0]
            group = GROUPS.get(part, "head")
            share = layer_decay ** _layers_above(name, getattr(model, part)) if group == "text" else 1
            members[group].setdefault(share, []).append(parameter)
    return [
        {**settings[group], "params": shares[share], "lr": settings[group]["lr"] * share}
        for group, shares in members.items()
        for share in sorted(shares, reverse=True)
    ]


def _layers_above(name: str, encoder: Any) -> int:
    if layer := _LAYER.search(name):
        return encoder.config.num_hidden_layers - 1 - int(layer[1])
    return encoder.config.num_hidden_layers if "embeddings" in name else 0
