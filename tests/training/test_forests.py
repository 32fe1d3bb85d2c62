import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rimba.runtime import RimbaError, load
from rimba.runtime.encoding import UnseenCategoryWarning
from rimba.runtime.forest import LEAF, Scores
from rimba.training import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor, publish
from rimba.training.decision import Goal, tune_threshold
from rimba.training.folds import grouped_folds, ordered_folds, random_folds
from rimba.training.metrics import measure

CLASSIC = {"max_features": "sqrt", "min_samples_leaf": 1}


def churn(n_rows, seed=0):
    """About one row in twenty leaves."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    return X, np.where(X[:, 0] + X[:, 1] + 1.5 * random.normal(size=n_rows) > 3.4, "leaves", "stays")


@pytest.mark.parametrize("with_category", [False, True])
def test_out_of_bag_accuracy_on_coin_flips_is_a_half(with_category):
    random = np.random.default_rng(0)
    X = pl.DataFrame({"x": random.random(4_000), "z": random.random(4_000)})
    X = X.with_columns(c=random.integers(1_000, size=4_000).astype(str)) if with_category else X
    y = random.random(4_000) < 0.5
    for options in (CLASSIC, {}):  # three standard errors are 0.024
        assert RandomForestClassifier(40, **options).fit(X, y).oob_score_ == pytest.approx(0.5, abs=0.03)


def test_out_of_bag_predictions_come_from_the_trees_that_left_the_row_out():
    X, y = churn(300)
    forest = RandomForestClassifier(20, **CLASSIC).fit(X, y)
    grown = forest.learned_.forest
    left_out = np.unpackbits(forest.learned_.out_of_bag, axis=1, bitorder="little")[:, :300].T
    votes = grown.values[grown.nodes["child"][forest.apply(X) + grown.bounds[:-1]], 0]
    assert left_out.mean() == pytest.approx(1 / np.e, abs=0.02)
    assert np.array_equal(votes[left_out == 0], np.tile((y == "stays")[:, None], 20)[left_out == 0])
    expected = (votes * left_out).sum(axis=1) / left_out.sum(axis=1)
    assert forest.oob_decision_function_[:, 1] == pytest.approx(expected)
    curve = forest.oob_curve_
    assert (curve["n_trees"][-1], curve["accuracy"][-1]) == (20, forest.oob_score_)
    assert curve["auc"][-1] == pytest.approx(metrics.roc_auc_score(y, expected))


def test_noise_with_many_values_ranks_high_by_impurity_and_nowhere_by_permutation():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"signal": random.integers(2, size=4_000), "noise": random.random(4_000)})
    y = X["signal"].astype(bool) ^ (random.random(4_000) < 0.25)
    forest = RandomForestClassifier(30, **CLASSIC).fit(X[:2_000], y[:2_000])
    assert forest.feature_importances_[1] > 2 * forest.feature_importances_[0]
    for found in (
        forest.oob_permutation_importance(X[:2_000], y[:2_000]),
        forest.permutation_importance(X[2_000:], y[2_000:]),
    ):
        signal, noise = found.importances_mean
        assert signal > 0.3 and abs(noise) < 0.1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_hard_vote_counts_trees(n_classes):
    X = np.random.default_rng(0).random((300, 3))
    y = np.arange(300) % n_classes
    options = {"n_estimators": 7, "max_features": 1, "min_samples_leaf": 9}
    soft, hard = (RandomForestClassifier(voting=v, **options).fit(X, y) for v in ("soft", "hard"))
    grown = soft.learned_.forest
    values = grown.values[grown.nodes["child"][soft.apply(X) + grown.bounds[:-1]]]
    votes = values.argmax(axis=2) if n_classes > 2 else values[:, :, 0] > 0.5
    assert hard.predict_proba(X) == pytest.approx((votes[:, :, None] == np.arange(n_classes)).mean(axis=1))


def test_weights_move_the_probabilities():
    X, y = np.zeros((10, 1)), ["a"] * 8 + ["b"] * 2

    def share_of_b(weights=None, **options):
        return DecisionTreeClassifier(**options).fit(X, y, weights).predict_proba(X)[0, 1]

    assert share_of_b(class_weight="balanced") == pytest.approx(0.5)
    assert share_of_b(class_weight={"b": 12}) == pytest.approx(0.75)
    assert share_of_b([0] * 6 + [1e-200] * 4) == pytest.approx(0.5)
    assert share_of_b([1] * 8 + [2] * 2, class_weight={"a": 0.5}) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "drawn"), [({"max_samples": 0.25}, 100), ({"max_samples": 30, "bootstrap": False}, 30)]
)
def test_max_samples_sets_each_trees_rows(options, drawn):
    nodes = RandomForestClassifier(5, **CLASSIC, **options).fit(*churn(400)).learned_.forest.nodes
    assert nodes["threshold"][nodes["kind"] == LEAF].sum() == 5 * drawn


def test_a_tuned_threshold_meets_its_goal_on_new_rows_in_every_engine(tmp_path):
    (X, y), (new_X, new_y) = churn(6_000), churn(10_000, seed=1)
    plain, by_f1, by_recall = (
        RandomForestClassifier(threshold=t).fit(X, y) for t in (None, "f1", "recall=0.8")
    )
    f1 = [metrics.f1_score(new_y, forest.predict(new_X), pos_label="leaves") for forest in (plain, by_f1)]
    assert f1[1] > f1[0] + 0.1
    model = load(publish(by_recall, tmp_path, "churn"))
    labels = model.predict(new_X)
    assert metrics.recall_score(new_y, labels, pos_label="leaves") == pytest.approx(0.8, abs=0.07)
    assert np.array_equal(labels, by_recall.predict(new_X))
    assert np.array_equal(labels == "leaves", model.predict_proba(new_X)[:, 0] >= by_recall.threshold_)
    assert model.card.scores["recall"] >= 0.8


def test_a_precision_goal_is_not_met_by_a_few_lucky_rows():
    probability = np.linspace(0.9, 0.1, 100)
    in_class = np.arange(100) % 2 == 0
    in_class[:3] = True
    with pytest.raises(RimbaError, match=r"best precision on 10 or more held-out rows is 0\.636"):
        tune_threshold(Goal("precision", 0.99), in_class, probability, None)
    in_class[:12] = True
    threshold = tune_threshold(Goal("precision", 0.99), in_class, probability, None)
    assert np.count_nonzero(probability >= threshold) == 13


def test_a_probability_equal_to_the_threshold_is_positive(tmp_path):
    X, y = np.zeros((4, 1)), ["a", "a", "b", "c"]
    for threshold, label in (0.25, "c"), (0.26, "a"):
        tree = DecisionTreeClassifier(positive="c", threshold=threshold).fit(X, y)
        assert tree.predict(X)[0] == load(publish(tree, tmp_path, "m")).predict(X)[0] == label


def test_the_pilot_grows_large_leaves_on_noise_and_small_ones_on_signal():
    random = np.random.default_rng(0)
    X = random.random((3_000, 6))
    signal = np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1])
    noisy, clean = (RandomForestRegressor().fit(X, y) for y in (X[:, 0] + random.normal(size=3_000), signal))
    assert noisy.tuned_params_["min_samples_leaf"] >= 10 and clean.tuned_params_["min_samples_leaf"] <= 2
    assert clean.tuned_params_["max_features"] > 2
    classic = RandomForestRegressor(max_features=2, min_samples_leaf=1).fit(X, signal)
    assert classic.tuned_params_ == {} and clean.oob_score_ > classic.oob_score_ + 0.1
    assert clean.learned_.card("m").tuned == clean.tuned_params_


@pytest.mark.parametrize("n_classes", [0, 2, 12])
def test_max_size_is_kept_and_used(n_classes, tmp_path):
    random = np.random.default_rng(0)
    X = pl.DataFrame(
        {
            "x": random.random(8_000),
            "z": random.random(8_000),
            "c": random.integers(50, size=8_000).astype(str),
        }
    )
    y = np.sin(30 * X["x"].to_numpy()) * np.sin(20 * X["z"].to_numpy()) + X["c"].cast(int).to_numpy() % 3
    y = y.argsort().argsort() * n_classes // len(y) if n_classes else y
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    size = publish(kind(max_size="400KB").fit(X, y), tmp_path, "m").stat().st_size
    assert 200_000 < size <= 400_000
    with pytest.raises(RimbaError, match=r"give at least \d+KB"):
        kind(max_size="1KB").fit(X, y)


def test_datetimes_give_their_weekday_and_hour(tmp_path):
    random = np.random.default_rng(0)
    times = pd.Series(pd.to_datetime(random.integers(1.6e9, 1.7e9, 2_000), unit="s", utc=True))
    y = (times.dt.day_of_week >= 5) & (times.dt.hour < 12)
    model = load(publish(RandomForestClassifier(20).fit(times.to_frame("at"), y), tmp_path, "m"))
    later = ["2031-03-01T08:00:00Z", "2031-03-01T08:00:00-06:00", "2031-03-03 08:00"]  # a Saturday, a Monday
    assert model.predict({"at": later}).tolist() == [True, False, False]


def test_frames_are_matched_by_name_and_labels_keep_their_type(penguins):
    X, y = penguins.drop("species").to_pandas(), penguins["species"].to_pandas() == "Adelie"
    forest = RandomForestClassifier(10).fit(X, y)
    shuffled = penguins[penguins.columns[::-1]]
    assert forest.predict(X).dtype == bool and np.array_equal(forest.predict(X), forest.predict(shuffled))
    assert forest.feature_names_in_.tolist() == list(X)
    with pytest.raises(RimbaError, match=r"'island': absent; if it is 'Islands', rename that"):
        forest.predict(X.rename(columns={"island": "Islands"}))
    with pytest.warns(UnseenCategoryWarning, match="Atlantis"):
        forest.predict(X.assign(island="Atlantis"))


def test_pipelines_grid_search_clone_and_pickle():
    X, y = churn(400)
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(10, max_features=2))
    grid = {"randomforestclassifier__min_samples_leaf": np.array([10, 400])}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc").fit(X, y)
    assert list(search.best_params_.values()) == [10]
    for twin in pickle.loads(pickle.dumps(search.best_estimator_)), clone(search.best_estimator_).fit(X, y):
        assert np.array_equal(twin.predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"max_depth": 0}, [[1], [2]], [0, 1], r"max_depth \(--max-depth\) must be 1 or more, not 0"),
        ({"max_features": 1.5}, [[1], [2]], [0, 1], "must be a count, a share"),
        ({"threshold": "recall=80"}, [[1], [2]], [0, 1], "recall=0.8"),
        ({"positive": "c"}, [[1], [2]], ["a", "b"], "not a class; the classes are 'a', 'b'"),
        ({"threshold": 0.3}, [[1], [2], [3]], [0, 1, 2], "name it with positive"),
        ({"criterion": "squared_error"}, [[1], [2]], [0, 1], "use 'gini' or 'entropy'"),
        ({}, [[1], [np.inf]], [0, 1], "row 1, feature 'x0': the value is infinite"),
        ({}, [[1], ["high"]], [0, 1], "mixes numbers with 'high'"),
        ({}, [[1], [2]], ["a", None], "row 1.*a label must be"),
        ({}, [[1], [2]], ["a", 1], "mix text, numbers"),
        ({}, [[1], [2]], [0, 1, 0], "2 rows and 3 targets"),
    ],
)
def test_a_mistake_gets_its_cause(options, X, y, message):
    with pytest.raises(RimbaError, match=message):
        RandomForestClassifier(**options).fit(X, y)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_scores_match_scikit_learns(n_classes):
    random = np.random.default_rng(n_classes)
    weights = random.uniform(0.1, 2, 300)
    by = {"sample_weight": weights}
    if not n_classes:
        y, guess = random.normal(size=(2, 300))
        found = measure(y, Scores(y + guess), weights=weights)
        expected = {
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "r2": metrics.r2_score,
        }
        assert {name: found[name] for name in expected} == pytest.approx(
            {n: f(y, y + guess, **by) for n, f in expected.items()}
        )
        return
    y, votes = random.integers(n_classes, size=300), random.integers(1, 5, (300, n_classes))  # many ties
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    labels = probabilities.argmax(axis=1)
    found = measure(y, Scores(labels, probabilities), 0, weights)
    areas = [metrics.roc_auc_score(y == k, probabilities[:, k], **by) for k in range(n_classes)]
    expected = {
        "auc": np.mean(areas),
        "accuracy": metrics.accuracy_score(y, labels, **by),
        "log_loss": metrics.log_loss(y, probabilities, **by),
        "precision": metrics.precision_score(y == 0, labels == 0, **by),
        "recall": metrics.recall_score(y == 0, labels == 0, **by),
        "f1": metrics.f1_score(y == 0, labels == 0, **by),
        "average_precision": metrics.average_precision_score(y == 0, probabilities[:, 0], **by),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_folds_are_stratified_grouped_or_ordered():
    random = np.random.default_rng(0)
    y, keys = (
        (np.arange(600) < 30).astype(int),
        np.unique(random.integers(90, size=600), return_inverse=True)[1],
    )
    assert [y[held].sum() for _, held in random_folds(5, y, stratified=True, seed=0).splits()] == [6] * 5
    grouped = list(grouped_folds(5, keys, y, stratified=True, seed=0).splits())
    assert all(not set(keys[rest]) & set(keys[held]) and 4 <= y[held].sum() <= 8 for rest, held in grouped)
    assert sorted(np.concatenate([held for _, held in grouped])) == list(range(600))
    for times in keys, np.maximum(keys - 80, 0), np.minimum(keys, 5):
        ordered = list(ordered_folds(4, times).splits())
        assert len(ordered) == 4 and all(times[rest].max() < times[held].min() for rest, held in ordered)
