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
