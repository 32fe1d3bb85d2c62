"""A connection to a Dask cluster, for scoring and for training."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from rimba.runtime.errors import RimbaError

try:
    import distributed
except ImportError:
    raise RimbaError(
        "--scheduler needs Dask; install Rimba with its extra, as in `pip install '.[cluster]'`"
    ) from None


CONNECT_SECONDS = 10
WORKER_SECONDS = 60
"""How long a job waits for a first worker."""

_PREFIX = "rimba-"


class Shared[Value]:
    """A value that every worker holds."""

    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name = client, name

    def map[Item, Result](
        self, work: Callable[[Value, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[int, Result]]:
        """Each item's position and result, as they finish. A task whose worker dies runs again."""
        tasks = [_Task(self._name, work, item) for item in items]
        positions = {future: i for i, future in enumerate(self._client.map(_Task.run, tasks, pure=False))}
        finished: Any = distributed.as_completed(positions, loop=self._client.loop)  # type: ignore[no-untyped-call]
        try:
            for future in finished:
                position, result = positions.pop(future), future.result()
                future.release()
                yield position, result
        finally:
            for future in positions:
                future.release()


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def call[Result](self, work: Callable[..., Result], *arguments: object) -> Result:
        """Run a function on one of the workers."""
        result: Result = self._client.submit(_Call(work, arguments), pure=False).result()
        return result

    @contextmanager
    def sharing[Value](self, value: Value) -> Iterator[Shared[Value]]:
        """Send a value once to each worker, and to any that joins or restarts later."""
        name = f"{_PREFIX}{self._client.id}/{uuid.uuid4().hex}"
        self._client.register_plugin(_Sweeper())
        self._client.register_plugin(_Holder(value), name=name)
        try:
            yield Shared(self._client, name)
        finally:
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(name)


@contextmanager
def connect(scheduler: str) -> Iterator[Cluster]:
    """`scheduler` is an address such as tcp://10.0.0.1:8786."""
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its errors are raised here too
    try:
        client: Any = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise RimbaError(
            f"no Dask scheduler answers at {scheduler} ({error}); start one with `dask scheduler`, "
            "and give its address, such as tcp://127.0.0.1:8786"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise RimbaError(
                f"the cluster has no workers; start one with `dask worker {scheduler}`"
            ) from None
        try:
            yield Cluster(client)
        except distributed.KilledWorker:
            raise RimbaError(
                "one task has brought down several workers, which usually means too little memory; "
                "see their logs, and give each more memory or fewer threads"
            ) from None
        except (
            CancelledError,
            distributed.client.FutureCancelledError,
            distributed.comm.core.CommClosedError,
        ):
            raise RimbaError(
                f"the scheduler at {scheduler} has gone; start it and run the job again"
            ) from None


class _Call:
    """Dask looks inside lists and tuples of arguments, and leaves an object like this alone."""

    def __init__(self, work: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        self._work, self._arguments = work, arguments

    def __call__(self) -> Any:
        return self._work(*self._arguments)


class _Task:
    def __init__(self, name: str, work: Callable[[Any, Any], Any], item: object) -> None:
        self._name, self._work, self._item = name, work, item

    def run(self) -> Any:
        holder: Any = distributed.get_worker().plugins[self._name]
        return self._work(holder.value, self._item)


class _Holder(distributed.WorkerPlugin):
    def __init__(self, value: object) -> None:
        self.value = value


class _Sweeper(distributed.SchedulerPlugin):
    """Frees the values of a client that was killed, which would otherwise stay until the cluster stops."""

    name = f"{_PREFIX}sweeper"
    idempotent = True

    def remove_client(self, scheduler: Any, client: str) -> None:
        for name in [name for name in scheduler.worker_plugins if name.startswith(f"{_PREFIX}{client}/")]:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)
