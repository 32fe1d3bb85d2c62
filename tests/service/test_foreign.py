"""An imported graph gets all that one of ours does: validation, the protocols, metrics and batch scoring."""

import lightgbm
import numpy as np
import onnxmltools
import polars as pl
import pytest
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.linear_model import LinearRegression

from rimba.training import publish

NAMES = ["a", "b", "c"]


@pytest.fixture(scope="module")
def imported(rimba, tmp_path_factory):
    """The folder, rows, and LightGBM's own probabilities for them."""
    folder = tmp_path_factory.mktemp("foreign")
    X = np.random.default_rng(0).standard_normal((600, 3)).round(3)
    y = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")
    booster = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X, y)
    graph = onnxmltools.convert_lightgbm(booster, initial_types=[("input", FloatTensorType([None, 3]))])
    (folder / "boosted.onnx").write_bytes(graph.SerializeToString())
    pl.DataFrame(X, NAMES).with_columns(answer=y).write_csv(folder / "rows.csv")
    rimba("import", "boosted.onnx", "--data", "rows.csv", cwd=folder)
    publish(LinearRegression().fit(pl.DataFrame(X, NAMES), X.sum(axis=1)), folder / "models", "linear")
    return folder, X, booster.booster_.predict(X)


@pytest.fixture(scope="module")
def server(imported, serve_module):
    return serve_module(imported[0] / "models")


def test_every_protocol_gives_the_original_answers_and_is_counted(imported, server):
    _, X, expected = imported
    labels, post = np.where(expected > 0.5, "yes", "no").tolist(), server.client.post
    reply = post("/v1/models/boosted:predict", json={"instances": pl.DataFrame(X, NAMES).to_dicts()}).json()
    assert (reply["predictions"], reply["classes"]) == (labels, ["no", "yes"])
    np.testing.assert_allclose(np.array(reply["probabilities"])[:, 1], expected, atol=1e-6)
    tensor = {"name": "x", "datatype": "FP64", "shape": X.shape, "data": X.ravel().tolist()}
    assert post("/v2/models/boosted/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == labels
    split = {"dataframe_split": {"columns": NAMES, "data": X.tolist()}}
    assert post("/v1/models/boosted/invocations", json=split).json()["predictions"] == labels
    assert server.metric("rimba_rows_total", model="boosted") == 3 * len(X)
    server.until(lambda: server.metric("rimba_feature_bin_rows_total", model="boosted", feature="a"))


def test_a_bad_row_and_what_it_cannot_do_get_clear_refusals(server):
    for name, value in (("boosted", "words"), ("linear", None)):
        reply = server.client.post(
            f"/v1/models/{name}:predict", json={"instances": [[1, 2, 3], [1, value, 3]]}
        )
        detail = reply.json()["details"][0]
        assert (reply.status_code, detail["row"], detail["feature"]) == (422, 1, "b")
    reply = server.client.post("/v1/models/boosted:explain", json={"instances": [[1, 2, 3]]})
    assert reply.is_client_error and "another tool" in reply.json()["error"]


def test_a_file_is_scored_and_a_row_without_an_answer_is_set_aside(imported, rimba):
    folder, _, expected = imported
    rimba("score", "models/boosted", "rows.csv", "--output", "scores.csv", cwd=folder)
    np.testing.assert_allclose(pl.read_csv(folder / "scores.csv")["probability_yes"], expected, atol=1e-6)
    (folder / "gaps.csv").write_text("a,b,c\n1,2,3\n1,,3\n")
    rimba("score", "models/linear", "gaps.csv", "--output", "sums.csv", "--rejects", "bad.csv", cwd=folder)
    assert pl.read_csv(folder / "sums.csv")["prediction"].to_list() == pytest.approx([6])
    assert pl.read_csv(folder / "bad.csv")["rejected_line"].to_list() == [3]
