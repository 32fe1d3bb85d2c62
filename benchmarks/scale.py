"""A default fit's time and memory as the rows grow tenfold, and loading a million rows' model (Linux)."""

import math
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import N_THREADS, report
from benchmarks.tables import generated


class Fit(NamedTuple):
    seconds: float
    peak_bytes: int
    """Of the whole process during the fit: the interpreter, the libraries and the data too."""
    data_bytes: int
    model_bytes: int
    load_seconds: float


def run(data: Path | None) -> None:
    fits = {}
    for n_rows in (500_000, 1_000_000, 5_000_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fit = fits[n_rows] = fresh.submit(_fit, n_rows).result()
        detail = f"file {fit.model_bytes / 1e6:.0f} MB, which loads in {fit.load_seconds:.1f} s"
        report(f"{n_rows:,} × 28 at defaults, in seconds", fit.seconds, detail=detail)
    expected = 10 * math.log(5_000_000) / math.log(500_000)
    report(
        "ten times the rows: time over n log n", fit.seconds / fits[500_000].seconds / expected, at_most=1.25
    )
    allowed = 3 * fit.data_bytes + fit.model_bytes
    detail = f"{fit.peak_bytes / 1e6:.0f} MB for {fit.data_bytes / 1e6:.0f} MB of rows and targets"
    report("peak memory over 3 × the data + the model", fit.peak_bytes / allowed, at_most=1, detail=detail)


def _fit(n_rows: int) -> Fit:
    from rimba.runtime import load
    from rimba.training import RandomForestClassifier, publish

    table = generated(n_rows)
    rows, y = table.ordinal(), table.y
    del table
    forest = RandomForestClassifier(n_jobs=N_THREADS).fit(rows[:1_000], y[:1_000])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of generating the table
    start = time.perf_counter()
    forest.fit(rows, y)
    seconds = time.perf_counter() - start
    peak = 1_024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    with tempfile.TemporaryDirectory() as models:
        path = publish(forest, models, "m")
        start = time.perf_counter()
        load(path).predict(rows[:1])
        return Fit(seconds, peak, rows.nbytes + y.nbytes, path.stat().st_size, time.perf_counter() - start)
