"""Our models in other hosts: through skl2onnx, and as a portable graph."""

import json
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from onnx.reference import ReferenceEvaluator
from skl2onnx.common.data_types import DoubleTensorType, Int64TensorType, StringTensorType
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from rimba.runtime import load
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from rimba.training.interop.portable import export_portable


def run(model, feeds):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(
    "estimator, target",
    [
        (RandomForestClassifier(5, threshold=0.3), lambda y: np.where(y > 1, "high", "low")),
        (DecisionTreeClassifier(max_depth=6), lambda y: np.digitize(y, [-1, 1]) * 10),
        (RandomForestRegressor(5), lambda y: y + 1e6),
        (DecisionTreeRegressor(), lambda y: y * 0 + 2),
    ],
)
def test_skl2onnx_converts_a_pipeline_that_ends_in_ours(estimator, target, numbers):
    X, y = numbers
    X = np.where((y[:, None] > 1) & (np.arange(4) == 1), np.nan, X)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(X, target(y))
    if not hasattr(estimator, "classes_"):
        (values,) = run(skl2onnx.to_onnx(pipeline, X[:1]), {"X": X})
        np.testing.assert_allclose(values.ravel(), pipeline.predict(X), rtol=1e-13)
        return
    labels, probabilities = run(skl2onnx.to_onnx(pipeline, X[:1], options={"zipmap": False}), {"X": X})
    assert labels.tolist() == pipeline.predict(X).tolist()
    np.testing.assert_array_equal(probabilities, pipeline.predict_proba(X))


def test_skl2onnx_gives_float32_and_its_usual_dictionaries(numbers):
    X, y = numbers[0][:, :3].astype(np.float32), np.where(numbers[1] > 0, "yes", "no")
    pipeline = make_pipeline(MaxAbsScaler(), RandomForestClassifier(5)).fit(X, y)
    labels, dictionaries = run(skl2onnx.to_onnx(pipeline, X[:1]), {"X": X})
    assert labels.tolist() == pipeline.predict(X).tolist()
    assert [each["yes"] for each in dictionaries] == pytest.approx(pipeline.predict_proba(X)[:, 1], abs=1e-6)


def test_skl2onnx_keeps_our_categories():
    random = np.random.default_rng(0)
    town, code, size = (
        random.integers(90, size=900),
        random.integers(9, size=900),
        random.integers(4, size=900),
    )
    X = pd.DataFrame({"town": town.astype(str), "code": code * 2**30 + 1, "size": size / 10})
    y = np.sin(town) + np.sin(code * 2) + size % 2
    X.loc[y > 2, ["town", "size"]] = None
    forest = RandomForestRegressor(5, categorical_features=["code", "size"]).fit(X, y)
    X.loc[:50, "town"], X.loc[30:70, "code"], X.loc[60:90, "size"] = "new", 7, 0.7
    types = {"size": DoubleTensorType, "town": StringTensorType, "code": Int64TensorType}
    model = skl2onnx.to_onnx(forest, initial_types=[(name, kind([None, 1])) for name, kind in types.items()])
    (values,) = run(model, {name: X.fillna({"town": ""})[[name]].to_numpy() for name in types})
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(values.ravel(), forest.predict(X), atol=1e-12)


def test_converters_are_registered_in_either_order_and_training_does_not_import_them():
    first = (
        "import sys, rimba.training.job\n"
        "assert not {'sklearn', 'onnx', 'skl2onnx'} & sys.modules.keys()\n"
        "from rimba.training import RandomForestClassifier\n"
        "assert not {'onnx', 'skl2onnx'} & sys.modules.keys()\n"
        "import skl2onnx\n"
    )
    second = "import skl2onnx\nfrom rimba.training import RandomForestClassifier\n"
    for imports in (first, second):
        subprocess.run(
            [sys.executable, "-c", f"{imports}skl2onnx.get_model_alias(RandomForestClassifier)"], check=True
        )


BARE_HOST = """
import json, sys, numpy as np, onnxruntime
session, columns = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
types = {"tensor(string)": object, "tensor(double)": float}
feeds = {each.name: np.array(columns[each.name], types[each.type])[:, None] for each in session.get_inputs()}
outputs = {each.name: found.tolist() for each, found in zip(session.get_outputs(), session.run(None, feeds))}
assert not any(name.startswith("rimba") for name in sys.modules)
print(json.dumps(outputs))
"""


def test_an_export_runs_in_bare_onnxruntime(rimba, penguins, penguins_model, tmp_path):
    rimba("export", penguins_model, "--output", tmp_path / "out.onnx")
    columns = penguins.to_dict(as_series=False)
    columns["sex"] = [sex or "" for sex in columns["sex"]]
    columns["island"][:2] = "Atlantis", "DREAM"
    command = [sys.executable, "-c", BARE_HOST, tmp_path / "out.onnx"]
    found = json.loads(subprocess.check_output(command, input=json.dumps(columns), text=True))
    model = load(penguins_model)
    with warnings.catch_warnings(action="ignore"):
        assert found["prediction"] == model.predict(columns).tolist()
        assert found["probabilities"] == model.predict_proba(columns).tolist()
    assert np.flatnonzero(found["unseen_category"]).tolist() == [0]


def test_an_export_never_overwrites_a_table_or_a_published_model(rimba, penguins_model, tmp_path):
    (table := tmp_path / "rows.csv").write_text("a\n1\n")
    assert ".onnx" in rimba("export", penguins_model, "--output", table, expect=2).stderr
    assert table.read_text() == "a\n1\n"
    file = penguins_model / "1" / "model.onnx"
    assert "never overwritten" in rimba("export", penguins_model, "--output", file, expect=2).stderr


def test_an_export_works_out_dates_whatever_its_features_are_called(tmp_path):
    random = np.random.default_rng(0)
    seconds = random.integers(-3e9, 5e9, 3000) // 86_400 * 86_400 + random.choice([-1, 0, 3599, 40_000], 3000)
    moments = pd.Series(seconds.astype("datetime64[s]"))
    X = pd.DataFrame({"prediction": moments, "features": random.random(3000), "rimba_Cast0": 1.0})
    y = (moments.dt.month + moments.dt.day_of_week + moments.dt.hour) % 2 == 0
    model = load(publish(DecisionTreeClassifier().fit(X, y), tmp_path, "m"))
    export_portable(model, tmp_path / "out.onnx")
    portable = onnx.load(tmp_path / "out.onnx")
    feeds = {name: X[[name]].to_numpy() for name in X} | {"prediction": seconds[:, None] * 1.0}
    assert run(portable, feeds)[0].tolist() == y.tolist()
    assert [each.name for each in portable.graph.output] == ["prediction_", "probabilities"]
    few = {name: column[:30] for name, column in feeds.items()}
    assert ReferenceEvaluator(portable).run(None, few)[0].tolist() == y[:30].tolist()


def test_a_foreign_model_is_exported_too(birds, tmp_path):
    X, y = birds[0][["island"]], birds[1]
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, y)
    export_portable(load(publish(pipeline, tmp_path, "m")), tmp_path / "out.onnx")
    labels, *_ = run(onnx.load(tmp_path / "out.onnx"), {"island": X.to_numpy(object)})
    assert labels.tolist() == pipeline.predict(X).tolist()
