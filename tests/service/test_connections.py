"""A small request that arrives whole takes a shortcut, which no caller can tell from the usual way."""

import gzip
import json

import pytest

from tests.service.wire import connect, next_reply, post

PREDICT, INFER = "/v1/models/plain:predict", "/v2/models/plain/infer"
ROWS = b'{"instances": [[1, 2, 3], [-1, -2, -3]]}'
ID = "X-Request-ID: same"


def infer(**more):
    tensor = {"name": "x", "shape": [1, 3], "datatype": "FP64", "data": [1, 2, 3]}
    return post(INFER, json.dumps({"inputs": [tensor], **more}).encode(), ID)


CALLS = {
    "plain": (post(PREDICT, ROWS, ID), 200),
    "by version": (post("/v1/models/plain/versions/1:predict", ROWS, ID), 200),
    "binary reply": (infer(parameters={"binary_data_output": True}), 200),
    "refused while read": (post(PREDICT, b'{"instances": [[1]]}', ID), 422),
    "refused while written": (infer(outputs=[{"name": "odds"}]), 400),
    "on a thread": (post("/v1/models/plain:explain", ROWS, ID), 200),
    "compressed": (post(PREDICT, gzip.compress(ROWS), ID, "Content-Encoding: gzip"), 200),
    "not compressed": (post(PREDICT, ROWS, ID, "Content-Encoding: gzip"), 400),
    "wrong method": (post(PREDICT, ROWS, ID).replace(b"POST", b"PUT"), 405),
    "last": (post(PREDICT, ROWS, ID, "Connection: close"), 200),
}


def comparable(connection):
    status, headers, body = next_reply(connection)
    return status, {name: value for name, value in headers.items() if name != "date"}, body


@pytest.mark.parametrize(("request_bytes", "status"), CALLS.values(), ids=CALLS)
def test_a_request_whole_or_in_parts_gets_one_reply_and_one_count(shop_server, request_bytes, status):
    def n_counted():
        return shop_server.metric("rimba_requests_total", model="plain", status=str(status))

    before = n_counted()
    with connect(shop_server, request_bytes[:-1]) as in_parts:
        with connect(shop_server, request_bytes) as whole:
            reply = comparable(whole)
        in_parts.sendall(request_bytes[-1:])
        assert reply == comparable(in_parts) and reply[0] == status
    assert n_counted() == before + 2
    assert shop_server.metric("rimba_requests_in_flight") == 1  # the scrape itself


def test_pipelined_requests_are_answered_in_order(shop_server):
    with connect(shop_server, b"".join(request for request, _ in CALLS.values())) as connection:
        assert [next_reply(connection)[0] for _ in CALLS] == [status for _, status in CALLS.values()]
        assert connection.recv(1) == b""


def test_callers_who_leave_at_once_harm_nothing(shop_server):
    for request, _ in CALLS.values():
        for data in (request, request * 3, request + b"nonsense"):
            connect(shop_server, data).close()
    shop_server.until(lambda: shop_server.metric("rimba_requests_in_flight") == 1)
    assert not shop_server.logs(level="error")
