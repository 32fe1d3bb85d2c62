"""uvicorn's HTTP connection, with limits on a request's head and on time, and a way round its tasks."""

import asyncio
import logging
import time
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from types import MethodType
from typing import Any, cast

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from rimba.service import documents
from rimba.service.bodies import LATE, too_slow
from rimba.service.logs import log
from rimba.service.monitoring.monitor import Monitor
from rimba.service.refusals import HeadTooLargeError, MalformedError, refusal_for
from rimba.service.settings import Limits

MAX_HEAD_BYTES = 64 << 10
_LAST_WAIT_SECONDS = 1.0
"""At shutdown, how long a connection that has only just opened has to begin its request."""

type Resume = Callable[[Send, ASGIApp], None]
"""Hands the request that `Send` belongs to over to an app, in a task."""
type Shortcut = Callable[[Scope, Receive, Send, bytes, Resume], bool]
"""Is offered a request that arrived whole, with its body. True if it will see to the reply."""


class Connection(HttpToolsProtocol):
    """It keeps no timers of its own: the worker calls `check_time` a few times a second."""

    def __init__(self, *, limits: Limits, monitor: Monitor, shortcut: Shortcut, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits, self._monitor, self._shortcut = limits, monitor, shortcut
        self._begun: RequestResponseCycle | None = None
        """A request whose head is in the data being parsed, which may also hold all its body."""
        self._answering: RequestResponseCycle | None = None
        self._n_head_bytes = 0
        self._receiving = False
        self._read_by = time.monotonic() + limits.read_seconds
        """When the request that is arriving must be whole, or an idle connection is closed."""
        self._unsent, self._sent_at = 0, 0.0

    def data_received(self, data: bytes | memoryview) -> None:
        self._n_head_bytes += len(data)  # until a callback finds that it was body
        super().data_received(data)
        if cycle := self._begun:
            self._begun = None
            asgi: tuple[Any, Any, Any] = cycle.scope, cycle.receive, cycle.send
            if cycle.more_body or not self._shortcut(*asgi, bytes(cycle.body), self._resume):
                super()._start_asgi_task(cycle, self.app)
        if self._n_head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self._refuse(HeadTooLargeError(f"the request's headers exceed {MAX_HEAD_BYTES >> 10} KB"))

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._begun = self._answering = cycle

    def _resume(self, send: Send, app: Any) -> None:
        super()._start_asgi_task(_cycle_of(send), app)

    def on_message_begin(self) -> None:
        self._receiving, self._read_by = True, time.monotonic() + self._limits.read_seconds
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._n_head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._n_head_bytes, self._receiving = 0, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._answering, app = self.pipeline.pop()
                super()._start_asgi_task(self._answering, app)
            if not self._receiving:
                self._read_by = time.monotonic() + self.timeout_keep_alive

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answering:  # uvicorn tells only the last request of a pipeline
            self._answering.disconnected = True
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        self._refuse(MalformedError("the request is not valid HTTP/1.1"))

    def shutdown(self) -> None:
        if self.cycle is None or self._receiving:
            self.retire(0)
            if not self._receiving:
                self._read_by = min(self._read_by, time.monotonic() + _LAST_WAIT_SECONDS)
        else:
            super().shutdown()

    def check_time(self, now: float) -> None:
        unsent = self.transport.get_write_buffer_size()
        if unsent != self._unsent or not unsent:
            self._unsent, self._sent_at = unsent, now
        elif now > self._sent_at + self._limits.read_seconds:
            self.transport.abort()  # a caller that doesn't read would hold its reply in memory for ever
        if now < self._read_by or self.transport.is_closing():
            return
        in_body = self._receiving and self.cycle is not None and self.cycle.scope is self.scope
        if self.cycle is None or self.cycle.response_complete:
            if self._receiving and not in_body:
                self._refuse(too_slow(self._limits))
            else:
                self.transport.close()
        elif in_body:  # the gateway is waiting for it
            self.scope[LATE] = True  # type: ignore[literal-required]
            self.cycle.message_event.set()

    def _refuse(self, error: Exception) -> None:
        """Answer a request that never reached the app, and close."""
        status, reason, document = refusal_for(error, "")
        self._monitor.refusal(reason)
        log(logging.WARNING, "refused", f"refused: {reason}", reason=reason, status=status)
        body = documents.encode(document)
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.close()


def write_reply(send: Send, head: bytes, body: bytes) -> bool:
    """Write a whole 200 reply in one system call, where ASGI's two messages make two.

    `head` is header lines that are known to be valid. False if the reply must go the usual way.
    """
    cycle = _cycle_of(send)
    if cycle.transport.is_closing() or cycle.flow.write_paused or not cycle.keep_alive:
        return False
    cycle.response_started = cycle.response_complete = True
    date = cycle.default_headers[0][1] if cycle.default_headers else formatdate(usegmt=True).encode()
    cycle.transport.write(
        b"HTTP/1.1 200 OK\r\ndate: %s\r\n%scontent-length: %d\r\n\r\n%s" % (date, head, len(body), body)
    )
    cycle.on_response()
    return True


def is_arriving(send: Send) -> bool:
    """Whether more of the request's body is to come."""
    return _cycle_of(send).more_body


def _cycle_of(send: Send) -> RequestResponseCycle:
    return cast(RequestResponseCycle, cast(MethodType, send).__self__)


async def check_times(connections: set[Any]) -> None:
    while True:
        await asyncio.sleep(0.25)
        now = time.monotonic()
        for connection in list(connections):
            connection.check_time(now)
