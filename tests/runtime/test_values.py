"""A value means the same through Python, files and HTTP."""

import csv
import io
import itertools
import json
import math
import warnings
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from rimba.batch.job import Job
from rimba.batch.local import score_file
from rimba.runtime import RimbaError, load
from rimba.training import DecisionTreeRegressor, publish
from tests.service.conftest import serve_module  # noqa: F401

# Training has every combination of these values. Each one adds its number to the target, so a prediction
# tells how each value of a row was read. A value that is listed twice is on the larger branch.
EFFECTS = {
    "price": [(39.5, 0), (80.0, 1), (None, 2)],
    "items": [(1, 10), (1, 10), (2, 0)],
    "city": [("São Paulo", 0), ("3", 100), (None, 200)],
    "member": [(False, 0), (True, 1_000)],
    "answer": [("No", 10_000), ("No", 10_000), ("Yes", 0)],
    "unit": [("mW", 0), ("mW", 0), ("MW", 100_000)],
    "placed": [(datetime(2024, 5, 31, 14, 30), 0), (datetime(2024, 5, 31, 16, 30), 1_000_000)],
}
ROW = {
    "price": 39.5,
    "items": 2,
    "city": "São Paulo",
    "member": False,
    "answer": "Yes",
    "unit": "mW",
    "placed": "2024-05-31T14:30:00",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = list(itertools.product(*EFFECTS.values()))
    table = pl.DataFrame([[value for value, _ in row] for row in rows], list(EFFECTS), orient="row")
    target = np.array([sum(effect for _, effect in row) for row in rows], float)
    return load(publish(DecisionTreeRegressor().fit(table, target), tmp_path_factory.mktemp("models"), "m"))


@pytest.fixture(scope="module")
def server(serve_module, model):  # noqa: F811
    return serve_module(model.path.parents[2])


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


def as_tensors(rows):
    tensors = [{"name": name, "shape": [len(rows)], "datatype": "BYTES"} for name in rows[0]]
    return json.dumps({"inputs": [each | {"data": [row[each["name"]] for row in rows]} for each in tensors]})


def through_python(model, table):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return model.predict(table).tolist(), " ".join(str(each.message) for each in caught)


def through_file(model, path, text):
    path.write_text(text, encoding="utf-8")
    output = path.with_name("scores.parquet")
    summary = score_file(model, Job(source=str(path), output=str(output)), n_threads=1)
    return pl.read_parquet(output)["prediction"].to_list(), str(summary.tally.unseen_names or "")


def through_http(server, path, body, media_type="application/json"):
    reply = server.client.post(path, content=body, headers={"content-type": media_type})
    found = reply.json()
    if reply.is_client_error:
        raise RimbaError(found["error"])
    if "outputs" in found:
        return found["outputs"][0]["data"], found.get("parameters", {}).get("warnings", "")
    return found["predictions"], " ".join(found.get("warnings", ()))


@pytest.fixture
def ways(model, server, tmp_path):
    """Each takes rows, and gives their predictions and its warnings, or raises the error that a user sees."""
    predict, invocations = "/v1/models/m:predict", "/invocations"
    return {
        "rows": lambda rows: through_python(model, rows),
        "pandas": lambda rows: through_python(model, pd.DataFrame(rows)),
        "polars": lambda rows: through_python(model, pl.DataFrame(rows)),
        "csv file": lambda rows: through_file(model, tmp_path / "rows.csv", as_csv(rows)),
        "jsonl file": lambda rows: through_file(
            model, tmp_path / "rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
        ),
        "json": lambda rows: through_http(server, predict, json.dumps({"instances": rows})),
        "csv body": lambda rows: through_http(server, predict, as_csv(rows), "text/csv"),
        "tensors": lambda rows: through_http(server, "/v2/models/m/infer", as_tensors(rows)),
        "mlflow": lambda rows: through_http(server, invocations, json.dumps({"dataframe_records": rows})),
    }


def outcomes(ways, row):
    """By way. One row and several take different paths."""
    found = {}
    for (name, way), n_rows in itertools.product(ways.items(), (1, 6)):
        try:
            predictions, warned = way([row] * n_rows)
            found[name, n_rows] = set(predictions), warned
        except RimbaError as error:
            found[name, n_rows] = None, str(error)
    return found


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (ROW, 0),
        (dict(reversed(ROW.items())) | {"note": "extra"}, 0),
        *[(ROW | {"price": missing, "city": missing}, 202) for missing in (None, math.nan, "")],
        *[(ROW | {"items": missing}, 10) for missing in (None, math.nan, "")],
        (ROW | {"price": "80", "items": "1.0"}, 11),
        (ROW | {"placed": "2024-05-31T16:30:00Z"}, 1_000_000),
        (ROW | {"placed": "2024-05-31T16:30:00+02:00"}, 0),
        (ROW | {"placed": "2024-05-31T14:30:00-02:00"}, 1_000_000),
        *[
            (ROW | {"city": city}, 0)
            for city in (" São Paulo ", "Sa\u0303o Paulo", "SÃO PAULO", "São\xa0Paulo")
        ],
        *[(ROW | {"city": three}, 100) for three in (3, 3.0, "3", "３")],
        *[(ROW | {"member": true}, 1_000) for true in (True, "True", "true")],
        (ROW | {"unit": "MW"}, 100_000),
    ],
)
def test_every_way_reads_a_row_alike(ways, row, expected):
    found = outcomes(ways, row)
    assert found == dict.fromkeys(found, ({expected}, ""))


@pytest.mark.parametrize(
    ("feature", "value", "expected"),
    [("answer", "Perhaps", 10_000), ("answer", True, 10_000), ("unit", "Mw", 0)],
)
def test_an_unseen_category_follows_the_larger_branch_and_is_named(ways, feature, value, expected):
    for way, (predictions, warned) in outcomes(ways, ROW | {feature: value}).items():
        assert predictions == {expected}, way
        assert f"'{feature}'" in warned and f"'{value}'".casefold() in warned.casefold(), (way, warned)


@pytest.mark.parametrize("value", ["dear", math.inf, "-inf", [39.5], {"euros": 39.5}])
def test_a_bad_value_is_named_by_row_and_feature(ways, value):
    for way, (predictions, message) in outcomes(ways, ROW | {"price": value}).items():
        place = {"csv file": "line 2", "csv body": "line 2", "jsonl file": "line 1"}.get(way[0], "row 0")
        assert predictions is None and place in message and "'price'" in message, (way, message)


def test_an_absent_feature_is_named_with_its_near_match(ways):
    row = {"prise" if name == "price" else name: value for name, value in ROW.items()}
    for way, (predictions, message) in outcomes(ways, row).items():
        assert predictions is None and "'price'" in message and "'prise'" in message, (way, message)
