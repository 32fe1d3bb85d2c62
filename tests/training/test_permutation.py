import numpy as np
import pytest

from rimba.training import RandomForestClassifier, RandomForestRegressor, importance
from tests.random_tables import random_table


@pytest.mark.parametrize(("seed", "kind"), [(0, "words"), (2, "binary"), (3, "regression")])
def test_permutation_importance_is_the_rise_in_error_with_one_column_shuffled(monkeypatch, seed, kind):
    monkeypatch.setattr(importance, "_TRIALS_AT_ONCE", 3)
    monkeypatch.setattr(importance, "_WALKS_AT_ONCE", 200)
    X, y = random_table(seed, "integers" if kind == "regression" else kind, 300)
    estimator = RandomForestRegressor if kind == "regression" else RandomForestClassifier
    forest = estimator(5, max_features=0.5, min_samples_leaf=3).fit(X, y)
    predict, truth = (
        (forest.predict, y) if kind == "regression" else (forest.predict_proba, y[:, None] == forest.classes_)
    )

    def error(predicted):
        return np.square(predicted - truth).sum()

    shuffles = [np.random.default_rng([0, repeat]).permutation(300) for repeat in range(2)]
    errors = np.array([[error(predict(X.with_columns(column[rows]))) for rows in shuffles] for column in X])
    wanted = (errors - error(predict(X))) / error(truth.mean(axis=0))
    assert wanted.max() > 0.05
    np.testing.assert_allclose(
        forest.permutation_importance(X, y, n_repeats=2).importances, wanted, atol=1e-12
    )
