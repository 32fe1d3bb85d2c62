"""What the service tells about its work. Each call adds to a few cells; a thread bins the rows in bulk."""

import logging
import mmap
import threading
import time
from bisect import bisect_left
from contextlib import ExitStack, suppress
from pathlib import Path

from rimba.runtime.arrays import Array
from rimba.runtime.forest import Scores
from rimba.runtime.model import Model
from rimba.service.monitoring import series
from rimba.service.monitoring.series import METRICS, ROWS, SECONDS, Series
from rimba.service.monitoring.sharing import shared_folder
from rimba.service.monitoring.store import Slot, read_slots
from rimba.service.monitoring.window import Window
from rimba.service.settings import Settings

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DEFAULT_WINDOW_SECONDS = Settings().drift_window

_log = logging.getLogger("rimba")

_TICK_SECONDS = 0.5
_WAKE_BYTES = 2 << 20
"""Rows that weigh this much are binned without waiting for the tick."""
_MAX_WAITING_BYTES = 256 << 20
"""Past this, whoever brings a batch bins what is waiting, so that memory stays bounded."""


class Monitor:
    """One worker's metrics. Make it in the worker's own process; any thread may call it.

    Every label must come from the service or the model folder, never from a request: `model` is a
    known model's name or "", and `route` and `reason` are constants.
    """

    def __init__(
        self, folder: Path | None = None, *, window_seconds: float = _DEFAULT_WINDOW_SECONDS
    ) -> None:
        """`folder` is the `shared_folder` of a server with several workers."""
        self._exits = ExitStack()
        self._folder = folder or self._exits.enter_context(shared_folder())
        self._slot = Slot(self._folder)
        self._exits.callback(self._slot.close)
        self._series = {metric: Series(self._slot, metric) for metric in METRICS.values()}
        for name, labels in self._slot.keys():  # noqa: SIM118
            if METRICS[name].kind == "gauge":  # a dead worker's
                self._series[METRICS[name]][labels][0] = 0
        self._requests = self._series[series.REQUESTS]
        self._request_seconds = self._series[series.REQUEST_SECONDS]
        self._queue_seconds = self._series[series.QUEUE_SECONDS]
        self._inference_seconds = self._series[series.INFERENCE_SECONDS]
        self._batch_rows = self._series[series.BATCH_ROWS]
        self._rows = self._series[series.ROWS_SCORED]
        self._in_flight = self._series[series.IN_FLIGHT][()]
        self._backlog = self._series[series.BACKLOG][()]
        self._series[series.WORKERS][()][0] = 1

        self._window_seconds = window_seconds
        self._windows: dict[str, Window] = {}
        self._cpu_seconds = 0.0
        self._counting = threading.Lock()
        self._wake, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._tick, name="rimba-monitor", daemon=True)
        self._thread.start()

    # `cells[i] += x` needs no lock: CPython changes threads only at calls and at the ends of loops.

    def begin(self) -> None:
        """A request has arrived. Call `end` once for each."""
        self._in_flight[0] += 1

    def end(self, model: str, route: str, status: int, seconds: float) -> None:
        self._in_flight[0] -= 1
        self._requests[model, route, status][0] += 1
        cells = self._request_seconds[model, route]
        cells[bisect_left(SECONDS, seconds)] += 1
        cells[-1] += seconds

    def refusal(self, reason: str) -> None:
        self._series[series.REFUSALS][reason,][0] += 1

    def queued(self, model: str, seconds: float) -> None:
        """How long one request waited for its scoring to start."""
        cells = self._queue_seconds[model,]
        cells[bisect_left(SECONDS, seconds)] += 1
        cells[-1] += seconds

    def backlog(self, share: float) -> None:
        """The work now queued, as a share of the limit past which requests are refused."""
        self._backlog[0] = share

    def batch(self, model: Model, matrix: Array, scores: Scores, seconds: float) -> None:
        """One run of a model. The arrays are read later, so don't change them."""
        labels, n_rows = (model.name,), len(matrix)
        self._rows[labels][0] += n_rows
        cells = self._batch_rows[labels]
        cells[bisect_left(ROWS, n_rows)] += 1
        cells[-1] += n_rows
        cells = self._inference_seconds[labels]
        cells[bisect_left(SECONDS, seconds)] += 1
        cells[-1] += seconds
        window = self._windows.get(model.name)
        if window is not None and window.model is model:
            n_bytes = window.waiting.add(matrix, scores.predictions)
            if n_bytes > _MAX_WAITING_BYTES:
                self._count_waiting()
            elif n_bytes > _WAKE_BYTES:
                self._wake.set()

    def live(self, name: str, model: Model | None) -> None:
        """A name's live version is now this one, or none. Its drift starts afresh. It writes a file."""
        self._series[series.VERSION][name,][0] = (model.version or 0) if model else 0
        for metric in (series.LOAD_FAILURES, series.ROWS_SCORED):
            self._series[metric][name,][0] += 0  # PromQL sees a rise only in a series that it has seen before
        previous = self._windows.get(name)
        if previous is not None and previous.model is model:
            return
        if previous is not None:
            self._windows.pop(name).remove()
        if model is not None:
            try:
                window = Window(self._folder, self._slot.number, name, model, self._window_seconds)
            except OSError as error:
                _log.error("Drift is not measured for %s: %s. Make room in %s.", name, error, self._folder)
            else:
                self._windows[name] = window

    def loaded(self, name: str, seconds: float) -> None:
        self._series[series.LOAD_SECONDS][name,][0] = seconds

    def load_failed(self, name: str) -> None:
        self._series[series.LOAD_FAILURES][name,][0] += 1
        self._series[series.LOAD_FAILED_AT][name,][0] = time.time()

    def render(self) -> bytes:
        """A scrape of all workers, of `CONTENT_TYPE`. It takes milliseconds, so call it on a thread."""
        from rimba.service.monitoring.scrape import render

        self._count_waiting()
        self._measure_process()
        return render(read_slots(self._folder), dict(self._windows))

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()
        self._count_waiting()
        self._exits.close()

    def _tick(self) -> None:
        while not self._closed:
            try:
                self._count_waiting()
                self._measure_process()
            except Exception:
                _log.exception("Some rows could not be counted for drift.")
            self._wake.wait(_TICK_SECONDS)
            self._wake.clear()

    def _count_waiting(self) -> None:
        with self._counting:
            for window in list(self._windows.values()):
                window.count_waiting()

    def _measure_process(self) -> None:
        with self._counting:
            before, self._cpu_seconds = self._cpu_seconds, time.process_time()
            self._series[series.CPU_SECONDS][()][0] += self._cpu_seconds - before
        with suppress(FileNotFoundError):  # only Linux has it
            n_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
            self._series[series.MEMORY_BYTES][()][0] = n_pages * mmap.PAGESIZE
