"""Reuse of memory between steps on the CPU, which torch provides only on a GPU."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of glibc's malloc.h


def disable_heap_trimming() -> None:
    """Make glibc retain freed memory. Otherwise it unmaps each large tensor, whose pages are zeroed in every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
