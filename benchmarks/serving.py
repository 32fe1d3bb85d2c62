"""Rimba beside a hand-written FastAPI service and MLServer: `wrk` on one core, the server on another."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import httpx

from benchmarks.harness import RIMBA, report
from benchmarks.servers import calls
from benchmarks.servers.forests import CASES, N_CALLED_ROWS, Case, export_theirs, publish_ours
from benchmarks.servers.load import (
    Call,
    Running,
    Totals,
    free_port,
    running,
    running_rimba,
    time_each,
    write_calls,
    wrk,
)
from benchmarks.servers.peers import peer_programs
from benchmarks.tables import generated

ROUNDS, SECONDS, BULK_ROWS = 7, 1, 1_000


def run(data: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case in CASES:
            publish_ours(case, folder)
            export_theirs(case, folder)
        for case in CASES:
            compare(case, folder)
        answer_beside_a_large_request(folder)
        start_to_ready(folder)


def compare(case: Case, folder: Path) -> None:
    table = case.table()
    rows, codes = table.frame.tail(N_CALLED_ROWS), table.ordinal()[-N_CALLED_ROWS:]
    predict, infer = f"/v1/models/{case.name}:predict", f"/v2/models/{case.name}/infer"

    def file_of(form: Callable[..., Call], path: str, n_rows: int) -> Path:
        file = folder / f"{form.__name__}-{len(path)}-{n_rows}"
        return write_calls(file, (form(path, part) for part in rows.iter_slices(n_rows)))

    with running_rimba(folder / "models") as ours, _baseline(case, folder) as baseline:
        n_nodes = httpx.get(f"{ours.url}/v1/models/{case.name}", trust_env=False).json()["nodes"]
        n_theirs = json.loads((folder / case.name / "nodes.json").read_text())
        print(f"\n{case.name}: {n_nodes:,} nodes; scikit-learn's has {n_theirs:,}")
        one_row = {
            "Rimba": (ours, file_of(calls.as_json, predict, 1)),
            "baseline": (baseline, file_of(calls.as_json, "/predict", 1)),
        }
        with _mlserver(case, folder) as mlserver:
            tensors = write_calls(folder / "tensors", (calls.as_tensor(infer, row) for row in codes))
            many = _race(one_row | {"MLServer": (mlserver, tensors)}, n_connections=32)
        _ratio("32 connections, requests/s", many, "baseline", "rate", at_least=2.5)
        _ratio("32 connections, requests/s", many, "MLServer", "rate", at_least=10)
        one = _race(one_row, n_connections=1)
        _ratio("1 connection, median µs", one, "baseline", "median", 1e6, at_most=0.75)
        _ratio("1 connection, p99 µs", one, "baseline", "p99", 1e6, at_most=0.75)
        each = _race(one_row, n_connections=1, client=time_each)
        _ratio("1 connection, p99 of the calls themselves, µs", each, "baseline", "p99", 1e6, at_most=0.75)
        forms = {
            "JSON": (calls.as_json, predict),
            "binary": (calls.as_binary, infer),
            "Arrow": (calls.as_arrow, predict),
            "CSV": (calls.as_csv, predict),
        }
        ours_in_bulk = {name: (ours, file_of(*form, BULK_ROWS)) for name, form in forms.items()}
        theirs = {"baseline": (baseline, file_of(calls.as_json, "/predict", BULK_ROWS))}
        bulk = _race(theirs | ours_in_bulk, n_connections=2)
        for name in forms:
            results, target = bulk | {"Rimba": bulk[name]}, 2 if name == "JSON" else None
            _ratio(f"1,000-row {name}, rows/s", results, "baseline", "rate", BULK_ROWS, at_least=target)


def answer_beside_a_large_request(folder: Path) -> None:
    case = CASES[-1]
    rows, path = generated(100_000, n_categorical=case.n_categorical).frame, f"/v1/models/{case.name}:predict"
    small = write_calls(folder / "small", [calls.as_json(path, row) for row in rows.head(500).iter_slices(1)])
    print()
    with running_rimba(folder / "models") as ours, ThreadPoolExecutor() as pool:
        for form in (calls.as_json, calls.as_csv):
            large = write_calls(folder / "large", [form(path, rows)])
            beside = pool.submit(wrk, ours.url, large, n_connections=1, seconds=20)
            totals = wrk(ours.url, small, n_connections=1, seconds=20)
            if totals.n_failed or beside.result().n_failed or not beside.result().n_requests:
                raise RuntimeError(f"requests failed or never ended: {totals}, {beside.result()}")
            what = f"slowest one-row call beside 100,000-row {form.__name__.removeprefix('as_')} calls, ms"
            detail = f"of {totals.n_requests:,}; a large one takes {beside.result().median:.1f} s"
            report(what, 1e3 * totals.worst, at_most=50, detail=detail)


def start_to_ready(folder: Path) -> None:
    subprocess.run(
        [RIMBA, "demo", "--no-serve", "--models", folder / "demo"], check=True, capture_output=True
    )
    seconds = []
    for _ in range(5):
        with running_rimba(folder / "demo", pinned=False) as server:
            seconds.append(server.seconds_to_ready)
    report("start to ready, demo model, default workers, s", statistics.median(seconds), at_most=1.5)


def _baseline(case: Case, folder: Path) -> AbstractContextManager[Running]:
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.servers.baseline:app", "--no-access-log"]
    return running([*command, "--port", port], port, "/openapi.json", {"BASELINE": str(folder / case.name)})


def _mlserver(case: Case, folder: Path) -> AbstractContextManager[Running]:
    port = free_port()
    env = {
        "MLSERVER_HTTP_PORT": str(port),
        "MLSERVER_GRPC_PORT": str(free_port()),
        "MLSERVER_METRICS_PORT": str(free_port()),
        "MLSERVER_METRICS_DIR": str(folder / "mlserver-metrics"),
        "MLSERVER_ENVIRONMENTS_DIR": str(folder / "mlserver-environments"),
    }
    command = [peer_programs() / "mlserver", "start", folder / case.name]
    return running(command, port, f"/v2/models/{case.name}/ready", env)


def _race(
    contenders: Mapping[str, tuple[Running, Path]], *, n_connections: int, client: Callable[..., Totals] = wrk
) -> dict[str, list[Totals]]:
    """Each in turn, after a second to warm up."""
    results: dict[str, list[Totals]] = {name: [] for name in contenders}
    for seconds in [1, *[SECONDS] * ROUNDS]:
        for name, (server, file) in contenders.items():
            results[name].append(
                totals := client(server.url, file, n_connections=n_connections, seconds=seconds)
            )
            if totals.n_failed:
                raise RuntimeError(f"{name} failed {totals.n_failed} requests")
    return {name: totals[1:] for name, totals in results.items()}


def _ratio(
    what: str,
    results: dict[str, list[Totals]],
    peer: str,
    field: str,
    scale: float = 1,
    **target: float | None,
) -> None:
    """The median of the rounds' ratios, since the machine's speed drifts from one round to the next."""
    ours, theirs = ([scale * getattr(totals, field) for totals in results[name]] for name in ("Rimba", peer))
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    detail = f"{statistics.median(ours):,.0f} against {statistics.median(theirs):,.0f}"
    detail += f"; rounds from {min(ratios):.2f} to {max(ratios):.2f}"
    report(f"{what}, over {peer}", statistics.median(ratios), detail=detail, **target)
