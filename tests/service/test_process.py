"""Starting and stopping, workers, the key, TLS and logs."""

import base64
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import sys

import httpx
import psutil
import pytest

from rimba.runtime.threads import available_cpus
from tests.service.wire import next_reply, post

PREDICT = "/v1/models/plain:predict"
BODY = b'{"instances": [[1, 2, 3]]}'
KEY = "s3cret-key"


def begin_request(server):
    """A request that lacks its last byte."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", PREDICT, BODY[:-1], {"Content-Length": str(len(BODY))})
    return connection


def test_sigterm_fails_readiness_finishes_requests_and_exits_0(serve, shop_models):
    server = serve(shop_models, "--drain-seconds", 2, "--shutdown-seconds", 2)
    finishing, stuck = begin_request(server), begin_request(server)
    server.until(lambda: server.metric("rimba_requests_in_flight") == 3)
    processes = psutil.Process(server.process.pid).children(recursive=True)
    server.process.send_signal(signal.SIGTERM)
    server.until(lambda: server.client.get("/v2/health/ready").status_code == 503)
    assert server.client.post(PREDICT, content=BODY).status_code == 200

    def port_is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    server.until(port_is_closed)
    finishing.send(BODY[-1:])
    assert json.load(finishing.getresponse())["predictions"] == [7]
    with stuck.getresponse() as past_the_deadline:
        assert past_the_deadline.status == 503
    assert server.process.wait(30) == 0
    assert not any(process.is_running() for process in processes)


def test_a_killed_worker_is_replaced_and_the_counts_stay_right(serve, shop_models):
    server = serve(shop_models, "--workers", 2, "--log-requests")

    def call_until_each_worker_answers():
        def call():
            server.client.post(PREDICT, content=BODY, headers={"connection": "close"}).raise_for_status()
            return set(server.worker_pids()) <= {
                entry["pid"] for entry in server.logs("request", route="predict")
            }

        server.until(call)

    call_until_each_worker_answers()
    victim, _ = server.worker_pids()
    os.kill(victim, signal.SIGKILL)
    server.wait_for_log("worker_died", worker=victim)
    server.until(lambda: len(server.worker_pids()) == 2)
    call_until_each_worker_answers()
    n_calls = len(server.logs("request", route="predict"))
    for _ in range(4):
        assert server.metric("rimba_requests_total", route="predict") == n_calls
        assert server.metric("rimba_rows_total") == n_calls


def test_the_defaults_and_that_workers_end_with_their_supervisor(serve, shop_models):
    server = serve(shop_models, env={"RIMBA_WORKERS": None})
    assert server.url.startswith("http://127.0.0.1:")
    workers = [psutil.Process(pid) for pid in server.worker_pids()]
    assert len(workers) == available_cpus()
    server.process.kill()
    _, alive = psutil.wait_procs(workers, timeout=1)
    for _ in range(300):
        if alive := [worker for worker in alive if worker.is_running() and worker.status() != "zombie"]:
            psutil.wait_procs(alive, timeout=0.1)
    assert not alive


def test_serving_imports_no_compiler_learner_or_frame_library():
    code = "import sys, rimba.cli.main, rimba.service.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "sklearn", "rimba.training", "polars", "pandas", "onnx"} & set(loaded.split())


def test_onnxruntime_telemetry_is_off_before_it_is_imported():
    """An import of onnxruntime ends the process here, so it never starts, whatever the outcome."""
    code = (
        "import os, sys\n"
        "class Stop:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'onnxruntime': sys.exit(os.environ.get('ORT_DISABLE_TELEMETRY'))\n"
        "sys.meta_path.insert(0, Stop)\n"
        "import rimba.service.server"
    )
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).stderr == b"1\n"


def test_a_mistake_at_the_start_exits_2_with_the_remedy(rimba, shop_server, tmp_path):
    models = shop_server.models
    mistakes = {
        "another --port": [models, "--port", shop_server.port],
        "no folder": [tmp_path / "absent"],
        "the folder above": [models / "plain"],
        "PEM": [models, "--tls-cert", __file__],
        "API key": [models, "--api-key", "key\n"],
    }
    for words, arguments in mistakes.items():
        assert words in rimba("serve", *arguments, expect=2).stderr


@pytest.fixture(scope="module")
def guarded(serve_module, shop_models, tmp_path_factory):
    """With a key, TLS and a log line for every request."""
    folder = tmp_path_factory.mktemp("tls")
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{make} {subject}".split(), cwd=folder, check=True, capture_output=True)
    tls = ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
    server = serve_module(shop_models, *tls, env={"RIMBA_API_KEY": KEY, "RIMBA_LOG_REQUESTS": "1"})
    server.certificate = folder / "cert.pem"
    return server


def test_tls_serves_the_certificate_given(guarded):
    trusting = ssl.create_default_context(cafile=guarded.certificate)
    assert httpx.get(f"{guarded.url}/v2/health/live", verify=trusting, trust_env=False).status_code == 200
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{guarded.port}/v2/health/live", trust_env=False)


def test_the_key_guards_everything_but_health(guarded):
    for path in (
        "/",
        "/docs",
        "/metrics",
        "/openapi.json",
        "/v1/models",
        "/v2",
        "/v2/models/plain/ready",
        "/x",
    ):
        assert guarded.client.get(path).status_code == 401
    for path in ("/v2/health/live", "/v2/health/ready", "/ping"):
        assert guarded.client.get(path).status_code == 200

    def status(header, value):
        return guarded.client.post(PREDICT, content=BODY, headers={header: value}).status_code

    for key, expected in [(KEY, 200), (KEY[:-1], 401), (KEY + "x", 401), ("ключ", 401)]:
        basic = b"Basic " + base64.b64encode(f"anyone:{key}".encode())
        assert status("authorization", f"Bearer {key}".encode()) == expected
        assert status("authorization", basic) == status("x-api-key", key.encode()) == expected
    with socket.create_connection(("127.0.0.1", guarded.port)) as plain:
        trusting = ssl.create_default_context(cafile=guarded.certificate)
        with trusting.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
            for key, expected in [(KEY, 200), ("wrong", 401)]:  # each in one packet
                connection.sendall(post(PREDICT, BODY, f"X-API-Key: {key}"))
                assert next_reply(connection)[0] == expected
    assert status("authorization", "Basic =") == status("authorization", "Bearer") == 401


def test_logs_carry_the_request_id_and_never_a_value_or_the_key(guarded):
    def post(path, request_id, body, **headers):
        headers |= {"x-api-key": KEY, "x-request-id": request_id}
        reply = guarded.client.post(path, content=body, headers=headers)
        assert reply.headers["x-request-id"] == request_id
        return reply.status_code

    row = {"price": 1, "city": "PRIVATE", "placed": None, "items": 1}
    size = "/v1/models/size:predict?note=PRIVATE"
    assert post(size, "fine", json.dumps({"instances": [row]})) == 200
    assert post(size, 'un"fit', json.dumps({"instances": [row | {"price": "PRIVATE"}]})) == 422
    assert post(size, "broken", '{"instances": [PRIVATE') == 400
    assert post(PREDICT, "table", "x0,x1,x2\nPRIVATE,1,2\n", **{"content-type": "text/csv"}) == 422
    assert guarded.wait_for_log("request", request_id="fine")["status"] == 200
    refusal = guarded.wait_for_log("refused", request_id='un"fit')
    assert (refusal["status"], refusal["model"], refusal["features"]) == (422, "size", ["price"])
    assert "PRIVATE" not in guarded.log_file.read_text() and KEY not in guarded.log_file.read_text()


def test_by_default_only_errors_are_logged_and_each_reply_has_an_id(shop_server):
    fine, bad = (shop_server.client.post(PREDICT, content=body) for body in (BODY, b"{"))
    assert fine.headers["x-request-id"] != bad.headers["x-request-id"]
    assert (
        shop_server.wait_for_log("refused", request_id=bad.headers["x-request-id"])["reason"] == "malformed"
    )
    assert not shop_server.logs(request_id=fine.headers["x-request-id"])
