"""What understanding a model costs: an explanation, permutation importance and a report; and how often
prediction intervals hold the truth."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from sklearn import ensemble, inspection

from benchmarks import tables
from benchmarks.harness import N_THREADS, RIMBA, race, report
from benchmarks.servers.calls import as_json
from benchmarks.servers.load import running_rimba, write_calls, wrk
from benchmarks.tables import Table
from rimba.runtime import Model, load
from rimba.training import RandomForestClassifier, RandomForestRegressor, publish

_TIMED = ("adult", "letter", "diamonds")
_COVERED = ("diamonds", "california_housing")


def run(data: Path | None) -> None:
    named = {table.name: table for table in tables.from_folder(data)}
    timed = [named[name] for name in _TIMED if name in named] or [
        tables.generated(50_000, 14, n_categorical=8)
    ]
    with tempfile.TemporaryDirectory() as folder:
        for table in timed:
            model, held = _trained(table, Path(folder))
            _explanation(model, held)
            _report(model, held, Path(folder))
    for table in timed:
        _permutation(table)
    for table in [named[name] for name in _COVERED if name in named] or [tables.generated(20_000, 14, 0)]:
        with tempfile.TemporaryDirectory() as folder:
            _coverage(*_trained(table, Path(folder)))


def _halves(table: Table) -> tuple[Table, Table]:
    training, held = tables.folds(len(table.y))[0]
    return table.take(training), table.take(held)


def _trained(table: Table, folder: Path) -> tuple[Model, Table]:
    """A forest at its defaults, and the rows that it never saw."""
    training, held = _halves(table)
    forest = (RandomForestClassifier if table.n_classes else RandomForestRegressor)(n_jobs=N_THREADS)
    models = Path(tempfile.mkdtemp(dir=folder))
    return load(publish(forest.fit(training.frame, training.y), models, "m", target="truth")), held


def _explanation(model: Model, held: Table) -> None:
    rows = held.frame[:500]
    seconds = {model.predict: [], model.explain: []}
    for row in rows.to_dicts() * 3:
        for call, times in seconds.items():
            start = time.perf_counter()
            call([row])
            times.append(time.perf_counter() - start)
    _compare(
        f"{held.name}: one row's explanation / prediction, Python", *map(statistics.median, seconds.values())
    )

    models, medians = model.path.parents[2], {"predict": [], "explain": []}
    with running_rimba(models) as server:
        first = {"instances": rows[:1].to_dicts()}  # builds the tables, which takes as long as a load
        httpx.post(f"{server.url}/v1/models/m:explain", json=first, timeout=60, trust_env=False)
        for verb in [*medians] * 2:
            calls = (as_json(f"/v1/models/m:{verb}", row) for row in rows.iter_slices(1))
            totals = wrk(server.url, write_calls(models / "calls", calls), n_connections=1, seconds=1)
            assert totals.n_requests and not totals.n_failed
            medians[verb].append(totals.median)
    _compare(
        f"{held.name}: one row's explanation / prediction, HTTP", *map(statistics.mean, medians.values())
    )


def _compare(what: str, predicting: float, explaining: float) -> None:
    detail = f"{1e6 * explaining:.0f} µs against {1e6 * predicting:.0f}"
    report(what, explaining / predicting, at_most=5, detail=detail)


def _report(model: Model, held: Table, folder: Path) -> None:
    held.frame.with_columns(truth=pl.Series(held.y)).write_parquet(folder / "held.parquet")
    command = [RIMBA, "report", model.path, "--data", folder / "held.parquet", "-o", folder / "report.html"]
    timing = race({"report": lambda: subprocess.run(command, check=True, capture_output=True)}, rounds=1)
    detail = f"{len(held.y):,} rows, {(folder / 'report.html').stat().st_size / 1e3:.0f} kB"
    report(f"{held.name}: seconds for rimba report", timing["report"].seconds, at_most=15, detail=detail)


def _permutation(table: Table) -> None:
    """Classic forests of equal settings, on the same numbers, scored by the same squared error."""
    training, held = _halves(table)
    held = held.take(np.arange(min(len(held.y), 5_000)))
    both = table._replace(frame=pl.concat([training.frame, held.frame])).ordinal()
    X, X_held = np.split(both, [len(training.y)])
    settings = {"max_features": "sqrt", "min_samples_leaf": 5, "n_jobs": N_THREADS, "random_state": 0}
    kinds = (
        (RandomForestClassifier, ensemble.RandomForestClassifier)
        if table.n_classes
        else (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    ours, theirs = (kind(**settings).fit(X, training.y) for kind in kinds)
    options = {"scoring": "neg_brier_score" if table.n_classes else "r2", "n_repeats": 2, "random_state": 0}
    timings = race(
        {
            "ours": lambda: ours.permutation_importance(X_held, held.y, n_repeats=2),
            "theirs": lambda: inspection.permutation_importance(theirs, X_held, held.y, **options),
        }
    )
    fast, slow = timings.values()
    agreement = np.corrcoef(fast.result.importances_mean, slow.result.importances_mean)[0, 1]
    detail = f"{fast.seconds:.2f} s against {slow.seconds:.2f}; correlation {agreement:.3f}"
    what = f"{table.name}: permutation importance, × scikit-learn"
    report(what, slow.seconds / fast.seconds, at_least=5, detail=detail)


def _coverage(model: Model, held: Table) -> None:
    low, high = model.predict_interval(held.frame, 0.9).T
    covered = 100 * np.mean((low <= held.y) & (held.y <= high))
    narrow, wide = np.quantile(high - low, [0.1, 0.9])
    what, detail = f"{held.name}: % within the 90% interval", f"most widths from {narrow:.4g} to {wide:.4g}"
    report(what, covered, **({"at_least": 88} if covered < 90 else {"at_most": 93}), detail=detail)
