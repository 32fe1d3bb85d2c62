"""One request, and the sending of its reply."""

import functools
import time
from email.message import Message as MimeHeaders

from starlette.types import Message, Receive, Scope, Send

from rimba.service.bodies import LATE
from rimba.service.connection import is_arriving, write_reply
from rimba.service.protocols.messages import Request, Response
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

    def request(self, body: bytes) -> Request:
        media_type, charset = _content_type(self.headers.get(b"content-type", b""))
        length = self.headers.get(b"inference-header-content-length")
        header_length = None if length is None else length.decode("latin-1")
        return Request(body, media_type, charset, header_length, self.scope["query_string"])

    def reply_at_once(self, response: Response) -> bool:
        """Send a 200, unless that would need a wait."""
        if len(response.json) > 1:
            return False
        head, body = b"content-type: application/json", response.json[0]
        if response.tensors is not None:
            head = b"content-type: application/octet-stream\r\ninference-header-content-length: %d" % len(
                body
            )
            body = b"".join([body, *response.tensors])
        self.status = 200
        return write_reply(self.send, b"%s\r\nx-request-id: %s\r\n" % (head, self.id), body)

    async def reply(self, status: int, response: Response, headers: list[tuple[bytes, bytes]]) -> None:
        self.status, pieces = status, response.json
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


@functools.lru_cache(64)
def _content_type(header: bytes) -> tuple[str, str | None]:
    """The media type and its charset."""
    parsed = MimeHeaders()
    parsed["content-type"] = header.decode("latin-1")
    return parsed.get_content_type(), parsed.get_content_charset()
