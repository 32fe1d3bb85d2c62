"""Input past a limit is refused quickly, in a server whose memory is capped."""

import gzip
import io
import json
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pytest

from rimba.service.settings import MEGABYTE
from tests.service import wire
from tests.service.wire import connect

PREDICT = "/v1/models/plain:predict"
ONE_ROW = b'{"instances": [[1, 2, 3]]}'
MEMORY_CAP = 700 * MEGABYTE
CAPPED = [
    sys.executable,
    "-c",
    f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY_CAP},) * 2); "
    "os.execv(sys.argv[1], sys.argv[1:])",
]


@pytest.fixture(scope="module")
def capped(serve_module, shop_models):
    """At the default limits."""
    return serve_module(shop_models, prefix=CAPPED)


@pytest.fixture(scope="module")
def strict(serve_module, shop_models):
    limits = {"BODY_MB": 2, "ROWS": 5000, "VALUES": 60_000, "NESTING": 6, "QUEUE": 2, "QUEUE_MB": 3}
    env = {f"RIMBA_MAX_{name}": str(value) for name, value in limits.items()}
    return serve_module(shop_models, "--read-seconds", 2, env=env, prefix=CAPPED)


@pytest.fixture(autouse=True)
def the_worker_survives(capped, strict):
    yield
    for server in (capped, strict):
        assert server.client.post(PREDICT, content=ONE_ROW).status_code == 200
        assert not server.logs("worker_died") and not server.logs(status=500)


def head(length, *more):
    return wire.head(PREDICT, length, *more)


def read_reply(connection):
    with connection:
        status, headers, body = wire.next_reply(connection)
    return status, headers, json.loads(body)


def rows(n_rows):
    return b'{"instances": [' + b",".join([b"[1,2,3]"] * n_rows) + b"]}"


def assert_refused(reply, status, option):
    assert (reply.status_code, option in reply.json()["error"]) == (status, True), reply.text


def test_a_declared_size_is_refused_before_the_body_is_sent(capped):
    status, _, body = read_reply(connect(capped, head(10**12, "Expect: 100-continue")))
    assert status == 413 and "128 MB" in body["error"]


def test_a_caller_that_reads_only_after_sending_still_gets_its_413(strict):
    body = bytes(20 * MEGABYTE)
    assert read_reply(connect(strict, head(len(body), "Connection: close") + body))[0] == 413


def test_a_chunked_body_larger_than_the_memory_is_refused(capped):
    chunks = [bytes(MEGABYTE)] * (MEMORY_CAP // MEGABYTE + 50)
    assert_refused(capped.client.post(PREDICT, content=iter(chunks)), 413, "--max-body-mb")


def test_a_body_that_inflates_past_the_memory_is_refused(capped):
    body = gzip.compress(b" " * (8 * MEGABYTE)) * 250
    reply = capped.client.post(PREDICT, content=body, headers={"content-encoding": "gzip"})
    assert_refused(reply, 413, "--max-body-mb")


def test_millions_of_tiny_values_are_refused_before_they_are_parsed(capped):
    body = zlib.compress(b'{"instances": [' + b"[]," * 15_000_000 + b"[]]}", 1)
    reply = capped.client.post(PREDICT, content=body, headers={"content-encoding": "deflate"})
    assert_refused(reply, 413, "--max-values")


def test_an_arrow_table_that_inflates_past_the_memory_is_refused(capped):
    sink, zeros = io.BytesIO(), pa.array(np.zeros(100_000_000))
    table = pa.table({"x0": zeros})
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as out:
        out.write_table(table)
    headers = {"content-type": "application/vnd.apache.arrow.stream"}
    assert capped.client.post(PREDICT, content=sink.getvalue(), headers=headers).status_code == 413
    csv = capped.client.post(PREDICT, content="x0,x1,x2\n1,2,3\n", headers={"content-type": "text/csv"})
    assert csv.status_code == 200


def test_rows_are_limited_in_every_protocol(strict):
    def tensor(n_rows):
        return {"inputs": [{"name": "x", "shape": [n_rows, 3], "datatype": "FP64", "data": [0] * 15_003}]}

    post, csv = strict.client.post, {"content-type": "text/csv"}
    assert post(PREDICT, content=rows(5000)).status_code == 200
    assert post(PREDICT, content='"x0",x1,x2\n' + "1,2,3\n" * 5000, headers=csv).status_code == 200
    replies = [
        post(PREDICT, content=rows(5001)),
        post(PREDICT, json={"instances": [["1", 2, 3]] * 5001}),
        post(PREDICT, content="x0,x1,x2\n" + "1,2,3\n" * 5001, headers=csv),
        post(PREDICT, content='"x0",x1,x2\n' + "1,2,3\n" * 5001, headers=csv),
        post("/v1/models/plain/invocations", json={"inputs": {f"x{i}": [0] * 5001 for i in range(3)}}),
        post("/v2/models/plain/infer", json=tensor(5001)),
        post("/v2/models/plain/infer", json=tensor(2**31 - 1)),
    ]
    for reply in replies:
        assert_refused(reply, 413, "--max-rows")


def test_nesting_is_limited_even_in_ignored_keys_but_not_in_text(strict, capped):
    def post(extra):
        return strict.client.post(PREDICT, json={"instances": [{"x0": 1, "x1": 2, "x2": 3, "extra": extra}]})

    assert post([[[0]]]).status_code == post('\\"' + "[" * 99).status_code == 200
    assert_refused(post(["]]]]\\", [[[0]]]]), 400, "--max-nesting")
    for path in (PREDICT, "/v2/models/plain/infer", "/v1/models/plain/invocations"):
        assert_refused(capped.client.post(path, content=b"[" * 5_000_000), 400, "--max-nesting")


def test_slow_and_silent_callers_are_let_go(strict):
    in_head, no_body = connect(strict, head(99)[:-9]), connect(strict, head(99))
    in_body, silent = connect(strict, head(99) + b'{"ins'), connect(strict)
    for connection in (in_head, no_body, in_body):
        status, headers, body = read_reply(connection)
        assert (status, headers["connection"]) == (408, "close") and "--read-seconds" in body["error"]
    with silent:
        assert silent.recv(1) == b""


def test_endless_headers_and_broken_http_get_json_errors(capped):
    assert read_reply(connect(capped, b"GET /v2 HTTP/1.1\r\nX: " + b"a" * 66_000))[0] == 431
    assert read_reply(connect(capped, b"HELLO\r\n\r\n"))[0] == 400


@pytest.mark.parametrize("n_rows", [1, 4500], ids=["on the event loop", "on threads"])
def test_work_past_the_queue_gets_503_and_the_rest_is_answered(strict, n_rows):
    (worker,) = map(psutil.Process, strict.worker_pids())
    connections = [connect(strict) for _ in range(24)]
    strict.client.get("/v2/health/live")
    strict.until(lambda: len(worker.net_connections()) > len(connections) + 1)
    worker.suspend()  # so that they all arrive at once
    try:
        for connection in connections:
            connection.sendall(head(len(rows(n_rows))) + rows(n_rows))
    finally:
        worker.resume()
    replies = list(map(read_reply, connections))
    assert {status for status, _, _ in replies} == {200, 503}
    for status, headers, body in replies:
        assert len(body["predictions"]) == n_rows if status == 200 else headers["retry-after"] == "1"


def test_the_bytes_held_are_limited_and_small_requests_still_pass(strict):
    padded = ONE_ROW.ljust(2 * MEGABYTE)

    def status():
        return strict.client.post(PREDICT, content=padded).status_code

    def is_refused_beside_another():
        with connect(strict, head(len(padded)) + padded[:-1]):
            time.sleep(0.1)
            return status() == 503 and strict.client.post(PREDICT, content=ONE_ROW).status_code == 200

    strict.until(is_refused_beside_another)
    strict.until(lambda: status() == 200)  # the caller who left gave its share back


def test_an_error_is_small_whatever_the_request_held(capped):
    row = {"x0": "w" * 100_000, "x1": ["v"] * 1000, "x2": "\ud800"}
    for body in ({"instances": [row] * 50}, {"instances": [{"k" * 100_000: 1}] * 50}):
        reply = capped.client.post(PREDICT, content=json.dumps(body))
        assert reply.status_code == 422 and len(reply.content) < 5000
    assert len(capped.client.post(f"/v1/models/{'n' * 9000}:predict").content) < 300


def test_small_requests_are_answered_while_a_large_one_is_being_read(capped):
    """The parser's process is paused, so the large request stays unfinished. benchmarks/ times it."""
    assert capped.client.post(PREDICT, content=rows(200_000)).status_code == 200
    parsers = psutil.Process(capped.worker_pids()[0]).children()
    with ThreadPoolExecutor() as pool:
        for parser in parsers:
            parser.suspend()
        try:
            large = pool.submit(capped.client.post, PREDICT, content=rows(200_000))
            capped.until(lambda: capped.metric("rimba_queue_usage_ratio") > 0)
            for body in (ONE_ROW, rows(5000)):
                assert capped.client.post(PREDICT, content=body).status_code == 200
            assert capped.client.get("/v2/health/ready").status_code == 200 and not large.done()
        finally:
            for parser in parsers:
                parser.resume()
        assert len(large.result().json()["predictions"]) == 200_000
