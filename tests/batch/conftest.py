"""One table with every kind of feature, and a model of it."""

import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rimba.runtime import load
from rimba.training import RandomForestClassifier, publish


@pytest.fixture(scope="session")
def command():
    return str(Path(sys.executable).with_name("rimba"))


@pytest.fixture(scope="session")
def orders():
    n_rows, random = 4_000, np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "id": [f"{i:06}" for i in range(n_rows)],
            "amount": random.normal(100, 30, n_rows).round(2),
            "region": random.choice(["north", "south", "NA"], n_rows),
            "placed": pl.Series(random.integers(0, 365 * 24, n_rows) * 3_600_000_000).cast(pl.Duration("us"))
            + datetime(2024, 1, 1),
        }
    )
    size = frame["amount"] + 30 * (frame["region"] == "north").cast(pl.Int8) + random.normal(0, 10, n_rows)
    return frame.with_columns(
        amount=frame["amount"].scatter(range(0, n_rows, 50), None),
        size=pl.when(size > 125)
        .then(pl.lit("large"))
        .when(size > 95)
        .then(pl.lit("medium"))
        .otherwise(pl.lit("small")),
    )


@pytest.fixture(scope="session")
def orders_model(orders, tmp_path_factory):
    forest = RandomForestClassifier(n_estimators=10, max_features=2, min_samples_leaf=2, random_state=0)
    forest.fit(orders.drop("id", "size"), orders["size"])
    return load(publish(forest, tmp_path_factory.mktemp("models"), "orders"))


@pytest.fixture(scope="session")
def expected_scores(orders, orders_model):
    """What `--keep id` should give, by way of the Python interface."""
    probabilities = zip(orders_model.classes, orders_model.predict_proba(orders).T, strict=True)
    return pl.DataFrame(
        {"id": orders["id"], "prediction": orders_model.predict(orders).tolist()}
        | {f"probability_{label}": column for label, column in probabilities}
        | {"model_version": [1] * orders.height}
    )
