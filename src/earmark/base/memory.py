"""The allocator setting. Only glibc has it, and needs it."""

import ctypes
import platform
import time
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
RELEASE_SECONDS = 10


@cache
def keep_freed_memory() -> None:
    """By default glibc returns large blocks to the kernel, and every step then faults its arrays in anew."""
    if libc := _glibc():
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


class Releaser:
    """Arrays of ever-changing sizes leave holes in kept memory. Calling this hands them back now and then."""

    def __init__(self) -> None:
        self.last = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self.last > RELEASE_SECONDS and (libc := _glibc()):
            libc.malloc_trim(0)
            self.last = time.monotonic()


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
