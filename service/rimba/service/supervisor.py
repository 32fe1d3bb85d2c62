"""`rimba serve` itself: binds the port, starts the workers, replaces any that die, and stops them.

It imports nothing heavy, so the workers start at once.
"""

import logging
import os
import selectors
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from rimba.runtime.errors import RimbaError
from rimba.runtime.folder import model_names, versions_of
from rimba.runtime.threads import available_cpus
from rimba.service.logs import log, start_logging
from rimba.service.monitoring.sharing import shared_folder
from rimba.service.settings import Settings

BACKLOG = 2048
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESTART_SECONDS = 1.0
"""A worker is started at most this often, so that one that can't run doesn't spin."""
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "2",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages, in which a large forest scores faster
}


def serve(settings: Settings, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is given the URL once every worker accepts requests."""
    _check(settings)
    with _listen(settings.host, settings.port) as listener, shared_folder() as metrics:
        start_logging()
        _Supervisor(settings, listener, metrics).run(on_ready)


class _Worker:
    """A worker reads its settings from the socket, writes a byte when it accepts, and ends if it closes."""

    def __init__(self, settings: Settings, listener: socket.socket, metrics: Path) -> None:
        self.link, theirs = socket.socketpair()
        self.started = time.monotonic()
        self.accepting = False
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rimba.service.worker", str(listener.fileno()), str(metrics)],
                stdin=theirs.fileno(),
                pass_fds=[listener.fileno()],
                env=_WORKER_ENVIRONMENT | dict(os.environ),
            )
            self.link.sendall(settings.to_json() + b"\n")


class _Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket, metrics: Path) -> None:
        self._settings, self._listener, self._metrics = settings, listener, metrics
        self._workers: list[_Worker] = []
        self._starts = [0.0] * (settings.workers or available_cpus())
        """When each missing worker is due."""
        self._signals: list[int] = []
        self._selector = selectors.DefaultSelector()
        self._has_served = False

    def run(self, on_ready: Callable[[str], None] | None) -> None:
        handlers = {number: signal.signal(number, self._note_signal) for number in _STOP_SIGNALS}
        try:
            while not self._signals:
                self._start_workers()
                self._watch_workers()
                if not self._has_served and all(worker.accepting for worker in self._workers):
                    self._has_served = True
                    self._announce(on_ready)
        finally:
            self._stop()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.append(number)
        # A second Ctrl-C ends the wait for requests in flight.
        for worker in self._workers:
            worker.process.send_signal(signal.SIGKILL if self._signals.count(signal.SIGINT) > 1 else number)

    def _start_workers(self) -> None:
        for due in [due for due in self._starts if due <= time.monotonic()]:
            self._starts.remove(due)
            worker = _Worker(self._settings, self._listener, self._metrics)
            self._workers.append(worker)
            self._selector.register(worker.link, selectors.EVENT_READ, worker)

    def _watch_workers(self) -> None:
        for key, _ in self._selector.select(0.1):
            worker: _Worker = key.data
            try:
                alive = bool(worker.link.recv(1))
            except ConnectionError:
                alive = False
            if alive:
                worker.accepting = True
            elif not self._signals:
                self._replace(worker)

    def _replace(self, worker: _Worker) -> None:
        code = worker.process.wait()
        self._selector.unregister(worker.link)
        worker.link.close()
        self._workers.remove(worker)
        if not self._has_served:
            raise RimbaError(f"a worker ended with code {code} while it started; its log is above")
        message = f"a worker ended with code {code}; starting another"
        log(logging.ERROR, "worker_died", message, worker=worker.process.pid, code=code)
        self._starts.append(worker.started + _RESTART_SECONDS)

    def _announce(self, on_ready: Callable[[str], None] | None) -> None:
        host, port = self._listener.getsockname()[:2]
        scheme = "https" if self._settings.tls_cert else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        message = f"serving {self._settings.models} at {url}"
        log(
            logging.INFO,
            "listening",
            message,
            url=url,
            workers=len(self._workers),
            api_key=bool(self._settings.api_key),
        )
        if on_ready:
            on_ready(url)

    def _stop(self) -> None:
        self._listener.close()  # the port closes when the last worker has drained
        deadline = time.monotonic() + self._settings.drain_seconds + self._settings.shutdown_seconds + 2
        for worker in self._workers:
            worker.process.send_signal(self._signals[0] if self._signals else signal.SIGINT)
        for worker in self._workers:
            try:
                worker.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                worker.process.kill()
                worker.process.wait()
            worker.link.close()
        self._selector.close()
        log(logging.INFO, "stopped", "stopped")


def _check(settings: Settings) -> None:
    folder = settings.models
    if not folder.is_dir():
        raise RimbaError(f"there is no folder {folder}; give the one that `rimba train` wrote its models to")
    if versions_of(folder) and not model_names(folder):
        raise RimbaError(f"{folder} is one model's folder; serve the folder above it, {folder.parent}")
    key = settings.api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise RimbaError("the API key must be printable ASCII, not empty, with no space or newline around it")
    if settings.tls_key and not settings.tls_cert:
        raise RimbaError("--tls-key needs --tls-cert")
    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise RimbaError(
                f"the TLS certificate or key can't be used ({error}); "
                "give --tls-cert and --tls-key as matching PEM files, with no passphrase"
            ) from None


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise RimbaError(
            f"can't listen on {host}:{port} ({cause}); choose another --port or --host"
        ) from None
