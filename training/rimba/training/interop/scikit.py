"""scikit-learn's trees and forests as a `Forest` of ours."""

from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError
from rimba.runtime.foreign import FLOAT32_MAX
from rimba.runtime.forest import LEAF, MAX_COLUMNS, NODE, NUMBER, SET, Forest, Scores, join, value_width
from rimba.runtime.schema import UNSEEN, Feature
from rimba.training.interop.admission import FLOAT64_TOLERANCE, Conversion
from rimba.training.interop.originals import Original
from rimba.training.interop.probing import N_ROWS
from rimba.training.interop.samples import BOOLEANS, Sample
from rimba.training.leaves import round_for_sums
from rimba.training.parity import probes

TREE_MODELS = (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
_LEAST_WEIGHT = 1e-100


def convert_trees(original: Original, sample: Sample | None) -> Conversion:
    estimator, names = original.scorer, original.names
    is_boolean = np.array([sample is not None and name in sample.booleans for name in names])
    forest = forest_of(estimator, is_boolean)
    features = [
        Feature(name, "categorical", BOOLEANS) if boolean else Feature(name, "numeric")
        for name, boolean in zip(names, is_boolean, strict=True)
    ]
    is_forest = hasattr(estimator, "estimators_")
    card = original.card(
        features,
        kind="forest" if is_forest else "tree",
        rows=getattr(estimator, "_n_samples", 0) if is_forest else int(estimator.tree_.n_node_samples[0]),
        trees=forest.n_trees,
        nodes=len(forest.nodes),
        importances=dict(zip(names, estimator.feature_importances_.tolist(), strict=True)),
    )

    def answer(matrix: Floats) -> Scores:
        return original.on_columns(dict(zip(names, (matrix - is_boolean).T, strict=True)))

    rows = _rows_among_thresholds(forest, is_boolean)
    # scikit-learn refuses what a float32 can't hold, and has no unseen category.
    rows = np.vstack([rows, probes(forest, rows, is_boolean)]).clip(-FLOAT32_MAX, FLOAT32_MAX)
    rows = rows[~(rows[:, is_boolean] == UNSEEN).any(axis=1)]
    has_gap = np.isnan(rows).any(axis=1)
    groups = [rows[~has_gap], rows[has_gap]]
    return Conversion(card, forest, answer, groups, FLOAT64_TOLERANCE, original.on_sample())


def forest_of(estimator: Any, is_boolean: Array | None = None) -> Forest:
    """A boolean column becomes the categories `BOOLEANS`."""
    n_columns, n_classes = estimator.n_features_in_, len(getattr(estimator, "classes_", ()))
    if n_columns > MAX_COLUMNS:
        raise RimbaError(f"there are {n_columns:,} features, and {MAX_COLUMNS:,} is the most; use fewer")
    is_boolean = np.zeros(n_columns, bool) if is_boolean is None else is_boolean
    trees = getattr(estimator, "estimators_", [estimator])
    forest = join([_read_tree(each.tree_, n_classes, is_boolean) for each in trees])
    if n_classes:
        round_for_sums(forest.values.clip(0, 1, out=forest.values), forest.n_trees)
    return forest


def widened(thresholds: Floats) -> Floats:
    """Thresholds T such that `x <= T` just when `float32(x) <= threshold`, which is scikit-learn's test.

    That holds up to the midpoint between the last float32 on the left and the first on the right. The
    midpoint itself is on the side that it rounds to.
    """
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        last = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        middle = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
    return np.where(
        (middle.astype(np.float32) == last) | np.isinf(middle), middle, np.nextafter(middle, -np.inf)
    )


def _read_tree(tree: Any, n_classes: int, is_boolean: Array) -> Forest:
    """The children of the j-th split become nodes 2j + 1 and 2j + 2."""
    is_split = tree.children_left >= 0
    splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    left, right, column = tree.children_left[splits], tree.children_right[splits], tree.feature[splits]
    weights, thresholds = tree.weighted_n_node_samples, widened(tree.threshold[splits])
    is_set = is_boolean[column] & (thresholds >= 0) & (thresholds < 1)
    is_swapped = is_set & (weights[right] < weights[left])  # a set holds the lighter child's categories
    first = 2 * np.arange(len(splits)) + 1
    place = np.zeros(len(is_split), np.intp)
    place[left], place[right] = first + is_swapped, first + ~is_swapped

    nodes, at = np.zeros(len(place), NODE), place[splits]
    nodes["kind"][at] = np.where(is_set, SET, NUMBER)
    nodes["child"][at], nodes["column"][at] = first, column
    nodes["threshold"][at] = thresholds + is_boolean[column]
    nodes["missing_left"][at] = (tree.missing_go_to_left[splits] != 0) ^ is_swapped
    nodes["child"][place[leaves]] = np.arange(len(leaves))
    nodes["threshold"][place[leaves]] = np.maximum(weights[leaves], _LEAST_WEIGHT)
    order = np.argsort(at[is_set])
    nodes["threshold"][at[is_set][order]] = np.arange(len(order))
    members = (1 + is_swapped[is_set][order]).astype(np.int32)
    values = tree.value[leaves, 0, -value_width(n_classes) :]
    bounds, set_bounds = np.array([0, len(nodes)]), np.arange(len(members) + 1)
    return Forest(nodes, bounds, values, members, set_bounds, len(is_boolean), n_classes)


def _rows_among_thresholds(forest: Forest, is_boolean: Array) -> Floats:
    """Each value lies on or beside a threshold of its column, so the rows spread as training's did."""
    random = np.random.default_rng(0)
    splits = forest.nodes[random.integers(len(forest.nodes), size=200_000)]
    splits = splits[(splits["kind"] != LEAF) & np.isfinite(splits["threshold"])]
    splits = splits[np.argsort(splits["column"], kind="stable")]
    counts = np.bincount(splits["column"], minlength=forest.n_columns)
    shape = (min(N_ROWS, 100 + 100_000 // forest.n_columns), forest.n_columns)
    chosen = np.cumsum(counts) - counts + (random.random(shape) * counts).astype(np.intp)
    rows = np.append(splits["threshold"], 0)[chosen] * (1 + random.choice([-1e-6, 0, 1e-6], shape))
    return np.where(is_boolean, random.integers(1, 3, shape), rows)
