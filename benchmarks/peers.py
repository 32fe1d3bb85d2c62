"""Each contender's forest behind one call: `fit(table, **settings)` returns a function that predicts.

Predictions are values for a regression and probabilities for classes. Only the library's own work should be
timed, so `Split` holds every form of the rows beforehand.
"""

import logging
import pickle
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import N_THREADS
from benchmarks.tables import Table, loss

N_TREES = 100


class Split:
    """A table's training and held-out rows."""

    def __init__(self, table: Table, training: np.ndarray, held: np.ndarray) -> None:
        self.n_classes, self.y, self._held = table.n_classes, table.y[training], table.take(held)
        ordinal = table.ordinal()
        self.ordinal = ordinal[training], ordinal[held]
        has_text = pl.String in table.frame.dtypes
        self.native = (table.frame[training], table.frame[held]) if has_text else self.ordinal
        self.pandas = tuple(table.frame[rows].to_pandas() for rows in (training, held))

    def loss(self, predict: Callable[[], np.ndarray]) -> float:
        return loss(self._held, np.asarray(predict(), np.float64))


def _estimator(kinds: tuple[Any, Any], split: Split, rows: Any, **settings: Any) -> Callable[[], np.ndarray]:
    model = kinds[not split.n_classes](n_estimators=N_TREES, n_jobs=N_THREADS, random_state=0, **settings)
    model.fit(rows[0], split.y)
    return lambda: (model.predict_proba if split.n_classes else model.predict)(rows[1])


def rimba(split: Split, **settings: Any) -> Callable[[], np.ndarray]:
    from rimba.training import RandomForestClassifier, RandomForestRegressor

    return _estimator((RandomForestClassifier, RandomForestRegressor), split, split.native, **settings)


def scikit_learn(split: Split, **settings: Any) -> Callable[[], np.ndarray]:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    return _estimator((RandomForestClassifier, RandomForestRegressor), split, split.ordinal, **settings)


def onedal(split: Split, **settings: Any) -> Callable[[], np.ndarray]:
    from sklearnex.ensemble import RandomForestClassifier, RandomForestRegressor

    logging.getLogger("sklearnex").setLevel(logging.WARNING)
    return _estimator((RandomForestClassifier, RandomForestRegressor), split, split.ordinal, **settings)


def lightgbm(split: Split) -> Callable[[], np.ndarray]:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return _estimator((LGBMClassifier, LGBMRegressor), split, split.ordinal, verbose=-1)


def ydf(split: Split) -> Callable[[], np.ndarray]:
    import ydf

    ydf.verbose(0)
    task = ydf.Task.CLASSIFICATION if split.n_classes else ydf.Task.REGRESSION
    learner = ydf.RandomForestLearner("target", task=task, num_trees=N_TREES, num_threads=N_THREADS)
    model = learner.train(split.pandas[0].assign(target=split.y))

    def predict() -> np.ndarray:
        predicted = model.predict(split.pandas[1])
        if not split.n_classes:
            return predicted
        predicted = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
        return predicted[:, np.argsort([int(label) for label in model.label_classes()])]

    return predict


_FASTFOREST = """
import pickle, sys
from fastforest import FastForest, FastForestClassifier
n_classes, n_trees, (rows, held), y = pickle.load(sys.stdin.buffer)
model = (FastForestClassifier if n_classes else FastForest)(n_trees=n_trees, seed=0, allow_new_missing=True)
model.fit(rows, y)
pickle.dump((model.predict_proba if n_classes else model.predict)(held), sys.stdout.buffer)
"""


def fastforest(split: Split) -> Callable[[], np.ndarray]:
    """It has no build for Python 3.14, so it runs in a process of its own, and is never timed."""
    wanted = ["fastforest==0.1.4", *(f"{name}=={version(name)}" for name in ("numpy", "pandas", "pyarrow"))]
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--python=3.13"]
    command += [*(f"--with={each}" for each in wanted), "python", "-c", _FASTFOREST]
    given = pickle.dumps((split.n_classes, N_TREES, split.pandas, split.y))
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True)
    return lambda: pickle.loads(done.stdout)
