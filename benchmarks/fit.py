"""Fitting at equal settings beside oneDAL and scikit-learn, and at each one's defaults."""

from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import race, report
from benchmarks.tables import Table, flights, folds, from_folder, generated

_EQUAL = {
    "binary": lambda: generated(133_333),
    "26 classes": lambda: generated(66_667, 16, 26),
    "regression": lambda: generated(66_667, 28, 0),
    "categorical": lambda: generated(133_333, 20, n_categorical=10),
    "1,000 columns": lambda: generated(66_667, 1_000),
    "nycflights13": flights,
}
"""Three quarters of the rows are for training."""
_LARGE = 10_000


def run(data: Path | None) -> None:
    peers.rimba(_split(generated(1_000, n_categorical=2)))  # loads the kernels
    for name, make in _EQUAL.items():
        at_equal_settings(name, make())
    for table in from_folder(data) or [flights()]:
        if len(table.y) > _LARGE:
            at_defaults(table)


def at_equal_settings(name: str, table: Table) -> None:
    split = _split(table)
    settings = {"min_samples_leaf": 1, "max_features": "sqrt" if table.n_classes else 1 / 3}
    fits = {"Rimba": peers.rimba, "oneDAL": peers.onedal, "scikit-learn": peers.scikit_learn}
    timings = race({who: partial(fit, split, **settings) for who, fit in fits.items()}, long_seconds=4)
    ours, our_loss = timings["Rimba"].seconds, split.loss(timings["Rimba"].result)
    for who, target in {"oneDAL": 3, "scikit-learn": 10}.items():
        seconds, loss = timings[who].seconds, split.loss(timings[who].result)
        detail = f"{ours:.2f} s against {seconds:.2f} s; loss {our_loss:.4f} against {loss:.4f}"
        report(
            f"{name}, {len(split.y):,} rows: speed over {who}", seconds / ours, at_least=target, detail=detail
        )


def at_defaults(table: Table) -> None:
    split = _split(table)
    timings = race({fit.__name__: partial(fit, split) for fit in (peers.rimba, peers.scikit_learn)})
    ours, theirs = (timing.seconds for timing in timings.values())
    detail = f"{ours:.2f} s against {theirs:.2f} s"
    report(f"{table.name} at defaults: speed over scikit-learn", theirs / ours, at_least=3, detail=detail)


def _split(table: Table) -> peers.Split:
    return peers.Split(table, *folds(len(table.y))[0])
