"""`rimba import`, with files from the real converters."""

import io
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
import xgboost
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType as ToolsFloat
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from rimba.runtime import RimbaError, SchemaError, load
from rimba.runtime.artefact import seal
from rimba.runtime.messages import parse_model
from rimba.runtime.model import Model
from rimba.training.interop.importing import Import, import_file
from rimba.training.interop.portable import export_portable
from rimba.training.succession import Destination

FOUR = {"initial_types": [("input", ToolsFloat([None, 4]))]}
SMALL = {"n_estimators": 5, "n_jobs": 1, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture
def bring(tmp_path):
    def bring(model, data=None, target=None):
        (tmp_path / "in.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        if data is not None:
            data.to_csv(data := tmp_path / "data.csv", index=False)
        destination = Destination(tmp_path / "models", "m", target)
        return load(
            import_file(
                Import(file=tmp_path / "in.onnx", destination=destination, data=data and str(data)), print
            )
        )

    return bring


def through_skl2onnx(dtype=np.float32, **options):
    return lambda estimator: skl2onnx.to_onnx(estimator, np.zeros((1, 4), dtype), options=options or None)


def through_tools(**options):
    return lambda estimator: getattr(onnxmltools, f"convert_{estimator.__module__.partition('.')[0]}")(
        estimator, **FOUR, **options
    )


@pytest.mark.parametrize(
    "estimator, n_classes, convert",
    [
        (RandomForestClassifier(**SMALL), 2, through_skl2onnx()),
        (RandomForestClassifier(**SMALL), 3, through_skl2onnx(zipmap=False)),
        (RandomForestClassifier(**SMALL), 3, through_skl2onnx(zipmap="columns")),
        (RandomForestRegressor(**SMALL), 0, through_skl2onnx(np.float64)),
        (xgboost.XGBClassifier(**SMALL), 2, through_tools()),
        (xgboost.XGBClassifier(**SMALL), 3, through_tools()),
        (xgboost.XGBRegressor(**SMALL), 0, through_tools()),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1), 2, through_tools()),
        (lightgbm.LGBMClassifier(**SMALL, verbose=-1), 3, through_tools(zipmap=False)),
        (lightgbm.LGBMRegressor(**SMALL, verbose=-1), 0, through_tools()),
    ],
)
def test_a_converted_model_answers_as_its_original(estimator, n_classes, convert, numbers, bring):
    X, y = numbers[0].astype(np.float32), numbers[1]
    X[:, 3] = np.where(y > 1, np.nan, X[:, 0]) if "sklearn.ensemble" not in estimator.__module__ else 0
    estimator.fit(X, np.digitize(y, [0, 1][: n_classes - 1]) if n_classes else y)
    model = bring(convert(estimator))
    assert (model.card.kind, model.encoder.names) == ("foreign", ["x0", "x1", "x2", "x3"])
    np.testing.assert_allclose(model.predict(X), estimator.predict(X), atol=1e-5)
    if n_classes:
        np.testing.assert_allclose(model.predict_proba(X), estimator.predict_proba(X), atol=1e-5)
        assert model.predict_proba(X).min() >= 0


def test_lightgbm_keeps_its_splits_on_sets(bring):
    X = np.random.default_rng(0).integers(40, size=(3000, 4)).astype(np.float32)
    estimator = lightgbm.LGBMRegressor(**SMALL, verbose=-1, min_data_per_group=5)
    estimator.fit(X, np.sin(X * 7).sum(axis=1), categorical_feature=[0, 1, 2, 3])
    np.testing.assert_allclose(bring(through_tools()(estimator)).predict(X), estimator.predict(X), atol=1e-5)


@pytest.fixture(scope="module")
def by_column(birds):
    X = birds[0][["island", "sex", "mass (g)", "flipper_length_mm", "year"]].dropna(subset="mass (g)")
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["island", "sex"]),
        (OneHotEncoder(), ["year"]),
        remainder="passthrough",
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(**SMALL)).fit(X, birds[1][X.index])
    types = [StringTensorType, StringTensorType, FloatTensorType, Int64TensorType, Int64TensorType]
    # skl2onnx refuses a bracket. To 1.20 it respelled the name like this.
    plain = X.rename(columns={"mass (g)": "mass__g_"})
    inputs = [(name, kind([None, 1])) for name, kind in zip(plain, types, strict=True)]
    graph = skl2onnx.to_onnx(clone(pipeline).fit(plain, birds[1][X.index]), initial_types=inputs)
    return pipeline, graph, X.assign(species=birds[1])


def test_one_input_a_column_gives_the_schema(by_column, bring):
    _, graph, _ = by_column
    features = {feature.name: feature.categories for feature in bring(graph).card.features}
    assert features == {
        "island": ("Biscoe", "Dream", "Torgersen"),
        "sex": ("female", "male"),
        "mass__g_": (),
        "flipper_length_mm": (),
        "year": ("2007", "2008", "2009"),
    }


def test_data_restores_names_and_a_bad_value_is_named(by_column, bring):
    pipeline, graph, data = by_column
    model = bring(graph, data)
    assert (model.card.target, sum(model.card.distributions[0].counts)) == ("species", len(data))
    np.testing.assert_allclose(model.predict_proba(data), pipeline.predict_proba(data), atol=1e-6)
    row = data.iloc[0].to_dict()
    with pytest.raises(SchemaError, match=r"row 1, feature 'flipper_length_mm': .* whole number"):
        model.predict([row, row | {"flipper_length_mm": 181.5, "mass (g)": 3000.5, "sex": None}])
    with pytest.raises(SchemaError, match="row 2, feature 'year'"), pytest.warns(match="never seen"):
        model.predict([row, row, row | {"year": 1999}])


@pytest.fixture(scope="module")
def regressor(numbers):
    return through_skl2onnx()(RandomForestRegressor(**SMALL, max_depth=3).fit(*numbers)).SerializeToString()


def test_data_names_columns_by_position_only_when_they_are_as_many(regressor, numbers, bring):
    data = pd.DataFrame(numbers[0], columns=list("abcd")).assign(price=numbers[1])
    with pytest.raises(RimbaError, match=r"takes 4 columns by position, and the data has 5 .*--target"):
        bring(regressor, data)
    model = bring(regressor, data, "Price")
    assert (model.encoder.names, model.card.target) == (list("abcd"), "price")


def test_our_own_file_and_its_export_come_back_in(penguins, penguins_model, bring, tmp_path):
    original = load(penguins_model)
    export_portable(original, tmp_path / "out.onnx")
    for file, kind in ((original.path, "forest"), (tmp_path / "out.onnx", "foreign")):
        model = bring(file.read_bytes())
        assert (model.card.kind, model.card.classes) == (kind, original.card.classes)
        np.testing.assert_array_equal(model.predict_proba(penguins), original.predict_proba(penguins))


def attribute(graph, name):
    return next(each for operator in graph.node for each in operator.attribute if each.name == name)


def in_another_file(graph):
    tensor = graph.initializer.add(name="weights", data_type=1, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="weights.bin")


def with_a_custom_operator(graph):
    graph.node.add(op_type="Tokenizer", domain="com.microsoft")


def with_a_loop(graph):
    graph.node.add(op_type="Loop").attribute.add(name="body").g.name = "body"


def with_a_cycle(graph):
    attribute(graph, "nodes_falsenodeids").ints[1] = 0


def with_a_wild_target(graph):
    attribute(graph, "target_ids").ints[0] = 10**6


def too_deep(graph, n=60_001):
    ids = np.arange(n)
    is_split = (ids % 2 == 0) & (ids < n - 1)
    lists = {"treeids": ids * 0, "featureids": ids * 0, "nodeids": ids, "values": ids * 1.0}
    lists |= {"truenodeids": (ids + 1) * is_split, "falsenodeids": (ids + 2) * is_split}
    lists |= {"modes": np.where(is_split, "BRANCH_LEQ", "LEAF")}
    given = {f"nodes_{name}": values.tolist() for name, values in lists.items()}
    given |= {"target_treeids": [0], "target_nodeids": [1], "target_ids": [0], "target_weights": [1.0]}
    operator = next(each for each in graph.node if each.op_type.startswith("Tree"))
    del operator.attribute[:]
    operator.MergeFromString(
        helper.make_node(operator.op_type, [], [], n_targets=1, **given).SerializeToString()
    )


@pytest.mark.parametrize(
    "spoil, message",
    [
        (in_another_file, "another file"),
        (with_a_custom_operator, "custom operator 'Tokenizer'"),
        (with_a_loop, "a loop"),
        (with_a_cycle, "a cycle"),
        (with_a_wild_target, "out of range"),
        (too_deep, "levels deep"),
    ],
)
def test_an_unsafe_graph_is_refused_at_import_and_at_load(spoil, message, regressor, bring):
    graph = parse_model(regressor)
    spoil(graph.graph)
    with pytest.raises(RimbaError, match=message):
        bring(graph)
    good = bring(regressor)
    wrapped = parse_model(good.path.read_bytes())
    del wrapped.metadata_props[:]
    spoil(wrapped.graph)
    with pytest.raises(RimbaError, match=message):
        Model(seal(wrapped, good.card, {}))


def test_a_graph_that_asks_for_endless_memory_is_refused(bring):
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 15]>
        greedy (float[N, 1] x) => (float[N, 1] y) <int64[2] size = {1, 2000000000}, int64[1] last = {1}>
        { wide = Expand(x, size)  y = ReduceSum(wide, last) }
    """)
    with pytest.raises(RimbaError, match=r"can't score .*memory"):
        bring(graph)


def test_a_changed_threshold_fails_the_checksum(regressor, bring):
    wrapped = parse_model(bring(regressor).path.read_bytes())
    attribute(wrapped.graph, "nodes_values").floats[0] += 1
    with pytest.raises(RimbaError, match="checksum"):
        Model(wrapped.SerializeToString())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda X, y: b"island,sex\nDream,male\n", "not a whole ONNX file"),
        (lambda X, y: b"", "not a whole ONNX file"),
        (lambda X, y: through_skl2onnx()(RandomForestRegressor(2).fit(X, X)), "one target"),
        (lambda X, y: through_skl2onnx()(LinearSVC().fit(X * [1, 1, 0, 0], y > 0)), "not probabilities"),
    ],
)
def test_a_file_that_cannot_be_served_says_why(make, message, numbers, bring):
    with pytest.raises(RimbaError, match=message):
        bring(make(*numbers))


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("compress", [0, 3])
def test_a_pickle_is_not_opened_without_trust_whatever_its_name(compress, bring, tmp_path):
    joblib.dump(Touching(tmp_path / "ran"), saved := io.BytesIO(), compress=compress)
    with pytest.raises(RimbaError, match=r"runs any code.*--trust-pickle"):
        bring(saved.getvalue())
    assert not (tmp_path / "ran").exists()


def test_the_command_imports_a_pickle_only_with_trust(rimba, by_column, tmp_path):
    pipeline, _, data = by_column
    joblib.dump(pipeline, tmp_path / "birds.joblib")
    data.to_csv(tmp_path / "data.csv", index=False)
    assert "--trust-pickle" in rimba("import", "birds.joblib", cwd=tmp_path, expect=2).stderr
    done = rimba("import", "birds.joblib", "--trust-pickle", "--data", "data.csv", cwd=tmp_path)
    assert "Published models/birds/1/model.onnx" in done.stdout
    assert load(tmp_path / "models/birds").predict(data).tolist() == pipeline.predict(data).tolist()
