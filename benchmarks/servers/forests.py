"""Forests of equal settings for each server, and rows that none was trained on."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import N_THREADS
from benchmarks.tables import Table, generated

SETTINGS = {
    "n_estimators": 100,
    "criterion": "gini",
    "max_features": "sqrt",
    "min_samples_leaf": 1,
    "bootstrap": True,
    "random_state": 0,
    "n_jobs": N_THREADS,
}
N_CALLED_ROWS = 3_000


class Case(NamedTuple):
    name: str
    n_rows: int
    n_categorical: int

    def table(self) -> Table:
        """Its training rows, then the rows to call with. Numbers have five decimals."""
        table = generated(self.n_rows + N_CALLED_ROWS, n_categorical=self.n_categorical)
        return table._replace(frame=table.frame.with_columns(pl.col(pl.Float32).cast(pl.Float64).round(5)))


CASES = [
    Case("small-numeric", 2_000, 0),
    Case("small-mixed", 2_000, 8),
    Case("large-numeric", 65_000, 0),
    Case("large-mixed", 65_000, 8),
]


def publish_ours(case: Case, folder: Path) -> Path:
    """The file, in `folder/models`."""
    from rimba.training import RandomForestClassifier, publish

    table = case.table().take(np.arange(case.n_rows))
    forest = RandomForestClassifier(**SETTINGS, splitter="best", shrinkage=0).fit(table.frame, table.y)
    return publish(forest, folder / "models", case.name)


def export_theirs(case: Case, folder: Path) -> None:
    """scikit-learn's forest in `folder/<name>`, for the baseline and for MLServer."""
    import joblib
    import skl2onnx
    from sklearn.ensemble import RandomForestClassifier

    table, out = case.table(), folder / case.name
    out.mkdir()
    X = table.ordinal()[: case.n_rows]
    forest = RandomForestClassifier(**SETTINGS).fit(X, table.y[: case.n_rows])
    joblib.dump(forest.set_params(n_jobs=None), out / "model.joblib")
    (out / "model.onnx").write_bytes(
        skl2onnx.to_onnx(forest, X[:1], options={"zipmap": False}).SerializeToString()
    )
    files = {
        "features.json": {c.name: sorted(set(c)) if c.dtype == pl.String else None for c in table.frame},
        "nodes.json": sum(tree.tree_.node_count for tree in forest.estimators_),
        "settings.json": {"debug": False, "parallel_workers": 0, "host": "127.0.0.1"},
        "model-settings.json": {
            "name": case.name,
            "implementation": "mlserver_sklearn.SKLearnModel",
            "max_batch_size": 32,
            "max_batch_time": 0.002,
            "parameters": {"uri": "./model.joblib"},
        },
    }
    for name, content in files.items():
        (out / name).write_text(json.dumps(content))
