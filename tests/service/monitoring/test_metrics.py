import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rimba.runtime import load
from rimba.runtime.folder import Version, add_version
from rimba.runtime.forest import Scores
from rimba.service.monitoring.monitor import Monitor
from rimba.service.monitoring.scrape import MAX_BINNED_FEATURES
from rimba.training import RandomForestRegressor, publish

PREDICT = "/v1/models/churn:predict"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def by_feature(text, name="rimba_feature_drift"):
    return {sample.labels.get("feature"): sample.value for sample in samples(text) if sample.name == name}


def post_apart(server, rows, size):
    """On new connections, so that every worker gets some."""
    with httpx.Client(base_url=server.url, trust_env=False, headers={"Connection": "close"}) as client:
        for start in range(0, len(rows), size):
            client.post(PREDICT, json={"instances": rows[start : start + size]}).raise_for_status()


def post_to_each_worker(server, rows):
    """Half to each of two workers, by pausing the other."""
    for pid, half in zip(server.worker_pids(), (rows[::2], rows[1::2]), strict=True):
        os.kill(pid, signal.SIGSTOP)
        try:
            post_apart(server, half, 10)
        finally:
            os.kill(pid, signal.SIGCONT)


def wait_for_workers(server, n_live):
    server.until(lambda: len(server.logs("model_live")) == n_live)


@pytest.fixture
def monitor():
    monitor = Monitor()
    yield monitor
    monitor.close()


def feed(monitor, model, rows):
    matrix = model.encoder.encode(rows).matrix
    monitor.batch(model, matrix, model.score(matrix), 0.001)
    return monitor.render().decode()


def test_counts_and_drift_cover_both_workers_and_outlive_one(serve, models, customers):
    server = serve(models, "--workers", 2)
    wait_for_workers(server, 2)
    rows = customers(600, seed=1)
    post_to_each_worker(server, rows)
    assert server.metric("rimba_rows_total") == server.metric("rimba_batch_rows_sum") == 600
    server.until(lambda: server.metric("rimba_drift_window_rows") == 600)
    text = server.client.get("/metrics").text
    assert set(by_feature(text)) == set(rows[0])  # neither worker has 500 rows
    assert max(*by_feature(text).values(), *by_feature(text, "rimba_prediction_drift").values()) < 0.1
    assert server.metric("rimba_workers") == 2
    assert server.metric("rimba_requests_in_flight") >= 1  # the scrape itself
    memory = sum(psutil.Process(pid).memory_info().rss for pid in server.worker_pids())
    assert server.metric("process_resident_memory_bytes") == pytest.approx(memory, rel=0.2)
    cpu_seconds = server.metric("process_cpu_seconds_total")

    server.client.close()
    server.client = httpx.Client(base_url=server.url, trust_env=False, timeout=60)
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    wait_for_workers(server, 3)
    shifted = [row | {"age": row["age"] + 20} for row in customers(1200, seed=2)]
    post_to_each_worker(server, shifted)
    server.until(lambda: server.metric("rimba_drift_window_rows") == 1800)
    text = server.client.get("/metrics").text
    drift = by_feature(text)
    assert drift.pop("age") > 0.25
    assert max(drift.values()) < 0.1
    assert server.metric("rimba_prediction_drift", model="churn") > 0.25
    for name in ("requests_total", "request_duration_seconds_count"):
        assert server.metric(f"rimba_{name}", model="churn", route="predict") == 180
    assert server.metric("rimba_queue_duration_seconds_count") == 180
    assert server.metric("rimba_feature_bin_rows_total", feature="age") == 1800
    n_missing = sum(row["spend"] is None for row in rows + shifted)
    assert server.metric("rimba_feature_missing_total", feature="spend") == n_missing
    assert server.metric("rimba_workers") == 2
    assert server.metric("process_cpu_seconds_total") > cpu_seconds > 0


def test_a_scrape_is_clean_bounded_and_follows_the_live_version(
    serve, trained, models, customers, odd_names, program
):
    shutil.copytree(trained / "дерево", models / "дерево")
    server = serve(models)
    rows = [row | {"plan": f"secret{i}", "age": 500} for i, row in enumerate(customers(500, seed=1))]
    post_apart(server, rows[:499], 499)
    assert by_feature(server.client.get("/metrics").text) == {}
    post_apart(server, rows[499:], 1)
    assert server.client.post(PREDICT, json={"instances": [{"secret": 1}]}).status_code == 422
    for path in (
        "/secret",
        "/v1/models/secret:predict",
        "/v1/models/churn/versions/secret",
        "/console/secret",
    ):
        server.client.post(path, json={"instances": []})
    text = server.client.get("/metrics").text
    assert "secret" not in text
    assert {name for name, drift in by_feature(text).items() if drift > 0.1} == {"plan", "age"}
    assert by_feature(text, "rimba_feature_unseen_total")["plan"] == 500
    assert by_feature(text, "rimba_feature_out_of_range_total")["age"] == 500
    assert set(odd_names) <= set(by_feature(text, "rimba_feature_missing_total"))
    assert server.metric("rimba_refusals_total", reason="schema") == 1
    assert min(float(sample.labels.get("le", "inf")) for sample in samples(text)) == 50e-6

    content = (models / "churn/1/model.onnx").read_bytes()
    add_version(models / "churn", content, held=False)
    server.wait_for_log("model_live", version=2)
    server.client.post("/v1/models/churn/versions/1:predict", json={"instances": rows}).raise_for_status()
    assert server.metric("rimba_model_version", model="churn") == 2
    assert server.metric("rimba_model_load_duration_seconds", model="churn") > 0
    assert server.metric("rimba_rows_total", model="churn") == 1000
    assert server.metric("rimba_drift_window_rows") == 0  # the older version's rows are not the live one's
    Version(models / "churn/2").hold()
    server.wait_for_log("model_live", version=1, previous=2)
    assert server.metric("rimba_drift_window_rows") == 0

    add_version(models / "churn", content[:1000], held=False)
    server.until(lambda: server.metric("rimba_model_load_failures_total", model="churn") == 1)
    post_apart(server, rows, 500)
    scrape = server.client.get("/metrics").content
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=scrape, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_drift_forgets_the_rows_that_leave_its_window(trained, customers, monkeypatch):
    model, clock = load(trained / "churn"), [time.monotonic()]
    monkeypatch.setattr("rimba.service.monitoring.window.monotonic", lambda: clock[0])
    monitor = Monitor(window_seconds=600)
    try:
        monitor.live("churn", model)
        feed(monitor, model, [row | {"age": 18} for row in customers(600, seed=1)])
        clock[0] += 540
        assert by_feature(feed(monitor, model, customers(600, seed=2)))["age"] > 0.25
        clock[0] += 60
        text = feed(monitor, model, customers(1, seed=3))
        assert by_feature(text)["age"] < 0.1
        assert by_feature(text, "rimba_drift_window_rows") == {None: 601}
        clock[0] += 600
        assert by_feature(monitor.render().decode()) == {}
    finally:
        monitor.close()


def test_a_model_with_1500_features_has_few_series_and_all_of_its_drift(monitor, tmp_path):
    rng = np.random.default_rng(0)
    training, traffic = rng.normal(size=(344, 1500)), rng.normal(size=(500, 1500))
    forest = RandomForestRegressor(n_estimators=3, max_depth=2, random_state=0).fit(
        training, training[:, 1400]
    )
    model = load(publish(forest, tmp_path, "wide"))
    monitor.live("wide", model)
    traffic[:, 777] += 1
    text = feed(monitor, model, traffic)
    drift = by_feature(text)
    assert len(drift) == 1500
    assert [name for name, index in drift.items() if index >= 0.1] == ["x777"]
    binned = by_feature(text, "rimba_feature_bin_rows_total")
    assert len(binned) == MAX_BINNED_FEATURES
    assert max(model.card.importances, key=model.card.importances.get) in binned
    assert len(samples(text)) < 8000


def test_rows_are_counted_once_whatever_their_batches(monitor, trained, customers):
    model = load(trained / "price")
    monitor.live("price", model)
    matrix = model.encoder.encode(customers(3000, seed=1)).matrix
    predictions = model.score(matrix).predictions

    def work(size):
        for start in range(0, 3000, size):
            rows = slice(start, start + size)
            monitor.batch(model, matrix[rows], Scores(predictions[rows]), 0.001)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 7, 1000, 3000] * 5))
    text = monitor.render().decode()
    assert by_feature(text, "rimba_drift_window_rows") == {None: 60_000}
    assert by_feature(text, "rimba_feature_missing_total")["spend"] == 20 * np.isnan(matrix[:, 1]).sum()
    assert by_feature(text, "rimba_prediction_drift")[None] < 0.1


def test_threads_lose_no_count_and_series_fill_many_pages(monitor):
    def work(_):
        for i in range(20_000):
            monitor.begin()
            monitor.end(f"model{i % 500}", "predict", 200, 1.0)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    found = samples(monitor.render().decode())
    for name in ("rimba_requests_total", "rimba_request_duration_seconds_sum"):
        assert [sample.value for sample in found if sample.name == name] == [160] * 500
    assert [sample.value for sample in found if sample.name == "rimba_requests_in_flight"] == [0]
