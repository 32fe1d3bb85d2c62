"""Settings for a process that exists to score one table. They must come before its heavy imports."""

import ctypes
import gc
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process(n_threads: int) -> None:
    os.environ.setdefault("POLARS_MAX_THREADS", str(n_threads))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused, and its threads spin as they start
    # The imports make most of a job's objects, and the collector would go over them again and again.
    gc.set_threshold(500_000)
    # Each piece's buffers are freed and asked for again. Kept by one allocator, they stay paged in.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if os.name == "posix" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
