"""Add files of today's format to this folder: `python tests/formats/record.py`.

A file that is here already is left alone, since it stands for those that users have published.
Predictions are recorded from the fitted estimator, not from the file.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import onnxmltools
import polars as pl
from onnxmltools.convert.common.data_types import FloatTensorType

from rimba.runtime import graph, load
from rimba.runtime.card import FORMAT_VERSION
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from rimba.training.interop.importing import Import, import_file
from rimba.training.succession import Destination

FOLDER = Path(__file__).with_name(str(FORMAT_VERSION))
SMALL = {"n_estimators": 4, "max_depth": 4, "max_features": 1.0, "bootstrap": True}


def table(n_rows, seed):
    """Each feature acts, and so does its being missing. One town is noisier than the others."""
    random = np.random.default_rng(seed)
    size, town, hours = random.integers([0, 0, 0], [9, 5, 9_000], (n_rows, 3)).T
    gaps = random.random((3, n_rows)) < 0.15
    columns = [
        pl.Series("size", size / 4),
        pl.Series("town", ["Oslo", "Köln", "Lima", "Киев", "7"]).gather(town),
        pl.Series("seen", np.datetime64("2024-01-01", "us") + hours.astype("timedelta64[h]")),
    ]
    frame = pl.DataFrame([each.set(pl.Series(gap), None) for each, gap in zip(columns, gaps, strict=True)])
    effects = np.where(gaps, 1.5, [size / 4, town % 2 * 2, (hours % 24 > 15) * 2])
    return frame, pl.Series("outcome", effects.sum(axis=0) + random.normal(0, 0.2 + (town == 2)))


def ours(models):
    X, y = table(3_000, 0)
    later = table(10, 1)[0].with_columns(pl.col("seen").dt.to_string("iso:strict")).to_dicts()
    rows = [*later, dict.fromkeys(X.columns), later[0] | {"town": "unseen"}, later[1] | {"town": " OSLO"}]
    grades = y.cut([2, 3.5], labels=["low", "middle", "high"]).cast(pl.String)
    for name, estimator, target in [
        ("binary", RandomForestClassifier(**SMALL, threshold=0.3), y > 3),
        ("classes", RandomForestClassifier(**SMALL, positive="high", threshold=0.2), grades),
        ("regression", RandomForestRegressor(**SMALL), y + 1_000),
        ("tree", DecisionTreeClassifier(max_depth=3), y.cast(pl.Int64) // 2),
        ("regression_tree", DecisionTreeRegressor(max_depth=2), y - 3),
        ("one_class", DecisionTreeClassifier(), y > -9),
    ]:
        with mock.patch.object(graph, "_NODES_PER_OPERATOR", 60):  # several operators, as in a large forest
            path = publish(estimator.fit(X, target), models, name)
        yield path, estimator, rows


def imported(models):
    X = np.random.default_rng(0).integers(8, size=(200, 2)).astype(np.float32)
    X[::7, 1] = np.nan
    booster = lightgbm.LGBMClassifier(n_estimators=3, num_leaves=4, learning_rate=0.5, verbose=-1)
    booster.fit(X, np.where(np.nansum(X, axis=1) > 6, "yes", "no"))
    converted = onnxmltools.convert_lightgbm(booster, initial_types=[("input", FloatTensorType([None, 2]))])
    (file := models / "lightgbm.onnx").write_bytes(converted.SerializeToString())
    path = import_file(Import(file=file, destination=Destination(models, "foreign")), print)
    yield path, booster, [[None if np.isnan(value) else value for value in row] for row in X[:10].tolist()]


def record(path, estimator, rows):
    model = load(path)
    if (file := FOLDER / f"{model.name}.onnx").exists():
        return
    given = np.array(rows, float) if model.card.kind == "foreign" else rows
    answers = {"rows": rows, "predict": estimator.predict(given).tolist()}
    if model.card.classes:
        answers["predict_proba"] = estimator.predict_proba(given).tolist()
    if model.card.kind != "foreign":
        answers["explain"] = model.explain(rows)
    if model.card.evaluation and model.card.evaluation.residuals:
        answers["predict_interval"] = model.predict_interval(rows).tolist()
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    file.with_suffix(".json").write_text("{" + ",\n ".join(lines) + "}\n")
    shutil.copyfile(path, file)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for case in (*ours(Path(folder)), *imported(Path(folder))):
            record(*case)
