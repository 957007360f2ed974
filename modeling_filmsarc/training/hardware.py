"""What this machine computes quickly."""

import ctypes
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KERNELS = 256  # a training step of the paper's model runs about 180


def has_accelerator() -> bool:
    return torch.accelerator.is_available()


def native_bfloat16(use_cpu: bool) -> bool:
    """Whether bfloat16 runs in hardware. Where it is emulated, it is slower than float32."""
    if use_cpu:
        capabilities = torch.cpu.get_capabilities()
        return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks, for the rest of this process.

    By default it hands each large tensor back to the kernel, which must clear new pages for the next one.
    On a CPU that is about a quarter of the paper model's training step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def prepare_cpu_training() -> None:
    """Keep freed memory, and few compiled kernels. It must come before the process's first product.

    Each new batch shape compiles kernels, of which torch keeps a thousand in each of two caches. They lie scattered
    between the freed blocks and keep those from being reused, which doubles the peak memory of an epoch.
    """
    keep_freed_memory()
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(KERNELS))


def release_freed_memory() -> None:
    """Hand back what `keep_freed_memory` has kept so far."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
