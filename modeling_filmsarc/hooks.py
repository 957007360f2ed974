"""The fast paths do a module's sums without calling it, so they step aside when someone watches that module."""

from torch import nn


def is_watched(module: nn.Module) -> bool:
    """Whether it or any part of it has a hook. torch has no public way to ask."""
    return any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in module.modules())
