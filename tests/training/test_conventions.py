import pytest
from sklearn.utils.estimator_checks import check_estimator

from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

ESTIMATORS = [
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
    RandomForestClassifier(10),
    RandomForestRegressor(10),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_scikit_learns_checks_pass(estimator):
    is_forest = hasattr(estimator, "bootstrap")
    excused = {"check_sample_weight_equivalence_on_dense_data": "a bootstrap draws rows"} if is_forest else {}
    results = check_estimator(estimator, expected_failed_checks=excused, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
