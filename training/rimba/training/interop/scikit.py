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
from rimba.runtime.schema import UNSEEN
from rimba.training.interop.admission import FLOAT64_TOLERANCE, Conversion
from rimba.training.interop.levels import Router, read_columns
from rimba.training.interop.originals import Original
from rimba.training.interop.probing import N_ROWS
from rimba.training.interop.samples import Sample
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
    slots, levels = read_columns(estimator, names, sample.booleans if sample else frozenset())
    forest = forest_of(estimator, levels)
    is_forest = hasattr(estimator, "estimators_")
    card = original.card(
        [slot.feature for slot in slots],
        kind="forest" if is_forest else "tree",
        rows=getattr(estimator, "_n_samples", 0) if is_forest else int(estimator.tree_.n_node_samples[0]),
        trees=forest.n_trees,
        nodes=len(forest.nodes),
        importances=dict(zip(names, estimator.feature_importances_.tolist(), strict=True)),
    )

    def answer(matrix: Floats) -> Scores:
        pairs = zip(slots, matrix.T, strict=True)
        return original.on_columns({slot.name: slot.decode(column) for slot, column in pairs})

    is_categorical = np.array([bool(slot.values) for slot in slots])
    rows = _rows_among_thresholds(forest, np.array([len(slot.categories) for slot in slots]))
    # scikit-learn refuses what a float32 can't hold.
    rows = np.vstack([rows, probes(forest, rows, is_categorical)]).clip(-FLOAT32_MAX, FLOAT32_MAX)
    has_gap = (np.isnan(rows) | (is_categorical & (rows == UNSEEN))).any(axis=1)
    groups = [rows[~has_gap], rows[has_gap]]
    return Conversion(card, forest, answer, groups, FLOAT64_TOLERANCE, original.on_sample())


def forest_of(estimator: Any, levels: dict[int, Floats]) -> Forest:
    n_columns, n_classes = estimator.n_features_in_, len(getattr(estimator, "classes_", ()))
    if n_columns > MAX_COLUMNS:
        raise RimbaError(f"there are {n_columns:,} features, and {MAX_COLUMNS:,} is the most; use fewer")
    trees = [each.tree_ for each in getattr(estimator, "estimators_", [estimator])]
    router = Router(trees[0], levels)
    forest = join([_read_tree(tree, n_classes, router) for tree in trees])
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


def _read_tree(tree: Any, n_classes: int, router: Router) -> Forest:
    """The children of the j-th split become nodes 2j + 1 and 2j + 2."""
    is_split = tree.children_left >= 0
    splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    left, right, column = tree.children_left[splits], tree.children_right[splits], tree.feature[splits]
    thresholds, missing_left = widened(tree.threshold[splits]), tree.missing_go_to_left[splits] != 0
    is_swapped, is_set, sets = np.zeros(len(splits), bool), np.zeros(len(splits), bool), {}
    routed = np.flatnonzero(np.isin(column, router.columns))
    for j, (members, swapped, missing) in zip(routed, router.routes(tree, splits[routed]), strict=True):
        if len(members):
            sets[j], is_set[j], is_swapped[j], missing_left[j] = members, True, swapped, missing
        else:  # missing or not
            thresholds[j], is_swapped[j], missing_left[j] = np.inf, not swapped, not missing
    first = 2 * np.arange(len(splits)) + 1
    place = np.zeros(len(is_split), np.intp)
    place[left], place[right] = first + is_swapped, first + ~is_swapped

    nodes, at = np.zeros(len(place), NODE), place[splits]
    nodes["kind"][at] = np.where(is_set, SET, NUMBER)
    nodes["child"][at], nodes["column"][at] = first, column
    nodes["threshold"][at], nodes["missing_left"][at] = thresholds, missing_left
    nodes["child"][place[leaves]] = np.arange(len(leaves))
    nodes["threshold"][place[leaves]] = np.maximum(tree.weighted_n_node_samples[leaves], _LEAST_WEIGHT)
    order = np.flatnonzero(is_set)[np.argsort(at[is_set])]
    nodes["threshold"][at[order]] = np.arange(len(order))
    listed = [np.empty(0, np.int32), *(sets[j] for j in order)]
    members, set_bounds = np.concatenate(listed, dtype=np.int32), np.cumsum(list(map(len, listed)))
    values, bounds = tree.value[leaves, 0, -value_width(n_classes) :], np.array([0, len(nodes)])
    return Forest(nodes, bounds, values, members, set_bounds, tree.n_features, n_classes)


def _rows_among_thresholds(forest: Forest, n_categories: Array) -> Floats:
    """Each value lies on or beside a threshold of its column, so the rows spread as training's did."""
    random = np.random.default_rng(0)
    splits = forest.nodes[random.integers(len(forest.nodes), size=200_000)]
    splits = splits[(splits["kind"] != LEAF) & np.isfinite(splits["threshold"])]
    splits = splits[np.argsort(splits["column"], kind="stable")]
    counts = np.bincount(splits["column"], minlength=forest.n_columns)
    shape = (min(N_ROWS, 100 + 100_000 // forest.n_columns), forest.n_columns)
    chosen = np.cumsum(counts) - counts + (random.random(shape) * counts).astype(np.intp)
    rows = np.append(splits["threshold"], 0)[chosen] * (1 + random.choice([-1e-6, 0, 1e-6], shape))
    return np.where(n_categories, random.integers(n_categories + 1, size=shape), rows)
