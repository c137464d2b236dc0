"""Allocator settings that retain freed memory between training steps."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@cache
def keep_freed_memory() -> None:
    """Make glibc retain a few hundred megabytes of freed memory.

    By default it returns freed tensors to the kernel, and the resulting page faults cost a tenth of
    a CPU training step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 384 * 2**20)
