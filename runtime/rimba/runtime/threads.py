"""Running work that releases the GIL on threads."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cpus() -> int:
    """The CPUs that this process may use: its affinity, capped by a container's quota."""
    n_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = CPU_QUOTA.read_text().split()
        return min(n_cpus, math.ceil(int(quota) / int(period)))
    except OSError, ValueError:  # no cgroup, or the quota is "max"
        return n_cpus


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Yield each item's result in order. An error or Ctrl-C drops the items not yet started."""
    if n_threads == 1 or len(items) <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(n_threads)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def blocks(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` into nearly equal slices of at most `size` rows; no rows give one empty slice."""
    n_blocks = max(1, math.ceil(n_rows / size))
    return [slice(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks) for i in range(n_blocks)]
