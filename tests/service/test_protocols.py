"""The Open Inference Protocol, MLflow's shapes and table bodies all give `:predict`'s answers."""

import gzip
import io
import json
import struct
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from rimba.runtime import load

ARROW = {"content-type": "application/vnd.apache.arrow.stream"}
X = np.random.default_rng(2).normal(size=(9, 3))


def tensors_of(rows):
    datatypes = {"price": "FP64", "city": "BYTES", "placed": "BYTES", "items": "INT64"}
    return [
        {"name": name, "shape": [len(rows)], "datatype": datatype, "data": [row[name] for row in rows]}
        for name, datatype in datatypes.items()
    ]


def matrix(**changes):
    return {
        "name": "input-0",
        "shape": list(X.shape),
        "datatype": "FP64",
        "data": X.ravel().tolist(),
    } | changes


def post_binary(server, name, document, binary, length=None):
    header = json.dumps(document).encode()
    headers = {"inference-header-content-length": str(len(header) if length is None else length)}
    return server.client.post(f"/v2/models/{name}/infer", content=header + binary, headers=headers)


@pytest.fixture(scope="module")
def sizes(shop_models, shop):
    return load(shop_models / "size").predict(shop[0]).tolist()


def test_health_and_metadata(shop_server):
    def get(path):
        return shop_server.client.get(path).raise_for_status().json()

    assert (get("/v2/health/live"), get("/v2/health/ready")) == ({"live": True}, {"ready": True})
    assert get("/v2")["extensions"] == ["binary_tensor_data"]
    assert get("/v2/models/size/versions/1/ready") == {"name": "size", "ready": True}
    metadata = get("/v2/models/big")
    assert metadata["versions"] == ["1"]
    assert [each["datatype"] for each in metadata["inputs"]] == ["FP64", "BYTES", "BYTES", "FP64"]
    outputs = [(each["name"], each["datatype"], each["shape"]) for each in metadata["outputs"]]
    assert outputs == [("prediction", "BOOL", [-1]), ("probabilities", "FP64", [-1, 2])]


@pytest.mark.parametrize("n_rows", [1, 50, 30_000])
def test_infer_takes_one_tensor_a_feature_in_any_order(shop_server, shop_rows, sizes, n_rows):
    extra = {"name": "note", "shape": [1], "datatype": "BYTES", "data": ["ignored"]}
    body = {"id": "call-7", "inputs": [extra, *tensors_of((shop_rows * 50)[:n_rows])[::-1]]}
    reply = shop_server.client.post("/v2/models/size/infer", json=body).json()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("call-7", "size", "1")
    prediction, probabilities = reply["outputs"]
    assert (prediction["shape"], prediction["data"]) == ([n_rows], (sizes * 50)[:n_rows])
    assert (probabilities["shape"], len(probabilities["data"])) == ([n_rows, 3], 3 * n_rows)


@pytest.mark.parametrize("data", [X.ravel().tolist(), X.tolist(), X.astype(str).tolist()])
def test_infer_takes_one_matrix_and_gives_the_outputs_asked_for(shop_server, data):
    body = {"inputs": [matrix(data=data)], "outputs": [{"name": "probabilities"}], "id": None}
    (output,) = shop_server.client.post("/v2/models/plain/infer", json=body).json()["outputs"]
    assert output["data"] == load(shop_server.models / "plain").predict_proba(X).ravel().tolist()


def test_binary_and_json_tensors_mix_in_both_directions(shop_server, shop, shop_rows, sizes):
    price, city, placed, items = tensors_of(shop_rows[:40])
    parts = [
        shop[0]["price"][:40].to_numpy().tobytes(),
        b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in city["data"]),
    ]
    for tensor, part in zip((price, city), parts, strict=True):
        tensor |= {"data": None, "parameters": {"binary_data_size": len(part)}}
    outputs = [{"name": "prediction", "parameters": {"binary_data": False}}, {"name": "probabilities"}]
    document = {
        "inputs": [price, placed, city, items],
        "outputs": outputs,
        "parameters": {"binary_data_output": True},
    }
    reply = post_binary(shop_server, "size", document, b"".join(parts))
    length = int(reply.headers["inference-header-content-length"])
    assert json.loads(reply.content[:length])["outputs"][0]["data"] == sizes[:40]
    assert reply.content[length:] == load(shop_server.models / "size").predict_proba(shop[0][:40]).tobytes()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"inputs": [matrix(shape=[3, 9])]}, "[N, 3]"),
        ({"inputs": [matrix(shape=[8, 3])]}, "needs 24 values"),
        ({"inputs": [matrix(shape=[2, 3], data=[[1, 2], [3, 4, 5, 6]])]}, "a row of another length"),
        ({"inputs": [matrix(shape=[-1, 3])]}, "shape"),
        ({"inputs": [matrix(datatype="FP128")]}, "FP128"),
        ({"inputs": [matrix(data=["a", *range(26)])]}, "row 0, feature 'x0'"),
        ({"inputs": [matrix(data=[0, True, *range(25)])]}, "row 0, feature 'x1'"),
        ({"inputs": [matrix()], "outputs": [{"name": "logits"}]}, "prediction or probabilities"),
        ({"inputs": [matrix(name=name, shape=[27]) for name in ("x0", "x1")]}, "'x2': absent"),
        ({"inputs": [matrix(name=f"x{i % 3}", shape=[27]) for i in range(4)]}, "more than once"),
        ({"inputs": [matrix(name=f"x{i}", shape=[i], data=[1] * i) for i in range(3)]}, "differ in length"),
        ({"inputs": []}, "absent"),
    ],
)
def test_a_bad_infer_request_is_a_400_that_says_why(shop_server, body, words):
    reply = shop_server.client.post("/v2/models/plain/infer", json=body)
    assert reply.status_code == 400
    assert words in reply.json()["error"]


@pytest.mark.parametrize(
    ("size", "n_sent", "length"), [(216, 200, None), (200, 200, None), (216, 216, 10**6)]
)
def test_binary_sizes_must_agree(shop_server, size, n_sent, length):
    document = {"inputs": [matrix(data=None, parameters={"binary_data_size": size})]}
    reply = post_binary(shop_server, "plain", document, X.tobytes()[:n_sent], length)
    assert reply.status_code == 400 and "bytes" in reply.json()["error"]


def test_infer_names_an_unseen_category(shop_server, shop_rows):
    body = {"inputs": tensors_of([shop_rows[0] | {"city": "Lima"}])}
    assert (
        "'Lima'"
        in shop_server.client.post("/v2/models/size/infer", json=body).json()["parameters"]["warnings"]
    )


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("GZIP", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
    ],
)
def test_a_body_may_be_compressed(shop_server, shop_rows, sizes, encoding, compress):
    body = compress(json.dumps({"instances": shop_rows * 20}).encode())

    def post(content):
        headers = {"content-encoding": encoding}
        return shop_server.client.post("/v1/models/size:predict", content=content, headers=headers)

    assert post(body).json()["predictions"] == sizes * 20
    assert post(body[:-5]).status_code == post(b"{}").status_code == 400


def test_an_unknown_encoding_is_named(shop_server):
    reply = shop_server.client.post(
        "/v1/models/size:predict", content=b"{}", headers={"content-encoding": "br"}
    )
    assert reply.status_code == 415 and "'br'" in reply.json()["error"]


def test_mlflow_shapes(shop_server, shop_rows, sizes):
    frame = pd.DataFrame(shop_rows[:30]).iloc[:, ::-1]
    bodies = [
        {"dataframe_split": frame.to_dict("split"), "params": {}},
        {"dataframe_split": {"data": [list(row.values()) for row in shop_rows[:30]]}},
        {"dataframe_records": frame.to_dict("records")},
        {"instances": shop_rows[:30]},
        {"inputs": frame.to_dict("list")},
        {"inputs": [list(row.values()) for row in shop_rows[:30]]},
    ]
    post = shop_server.client.post
    for body in bodies:
        assert post("/v1/models/size/invocations", content=json.dumps(body)).json() == {
            "predictions": sizes[:30]
        }
    assert post("/invocations?model=size", json={"inputs": shop_rows[0]}).json() == {"predictions": sizes[:1]}
    csv = post(
        "/invocations?model=size", content=frame.to_csv(index=False), headers={"content-type": "text/csv"}
    )
    assert csv.json() == {"predictions": sizes[:30]}
    assert "several models" in post("/invocations", json=bodies[3]).json()["error"]
    assert post("/invocations?model=size", json=bodies[1] | bodies[3]).status_code == 400
    ragged = {"dataframe_split": {"columns": list(frame), "data": [[1, 2, 3, 4], [1]]}}
    assert post("/invocations?model=size", json=ragged).json()["details"][0]["row"] == 1


def test_a_csv_body_is_read_as_a_file_is(shop_server, shop_rows, sizes):
    frame = pd.DataFrame(shop_rows).rename(columns={"price": " Price"}).replace("São Paulo", "SÃO PAULO")
    tidy, european = frame.to_csv(index=False), frame.to_csv(index=False, sep=";", decimal=",", na_rep="NA")
    for body, charset in [(tidy.encode(), ""), (european.encode("utf-16-le"), "; charset=utf-16-le")]:
        headers = {"content-type": f"text/csv{charset}"}
        reply = shop_server.client.post("/v1/models/size:predict", content=body, headers=headers)
        assert reply.json()["predictions"] == sizes


def test_a_bad_csv_cell_is_named_by_line(shop_server):
    body = "x0,x1,x2\n1,2,3\n4,five,6\n"
    reply = shop_server.client.post(
        "/v1/models/plain:predict", content=body, headers={"content-type": "text/csv"}
    )
    assert reply.status_code == 422 and "line 3" in reply.json()["error"]
    assert [(each["row"], each["feature"]) for each in reply.json()["details"]] == [(1, "x1")]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_an_arrow_body_from_pyarrow(shop_server, shop, sizes, writer, compression):
    table = pa.Table.from_pandas(shop[0].to_pandas().astype({"city": "category"}))
    sink = io.BytesIO()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
        out.write_table(table, max_chunksize=250)
    post = shop_server.client.post
    assert (
        post("/v1/models/size:predict", content=sink.getvalue(), headers=ARROW).json()["predictions"] == sizes
    )
    assert post("/v1/models/size:predict", content=sink.getvalue()[:-300], headers=ARROW).status_code == 400


def test_an_arrow_body_without_a_feature_names_it(shop_server):
    body = pl.DataFrame({"x0": [1.0], "x1": [2.0], "X2": [3.0]}).write_ipc_stream(None).getvalue()
    reply = shop_server.client.post("/v1/models/plain:predict", content=body, headers=ARROW)
    assert reply.status_code == 422 and "'X2'" in reply.json()["error"]


def test_every_example_in_the_openapi_document_works(shop_server):
    document = shop_server.client.get("/openapi.json").json()
    assert document["components"]["schemas"]["size.Row"]["anyOf"][0]["required"] == [
        "price",
        "city",
        "placed",
        "items",
    ]
    examples = [
        (path.replace("{version}", "1"), media_type, content["example"])
        for path, item in document["paths"].items()
        for media_type, content in item.get("post", {}).get("requestBody", {}).get("content", {}).items()
        if "example" in content
    ]
    assert len(examples) >= 4 * 2 * 4
    for path, media_type, example in examples:
        body = example if isinstance(example, str) else json.dumps(example)
        reply = shop_server.client.post(path, content=body, headers={"content-type": media_type})
        assert reply.status_code == 200 and "warnings" not in reply.text, (path, reply.text)
