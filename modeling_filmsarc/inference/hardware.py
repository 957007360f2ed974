"""The machine's cores, accelerators and memory allocator. torch is imported only where it is needed."""

import ctypes
import logging
import os
import platform
from functools import cache
from typing import Any

from joblib import cpu_count

from ..errors import ArgumentError, first_line

logger = logging.getLogger(__name__)

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and Linux under Windows
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def count_threads() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the cores that a container's quota allows."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(requested) if requested.isdecimal() and int(requested) else cpu_count()


def limit_torch_threads() -> None:
    """torch counts the machine's cores and not a container's quota. Call this before torch is imported."""
    if cpu_count() < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count()))


def runs_on_cpu(device: Any) -> bool:
    """Whether `device` is the CPU or, if it is None, whether there is no accelerator. This avoids torch."""
    if device is not None:
        return str(device) == "cpu"
    has_no_driver = platform.system() == "Linux" and not any(map(os.path.exists, _GPU_DRIVERS))
    return has_no_driver or not has_accelerator()


@cache
def has_accelerator() -> bool:
    """Whether there is an accelerator that the installed torch has kernels for."""
    import torch

    if not torch.accelerator.is_available():
        return False
    try:
        resolve_device(torch.accelerator.current_accelerator())
    except ArgumentError as error:
        logger.warning("%s Using the CPU instead.", error)
        return False
    return True


def resolve_device(name: Any) -> Any:
    """Return a device on which a kernel has run. By default, it is the accelerator if there is one."""
    import torch

    if name is None:
        name = torch.accelerator.current_accelerator() if has_accelerator() else "cpu"
    try:
        return torch.zeros(1, device=name).add(1).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ArgumentError(f"Cannot use the device {name}: {first_line(error).rstrip('.')}.") from None


def has_native_bfloat16(use_cpu: bool) -> bool:
    """Whether the device has native bfloat16. Emulation is slower than float32."""
    import torch

    if use_cpu:
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def has_native_float16() -> bool:
    """Whether the GPU has tensor cores, as a T4 does."""
    import torch

    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (7, 0)


# The allocator's settings hold for the whole process, so only the commands change them.


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. Clearing new pages for each tensor takes a quarter of a CPU training step."""
    _call_glibc("mallopt", _M_MMAP_MAX, 0)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, -1)


def share_freed_memory() -> None:
    """Give all threads one pool. By default, each keeps the memory of the largest image that it has decoded."""
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    _call_glibc("malloc_trim", 0)


def prepare_cpu_training() -> None:
    """Keep freed memory, and cache few compiled kernels. Call this before the first matrix product.

    Each new batch shape compiles kernels. They lie between the freed blocks, and would double an epoch's peak memory.
    """
    keep_freed_memory()
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "256")  # a training step of the paper's model runs about 180 kernels


def _call_glibc(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function)(*arguments)
