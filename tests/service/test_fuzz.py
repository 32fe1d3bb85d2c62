"""Seeded mutations of good requests: each is answered or refused, and none is a 500.

`RIMBA_FUZZ_ROUNDS=50` runs fifty times as many.
"""

import gzip
import json
import math
import os
import random
import struct
import sys

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rimba.runtime.errors import RimbaError, SchemaError
from rimba.service import documents
from rimba.service.protocols import mlflow, v1, v2
from rimba.service.protocols.messages import Answer, Request
from rimba.service.refusals import TooDeepError, refusal_for
from rimba.service.served import Served
from rimba.service.settings import Limits

ROUNDS = int(os.environ.get("RIMBA_FUZZ_ROUNDS", 1))
ODD_VALUES = [
    *(None, True, 0, -1, 1, 2, 4, 2**31 - 1, 2**63, 10**400, 1.5, 1e308, math.nan, math.inf),
    *("", "\ud800", "\0", "price", "0001-01-01T00:00+23:59", "9999-12-31T23:59-23:59", "1e999"),
    *(
        "BYTES",
        "BOOL",
        "FP16",
        "FP32",
        "UINT64",
        "INT8",
        [],
        [[]],
        [0, 4],
        [2**31 - 1, 0],
        [2, 2],
        {},
        {"a": []},
    ),
]


@pytest.fixture(scope="module")
def served(shop_models):
    return Served(shop_models / "size/1/model.onnx", Limits())


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data) + 1)
        patch = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\x7f", b'"', b"[", b"\n", b","]
        )
        data[at : at + rng.choice([len(patch), len(patch), 0, 7, len(data)])] = patch
    return bytes(data)


def mutate_value(value, rng):
    """One part replaced, dropped or repeated."""
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    value = value.copy()
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.05:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.05:
        value.append(value[key])
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def good_requests(rows):
    """Each as a protocol, its JSON and its binary part."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    texts = {
        name: b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in columns[name])
        for name in ("city", "placed")
    }
    parts = {
        "price": ("FP64", np.array(columns["price"], float).tobytes()),
        "items": ("UINT8", bytes(columns["items"])),
    }
    parts |= {name: ("BYTES", data) for name, data in texts.items()}
    inputs = [{"name": name, "shape": [len(rows), 1], "datatype": kind} for name, (kind, _) in parts.items()]
    binary = [each | {"parameters": {"binary_data_size": len(parts[each["name"]][1])}} for each in inputs]
    arrays = [list(row.values()) for row in rows]
    whole = {"name": "all", "shape": [len(rows), 4], "datatype": "BYTES"}
    halves = whole | {"datatype": "FP16", "parameters": {"binary_data_size": 8 * len(rows)}}
    wishes = {"id": "a", "outputs": [{"name": "prediction", "parameters": {"binary_data": True}}]}
    return [
        (v1.PREDICT, {"instances": rows}, b""),
        (v1.PREDICT, {"instances": arrays}, b""),
        (mlflow.INVOCATIONS, {"dataframe_split": {"columns": list(columns), "data": arrays}}, b""),
        (mlflow.INVOCATIONS, {"inputs": columns}, b""),
        (v2.INFER, {"inputs": [each | {"data": columns[each["name"]]} for each in inputs], **wishes}, b""),
        (v2.INFER, {"inputs": [whole | {"data": arrays}]}, b""),
        (v2.INFER, {"inputs": [halves]}, np.tile(np.float16([1, 3, np.nan, 2]), len(rows)).tobytes()),
        (v2.INFER, {"inputs": binary, **wishes}, b"".join(data for _, data in parts.values())),
    ]


def status_of(served, protocol, header, binary):
    request = Request(header + binary, header_length=str(len(header)) if binary else None)
    try:
        question = protocol.read(request, served.intake)
        assert (
            question.matrix.shape[1] == served.model.encoder.n_columns and not np.isinf(question.matrix).any()
        )
        document = protocol.write(served, question, Answer(*served.model.score(question.matrix))).document
        assert documents.encode(document) == b"".join(documents.encode_in_pieces(document))
    except RimbaError as error:
        refusal = refusal_for(error, "")
        assert len(documents.encode(refusal.body)) < 20_000
        return refusal.status
    return 200


def test_mutated_json_and_binary_tensors(served, shop_rows):
    rng, statuses = random.Random(0), set()
    for protocol, document, binary in good_requests(shop_rows[:2]) + good_requests(shop_rows[:6]):
        header = json.dumps(document).encode()
        assert status_of(served, protocol, header, binary) == 200
        for _ in range(150 * ROUNDS):
            statuses.add(
                status_of(served, protocol, json.dumps(mutate_value(document, rng)).encode(), binary)
            )
            parts = (header, mutate_bytes(binary, rng)) if binary else (mutate_bytes(header, rng), b"")
            statuses.add(status_of(served, protocol, *parts))
    assert statuses == {200, 400, 413, 422}


def test_mutated_tables_and_compressed_bodies_over_http(shop_server, shop, shop_rows):
    rng, frame = random.Random(0), shop[0][:6]
    bodies = [
        ({"content-type": "text/csv"}, frame.write_csv().encode(), 100),
        ({"content-encoding": "gzip"}, gzip.compress(json.dumps({"instances": shop_rows[:6]}).encode()), 60),
        (
            {"content-type": "application/vnd.apache.arrow.stream"},
            frame.write_ipc_stream(None).getvalue(),
            60,
        ),
        ({"content-type": "application/vnd.apache.arrow.file"}, frame.write_ipc(None).getvalue(), 30),
    ]
    for headers, good, n_mutants in bodies:
        mutants = [mutate_bytes(good, rng) for _ in range(n_mutants * ROUNDS)]
        for body in [*mutants, good]:
            reply = shop_server.client.post("/v1/models/size:predict", content=body, headers=headers)
            assert reply.status_code in (200, 400, 413, 422), (body, shop_server.logs(status=500))
        assert reply.status_code == 200
    assert not shop_server.logs("worker_died")


@pytest.mark.skipif(sys.platform != "linux", reason="it lowers another process's limit")
def test_a_parser_left_without_memory_fails_no_later_request(serve, shop_models, shop):
    """A damaged table can make Polars reserve nearly all of the parser's memory, and keep it."""
    server, path = serve(shop_models), "/v1/models/size:predict"

    def post(frame):
        return server.client.post(path, content=frame.write_csv(), headers={"content-type": "text/csv"})

    assert post(shop[0][:6]).status_code == 200
    (parser,) = psutil.Process(server.worker_pids()[0]).children()
    parser.rlimit(psutil.RLIMIT_DATA, (1 << 20, 1 << 20))
    rows = shop[0].sample(5_000, with_replacement=True, seed=0)
    assert len(post(rows).json()["predictions"]) == 5_000


SCALARS = st.one_of(
    st.none(),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
    st.sampled_from(["", "3", "oslo", "Oslo", "2024-02-29", "2024-02-29T10:00:00+05:30"]),
)
NUMBERS = st.none() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(st.tuples(NUMBERS, SCALARS, st.just("2024-02-29") | SCALARS, NUMBERS), max_size=3), st.booleans()
)
def test_the_typed_parser_agrees_with_the_value_rules(served, rows, by_name):
    intake = served.intake
    rows = [dict(zip(intake.encoder.names, row, strict=True)) if by_name else row for row in rows]

    def outcome(encode, given):
        try:
            encoded = encode(given)
        except SchemaError as error:
            return error.problems
        return encoded.matrix.tobytes(), encoded.unseen

    body = json.dumps({"instances": rows}).encode()
    assert outcome(lambda given: intake.usual_instances(given)[0], body) == outcome(
        intake.encoder.encode_rows, rows
    )


TEXT = st.text('[]{}"\\,a', max_size=6)


@given(
    st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3))
)
def test_the_outline_finds_the_true_depth(value):
    def depth_of(part):
        inner = part.values() if isinstance(part, dict) else part
        return 0 if isinstance(part, str) else 1 + max(map(depth_of, inner), default=0)

    body = json.dumps([value]).encode().rjust((1 << 18) + 9)  # it straddles two blocks
    documents.check_outline(body, Limits(max_nesting=depth_of([value])))
    with pytest.raises(TooDeepError):
        documents.check_outline(body, Limits(max_nesting=depth_of(value)))
