"""Models that change while the server runs."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from rimba.runtime.folder import add_version
from rimba.training import DecisionTreeRegressor, publish

BODY = {"instances": [[0.0]]}


@pytest.fixture(scope="module")
def constant(tmp_path_factory):
    """`constant[k]` is the file of a model that always predicts k."""
    models, X = tmp_path_factory.mktemp("constants"), np.zeros((2, 1))
    trees = {k: DecisionTreeRegressor().fit(X, [k + 0.0] * 2) for k in range(1, 7)}
    return {k: publish(tree, models, "constant").read_bytes() for k, tree in trees.items()}


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    return serve_module(tmp_path_factory.mktemp("models"), "--cache-mb", 2.5, ready=False)


def put(server, name, content, held=False):
    return add_version(server.models / name, content, held=held)


def ask(server, name, version=None):
    path = f"{name}/versions/{version}" if version else name
    return server.client.post(f"/v1/models/{path}:predict", json=BODY)


def becomes_live(server, name, version):
    server.until(lambda: ask(server, name).json().get("model_version") == str(version))


@contextmanager
def traffic(server, name):
    """Callers who never pause. Each reply must come from the version that it names; gives those in order."""
    done, versions = threading.Event(), []

    def call(seen):
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            while not done.wait(0.005) or not seen:
                reply = client.post(f"/v1/models/{name}:predict", json=BODY).raise_for_status().json()
                assert reply["predictions"] == [int(reply["model_version"])]
                seen.append(int(reply["model_version"]))

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(call, seen) for seen in (versions, [])]
        try:
            yield versions
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_an_empty_folder_is_live_but_not_ready_until_a_model_comes(serve, tmp_path, constant):
    server = serve(tmp_path, ready=False)
    assert server.client.get("/v2/health/live").status_code == 200
    for reply in (server.client.get("/v2/health/ready"), ask(server, "first")):
        assert reply.status_code == 503 and "rimba train" in reply.json()["error"]
    assert "no models" in server.wait_for_log("not_ready")["message"]
    put(server, "first", constant[1])
    server.wait_for_log("model_live", model="first")  # by polling: nobody asked for it
    assert server.client.get("/v2/health/ready").json() == {"ready": True}
    assert server.client.post("/invocations", json=BODY).json() == {"predictions": [1]}
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["1", "first", "model.onnx"]
    shutil.rmtree(tmp_path / "first")
    server.wait_for_log("model_gone", model="first")
    assert server.client.get("/v2/health/ready").status_code == 503


def test_no_request_fails_while_versions_are_published_rolled_back_and_promoted(server, constant, rimba):
    put(server, "busy", constant[1])
    steps = [
        (lambda: None, 1),
        (lambda: put(server, "busy", constant[2]), 2),
        (lambda: rimba("rollback", server.models / "busy"), 1),
        (lambda: rimba("promote", put(server, "busy", constant[3], held=True).folder), 3),
    ]
    with traffic(server, "busy") as versions:
        for step, live in steps:
            step()
            server.until(lambda live=live: versions[-1:] == [live])
    assert [version for version, _ in itertools.groupby(versions)] == [1, 2, 1, 3]
    changes = [(entry["previous"], entry["version"]) for entry in server.logs("model_live", model="busy")]
    assert changes == [(None, 1), (1, 2), (2, 1), (1, 3)]
    assert ask(server, "busy", 2).json()["predictions"] == [2]  # held, and callable by number


def test_bad_files_are_logged_and_counted_while_the_old_version_serves(server, constant):
    put(server, "flaky", constant[1])
    newer = constant[3].replace(b'"format_version":1', b'"format_version":9')
    with traffic(server, "flaky"):
        put(server, "flaky", b"not a model")
        put(server, "flaky", newer)
        half = put(server, "flaky", constant[4][: len(constant[4]) // 2])
        server.until(lambda: len(server.logs("load_failed", model="flaky")) == 3)
        assert "upgrade Rimba" in server.logs("load_failed", model="flaky", version=3)[0]["message"]
        assert server.metric("rimba_model_load_failures_total", model="flaky") == 3
        assert ask(server, "flaky").json()["model_version"] == "1"
        refusal = ask(server, "flaky", 2)
        assert (
            refusal.status_code == 503
            and "version 2" in refusal.text
            and str(server.models) not in refusal.text
        )
        half.file.write_bytes(constant[4])
        becomes_live(server, "flaky", 4)
        put(server, "flaky", constant[5])
        becomes_live(server, "flaky", 5)
    assert server.client.get("/v2/models/flaky").json()["versions"] == ["1", "4", "5"]


def test_a_live_file_that_is_damaged_in_place_goes_on_serving(server, constant):
    put(server, "hurt", constant[1])
    live = put(server, "hurt", constant[2])
    becomes_live(server, "hurt", 2)
    live.file.write_bytes(b"")
    server.wait_for_log("load_failed", model="hurt")
    assert ask(server, "hurt").json()["predictions"] == [2]


def test_one_bad_model_never_stops_the_others(server, constant):
    put(server, "broken", b"\x08\x01")
    put(server, "waiting", constant[1], held=True)
    put(server, "sound", constant[1])
    assert ask(server, "sound").status_code == 200
    assert [ask(server, name).status_code for name in ("broken", "waiting")] == [503, 503]
    assert "rimba promote" in ask(server, "waiting").json()["error"]
    assert server.client.get("/v2/models/broken/ready").json()["ready"] is False
    assert server.client.get("/v2/health/ready").status_code == 200


def test_older_versions_load_on_demand_within_the_bound(server, constant):
    for k in range(1, 7):
        put(server, "old", constant[k])
    becomes_live(server, "old", 6)
    for k in (1, 2, 1, 3, 1, 2, 6):  # two fit
        assert ask(server, "old", k).json()["predictions"] == [k]
    assert [entry["version"] for entry in server.logs("model_loaded", model="old")] == [1, 2, 3, 2]
    assert [entry["version"] for entry in server.logs("model_unloaded", model="old")] == [2, 3]


def test_models_go_on_serving_while_the_folder_is_away(server, constant):
    put(server, "steady", constant[1])
    becomes_live(server, "steady", 1)
    away = server.models.rename(server.models.with_name("away"))
    try:
        server.wait_for_log("folder_unreadable")
        assert ask(server, "steady").status_code == 200
    finally:
        away.rename(server.models)


def test_a_name_never_reaches_outside_the_folder(server, constant):
    put(server, "inside", constant[1])
    becomes_live(server, "inside", 1)
    outside = add_version(server.models.parent / "outside", constant[1], held=False).folder.parent
    names = ["..%2Foutside", "%2E%2E", str(outside).replace("/", "%2F"), "a%00", "模" * 100]
    for name in [*names, "inside/versions/..%2F..%2F..%2Foutside%2F1"]:
        assert ask(server, name).status_code == server.client.get(f"/v1/models/{name}").status_code == 404
