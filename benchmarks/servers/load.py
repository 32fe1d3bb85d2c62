"""Load from `wrk` on one core, against a server on loopback that is held to another."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks.harness import RIMBA

_SCRIPT = Path(__file__).with_name("bodies.lua")
LOAD_CPU, SERVER_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


class Call(NamedTuple):
    path: str
    body: bytes
    headers: Mapping[str, str] = {"Content-Type": "application/json"}


class Totals(NamedTuple):
    n_requests: int
    n_failed: int
    seconds: float
    median: float
    p99: float
    worst: float

    @property
    def rate(self) -> float:
        return self.n_requests / self.seconds


class Running(NamedTuple):
    url: str
    pid: int
    seconds_to_ready: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    command: Sequence[object], port: int, ready_path: str, env: Mapping[str, str] = {}, *, pinned: bool = True
) -> Iterator[Running]:
    pin = ["taskset", "--cpu-list", str(SERVER_CPU)] if pinned else []
    url = f"http://127.0.0.1:{port}"
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*pin, *map(str, command)],
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **env},  # as installed packages have it
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            while not _answers(client, ready_path):
                if process.poll() is not None or time.perf_counter() > started + 180:
                    raise RuntimeError(f"{command} didn't start")
                time.sleep(0.02)
            yield Running(url, process.pid, time.perf_counter() - started)
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def running_rimba(models: Path, *, pinned: bool = True) -> AbstractContextManager[Running]:
    """At its defaults, which on one core give one worker."""
    port = free_port()
    return running([RIMBA, "serve", models, "--port", port], port, "/v2/health/ready", pinned=pinned)


def write_calls(file: Path, calls: Iterable[Call]) -> Path:
    with file.open("wb") as out:
        for path, body, headers in calls:
            fields = {"Host": "localhost", "Content-Length": len(body), **headers}
            head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + "\r\n"
            out.write(b"%d\n%s%s" % (len(head) + len(body), head.encode(), body))
    return file


def wrk(url: str, calls: Path, *, n_connections: int, seconds: int) -> Totals:
    options = f"--threads 1 --connections {n_connections} --duration {seconds}s --timeout 30s".split()
    command = ["taskset", "--cpu-list", str(LOAD_CPU), "wrk", *options, "--script", str(_SCRIPT), url]
    printed = subprocess.run([*command, "--", str(calls)], capture_output=True, text=True, check=True).stdout
    return Totals(**json.loads(printed.splitlines()[-1]))


def time_each(url: str, calls: Path, *, n_connections: int, seconds: int) -> Totals:
    """Each call's own latency, from a plain socket.

    wrk adds a sample for every call that a stall held back, so its p99 is the slowest 1% of the time, and
    shows the machine's own pauses whatever the server.
    """
    assert n_connections == 1
    requests, latencies, n_failed, cpus = [], [], 0, os.sched_getaffinity(0)
    with calls.open("rb") as file:
        while length := file.readline():
            requests.append(file.read(int(length)))
    os.sched_setaffinity(0, {LOAD_CPU})
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30) as connection:
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            connection.sendall(requests[len(latencies) % len(requests)])
            reply = connection.recv(1 << 16)
            while not reply.endswith(b"}") and (more := connection.recv(1 << 16)):
                reply += more
            latencies.append(time.perf_counter() - start)
            n_failed += not reply.startswith(b"HTTP/1.1 200")
    os.sched_setaffinity(0, cpus)
    return Totals(len(latencies), n_failed, seconds, *np.percentile(latencies, [50, 99, 100]))


def _answers(client: httpx.Client, path: str) -> bool:
    try:
        return client.get(path).status_code == 200
    except httpx.TransportError:
        return False
