"""One worker's parts, put together and run on uvicorn."""

import asyncio
import contextlib
import functools
import gc
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvicorn

from rimba.service.app import Routes, create_app
from rimba.service.catalog import Catalog
from rimba.service.connection import Connection, check_times
from rimba.service.core import Core
from rimba.service.gateway import Gateway
from rimba.service.monitoring.monitor import Monitor
from rimba.service.settings import Settings
from rimba.service.supervisor import BACKLOG

_KEEP_ALIVE_SECONDS = 75
"""Longer than a balancer's usual 60, so that it is the balancer that closes an idle connection."""
_START_SECONDS = 5
"""How long a worker loads models before it accepts anyway, so that liveness probes are answered."""
_SWITCH_SECONDS = 0.0005
"""How long the event loop waits for a thread to hand over the GIL. It needs it several times a request."""


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, metrics_folder: Path) -> None:
        self._monitor = Monitor(metrics_folder, window_seconds=settings.drift_window)
        self._catalog = Catalog(settings, self._monitor)
        self._core = Core(settings.limits, self._monitor)
        self._routes = Routes(self._catalog, self._monitor, keyed=settings.api_key is not None)
        gateway = Gateway(create_app(self._routes), settings, self._catalog, self._core, self._monitor)
        connection: Any = functools.partial(
            Connection, limits=settings.limits, monitor=self._monitor, shortcut=gateway.shortcut
        )
        config = uvicorn.Config(
            gateway,
            http=connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=settings.shutdown_seconds,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        super().__init__(config)

    async def work(self, listener: socket.socket, supervisor: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stop, number)
        loop.add_reader(supervisor, self._lose_supervisor, supervisor)
        chores = [self._catalog.watch(), check_times(self.server_state.connections)]
        tasks = [asyncio.create_task(chore) for chore in chores]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._catalog.started.wait(), _START_SECONDS)
        gc.freeze()  # a collection would otherwise walk every imported module's objects
        gc.set_threshold(20_000)  # the requests in flight alone pass the usual 700 objects
        sys.setswitchinterval(_SWITCH_SECONDS)
        with contextlib.suppress(OSError):
            supervisor.send(b"!")
        await self.serve([listener])
        await asyncio.sleep(0.02)  # requests cancelled at the deadline send their 503
        for task in tasks:
            task.cancel()
        self._core.close()
        self._monitor.close()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """`work` has set the handlers. uvicorn's own raise the signal again, which is no clean exit."""
        yield

    def _stop(self, number: int) -> None:
        if number == signal.SIGINT and not self.should_exit:  # Ctrl-C: there is no balancer to wait for
            self.config.timeout_lame_duck = 0
        self._routes.stopping = self.should_exit = True

    def _lose_supervisor(self, supervisor: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(supervisor)
        self._stop(signal.SIGINT)
