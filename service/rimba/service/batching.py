"""Small requests that arrive in one turn of the event loop are scored together. No timer waits for more."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import msgspec
import numpy as np

from rimba.runtime.arrays import Floats
from rimba.runtime.forest import Scores
from rimba.service import documents
from rimba.service.monitoring.monitor import Monitor
from rimba.service.protocols.messages import Answer, Protocol, Question, Response
from rimba.service.served import Served

type Done = Callable[[Response | Exception], None]
"""Takes a request's outcome. It must not raise."""


def score(served: Served, matrix: Floats, monitor: Monitor) -> Scores:
    """Run the model once, and count it."""
    started = time.perf_counter()
    scores = served.model.score(matrix)
    monitor.batch(served.model, matrix, scores, time.perf_counter() - started)
    return scores


class _Waiting(msgspec.Struct, gc=False):
    protocol: Protocol
    question: Question
    done: Done
    since: float


class Batcher:
    def __init__(self, monitor: Monitor, report_backlog: Callable[[], None]) -> None:
        self.n_requests = 0
        self._monitor, self._report_backlog = monitor, report_backlog
        self._queues: dict[Served, deque[_Waiting]] = {}

    def submit(self, protocol: Protocol, served: Served, question: Question, done: Done) -> None:
        if served not in self._queues:
            self._queues[served] = deque()
            # After every request that is already readable.
            asyncio.get_running_loop().call_soon(self._take_turn, served)
        self._queues[served].append(_Waiting(protocol, question, done, time.perf_counter()))
        self.n_requests += 1

    def _take_turn(self, served: Served) -> None:
        queue, batch, n_rows = self._queues[served], [], 0
        now = time.perf_counter()
        while queue and n_rows < served.rows_per_turn:
            batch.append(waiting := queue.popleft())
            n_rows += len(waiting.question.matrix)
            self._monitor.queued(served.name, now - waiting.since)
        if queue:
            asyncio.get_running_loop().call_soon(self._take_turn, served)
        else:
            del self._queues[served]
        self._report_backlog()
        self._run(served, batch)
        self.n_requests -= len(batch)
        self._report_backlog()

    def _run(self, served: Served, batch: list[_Waiting]) -> None:
        matrices = [waiting.question.matrix for waiting in batch]
        try:
            matrix = matrices[0] if len(batch) == 1 else np.concatenate(matrices)
            predictions, probabilities = score(served, matrix, self._monitor)
        except Exception as error:
            if len(batch) == 1:
                batch[0].done(error)
            else:  # whichever request is at fault fails alone
                for waiting in batch:
                    self._run(served, [waiting])
            return
        stop = 0
        for waiting in batch:
            start, stop = stop, stop + len(waiting.question.matrix)
            answer = Answer(
                predictions[start:stop], None if probabilities is None else probabilities[start:stop]
            )
            try:
                reply = waiting.protocol.write(served, waiting.question, answer)
                response = Response([documents.encode(reply.document)], reply.tensors)
            except Exception as error:
                waiting.done(error)
            else:
                waiting.done(response)
