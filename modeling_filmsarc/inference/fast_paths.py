"""Making a model that will only score as fast as it can be. Afterwards it cannot be trained or saved."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..modeling_filmsarc import FilmSarcModel
from ..resnet import folded
from .hardware import native_bfloat16


def fold_batch_norms(model: nn.Module) -> None:
    """Fold each of the ResNet's batch norms into its convolution once, in place of at every call."""
    units: list[Any] = list(model.modules())
    for unit in units:
        if isinstance(getattr(unit, "normalization", None), nn.BatchNorm2d):
            weight, bias = folded(unit)
            unit.convolution.weight = nn.Parameter(weight.detach().contiguous(memory_format=torch.channels_last))
            unit.convolution.bias, unit.normalization = nn.Parameter(bias.detach()), nn.Identity()


def to_bfloat16(model: FilmSarcModel) -> None:
    """Keep the weights in bfloat16, but for the small parts whose rounding would show in the answer.

    In a vision transformer, keeping the sum through its layers in float32 spares two thirds of its rounding error.
    """
    parts = dict(model.named_children())
    towers = [parts[name] for name in ("vision_encoder", "agreement_encoder") if name in parts]
    exact = [parts[name] for name in ("classifier", "tagger", "agreement") if name in parts]
    exact += [part for tower in towers for part in model.config.vision.exact_parts(tower)]
    _round(model, exact)
    # Whatever follows a part that stayed in float32 rounds its own input.
    followers = [parts["filmed_network"]] if model.config.has_film else []
    followers += [part for tower in towers for part in tower.modules() if isinstance(part, nn.Linear)]
    for part in followers:
        if next(part.parameters()).dtype == torch.bfloat16:
            part.register_forward_pre_hook(lambda _, inputs: tuple(one.bfloat16() for one in inputs))
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available() or not native_bfloat16(use_cpu=True):
        return
    layers: list[Any] = [one for one in model.modules() if isinstance(one, nn.Linear)]
    for layer in (one for one in layers if one.weight.dtype == torch.bfloat16):
        layer.forward = _packed_linear(layer.weight, layer.bias)
        layer.weight = nn.Parameter(layer.weight.new_empty(0))
    if model.config.has_gru:
        gru: Any = model.film_generator.gru
        gru.multiply = _packed_linear(gru.weight_hh_l0)


def _round(module: nn.Module, exact: list[nn.Module]) -> None:
    if module in exact:
        return
    if not any(part in exact for part in module.modules()):
        module.bfloat16()
        return
    for child in module.children():
        _round(child, exact)


def _packed_linear(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """A product with the matrix already in oneDNN's own layout.

    A plain one rearranges its matrix at every call, which for few rows takes longer than the sums. These operators
    are torch's private ones, so they stay out of the core, which must run on any later torch.
    """
    matrix = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.bfloat16(), matrix, bias, "none", [], "")
