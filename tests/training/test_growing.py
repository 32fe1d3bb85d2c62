import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from sklearn import tree as sklearn_tree

from rimba.runtime import load
from rimba.runtime.forest import LEAF
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from tests.random_tables import random_table

LECTURES = [8, 6, 8, 3, 3, 8, 4, 8, 4, 6, 4, 3]
SEMINARS = [3, 3, 8, 3, 8, 6, 8, 4, 6, 8, 3, 4]
PASSED = [0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 0, 0]
STUDENTS = np.column_stack([LECTURES, SEMINARS])


def noisy(n_rows, seed=0):
    """Values that float32 holds, so that scikit-learn sees the same."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4)).astype(np.float32)
    return X, X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=n_rows)


def test_the_students_tree():
    tree = DecisionTreeClassifier().fit(STUDENTS, PASSED)
    nodes = tree.learned_.forest.nodes
    right = nodes[nodes[0]["child"] + 1]
    assert (nodes[0]["column"], nodes[0]["threshold"]) == (0, 5)
    assert (right["column"], right["threshold"]) == (1, 3.5)
    assert (tree.get_n_leaves(), tree.get_depth()) == (3, 2)
    assert tree.predict([[1, 2], [1, 7], [7, 1], [7, 6]]).tolist() == [0, 0, 0, 1]
    stump = DecisionTreeClassifier(max_depth=1)
    assert stump.cost_complexity_pruning_path(STUDENTS, PASSED).impurities == pytest.approx([2 / 9, 4 / 9])
    assert stump.fit(STUDENTS, PASSED).predict_proba([[3, 3], [8, 3]])[:, 1].tolist() == pytest.approx(
        [0, 2 / 3]
    )


@pytest.mark.parametrize(("criterion", "expected"), [("gini", 0.48), ("entropy", 0.970951)])
def test_the_impurity_of_six_and_four(criterion, expected):
    X, y = np.arange(10)[:, None], [0] * 6 + [1] * 4
    path = DecisionTreeClassifier(criterion=criterion).cost_complexity_pruning_path(X, y)
    assert path.ccp_alphas == pytest.approx([0, expected], abs=1e-6)  # the grower's own gain
    assert path.impurities == pytest.approx([0, expected], abs=1e-6)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(), RandomForestClassifier(20, bootstrap=False)])
def test_xor_is_learned(estimator, as_text):
    a, b = np.tile([0, 0, 1, 1], 20), np.tile([0, 1, 0, 1], 20)
    X = pl.DataFrame({"a": a, "b": b}).cast(pl.String if as_text else pl.Float64)
    assert estimator.fit(X, a ^ b).predict_proba(X)[:, 1].tolist() == (a ^ b).tolist()


@pytest.mark.parametrize("start", [20_000, 199_900])
def test_a_forest_finds_a_step_of_100_rows_in_200_000(start):
    random = np.random.default_rng(0)
    X = np.column_stack([random.permutation(200_000) ** 1.5, random.random((200_000, 2))])
    y = (X[:, 0] >= start**1.5) & (X[:, 0] < (start + 100) ** 1.5)
    forest = RandomForestClassifier(10).fit(X, y)
    near = np.column_stack([(start + np.array([-300, -8, 8, 50, 92])) ** 1.5, np.full((5, 2), 0.5)])
    assert forest.predict(near).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("base", [1.0, 1.7e9, -1e300, 5e-324, 1.7e308])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(), RandomForestClassifier(3, bootstrap=False)])
def test_neighbouring_floats_are_separated(estimator, base, tmp_path):
    crowd = np.random.default_rng(0).normal(size=3_000) * 1e5
    x = np.concatenate([base + np.arange(60) * np.spacing(base), crowd])[:, None]
    y = np.concatenate([np.arange(60) % 2, np.zeros(3_000, int)])
    assert load(publish(estimator.fit(x, y), tmp_path, "m")).predict(x).tolist() == y.tolist()


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-990, 0), (2.0**980, 0), (2.0**-10, 2.0**30)])
@pytest.mark.parametrize("kind", [DecisionTreeRegressor, lambda: RandomForestRegressor(12)])
def test_the_size_of_the_targets_changes_no_split(kind, scale, offset, tmp_path):
    X, y = noisy(300)
    y = (y * 256).round() / 256  # so that moving it loses no digit
    plain, moved = kind().fit(X, y), kind().fit(X, y * scale + offset)
    assert np.array_equal(plain.apply(X), moved.apply(X))
    model = load(publish(moved, tmp_path, "m"))
    assert (model.predict(X) - offset) / scale == pytest.approx(
        plain.predict(X), abs=1e-3 if offset else 1e-12
    )
    assert model.card.training_scores["r2"] == pytest.approx(plain.score(X, y), abs=1e-3)


def test_small_differences_count_beside_a_huge_target():
    X, y = np.arange(9)[:, None], np.array([1e-200, 2e-200, 1, 2, 1e-9, 0, 1e250, -1e250, 5])
    assert DecisionTreeRegressor().fit(X, y).predict(X).tolist() == y.tolist()


def test_missing_values_take_the_learned_side_or_else_the_larger():
    x, hole = np.arange(10.0)[:, None], [[np.nan]]
    for label in (0, 1):
        tree = DecisionTreeClassifier().fit(np.vstack([x, hole]), [0] * 7 + [1] * 3 + [label])
        assert (tree.predict(hole)[0], tree.get_n_leaves()) == (label, 2)
    assert DecisionTreeClassifier().fit(x, x[:, 0] > 2).predict(hole)[0]
    assert not DecisionTreeClassifier().fit(x, x[:, 0] > 6).predict(hole)[0]
    alone = DecisionTreeClassifier().fit(np.vstack([x, hole]), [0] * 10 + [1])
    assert alone.predict([[-1e300], [1e300], [np.nan]]).tolist() == [0, 0, 1]


@pytest.mark.parametrize("seed", [4, 9, 11])
def test_threads_do_not_change_the_model(seed):
    X, y = random_table(seed, n_rows=1_500)
    kind = RandomForestRegressor if y.dtype == float else RandomForestClassifier
    one, three, other = (
        kind(40, n_jobs=n, random_state=s).fit(X, y).learned_ for n, s in [(1, 5), (3, 5), (3, 6)]
    )
    assert one.forest.nodes.tobytes() == three.forest.nodes.tobytes() != other.forest.nodes.tobytes()
    assert one.card("m") == three.card("m")


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 4},
        {"min_samples_split": 40},
        {"min_samples_leaf": 0.03},
        {"min_weight_fraction_leaf": 0.04},
        {"max_leaf_nodes": 17},
        {"min_impurity_decrease": 0.02},
        {"ccp_alpha": 0.02},
    ],
    ids=str,
)
def test_stopping_and_pruning_match_scikit_learn(options):
    X, y = noisy(500)
    weights = np.random.default_rng(1).uniform(0.5, 2, 500)
    ours = DecisionTreeRegressor(**options).fit(X, y, weights)
    theirs = sklearn_tree.DecisionTreeRegressor(random_state=0, **options).fit(X, y, weights)
    assert 5 < ours.get_n_leaves() == theirs.get_n_leaves() < 100
    assert ours.predict(X) == pytest.approx(theirs.predict(X))
    assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_, abs=0.02)  # tied splits


def test_the_pruning_path_matches_scikit_learn():
    X, y = noisy(200)
    ours = DecisionTreeRegressor().cost_complexity_pruning_path(X, y * 1e3)
    theirs = sklearn_tree.DecisionTreeRegressor().cost_complexity_pruning_path(X, y * 1e3)
    assert ours.ccp_alphas == pytest.approx(theirs.ccp_alphas, rel=1e-4)
    assert ours.impurities == pytest.approx(theirs.impurities, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("by_validation", [False, True])
def test_pruning_cuts_the_noise_and_keeps_the_signal(by_validation):
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": random.random(4_000), "c": random.choice(list("abcdef"), 4_000)})
    truth = (X["x"].to_numpy() > 0.5) & X["c"].is_in(["b", "e"]).to_numpy()
    y = truth ^ (random.random(4_000) < 0.15)
    if by_validation:
        tree = DecisionTreeClassifier().fit(X[:1_000], y[:1_000], X_val=X[1_000:3_000], y_val=y[1_000:3_000])
    else:
        tree = DecisionTreeClassifier(ccp_alpha="cv").fit(X[:1_000], y[:1_000])
        assert tree.ccp_alpha_ > 0
    whole = DecisionTreeClassifier().fit(X[:1_000], y[:1_000])
    assert tree.get_n_leaves() < whole.get_n_leaves() / 8
    assert tree.score(X[3_000:], truth[3_000:]) > 0.98 > 0.9 > whole.score(X[3_000:], truth[3_000:])


def test_shrinkage_divides_each_step_by_its_parents_weight():
    tree = DecisionTreeRegressor(shrinkage=4).fit(np.arange(4)[:, None], [0, 0, 8, 12])
    # The root's mean is 5 and its steps are halved; the right child's steps of 2 keep 2 / (2 + 4).
    assert tree.predict(np.arange(4)[:, None]) == pytest.approx([2.5, 2.5, 7.5 - 2 / 3, 7.5 + 2 / 3])


def test_thousands_of_noise_categories_stay_out_of_the_sets():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": random.random(20_000), "z": random.random(20_000)})
    y = X["x"].to_numpy() + random.normal(size=20_000) * 0.3
    wide = X.with_columns(zip_code=random.integers(4_000, size=20_000).astype(str))
    without, forest = (RandomForestRegressor(30).fit(table, y) for table in (X, wide))
    assert forest.oob_score_ > without.oob_score_ - 0.01
    grown = forest.learned_.forest
    assert len(grown.members) < max(np.count_nonzero(grown.nodes["kind"] != LEAF), 60_000)


def test_ctrl_c_stops_a_fit():
    program = """
import numpy as np
from rimba.training import RandomForestRegressor
X = np.random.default_rng(0).random((400_000, 20), np.float32)
RandomForestRegressor(2).fit(X[:50], X[:50, 0])
print(flush=True)
RandomForestRegressor(5_000, max_features=None, min_samples_leaf=1).fit(X, X[:, 0] + X[::-1, 1])
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as fit:
        try:
            fit.stdout.readline()
            time.sleep(1.5)
            os.kill(fit.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in fit.communicate(timeout=20)[1]  # the whole fit takes many minutes
        finally:
            fit.kill()
