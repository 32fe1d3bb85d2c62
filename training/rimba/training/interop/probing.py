"""Rows made up for checking a conversion. They hold one float a feature, as the value rules give it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.model import Model
from rimba.runtime.schema import UNSEEN, Feature

N_ROWS = 1_000
_MAX_VALUES = 2_000_000
_THRESHOLDS_PER_OPERATOR = 2_000


def thresholds_of(graph: Any) -> Floats:
    """Some of the thresholds of a graph's trees, whatever their columns."""
    found = [np.empty(0)]
    for operator in graph.node:
        for attribute in operator.attribute:
            if attribute.name == "nodes_values":
                found.append(np.array(attribute.floats[:_THRESHOLDS_PER_OPERATOR]))
            elif attribute.name in ("nodes_splits", "nodes_values_as_tensor"):
                dtype = {1: "f4", 11: "f8"}.get(attribute.t.data_type, "u1")
                found.append(np.frombuffer(attribute.t.raw_data, dtype)[:_THRESHOLDS_PER_OPERATOR])
    thresholds: Floats = np.concatenate(found)
    return np.extract((thresholds != 0) & (np.abs(thresholds) < 1e30), thresholds)


def generated_rows(
    features: Sequence[Feature],
    thresholds: Floats,
    n_rows: int = N_ROWS,
    typical: Mapping[str, tuple[float, float]] | None = None,
) -> Floats:
    """Known categories, and numbers about their `typical` centre and spread, else near any threshold.

    Half of the rows have only whole numbers. All fit a float32.
    """
    random = np.random.default_rng(0)
    n_rows = max(20, min(n_rows, _MAX_VALUES // len(features)))
    rows = random.standard_normal((n_rows, len(features)))
    for column, feature in zip(rows.T, features, strict=True):
        if feature.type == "categorical":
            column[:] = (
                random.integers(len(feature.categories), size=n_rows) + 1 if feature.categories else np.nan
            )
        elif feature.type == "datetime":
            column[:] = 1.5e9 + 1e9 * column
        elif typical and feature.name in typical:
            column[:] = typical[feature.name][0] + typical[feature.name][1] * column
        elif len(thresholds):
            column[:] = random.choice(thresholds, n_rows) * (1 + column / 10)
        else:
            column *= 10.0 ** random.integers(-1, 3, n_rows)
    rows[::2] = rows[::2].round()
    return rows.astype(np.float32).astype(np.float64)


def with_gaps(rows: Floats, features: Sequence[Feature]) -> tuple[Floats, Floats]:
    """Some of the rows with missing values, and some with unseen categories: one each, or several."""
    random = np.random.default_rng(1)
    base = rows[random.integers(len(rows), size=min(N_ROWS, _MAX_VALUES // len(features) + 1) // 2)]
    chosen = random.random(base.shape) < random.random((len(base), 1)) * 2 - 1.4
    chosen[
        np.arange(len(base)), random.permutation(len(base) + len(features))[: len(base)] % len(features)
    ] = True
    unseen = chosen & np.array([feature.type == "categorical" for feature in features])
    return np.where(chosen, np.nan, base), np.where(unseen, UNSEEN, base)[unseen.any(axis=1)]


def scorable(model: Model, matrix: Floats) -> Array:
    """A mask of the rows that the model doesn't refuse."""
    mask = np.ones(len(matrix), bool)
    mask[[problem.row or 0 for problem in model.unscorable(matrix)]] = False
    return mask
