"""How well and how soon drift shows, and what monitoring costs a request and a scrape."""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.harness import race, report
from rimba.runtime import Model, load
from rimba.runtime.arrays import Floats
from rimba.runtime.drift import DRIFTED, MIN_ROWS, STABLE, DriftMeter
from rimba.service.monitoring.monitor import Monitor
from rimba.service.monitoring.sharing import shared_folder
from rimba.training import RandomForestClassifier, RandomForestRegressor, publish


def run(data: Path | None) -> None:
    rng = np.random.default_rng(0)
    for table in [tables.generated(10_000, n_categorical=5), *tables.from_folder(data)]:
        if len(table.y) >= 3 * MIN_ROWS:
            _drift(table.take(rng.permutation(len(table.y))[:10_000]))
    _costs()


def _drift(table: tables.Table) -> None:
    """Of held-out rows, as few at a time as have a figure: as they are, then with each number moved."""
    training, traffic = (table.take(rows) for rows in np.array_split(np.arange(len(table.y)), 2))
    kind = RandomForestClassifier if table.n_classes else RandomForestRegressor
    forest = kind(max_features=0.3, min_samples_leaf=5, random_state=0).fit(training.frame, training.y)
    with tempfile.TemporaryDirectory() as models:
        model = load(publish(forest, models, "model"))
    meter, matrix = DriftMeter(model.card), model.encoder.encode(traffic.frame).matrix

    def measure(rows: Floats) -> dict[str | None, float]:
        found = meter.report(meter.count(rows, model.score(rows).predictions))
        return found.features | {None: found.prediction}

    batches = [matrix[stop - MIN_ROWS : stop] for stop in range(MIN_ROWS, len(matrix) + 1, MIN_ROWS)]
    report(f"{table.name}: most drift", max(max(measure(rows).values()) for rows in batches), at_most=STABLE)
    shifted = {}
    for i, (feature, _) in enumerate(meter.columns):
        if feature.type == "numeric":
            rows = batches[0].copy()
            rows[:, i] += np.nanstd(matrix[:, i])
            shifted[feature.name] = measure(rows)[feature.name]
    least, n_found = min(shifted, key=shifted.get), sum(index > DRIFTED for index in shifted.values())
    detail = f"{least}; {n_found} of {len(shifted)} found"
    report(f"{table.name}: least when moved", shifted[least], at_least=DRIFTED, detail=detail)


def _costs() -> None:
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
            report(
                f"{n_features} features: s until another worker shows drift", _delay(model, matrix), at_most=2
            )


def _delay(model: Model, matrix: Floats) -> float:
    scores = model.score(matrix)
    with shared_folder() as folder, closing(Monitor(folder)) as busy, closing(Monitor(folder)) as scraped:
        for monitor in (busy, scraped):
            monitor.live(model.name, model)
        started = time.perf_counter()
        busy.batch(model, matrix, scores, 1e-4)
        while b"rimba_feature_drift{" not in scraped.render() and time.perf_counter() - started < 10:
            time.sleep(0.01)
        return time.perf_counter() - started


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
