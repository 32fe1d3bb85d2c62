"""Seeded tables with every kind of feature, for property tests."""

import numpy as np
import polars as pl

LABELS = {
    "binary": [False, True],
    "integers": [-3, 0, 7],
    "words": ["ash", "birch", "cedar", "dogwood", "elm"],
    "regression": None,
}


def random_table(seed, kind=None, n_rows=None):
    """A frame and its targets. Features are tied, extreme, categorical, dated and partly missing."""
    random = np.random.default_rng(seed)
    n_rows = n_rows or int(random.choice([1, 2, 5, 30, 120, 400, 1500]))
    makers = [
        lambda: random.normal(size=n_rows),
        lambda: random.integers(0, random.integers(1, 60), n_rows).astype(float),
        lambda: random.normal(size=n_rows) * 10.0 ** random.integers(-200, 200),
        lambda: 1.7e9 + random.integers(0, 50, n_rows) * np.spacing(1.7e9),
        lambda: random.integers(0, random.choice([1, 2, 5, 40, 200]), n_rows).astype(str),
        lambda: random.integers(1.6e12, 1.7e12, n_rows).astype("datetime64[ms]"),
    ]
    columns, signal = {}, random.normal(size=n_rows) * 0.3
    for i in range(random.integers(1, 12)):
        values = makers[random.integers(len(makers))]()
        missing = random.random(n_rows) < random.choice([0, 0, 0.1, 0.6])
        column = pl.Series(values)
        columns[f"f{i}"] = column.scatter(np.flatnonzero(missing), None)
        ranks = np.unique(values, return_inverse=True)[1]
        signal += np.where(missing, random.normal(), np.sin(3 * ranks / (ranks.max() + 1) + random.normal()))
    labels = LABELS[kind or random.choice(list(LABELS))]
    if labels is None:
        return pl.DataFrame(columns), signal * 10.0 ** random.integers(-100, 100) + random.choice([0, 1e9])
    return pl.DataFrame(columns), np.array(labels)[signal.argsort().argsort() * len(labels) // n_rows]
