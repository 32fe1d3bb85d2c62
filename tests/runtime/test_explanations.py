import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from rimba.runtime import explaining, load
from rimba.runtime.forest import LEAF
from rimba.runtime.schema import columns_of
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from rimba.training.demo import PENGUINS
from tests.random_tables import random_table
from tests.rule_reader import holds


def fitted(folder, seed, *, single=False, kind=None, n_rows=None):
    frame, y = random_table(seed, kind, n_rows)
    if single:
        estimator = (DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier)()
    else:
        forest = RandomForestRegressor if y.dtype.kind == "f" else RandomForestClassifier
        estimator = forest(n_estimators=7, max_features=0.5, min_samples_leaf=2, shrinkage=seed % 2 * 5)
    return frame, load(publish(estimator.fit(frame, y), folder, "m"))


def walked(model, leaves, k):
    """One row's baseline and contributions, by recursion over each tree."""
    forest, columns = model.forest, columns_of(model.card.features)
    contributions, baseline = dict.fromkeys(model.encoder.names, 0.0), 0.0

    def visit(node, leaf):
        threshold, child, column, kind, _ = forest.nodes[node].item()
        if kind == LEAF:
            value = forest.values[child]
            return threshold, [1 - value[0], value[0]][k] if forest.n_classes == 2 else value[k], node == leaf
        sides = [visit(child, leaf), visit(child + 1, leaf)]
        weight = sum(side[0] for side in sides)
        mean = sum(side[0] / weight * side[1] for side in sides)
        for _, value, is_on_path in sides:
            contributions[columns[column].feature.name] += is_on_path * (value - mean) / forest.n_trees
        return weight, mean, sides[0][2] or sides[1][2]

    for root, leaf in zip(forest.bounds, leaves, strict=False):
        baseline += visit(root, leaf)[1] / forest.n_trees
    return baseline, contributions


@pytest.mark.parametrize("seed", range(24))
def test_contributions_follow_the_paths_and_add_up_to_the_prediction(tmp_path, seed):
    frame, model = fitted(tmp_path, seed, single=seed % 3 == 0)
    explained = model.explain(frame)
    is_classifier = bool(model.card.classes)
    wanted = model.predict_proba(frame).max(axis=1) if is_classifier else model.predict(frame)
    totals = [each["baseline"] + sum(each["contributions"].values()) for each in explained]
    rounding = 1e-12 * np.abs(model.forest.values).max() + 1e-12 * is_classifier
    np.testing.assert_allclose(totals, wanted, rtol=0, atol=rounding)

    matrix = model.encoder.matrix(frame[-1:])
    k = int(model.score(matrix).predictions[0]) if is_classifier else 0
    baseline, contributions = walked(model, model.leaves(matrix)[0], k)
    for found in (explained[-1], model.explain(frame[-1:])[0]):
        assert found["baseline"] == pytest.approx(baseline, abs=rounding)
        assert found["contributions"] == pytest.approx(contributions, abs=rounding)
    assert model.explain(frame[:0]) == []


def test_many_classes_and_rows_are_explained_alike_in_pieces(tmp_path, monkeypatch):
    frame, model = fitted(tmp_path, 3, kind="words", n_rows=1500)
    whole = model.explain(frame)
    monkeypatch.setattr(explaining, "_TABLE_BYTES", 16 * len(model.forest.nodes))
    monkeypatch.setattr(explaining, "_PATHS_AT_ONCE", 100)
    for one, other in zip(whole, load(model.path).explain(frame), strict=True):
        assert one["baseline"] == pytest.approx(other["baseline"])
        assert one["contributions"] == pytest.approx(other["contributions"])


def test_the_class_explained_is_the_one_that_a_threshold_chose(tmp_path):
    frame, y = random_table(1, "binary", 400)
    forest = RandomForestClassifier(n_estimators=10, positive=True, threshold=0.2).fit(frame, y)
    model = load(publish(forest, tmp_path, "m"))
    wanted = model.predict_proba(frame)[np.arange(400), model.predict(frame).astype(int)]
    assert wanted.min() < 0.5
    totals = [each["baseline"] + sum(each["contributions"].values()) for each in model.explain(frame)]
    np.testing.assert_allclose(totals, wanted, atol=1e-12)


@pytest.mark.filterwarnings("ignore::rimba.runtime.encoding.UnseenCategoryWarning")
@pytest.mark.parametrize("seed", range(16))
def test_a_single_trees_rule_is_true_of_its_row_however_odd_the_row(tmp_path, seed):
    frame, model = fitted(tmp_path, seed, single=True, n_rows=120)
    floats, words = pl.col(pl.Float64), pl.col(pl.String)
    odd = [frame.with_columns(floats + 0.3), frame.with_columns(words + "x"), frame.clear(1)]
    rows = pl.concat([frame, *odd, frame.select(pl.all().shuffle())])
    for row, explanation in zip(rows.to_dicts(), model.explain(rows), strict=True):
        assert holds(explanation["rule"], row), (explanation["rule"], row)


def test_score_writes_the_same_explanations_with_either_engine(rimba, penguins_model, penguins, tmp_path):
    wanted = load(penguins_model).explain(penguins.drop_nulls())
    penguins.drop_nulls().write_csv(tmp_path / "in.csv")
    for engine in ("onnxruntime", "native"):
        output = tmp_path / f"{engine}.parquet"
        rimba("score", penguins_model, tmp_path / "in.csv", "-o", output, "--explain", "--engine", engine)
        found = pl.read_parquet(output)
        assert found["baseline"].to_list() == pytest.approx([each["baseline"] for each in wanted])
        assert found["contribution_island"].to_list() == pytest.approx(
            [each["contributions"]["island"] for each in wanted]
        )


def test_score_writes_a_single_trees_rules(rimba, penguins, tmp_path):
    tree = DecisionTreeClassifier(max_depth=1).fit(penguins[["flipper_length_mm"]], penguins["species"])
    done = rimba("score", publish(tree, tmp_path, "m"), PENGUINS, "--explain")
    rules = set(pl.read_csv(done.stdout.encode())["rule"].str.replace(" or missing", ""))
    assert rules == {"flipper_length_mm ≤ 206", "flipper_length_mm > 206"}


def test_explaining_imports_no_compiler(penguins_model):
    code = (
        "import sys; from rimba.runtime import load; load(sys.argv[1]).explain([[None] * 7]);"
        "assert not {'numba', 'sklearn'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, penguins_model], check=True)
