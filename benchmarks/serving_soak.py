"""Five minutes of load on a large forest, with 20 swaps and a corrupt file: no failure, and flat memory."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from benchmarks.harness import report
from benchmarks.servers import calls
from benchmarks.servers.forests import CASES, N_CALLED_ROWS, publish_ours
from benchmarks.servers.load import running_rimba, write_calls, wrk
from rimba.runtime.folder import add_version

SECONDS, N_SWAPS = 300, 20
_FAILURES = "rimba_model_load_failures_total"


def run(data: Path | None) -> None:
    case = CASES[-1]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder, route = Path(name), f"/v1/models/{case.name}"
        content = publish_ours(case, folder).read_bytes()
        rows = case.table().frame.tail(N_CALLED_ROWS).iter_slices(1)
        file = write_calls(folder / "calls", (calls.as_json(f"{route}:predict", row) for row in rows))
        with running_rimba(folder / "models") as server, httpx.Client(trust_env=False, timeout=60) as client:
            load = pool.submit(wrk, server.url, file, n_connections=32, seconds=SECONDS)
            started, megabytes, waits = time.monotonic(), [], []
            for swap in range(1, N_SWAPS + 1):
                if swap == N_SWAPS // 2:
                    add_version(folder / "models" / case.name, content[: len(content) // 2], held=False)
                    while not _sample(client, server.url, _FAILURES) and not load.done():
                        time.sleep(0.1)  # or the next version could hide it
                # At least a second, in which the version just replaced is freed.
                time.sleep(max(1, started + swap * SECONDS / (N_SWAPS + 1) - time.monotonic()))
                megabytes.append(_megabytes(server.pid))
                number = add_version(folder / "models" / case.name, content, held=False).number
                published = time.monotonic()
                while _sample(client, server.url, "rimba_model_version") != number and not load.done():
                    time.sleep(0.1)
                if not load.done():
                    waits.append(time.monotonic() - published)
            totals = load.result()
            megabytes.append(_megabytes(server.pid))
            n_counted = _sample(client, server.url, _FAILURES)
    report("failed requests", totals.n_failed, at_most=0, detail=f"of {totals.n_requests:,}")
    report("swaps under load", len(waits), at_least=N_SWAPS)
    report("corrupt files counted", n_counted, at_least=1)
    report(
        "seconds from publishing to live, median",
        statistics.median(waits),
        detail=f"at most {max(waits):.1f}",
    )
    report("slowest request, ms", 1e3 * totals.worst)
    growth = statistics.median(megabytes[-5:]) / statistics.median(megabytes[1:6])
    detail = "MB between swaps: " + " ".join(f"{size:.0f}" for size in megabytes)
    report("memory after the last five swaps, over the first five", growth, at_most=1.1, detail=detail)


def _megabytes(pid: int) -> float:
    supervisor = psutil.Process(pid)
    return sum(each.memory_info().rss for each in [supervisor, *supervisor.children(recursive=True)]) / 2**20


def _sample(client: httpx.Client, url: str, metric: str) -> float:
    lines = client.get(f"{url}/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(metric + "{"))
