"""What this machine has, and what it computes quickly."""

import torch

from ..errors import InputError, first_line


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def usable_device(name: str | torch.device | None) -> torch.device:
    try:
        default = torch.accelerator.current_accelerator() if has_accelerator() else "cpu"
        return torch.zeros(1, device=default if name is None else name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use --device {name}: {first_line(error)}") from None


def native_bfloat16(use_cpu: bool) -> bool:
    """Whether bfloat16 runs in hardware. Where it is emulated, it is slower than float32."""
    if use_cpu:
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def native_float16() -> bool:
    """Whether the GPU has tensor cores, as a T4 does."""
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (7, 0)
