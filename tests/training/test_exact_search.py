"""A single tree against brute force: at every node, no split is better than the one that it made."""

import itertools

import numpy as np
import polars as pl
import pytest

from rimba.runtime.encoding import Encoder
from rimba.runtime.forest import LEAF, SET
from rimba.training import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor


def impurity(y, weights, criterion):
    """Times the weight."""
    if criterion == "squared_error":
        return weights @ (y - np.average(y, weights=weights)) ** 2
    shares = np.bincount(y, weights) / weights.sum()
    shares = shares[shares > 0]
    return weights.sum() * (1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares))


def every_split(x, is_categorical):
    missing = np.isnan(x)
    values = np.unique(x[~missing])
    if is_categorical:
        subsets = (itertools.combinations(values, size) for size in range(len(values) + 1))
        sides = [np.isin(x, subset) for subset in itertools.chain(*subsets)]
    else:
        sides = [x <= value for value in values]
    return sides + [side | missing for side in sides if missing.any()]


def check_nodes(forest, matrix, y, weights, criterion, categorical, min_leaf=1, max_depth=99):
    """Returns the number of splits."""
    waiting, n_splits = [(0, np.arange(len(y)), 0)], 0
    while waiting:
        number, rows, depth = waiting.pop()
        node = forest.nodes[number]

        def cost(left, rows=rows):
            return sum(impurity(y[side], weights[side], criterion) for side in (rows[left], rows[~left]))

        options = [
            cost(left)
            for column in range(matrix.shape[1] * (depth < max_depth))
            for left in every_split(matrix[rows, column], categorical[column])
            if min_leaf <= left.sum() <= len(rows) - min_leaf
        ]
        if node["kind"] == LEAF:
            assert not options or len(set(y[rows])) == 1
            assert node["threshold"] == pytest.approx(weights[rows].sum())
            truth = y[rows, None] == np.arange(forest.n_classes) if forest.n_classes > 2 else y[rows, None]
            assert forest.values[node["child"]] == pytest.approx(np.average(truth, 0, weights[rows]))
            continue
        x = matrix[rows, node["column"]]
        left = np.isin(x, forest.members_of(number)) if node["kind"] == SET else x <= node["threshold"]
        if node["kind"] != SET and np.isfinite(node["threshold"]):
            assert node["threshold"] == x[left].max() / 2 + np.nanmin(x[~left]) / 2
        left |= np.isnan(x) & bool(node["missing_left"])
        heavier = weights[rows[left]].sum() - weights[rows[~left]].sum()
        if not np.isnan(x).any() and abs(heavier) > 1e-9:
            assert node["missing_left"] == (heavier > 0)
        assert min(left.sum(), (~left).sum()) >= min_leaf
        assert cost(left) == pytest.approx(min(options), rel=1e-9, abs=1e-9)
        waiting += [(node["child"], rows[left], depth + 1), (node["child"] + 1, rows[~left], depth + 1)]
        n_splits += 1
    return n_splits


@pytest.mark.parametrize("seed", range(24))
def test_every_split_is_the_best_there_is(seed):
    random = np.random.default_rng(seed)
    criterion = ("gini", "entropy", "squared_error")[seed % 3]
    n_rows, n_classes, min_leaf = int(random.integers(20, 70)), (2, 4)[seed % 2], (1, 1, 1, 3)[seed // 6]
    columns = {f"n{i}": random.normal(size=n_rows).round(random.integers(3)) for i in range(1 + seed % 9)}
    # Ordering categories finds the best subset only for two classes or a regression, and with no leaf limit.
    if min_leaf == 1 and (n_classes == 2 or criterion == "squared_error"):
        columns["c"] = random.choice(list("abcde"), n_rows)
    holes = (np.flatnonzero(random.random(n_rows) < random.choice([0, 0.2])) for _ in columns)
    X = pl.DataFrame({name: pl.Series(values).scatter(next(holes), None) for name, values in columns.items()})
    weights = random.uniform(0.1, 3, n_rows) if seed % 4 < 2 else np.ones(n_rows)
    if criterion == "squared_error":
        y, kind = random.normal(size=n_rows), DecisionTreeRegressor
    else:
        y, kind = random.permutation(n_rows) % n_classes, DecisionTreeClassifier
    learned = kind(criterion=criterion, min_samples_leaf=min_leaf).fit(X, y, weights).learned_
    matrix = Encoder(learned.sample.features).matrix(X)
    assert (
        check_nodes(learned.forest, matrix, y, weights, criterion, [n == "c" for n in columns], min_leaf) > 2
    )


def test_the_search_is_exact_where_codes_stand_for_several_values():
    random = np.random.default_rng(0)
    x = np.where(random.random(2_500) < 0.5, random.normal(size=2_500), 1 + random.random(2_500) * 1e-9)
    x[:4] = -1e200, 1e200, np.nan, np.nan
    y = random.normal(size=2_500)
    forest = DecisionTreeRegressor(max_depth=3).fit(x[:, None], y).learned_.forest
    assert check_nodes(forest, x[:, None], y, np.ones(2_500), "squared_error", [False], max_depth=3) > 3


def test_a_forest_finds_the_best_subset_of_a_few_categories():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"c": random.choice(list("abcdefgh"), 400)})
    y = random.normal(size=400)
    options = {"bootstrap": False, "max_depth": 2}
    learned = RandomForestRegressor(1, **options).fit(X, y).learned_
    matrix = Encoder(learned.sample.features).matrix(X)
    assert check_nodes(learned.forest, matrix, y, np.ones(400), "squared_error", [True], max_depth=2) == 3


def test_categories_are_ordered_by_all_the_classes_at_once():
    # No single class's share separates the two groups of categories.
    level = np.repeat(np.arange(8), 40)
    y = np.array([0, 1, 0, 1, 2, 3, 2, 3])[level]
    y[::4] ^= 1
    X = pl.DataFrame({"c": np.array(list("aecgbfdh"))[level]})
    leaves = DecisionTreeClassifier(max_depth=1).fit(X, y).apply(X)
    assert len(set(leaves[y < 2])) == len(set(leaves[y >= 2])) == 1 and leaves[0] != leaves[-1]
