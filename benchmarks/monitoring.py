"""What metrics and drift cost: the CPU time that they add to a request, and a scrape's time and size."""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.harness import race, report
from rimba.runtime import Model, load
from rimba.runtime.arrays import Floats
from rimba.service.monitoring.monitor import Monitor
from rimba.training import RandomForestRegressor, publish


def run(data: Path | None) -> None:
    for n_features in (28, 1500):
        matrix = np.random.default_rng(0).normal(size=(2000, n_features))
        forest = RandomForestRegressor(n_estimators=2, max_features=0.3, min_samples_leaf=50, random_state=0)
        with tempfile.TemporaryDirectory() as models, closing(Monitor()) as monitor:
            model = load(publish(forest.fit(matrix, matrix[:, 0]), models, "model"))
            monitor.live(model.name, model)
            for n_rows in (1, 1000):
                seconds = statistics.median(_cost(monitor, model, matrix, n_rows) for _ in range(5))
                report(f"{n_features} features: µs of CPU for a {n_rows}-row request", 1e6 * seconds)
            scrape = race({"scrape": monitor.render}, rounds=5)["scrape"]
            n_series = sum(not line.startswith(b"#") for line in scrape.result.splitlines())
            detail = f"{n_series} series, {len(scrape.result) / 1e3:.0f} kB"
            report(f"{n_features} features: ms for a scrape", 1e3 * scrape.seconds, detail=detail)


def _cost(monitor: Monitor, model: Model, matrix: Floats, n_rows: int) -> float:
    """Of every call that the service makes for a request, and of binning its rows on the monitor's thread."""
    batches = [(rows, model.score(rows)) for rows in np.split(matrix, len(matrix) // n_rows)]
    batches *= max(1, 3_000_000 // matrix.size)
    started = time.process_time()
    for rows, scores in batches:
        monitor.begin()
        monitor.queued(model.name, 1e-5)
        monitor.batch(model, rows, scores, 1e-4)
        monitor.end(model.name, "predict", 200, 2e-4)
    time.sleep(0.7)  # for the last rows to be binned
    return (time.process_time() - started) / len(batches)
