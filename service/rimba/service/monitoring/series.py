"""The metrics that workers count as they go, and how each is combined over workers."""

from typing import Literal, NamedTuple

from rimba.service.monitoring.store import Cells, Slot

SECONDS = (
    *(5e-5, 1e-4, 1.5e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0),
)
ROWS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 1024.0, 4096.0, 16_384.0, 65_536.0)


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "histogram", "gauge"]
    """A gauge is read from living workers alone."""
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    """A histogram's cells are one for each bucket, one for larger values, and the sum."""
    highest: bool = False
    """Whether workers are combined by their highest value, and not their sum."""


_MODEL = ("model",)

REQUESTS = Metric("rimba_requests_total", "counter", "Requests answered.", ("model", "route", "status"))
REQUEST_SECONDS = Metric(
    "rimba_request_duration_seconds",
    "histogram",
    "Time from a request's arrival to its reply.",
    ("model", "route"),
    SECONDS,
)
QUEUE_SECONDS = Metric(
    "rimba_queue_duration_seconds", "histogram", "Time that a request waited to be scored.", _MODEL, SECONDS
)
INFERENCE_SECONDS = Metric(
    "rimba_inference_duration_seconds", "histogram", "Time to score one batch.", _MODEL, SECONDS
)
BATCH_ROWS = Metric("rimba_batch_rows", "histogram", "Rows scored together.", _MODEL, ROWS)
ROWS_SCORED = Metric("rimba_rows_total", "counter", "Rows scored.", _MODEL)
REFUSALS = Metric("rimba_refusals_total", "counter", "Requests refused.", ("reason",))
IN_FLIGHT = Metric("rimba_requests_in_flight", "gauge", "Requests that have arrived and have no reply yet.")
BACKLOG = Metric(
    "rimba_queue_usage_ratio", "gauge", "The fullest worker's queued work, over its limit.", highest=True
)
VERSION = Metric("rimba_model_version", "gauge", "The live version; 0 if none.", _MODEL, highest=True)
LOAD_SECONDS = Metric(
    "rimba_model_load_duration_seconds", "gauge", "Time that the last load took.", _MODEL, highest=True
)
LOAD_FAILURES = Metric(
    "rimba_model_load_failures_total", "counter", "Failed loads; each worker counts its own.", _MODEL
)
LOAD_FAILED_AT = Metric(
    "rimba_model_last_load_failure_timestamp_seconds",
    "gauge",
    "When a load last failed.",
    _MODEL,
    highest=True,
)
WORKERS = Metric("rimba_workers", "gauge", "Living worker processes.")
CPU_SECONDS = Metric("process_cpu_seconds_total", "counter", "CPU time of all workers.")
MEMORY_BYTES = Metric("process_resident_memory_bytes", "gauge", "Resident memory of all workers.")

METRICS = {metric.name: metric for metric in list(globals().values()) if isinstance(metric, Metric)}


class Series(dict[tuple[object, ...], Cells]):
    """One metric's cells in this worker, by the labels' values. A series exists from its first use."""

    def __init__(self, slot: Slot, metric: Metric) -> None:
        self._slot, self._name = slot, metric.name
        self._size = len(metric.buckets) + 2 if metric.buckets else 1

    def __missing__(self, labels: tuple[object, ...]) -> Cells:
        cells = self[labels] = self._slot.cells((self._name, tuple(map(str, labels))), self._size)
        return cells
