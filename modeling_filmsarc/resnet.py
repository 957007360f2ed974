"""Running transformers' ResNet with fixed batch-norm statistics, in training too.

With its statistics fixed, a batch norm is a scale and a shift, and goes into the convolution before it. The
values and gradients are those of the ResNet in eval mode, and half as much is kept for the backward pass.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .hooks import is_watched

PICTURES_AT_ONCE = 8  # the large grids of this many stay in a CPU's cache
EARLY_STAGES = 2


def run_resnet(resnet: Any, stage: int, pixel_values: Tensor, to_the_top: bool) -> tuple[Tensor, Tensor | None]:
    """The grid after the first `stage` stages and, on request, the one after all of them."""
    if is_watched(resnet):
        grids = resnet(pixel_values, output_hidden_states=True).hidden_states
        return grids[: stage + 1][-1], grids[-1]
    grid = run_trunk(resnet, stage, pixel_values)
    return grid, run_stages(resnet.encoder.stages[stage:], grid) if to_the_top else None


def run_trunk(resnet: Any, depth: int, pixel_values: Tensor) -> Tensor:
    """The stem and the first `depth` stages."""

    def run_early(pixels: Tensor) -> Tensor:
        features = _unit(resnet.embedder.embedder, pixels.contiguous(memory_format=torch.channels_last))
        return run_stages(stages[:EARLY_STAGES], resnet.embedder.pooler(features))

    stages = resnet.encoder.stages[:depth]
    if pixel_values.device.type != "cpu" or torch.compiler.is_compiling():
        return run_stages(stages[EARLY_STAGES:], run_early(pixel_values))
    early = torch.cat([run_early(pixels) for pixels in pixel_values.split(PICTURES_AT_ONCE)])
    return run_stages(stages[EARLY_STAGES:], early)


def run_stages(stages: Iterable[Any], features: Tensor) -> Tensor:
    for block in (block for stage in stages for block in stage.layers):
        shortcut = features if isinstance(block.shortcut, nn.Identity) else _unit(block.shortcut, features)
        for unit in block.layer:
            features = _unit(unit, features)
        features = _activate(block.activation, features.add_(shortcut))
    return features


def folded(unit: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that does the work of the unit's convolution and batch norm."""
    conv, norm = unit.convolution, unit.normalization
    if isinstance(norm, nn.Identity):  # folded for good
        return conv.weight, conv.bias
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def _unit(unit: Any, features: Tensor) -> Tensor:
    """Convolution, batch norm and, where there is one, activation."""
    conv = unit.convolution
    (weight, bias), stride = folded(unit), conv.stride
    if conv.kernel_size == (1, 1) and conv.in_channels % 16:
        # On a CPU, torch 2.14 corrupts memory in the backward pass of a strided, channels-last 1x1 convolution
        # of a few channels. Skipping the pixels first is the same sum.
        features, stride = features[:, :, :: stride[0], :: stride[1]], (1, 1)
    if not (features.is_meta or torch.is_autocast_enabled(features.device.type)):
        features = features.to(weight.dtype)  # the first units may be kept more exact than the rest
    features = nn.functional.conv2d(features, weight, bias, stride, conv.padding)
    return _activate(unit.activation, features) if hasattr(unit, "activation") else features


def _activate(activation: nn.Module, features: Tensor) -> Tensor:
    return features.relu_() if isinstance(activation, nn.ReLU) else activation(features)
