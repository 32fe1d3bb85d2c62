import numpy as np
import onnx
import pytest

from rimba.runtime import load
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from tests.random_tables import random_table


@pytest.mark.filterwarnings("ignore::rimba.runtime.encoding.UnseenCategoryWarning")
@pytest.mark.parametrize("seed", range(80))
def test_the_core_and_onnxruntime_agree_on_random_tables(seed, tmp_path):
    X, y = random_table(seed)
    is_regression = y.dtype == float
    if seed % 3:
        estimator = (RandomForestRegressor if is_regression else RandomForestClassifier)(1 + seed % 12)
    else:
        estimator = (DecisionTreeRegressor if is_regression else DecisionTreeClassifier)()
    n_training = (len(y) + 1) // 2
    path = publish(estimator.fit(X[:n_training], y[:n_training]), tmp_path, "m")
    onnx.checker.check_model(path, full_check=True)
    model = load(path)
    known = [f.name for f in model.card.features]
    predictions = model.predict(X[known[::-1]])

    assert predictions.dtype.kind == y.dtype.kind
    assert np.array_equal(predictions[-1:], model.predict(X[-1:]))
    if is_regression:
        # The engines add the trees in different orders.
        np.testing.assert_allclose(predictions, estimator.predict(X), rtol=0, atol=1e-14 * np.abs(y).max())
    else:
        probabilities = model.predict_proba(X)
        assert np.array_equal(predictions, estimator.predict(X))
        assert np.array_equal(probabilities, estimator.predict_proba(X))
        assert probabilities.min() >= 0 and probabilities.max() <= 1
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-12)
