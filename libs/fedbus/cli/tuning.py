"""Settings for a process that is ours, and not a caller's. They must come before numpy loads."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def collect_less() -> None:
    """Imports make a million objects that live for ever, and the collector keeps scanning them."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def tune_process() -> None:
    """For one that runs for long, beside others."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads spin.
    if platform.libc_ver()[0] == "glibc":
        # Or each chunk's buffer is new memory from the kernel, and faults page by page.
        allocator = ctypes.CDLL(None)
        allocator.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        allocator.mallopt(_M_TRIM_THRESHOLD, 32 << 20)
