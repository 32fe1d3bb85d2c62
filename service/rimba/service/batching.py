"""Small requests that arrive in one turn of the event loop are scored together. No timer waits for more."""

import asyncio
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Floats
from rimba.runtime.forest import Scores
from rimba.service.monitoring.monitor import Monitor
from rimba.service.served import Served


def score(served: Served, matrix: Floats, monitor: Monitor) -> Scores:
    """Run the model once, and count it."""
    started = time.perf_counter()
    scores = served.model.score(matrix)
    monitor.batch(served.model, matrix, scores, time.perf_counter() - started)
    return scores


class _Waiting(NamedTuple):
    matrix: Floats
    since: float
    future: asyncio.Future[Scores]


class Batcher:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._queues: dict[Served, deque[_Waiting]] = {}

    def submit(self, served: Served, matrix: Floats) -> asyncio.Future[Scores]:
        loop = asyncio.get_running_loop()
        if served not in self._queues:
            self._queues[served] = deque()
            loop.call_soon(self._take_turn, served)  # after every request that is already runnable
        future = loop.create_future()
        self._queues[served].append(_Waiting(matrix, time.perf_counter(), future))
        return future

    def _take_turn(self, served: Served) -> None:
        queue, batch, n_rows = self._queues[served], [], 0
        now = time.perf_counter()
        while queue and n_rows < served.rows_per_turn:
            waiting = queue.popleft()
            if not waiting.future.cancelled():
                batch.append(waiting)
                n_rows += len(waiting.matrix)
                self._monitor.queued(served.name, now - waiting.since)
        if queue:
            asyncio.get_running_loop().call_soon(self._take_turn, served)
        else:
            del self._queues[served]
        if batch:
            self._run(served, batch)

    def _run(self, served: Served, batch: list[_Waiting]) -> None:
        try:
            matrix = batch[0].matrix if len(batch) == 1 else np.concatenate([each.matrix for each in batch])
            predictions, probabilities = score(served, matrix, self._monitor)
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # whichever request is at fault fails alone
                for waiting in batch:
                    self._run(served, [waiting])
            return
        stop = 0
        for waiting in batch:
            start, stop = stop, stop + len(waiting.matrix)
            shares = None if probabilities is None else probabilities[start:stop]
            waiting.future.set_result(Scores(predictions[start:stop], shares))
