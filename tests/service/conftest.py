"""Real `rimba serve` processes on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

RIMBA = Path(sys.executable).with_name("rimba")


class Server:
    """One worker on a free port, unless the arguments or `env` say otherwise."""

    def __init__(self, models, arguments, env, log_file, prefix):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RIMBA_")}
        defaults = {"RIMBA_PORT": "0", "RIMBA_WORKERS": "1"}
        self.models, self.log_file, self.client = Path(models), log_file, None
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, RIMBA, "serve", models, *map(str, arguments)],
                env={
                    name: value for name, value in (inherited | defaults | env).items() if value is not None
                },
                stderr=log,
            )

    def connect(self, ready):
        self.url = self.wait_for_log("listening")["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        if ready:
            self.until(lambda: self.client.get("/v2/health/ready").status_code == 200)

    def until(self, condition, seconds=60):
        """The first true value of `condition()`."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert self.process.poll() is None, self.log_file.read_text()
            assert time.monotonic() < deadline, f"it never happened\n{self.log_file.read_text()[-4000:]}"
            time.sleep(0.02)
        return value

    def logs(self, event=None, **fields):
        """The log's entries, or those of one event with these fields."""
        wanted = fields | ({"event": event} if event else {})
        text = self.log_file.read_bytes().rpartition(b"\n")[0].decode()
        assert all(line.startswith("{") for line in text.split("\n") if line), text
        entries = [json.loads(line) for line in text.split("\n") if line]
        return [entry for entry in entries if all(entry.get(key) == wanted[key] for key in wanted)]

    def wait_for_log(self, event, **fields):
        return self.until(lambda: self.logs(event, **fields))[-1]

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.client.get("/metrics").raise_for_status().text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def worker_pids(self):
        return [child.pid for child in psutil.Process(self.process.pid).children()]

    def stop(self, number=signal.SIGINT):
        """Its exit code."""
        if self.client:
            self.client.close()
        self.process.send_signal(number)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()


@contextmanager
def _servers(tmp_path_factory):
    with ExitStack() as stops:

        def start(models, *arguments, env=None, ready=True, prefix=()):
            server = Server(models, arguments, env or {}, tmp_path_factory.mktemp("server") / "log", prefix)
            stops.callback(server.stop)
            server.connect(ready)
            return server

        yield start


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(models, *arguments, env={}, ready=True)` starts a `Server`, which stops with the test."""
    with _servers(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_module(tmp_path_factory):
    """The same, for a server that a module's tests share."""
    with _servers(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def shop():
    """A table with every type of feature and missing values, and three targets."""
    rng = np.random.default_rng(0)
    n_rows = 600
    price = np.where(rng.random(n_rows) < 0.1, np.nan, rng.gamma(3, 10, n_rows).round(2))
    city = rng.choice(["Oslo", "São Paulo", "Київ", "3"], n_rows)
    placed = np.datetime64("2024-01-01", "us") + rng.integers(0, 365 * 86400, n_rows).astype("m8[s]")
    spend = np.nan_to_num(price, nan=70) + 20 * (city == "Київ") + rng.normal(0, 5, n_rows)
    features = pl.DataFrame(
        {"price": price, "city": city, "placed": placed, "items": rng.integers(1, 9, n_rows)}
    )
    size = np.array(["small", "середній", "large"])[np.digitize(spend, [28, 48])]
    return features, {"size": size, "spend": spend, "big": spend > 40}


@pytest.fixture(scope="session")
def shop_models(shop, tmp_path_factory):
    """A model for each of the shop's targets, and `plain`: integer labels from three numbers, x0 to x2."""
    from rimba.training import RandomForestClassifier, RandomForestRegressor, publish

    features, targets = shop
    classic = {"max_features": 2, "min_samples_leaf": 1, "random_state": 0}
    models = tmp_path_factory.mktemp("shop") / "models"
    for name, target in targets.items():
        kind = RandomForestRegressor if name == "spend" else RandomForestClassifier
        publish(kind(n_estimators=12, **classic).fit(features, target), models, name)
    X = np.random.default_rng(1).normal(size=(300, 3))
    publish(RandomForestClassifier(n_estimators=8, **classic).fit(X, 7 * (X.sum(1) > 0)), models, "plain")
    return models


@pytest.fixture(scope="session")
def shop_server(shop_models, tmp_path_factory):
    """Shared, so a test must not change its folder."""
    with _servers(tmp_path_factory) as start:
        yield start(shop_models)


@pytest.fixture(scope="session")
def shop_rows(shop):
    """The shop's features as a JSON client would send them."""
    features = shop[0].with_columns(pl.col("price").fill_nan(None), pl.col("placed").dt.to_string("%FT%T"))
    return features.to_dicts()
