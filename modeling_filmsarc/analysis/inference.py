"""Making a model that will only score as fast as it can be. Afterwards it cannot be trained or saved."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..training.hardware import native_bfloat16
from ..trunk import folded
from ..vision import is_siglip


def fold_batch_norms(model: Any) -> None:
    """Fold each of the ResNet's batch norms into its convolution once, in place of at every call."""
    for unit in model.modules():
        if isinstance(getattr(unit, "normalization", None), nn.BatchNorm2d):
            weight, bias = folded(unit)
            unit.convolution.weight = nn.Parameter(weight.detach().contiguous(memory_format=torch.channels_last))
            unit.convolution.bias, unit.normalization = nn.Parameter(bias.detach()), nn.Identity()


def to_bfloat16(model: Any) -> None:
    """Keep the weights in bfloat16, but for the small parts whose rounding would show in the answer."""
    exact = [getattr(model, name, None) for name in ("classifier", "tagger", "agreement")]
    if model.config.uses("film") and is_siglip(model.config.vision_config):
        exact += _siglip_residual_paths(model)
    elif model.config.uses("film"):
        # Three quarters of ResNet-50's rounding error would come from its stem and first block.
        first_block = model.vision_encoder.encoder.stages[0].layers[0]
        first_block.activation = _ThenRound(first_block.activation)
        exact += [model.vision_encoder.embedder, first_block]
    _round(model, exact)
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available() or not native_bfloat16(use_cpu=True):
        return
    layers: list[Any] = [one for one in model.modules() if isinstance(one, nn.Linear)]
    for layer in (one for one in layers if one.weight.dtype == torch.bfloat16):
        layer.forward = _packed_linear(layer.weight, layer.bias)
        layer.weight = nn.Parameter(layer.weight.new_empty(0))
    if model.config.has_gru:
        model.film_generator.gru.multiply = _packed_linear(model.film_generator.gru.weight_hh_l0)


def _siglip_residual_paths(model: Any) -> list[nn.Module]:
    """The parts that keep the sum through SigLIP's layers in float32, which spares two thirds of its rounding error.

    What branches off that sum is made to round its own input.
    """
    exact: list[nn.Module] = []
    branches = [model.filmed_network]
    for tower in (model.vision_encoder, *([model.agreement_encoder] if model.config.has_agreement else [])):
        exact += [tower.embeddings, tower.head, *(one for one in tower.modules() if isinstance(one, nn.LayerNorm))]
        branches += [one for one in tower.encoder.modules() if isinstance(one, nn.Linear)]
    for branch in branches:
        branch.register_forward_pre_hook(lambda _, inputs: tuple(one.bfloat16() for one in inputs))
    return exact


def _round(module: nn.Module, exact: list[Any]) -> None:
    if module in exact:
        return
    if not any(part in exact for part in module.modules()):
        module.bfloat16()
        return
    for child in module.children():
        _round(child, exact)


class _ThenRound(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).bfloat16()


def _packed_linear(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """A product with the matrix already in oneDNN's own layout.

    A plain one rearranges its matrix at every call, which for few rows takes longer than the sums. These operators
    are torch's private ones, so they stay out of the core, which must run on any later torch.
    """
    matrix = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.bfloat16(), matrix, bias, "none", [], "")
