import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, tree
from sklearn import preprocessing as prep
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from rimba.runtime import RimbaError, SchemaError, load
from rimba.runtime.encoding import UnseenCategoryWarning
from rimba.training import RandomForestClassifier, publish
from rimba.training.interop.scikit import widened

TEXT, NUMBERS = ["island", "sex"], ["bill_length_mm", "flipper_length_mm", "mass (g)"]
FIVE = {"n_estimators": 5, "random_state": 0}


def assert_same(model, estimator, X, tolerance=1e-12):
    if not hasattr(estimator, "classes_"):
        return np.testing.assert_allclose(
            model.predict(X), estimator.predict(X), atol=tolerance, rtol=tolerance
        )
    expected = estimator.predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=tolerance)
    is_clear = np.diff(np.sort(expected)[:, -2:]).ravel() > 2 * tolerance
    assert model.predict(X)[is_clear].tolist() == estimator.predict(X)[is_clear].tolist()
    assert list(map(type, model.card.classes)) == list(map(type, estimator.classes_.tolist()))
    return None


@given(st.floats(-1e38, 1e38) | st.floats(-1e6, 1e6, width=32))
def test_a_threshold_gives_the_side_that_rounding_to_float32_would(threshold):
    edge = widened(np.array([threshold]))[0]
    assert float(np.float32(edge)) <= threshold < float(np.float32(np.nextafter(edge, np.inf)))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # scikit-learn 1.10, to itself
@pytest.mark.parametrize("library", [pd, pl])  # a missing text is NaN in one and None in the other
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(**FIVE),
        ensemble.ExtraTreesRegressor(**FIVE),
        tree.DecisionTreeRegressor(random_state=0),
    ],
)
def test_categorical_splits_keep_their_missing_and_unseen_values(estimator, library, tmp_path):
    random = np.random.default_rng(0)

    def table(towns, codes):
        town, code = random.choice(towns, 500).tolist(), random.choice(codes, 500)
        return library.DataFrame({"x": random.normal(size=500), "town": town, "code": code})

    towns = [None, *(f"town {k}" for k in range(70))]
    X, new = table(towns + [None] * 20, [30, 4, 7, -1]), table([*towns, "new"], [30, 4, 7, -1, 5])
    y = random.random(500) < np.where(pd.isna(X["town"].to_numpy()), 0.9, 0.3)
    fitted = clone(estimator).set_params(categorical_features=["town", "code"]).fit(X, y)
    model = load(publish(fitted, tmp_path, "m"))
    assert [feature.type for feature in model.card.features] == ["numeric", "categorical", "categorical"]
    assert_same(model, fitted, X)
    with pytest.warns(UnseenCategoryWarning):
        assert_same(model, fitted, new)


def test_categorical_splits_inside_a_pipeline_are_refused(tmp_path):
    X, y = np.arange(40.0).reshape(20, 2) % 7, np.arange(20.0)
    pipeline = make_pipeline(SimpleImputer(), tree.DecisionTreeRegressor(categorical_features=[0])).fit(X, y)
    with pytest.raises(RimbaError, match="only outside a pipeline"):
        publish(pipeline, tmp_path, "m")


@pytest.mark.parametrize(
    "estimator, target",
    [
        (ensemble.RandomForestClassifier(**FIVE, class_weight="balanced"), lambda y: y > 0),
        (
            ensemble.ExtraTreesClassifier(**FIVE, min_samples_leaf=3),
            lambda y: np.digitize(y, [-1, 1]).astype(str),
        ),
        (ensemble.RandomForestRegressor(**FIVE, max_leaf_nodes=30), lambda y: y + 1e6),
        (ensemble.ExtraTreesRegressor(**FIVE), lambda y: y),
        (tree.DecisionTreeClassifier(random_state=0), lambda y: np.digitize(y, [-1, 1]) * 10),
        (tree.DecisionTreeClassifier(), lambda y: np.ones(len(y), int)),
        (tree.ExtraTreeRegressor(random_state=0), lambda y: y),
    ],
)
def test_trees_become_ours_and_keep_their_missing_directions(estimator, target, numbers, tmp_path):
    X, y = numbers
    X = np.where((y[:, None] > 1) & (np.arange(4) == 1), np.nan, X)
    model = load(publish(estimator.fit(X, target(y)), tmp_path, "m"))
    random = np.random.default_rng(1)
    between = (X[random.integers(400, size=2000)] + X[random.integers(400, size=2000)]) / 2
    assert_same(model, estimator, np.where(random.random(between.shape) < 0.1, np.nan, between))
    assert (model.card.kind, model.card.rows) == (
        "forest" if hasattr(estimator, "estimators_") else "tree",
        400,
    )
    explanation = model.explain(X[:1])[0]
    total = explanation["baseline"] + sum(explanation["contributions"].values())
    assert total == pytest.approx(
        model.predict_proba(X[:1]).max() if model.card.classes else model.predict(X[:1])[0]
    )


def test_data_gives_a_forest_its_booleans_and_its_drift_reference(birds, tmp_path):
    X, y = pd.get_dummies(birds[0]), birds[1]
    forest = ensemble.RandomForestClassifier(**FIVE).fit(X, y)
    model = load(publish(forest, tmp_path, "m", data=X.assign(extra="x"), target="species"))
    assert_same(model, forest, X)
    assert model.card.target == "species"
    assert sum(model.card.distributions[-1].counts) == len(X)


def test_a_new_version_keeps_the_live_order_of_features(birds, tmp_path):
    X, y = birds[0][NUMBERS].fillna(0), birds[1]
    publish(RandomForestClassifier(3).fit(X, y), tmp_path, "m")
    order = [NUMBERS[1], NUMBERS[2], NUMBERS[0]]
    for estimator in (
        tree.DecisionTreeClassifier(),
        linear_model.LogisticRegression(solver="newton-cholesky"),
    ):
        model = load(publish(estimator.fit(X[order], y), tmp_path, "m", data=X))
        assert (model.encoder.names, model.card.target) == (NUMBERS, "species")
        assert model.card.distributions[2].maximum == X["mass (g)"].max()
        np.testing.assert_allclose(
            model.predict_proba(X.to_numpy()), estimator.predict_proba(X[order]), atol=1e-6
        )
    with pytest.raises(RimbaError, match="'year' is new"):
        publish(tree.DecisionTreeClassifier().fit(birds[0][["year"]], y), tmp_path, "m")


def test_a_search_and_a_pipeline_of_one_step_give_their_trees(numbers, tmp_path):
    search = GridSearchCV(
        make_pipeline(tree.DecisionTreeRegressor()), {"decisiontreeregressor__max_depth": [2]}, cv=2
    )
    assert load(publish(search.fit(*numbers), tmp_path, "m")).card.kind == "tree"


@pytest.mark.parametrize(
    "estimator, kind",
    [
        (FixedThresholdClassifier(ensemble.RandomForestClassifier(**FIVE), threshold=0.2), "forest"),
        (
            FixedThresholdClassifier(tree.DecisionTreeClassifier(max_depth=2), threshold=0.9, pos_label="no"),
            "tree",
        ),
        (
            make_pipeline(
                prep.StandardScaler(), TunedThresholdClassifierCV(linear_model.LogisticRegression(), cv=2)
            ),
            "foreign",
        ),
        (make_pipeline(prep.StandardScaler(), RandomForestClassifier(5, threshold=0.2)), "foreign"),
    ],
)
def test_a_decision_threshold_is_kept(estimator, kind, numbers, tmp_path):
    X, y = numbers[0], np.where(numbers[1] > 1, "yes", "no")
    model = load(publish(estimator.fit(X, y), tmp_path, "m"))
    assert model.card.kind == kind
    assert model.predict(X).tolist() == estimator.predict(X).tolist()
    assert (model.predict(X) != model.classes[model.predict_proba(X).argmax(axis=1)]).any()


def test_soft_voting_is_converted_at_its_defaults(numbers, tmp_path):
    X, y = numbers[0][:, :2], numbers[1] > 0
    voters = [("a", ensemble.RandomForestClassifier(**FIVE)), ("b", linear_model.LogisticRegression())]
    voting = ensemble.VotingClassifier(voters, voting="soft").fit(X, y)
    assert_same(load(publish(voting, tmp_path, "m")), voting, X, 1e-6)
    assert voting.flatten_transform


def test_numbers_keep_their_digits_beside_a_one_hot_encoder(tmp_path):
    X = pd.DataFrame({"at": 1.7e9 + np.arange(60), "kind": ["a", "b"] * 30})
    columns = make_column_transformer((prep.OneHotEncoder(), ["kind"]), remainder="passthrough")
    pipeline = make_pipeline(columns, RandomForestClassifier(5)).fit(X, np.arange(60) > 20)
    assert load(publish(pipeline, tmp_path, "m")).predict(X).tolist() == pipeline.predict(X).tolist()


def preparation(encoder, imputer=None):
    text = make_pipeline(imputer, encoder) if imputer else encoder
    scaled = make_pipeline(SimpleImputer(add_indicator=True), prep.StandardScaler())
    return make_column_transformer(
        (scaled, NUMBERS), (text, TEXT), (prep.OneHotEncoder(), ["year", "tagged"])
    )


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        (preparation(prep.OneHotEncoder(handle_unknown="ignore")), ensemble.RandomForestClassifier(**FIVE)),
        (
            preparation(prep.OneHotEncoder(), SimpleImputer(strategy="most_frequent")),
            linear_model.LogisticRegression(),
        ),
        (preparation(prep.OrdinalEncoder()), ensemble.HistGradientBoostingClassifier(max_iter=5)),
        (
            preparation(prep.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)),
            RandomForestClassifier(5),
        ),
        (preparation(prep.OneHotEncoder(min_frequency=60)), ensemble.GradientBoostingClassifier(**FIVE)),
    ],
)
def test_a_pipeline_answers_as_it_did(steps, with_data, birds, tmp_path):
    X, y = birds
    pipeline = make_pipeline(*steps).fit(X[::2], y[::2])
    model = load(publish(pipeline, tmp_path, "m", data=X if with_data else None))
    assert_same(model, pipeline, X, 1e-5)
    assert model.card.kind == "foreign"
    assert model.encoder.names == [name for name in X if name != "bill_depth_mm"]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(prep.StandardScaler(), ensemble.RandomForestRegressor(**FIVE)),
        make_pipeline(prep.MinMaxScaler(), linear_model.Ridge()),
        ensemble.GradientBoostingRegressor(**FIVE),
    ],
)
def test_a_regressor_of_an_array_answers_as_it_did_between_its_training_values(estimator, numbers, tmp_path):
    X, y = numbers
    model = load(publish(estimator.fit(X, y), tmp_path, "m"))
    assert_same(model, estimator, (X + X[::-1]) / 2, 1e-5)
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "booster", [xgboost.XGBClassifier(**FIVE, n_jobs=1), lightgbm.LGBMRegressor(**FIVE, n_jobs=1, verbose=-1)]
)
def test_a_booster_is_published_alone_or_in_a_pipeline(booster, birds, tmp_path):
    X, y = birds[0], (birds[1] == "Adelie").astype(int)
    model = load(publish(booster.fit(X[NUMBERS], y), tmp_path, "alone", data=X))
    assert_same(model, booster, X[NUMBERS], 1e-5)
    pipeline = make_pipeline(preparation(prep.OneHotEncoder()), booster).fit(X, y)
    assert_same(load(publish(pipeline, tmp_path, "piped", data=X)), pipeline, X, 1e-5)
    booster.set_params(enable_categorical=True).fit(X[TEXT].astype("category"), y)
    with pytest.raises(RimbaError, match="need an encoder"):
        publish(booster, tmp_path, "categories")


def test_what_the_original_refuses_is_refused_by_row_and_feature(birds, tmp_path):
    X, y = birds[0].dropna(), birds[1][birds[0].notna().all(axis=1)]
    columns = make_column_transformer((prep.OrdinalEncoder(), TEXT), ("passthrough", NUMBERS))
    model = load(
        publish(make_pipeline(columns, ensemble.GradientBoostingClassifier(**FIVE)).fit(X, y), tmp_path, "m")
    )
    rows = X[:3].to_dict("records")
    with pytest.raises(SchemaError, match=r"row 2, feature 'mass \(g\)': it is missing"):
        model.predict([*rows[:2], rows[2] | {"mass (g)": None}])
    with pytest.raises(SchemaError, match="row 0, feature 'island'"), pytest.warns(UnseenCategoryWarning):
        model.predict([rows[0] | {"island": "Atlantis"}])
    with pytest.raises(RimbaError, match="graph from another tool"):
        model.explain(rows)


def test_padded_categories_and_none_keep_their_meaning(tmp_path):
    X = pd.DataFrame({"job": pd.Series([" Private", " State", None] * 20, dtype=object)})
    pipeline = make_pipeline(prep.OneHotEncoder(), linear_model.LinearRegression()).fit(X, [1, 2, 3] * 20)
    model = load(publish(pipeline, tmp_path, "m"))
    assert model.predict([["Private"], [" State"], [None]]) == pytest.approx([1, 2, 3])


class Contrary(ensemble.RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + (np.asarray(X)[:, 0] == 0.125)


def test_a_conversion_that_differs_is_refused_with_the_row(numbers, tmp_path):
    X = numbers[0].copy()
    X[7, 0] = 0.125
    with pytest.raises(RimbaError, match=r"original gives .* row 7 of the data \('x0' = 0.125"):
        publish(Contrary(**FIVE).fit(*numbers), tmp_path, "m", data=X)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda X, y: ensemble.RandomForestClassifier(), "not fitted"),
        (lambda X, y: RandomForestClassifier(), "not fitted"),
        (lambda X, y: {"model": 1}, "not a classifier or regressor"),
        (lambda X, y: prep.StandardScaler().fit(X), "not a classifier or regressor"),
        (lambda X, y: tree.DecisionTreeRegressor().fit(X, X), "several targets"),
        (lambda X, y: linear_model.Ridge().fit(X, X), "several targets"),
        (lambda X, y: LinearSVC().fit(X, y > 0), "no probabilities"),
        (
            lambda X, y: ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[1]).fit(
                X, y
            ),
            "categorical splits",
        ),
        (lambda X, y: KNeighborsClassifier().fit(X, y > 0), "loop"),
        (
            lambda X, y: make_pipeline(prep.FunctionTransformer(np.abs), linear_model.Ridge()).fit(X, y),
            "skl2onnx can't",
        ),
    ],
)
def test_what_cannot_be_served_says_why(make, message, numbers, tmp_path):
    with pytest.raises(RimbaError, match=message):
        publish(make(numbers[0][:, :2], numbers[1]), tmp_path, "m")
