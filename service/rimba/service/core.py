"""The scoring core under every protocol. A request's size decides where its work is done:

    body             read                 scored and written
    up to 32 KB      on the event loop    there too, batched with others; on a thread if it has many rows
    up to 1 MB       on a thread          on that thread
    larger           in a parser process  on a thread kept for large requests

A CSV or Arrow body of any size is read in a parser process. Explanations and intervals are made on threads,
since a model's first one builds tables.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from rimba.service import documents
from rimba.service.batching import Batcher, Done, score
from rimba.service.bodies import SMALL_BYTES
from rimba.service.monitoring.monitor import Monitor
from rimba.service.parser import Parser
from rimba.service.protocols import tables
from rimba.service.protocols.messages import Protocol, Question, Request, Response
from rimba.service.refusals import OverloadedError
from rimba.service.served import Served
from rimba.service.settings import MEGABYTE, Limits


class _Lane:
    """A place where requests wait. Each has its own count, so large ones never crowd out small ones."""

    def __init__(self, name: str, n_threads: int) -> None:
        self.n_requests = 0
        self.threads = ThreadPoolExecutor(n_threads, f"rimba-{name}")
        self.parser = Parser()


class Core:
    def __init__(self, limits: Limits, monitor: Monitor) -> None:
        self._limits, self._monitor = limits, monitor
        self._batcher = Batcher(monitor, self._report_backlog)
        self._medium, self._large = _Lane("medium", 2), _Lane("large", 1)
        self._details = _Lane("details", 2)

    async def respond(self, protocol: Protocol, served: Served, request: Request) -> Response:
        if not _is_small(request):
            lane = self._large if len(request.body) > MEGABYTE else self._medium
            return await self._off_loop(lane, protocol, served, request)
        question = self._read_small(protocol, served, request)
        if slow_lane := self._lane_for(served, question):
            return await self._off_loop(slow_lane, protocol, served, question)
        outcomes: asyncio.Queue[Response | Exception] = asyncio.Queue()
        self._batcher.submit(protocol, served, question, outcomes.put_nowait)
        return unwrap(await outcomes.get())

    def offer(self, protocol: Protocol, served: Served, request: Request, done: Done) -> bool:
        """Take a request that is sound and needs no thread. Any other is left, untouched, for `respond`."""
        if not _is_small(request):
            return False
        try:
            question = self._read_small(protocol, served, request)
        except Exception:
            return False
        if self._lane_for(served, question):
            return False
        self._batcher.submit(protocol, served, question, done)
        return True

    def close(self) -> None:
        for lane in (self._medium, self._large, self._details):
            lane.threads.shutdown(wait=False, cancel_futures=True)
            lane.parser.close()

    def _read_small(self, protocol: Protocol, served: Served, request: Request) -> Question:
        if self._batcher.n_requests >= self._limits.max_queue:
            raise _overloaded()
        return protocol.read(request, served.intake)

    def _lane_for(self, served: Served, question: Question) -> _Lane | None:
        """None if the event loop can answer."""
        if question.explain or question.interval is not None:
            return self._details
        return self._medium if len(question.matrix) > served.rows_per_turn else None

    async def _off_loop(
        self, lane: _Lane, protocol: Protocol, served: Served, given: Request | Question
    ) -> Response:
        if lane.n_requests >= self._limits.max_queue:
            raise _overloaded()
        lane.n_requests += 1
        self._report_backlog()
        try:
            return await asyncio.get_running_loop().run_in_executor(
                lane.threads, self._work, lane, protocol, served, given, time.perf_counter()
            )
        finally:
            lane.n_requests -= 1
            self._report_backlog()

    def _work(
        self, lane: _Lane, protocol: Protocol, served: Served, given: Request | Question, since: float
    ) -> Response:
        self._monitor.queued(served.name, time.perf_counter() - since)
        if isinstance(given, Question):
            question = given
        elif lane is self._large or given.media_type in tables.MEDIA_TYPES:
            question = lane.parser.read(protocol.read, given, served.intake)
        else:
            question = protocol.read(given, served.intake)
        documents.check_values(len(question.matrix) * served.card.n_classes, self._limits)
        answer = served.with_details(question, score(served, question.matrix, self._monitor))
        reply = protocol.write(served, question, answer)
        return Response(list(documents.encode_in_pieces(reply.document)), reply.tensors)

    def _report_backlog(self) -> None:
        longest = max(
            self._batcher.n_requests,
            self._medium.n_requests,
            self._large.n_requests,
            self._details.n_requests,
        )
        self._monitor.backlog(longest / self._limits.max_queue)


def unwrap(outcome: Response | Exception) -> Response:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _is_small(request: Request) -> bool:
    return len(request.body) <= SMALL_BYTES and request.media_type not in tables.MEDIA_TYPES


def _overloaded() -> OverloadedError:
    return OverloadedError("too many requests are waiting (--max-queue); retry shortly")
