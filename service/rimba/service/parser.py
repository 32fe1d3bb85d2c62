"""A process of its own for reading large bodies and tables.

A parser holds the GIL from the first byte to the last, so on a thread it would still stop the event
loop. Here it can't, and a body that exhausts the memory or crashes Polars costs only this process.
"""

import contextlib
import functools
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import numpy as np

from rimba.runtime.errors import RimbaError
from rimba.service.intake import Intake
from rimba.service.protocols.messages import Question, Request
from rimba.service.refusals import TooLargeError
from rimba.service.settings import MEGABYTE, Limits

_DEADLINE_SECONDS = 120


class Parser:
    """Starts its process when it is first needed, and again if that dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def read(self, read: Callable[[Request, Intake], Question], request: Request, intake: Intake) -> Question:
        """`read(request, intake)`, in the other process. It blocks, without the GIL."""
        with self._lock:
            is_used = self._child is not None
            outcome = self._ask(read, request, intake)
            if isinstance(outcome, MemoryError) and is_used:
                # An earlier, damaged body may have left the process holding nearly all that it can have.
                outcome = self._ask(read, request, intake)
        if isinstance(outcome, MemoryError | TimeoutError):
            raise TooLargeError(
                "the body can't be read within the server's memory and time; "
                "check that it is whole, or send fewer rows at a time"
            )
        if isinstance(outcome, Exception):
            try:
                raise outcome
            finally:
                del outcome  # or its traceback would keep the body until the next collection
        return outcome

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].wait()

    def _ask(
        self, read: Callable[[Request, Intake], Question], request: Request, intake: Intake
    ) -> Question | Exception:
        """A process that runs out of memory or time is ended, and one that dies counts as out of memory."""
        pipe = self._pipe()
        try:
            # The body and the matrix travel apart from the rest, so that they are never copied whole.
            pipe.send((read, msgspec.structs.replace(request, body=b""), intake.encoder.features))
            pipe.send(intake.limits)
            pipe.send_bytes(request.body)
            outcome: Question | Exception = pipe.recv() if pipe.poll(_DEADLINE_SECONDS) else TimeoutError()
            if isinstance(outcome, Question):
                outcome.matrix = np.frombuffer(pipe.recv_bytes()).reshape(-1, intake.encoder.n_columns)
        except OSError, EOFError, MemoryError:
            outcome = MemoryError()
        if isinstance(outcome, MemoryError | TimeoutError):
            self.close()
        return outcome

    def _pipe(self) -> Connection:
        if self._child is None or self._child[0].poll() is not None:
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=theirs.fileno(),
                    stderr=subprocess.DEVNULL,  # a panic's message may quote the body
                    env=os.environ | {"POLARS_MAX_THREADS": "1"},
                )
            self._child = process, Connection(ours.detach())
        return self._child[1]


@functools.cache
def _cap_memory(limits: Limits) -> None:
    """Room for the largest body within the limits. Only a compressed or damaged table asks for more."""
    cap = 768 * MEGABYTE + 4 * limits.max_body_bytes + 64 * limits.max_values
    with contextlib.suppress(ValueError, OSError):  # a lower cap is already in force
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


def _answer(pipe: Connection, intake_for: Callable[..., Intake]) -> None:
    read, request, features = pipe.recv()
    limits = pipe.recv()
    _cap_memory(limits)
    request.body = pipe.recv_bytes()
    try:
        question = read(request, intake_for(features, limits))
    except RimbaError as error:
        pipe.send(error)
    except MemoryError:
        pipe.send(MemoryError())
    except Exception as error:
        pipe.send(RuntimeError(type(error).__name__))
    else:
        pipe.send(msgspec.structs.replace(question, matrix=None))
        pipe.send_bytes(question.matrix.ravel().view(np.uint8).data)


def _main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # it ends when its worker closes the pipe
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError):  # Linux: if the container runs out of memory, end this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    pipe, intake_for = Connection(sys.stdin.fileno()), functools.lru_cache(16)(Intake)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _answer(pipe, intake_for)


if __name__ == "__main__":
    _main()
