"""One request, and the sending of its reply."""

import time

from starlette.types import Message, Receive, Scope, Send

from rimba.service.bodies import LATE
from rimba.service.connection import is_arriving, reply_at_once
from rimba.service.core import Response
from rimba.service.routing import Route, route_of
from rimba.service.settings import MEGABYTE


class Exchange:
    __slots__ = ("counted", "headers", "id", "receive", "route", "scope", "send", "started", "status")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.started = time.perf_counter()
        self.scope, self.receive, self.send = scope, receive, send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.route: Route = route_of(scope["path"])
        self.id = self.headers.get(b"x-request-id", b"")
        self.status = 0
        """Until a reply begins."""
        self.counted = False

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    async def reply(self, status: int, response: Response, headers: list[tuple[bytes, bytes]]) -> None:
        self.status, pieces = status, response.json
        if status == 200 and len(pieces) == 1 and response.tensors is None:
            head = b"content-type: application/json\r\nx-request-id: %s\r\n" % self.id
            if reply_at_once(self.send, head, pieces[0]):
                return
        media_type = b"application/json"
        if response.tensors is not None:
            headers = [*headers, (b"inference-header-content-length", b"%d" % sum(map(len, pieces)))]
            media_type, pieces = b"application/octet-stream", pieces + response.tensors
        n_bytes = sum(map(len, pieces))
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % n_bytes), *headers]
        await self.send_with_id({"type": "http.response.start", "status": status, "headers": headers})
        for piece in pieces if n_bytes > MEGABYTE else [b"".join(pieces)]:  # each waits for a slow reader
            await self.send({"type": "http.response.body", "body": piece, "more_body": True})
        await self._discard_the_rest()
        await self.send({"type": "http.response.body"})

    async def send_with_id(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id)]
        await self.send(message)

    async def _discard_the_rest(self) -> None:
        """Most clients read only when they have sent all. Closing sooner would reset them, reply unread."""
        while is_arriving(self.send) and LATE not in self.scope:
            if (await self.receive())["type"] == "http.disconnect":
                return
