import dataclasses
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest

from rimba.runtime import RimbaError, artefact, load, traversal
from rimba.runtime.card import Decision
from rimba.runtime.folder import add_version, versions_of
from rimba.runtime.forest import LEAF, NODE, NUMBER, SET, Forest
from rimba.runtime.graph import scoring_model
from rimba.training import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor, publish
from tests.random_tables import random_table


def bare(content, matrix):
    return onnxruntime.InferenceSession(content).run(None, {"features": np.array(matrix, float)})


def test_the_file_runs_in_bare_onnxruntime_as_documented(penguins_model):
    path = penguins_model / "1" / "model.onnx"
    assert [each.name for each in path.parent.iterdir()] == ["model.onnx"]
    graph = onnx.load(path)
    assert ("ai.onnx.ml", 5) in [(each.domain, each.version) for each in graph.opset_import]
    assert {node.op_type for node in graph.graph.node if node.domain} == {"TreeEnsemble"}
    model = load(path)
    dream = model.card.features[0].categories.index("Dream") + 1
    index, probabilities = bare(path, [[dream, 39.5, 17.8, 188, 3300, np.nan, 2008]])
    assert model.card.classes[index[0]] == "Adelie"
    assert np.array_equal(probabilities, model.predict_proba([["Dream", 39.5, 17.8, 188, 3300, None, 2008]]))
    with pytest.raises(Exception, match="invalid dimensions"):
        bare(path, np.zeros((1, 8)))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 6])
def test_the_trees_are_read_back_whole(seed, tmp_path):
    X, y = random_table(seed, n_rows=400)
    estimator = (RandomForestRegressor if y.dtype == float else RandomForestClassifier)(
        5, min_samples_leaf=2, max_features=0.5
    )
    weights = np.random.default_rng(seed).uniform(0.5, 2, 400)
    grown, read = estimator.fit(X, y, weights).learned_.forest, load(publish(estimator, tmp_path, "m")).forest
    matrix = estimator.learned_.sample.matrix
    for ours, theirs in zip(grown.node_statistics(), read.node_statistics(), strict=True):
        assert np.array_equal(ours[traversal.leaves(grown, matrix)], theirs[traversal.leaves(read, matrix)])
        assert np.array_equal(ours[grown.bounds[:-1]], theirs[read.bounds[:-1]])


def test_chained_sets_that_look_alike_are_not_merged():
    # x in {1} gives 5, else x in {2} or missing gives 5, else 9. Merged, they would lose the missing rule.
    nodes = np.array(
        [(0, 1, 0, SET, 0), (1, 0, 0, LEAF, 0), (1, 3, 0, SET, 1), (1, 0, 0, LEAF, 0), (1, 1, 0, LEAF, 0)],
        NODE,
    )
    forest = Forest(
        nodes, np.array([0, 5]), np.array([[0.5], [9.0]]), np.array([1, 2], np.int32), np.arange(3), 1, 0
    )
    found = bare(scoring_model(forest, Decision()).SerializeToString(), [[1], [2], [3], [0], [np.nan]])
    assert found[0].tolist() == [0.5, 0.5, 9, 9, 0.5]


def test_the_mean_of_many_large_values_keeps_its_digits(tmp_path):
    forest = RandomForestRegressor(500, max_features=1, min_samples_leaf=1).fit([[1], [2]], [1000000.25] * 2)
    assert load(publish(forest, tmp_path, "m")).predict([[0]]).tolist() == [1000000.25]


@pytest.mark.parametrize(
    ("X", "y"), [([[1.0]], ["a"]), ([[1], [2], [3]], [7, 7, 7]), ([[1], [1], [1]], [True, True, False])]
)
def test_one_row_one_class_and_constant_features_work(X, y, tmp_path):
    model = load(publish(RandomForestClassifier().fit(X, y), tmp_path, "m"))
    assert model.predict([[5]]).tolist() == y[:1] and model.predict_proba([[5]]).sum() == 1


def test_the_depth_is_bounded(tmp_path):
    x = np.arange(2_400)[:, None]
    tree = DecisionTreeClassifier().fit(x, x[:, 0] % 2)
    assert tree.get_depth() == 2_000
    assert np.array_equal(load(publish(tree, tmp_path, "m")).predict(x), tree.predict(x))


@pytest.mark.parametrize("fault", ["threshold", "missing", "unseen"])
def test_a_file_that_differs_only_off_the_training_rows_is_refused(fault, tmp_path, monkeypatch):
    def faulty(forest, decision):
        nodes, members = forest.nodes.copy(), forest.members.copy()
        if fault == "threshold":
            numbers = nodes["kind"] == NUMBER
            nodes["threshold"][numbers] = np.nextafter(nodes["threshold"][numbers], -np.inf)
        nodes["missing_left"] ^= fault == "missing"
        if fault == "unseen":
            members, bounds = np.insert(members, 0, 0), forest.set_bounds + (forest.set_bounds > 0)
            forest = dataclasses.replace(forest, members=members, set_bounds=bounds)
        return scoring_model(dataclasses.replace(forest, nodes=nodes), decision)

    X = pl.DataFrame({"x": np.arange(60.0), "c": list("abc") * 20})
    tree = DecisionTreeClassifier().fit(X, (X["x"] > 20) & (X["c"] != "b"))
    monkeypatch.setattr(artefact, "scoring_model", faulty)
    with pytest.raises(RimbaError, match=r"onnxruntime gives|is no code"):
        publish(tree, tmp_path, "m")
    assert not list(tmp_path.iterdir())


def test_jobs_at_once_get_different_versions(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda i: add_version(tmp_path, b"%d" % i, held=False), range(40)))
    assert sorted(version.number for version in versions) == list(range(1, 41))
    assert [int(version.file.read_bytes()) for version in versions] == list(range(40))


def test_a_job_killed_while_it_writes_leaves_no_version(tmp_path):
    program = f"""
import os, pathlib
from rimba.runtime.folder import add_version
os.fsync = lambda file: os.kill(os.getpid(), {int(signal.SIGKILL)})
add_version(pathlib.Path({os.fspath(tmp_path)!r}), b"half", held=False)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) and not versions_of(tmp_path)
    assert add_version(tmp_path, b"whole", held=False).number == 1


def test_publish_keeps_the_live_order_and_refuses_a_breach(penguins, tmp_path):
    X, y = penguins.drop("species"), penguins["species"]
    publish(RandomForestClassifier(5).fit(X, y), tmp_path, "m")
    forest = RandomForestClassifier(5).fit(X[X.columns[::-1]], y.to_numpy())
    model = load(publish(forest, tmp_path, "m"))
    assert ([feature.name for feature in model.card.features], model.card.target) == (X.columns, "species")
    assert np.array_equal(model.predict_proba(X.rows()), forest.predict_proba(X))
    wider = RandomForestClassifier(5).fit(X.with_columns(new=1), y)
    with pytest.raises(RimbaError, match="'new' is new"):
        publish(wider, tmp_path, "m")
    publish(wider, tmp_path, "m", hold=True)
    assert load(tmp_path / "m").version == 2
    assert publish(wider, tmp_path, "m", change_schema=True) == Path(tmp_path, "m", "4", "model.onnx")
    with pytest.raises(RimbaError, match="can't name a model"):
        publish(wider, tmp_path, "../m")
