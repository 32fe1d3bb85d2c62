"""Receiving a request's body within the limits, inflating it as it comes."""

import asyncio
import zlib
from collections.abc import Iterator

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from rimba.runtime.errors import quoted
from rimba.service.refusals import (
    MalformedError,
    OverloadedError,
    TooLargeError,
    TooSlowError,
    UnsupportedError,
)
from rimba.service.settings import MEGABYTE, Limits

SMALL_BYTES = 32 << 10
"""A body up to this size is read on the event loop, and is never refused for the memory of larger ones."""
LATE = "rimba.late"
"""The key that the connection sets in a request's scope when its time to arrive is up."""

_INFLATE_STEP = 256 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Bodies:
    """Counts the bytes of the larger bodies that one worker holds."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._max_bytes = limits.max_body_bytes
        self._max_held = max(limits.max_queue_mb * MEGABYTE, self._max_bytes)
        self._held = 0

    async def receive(self, scope: Scope, receive: Receive, headers: dict[bytes, bytes]) -> bytes:
        """The whole body. The caller must `release` it."""
        self._check_size(int(headers.get(b"content-length", 0)))
        inflater = _Inflater.of(headers[b"content-encoding"]) if b"content-encoding" in headers else None
        pieces: list[bytes] = []
        n_received = n_bytes = 0
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                n_received += len(message["body"])
                self._check_size(n_received)
                for piece in inflater.feed(message["body"]) if inflater else (message["body"],):
                    pieces.append(piece)
                    n_bytes = self._hold(n_bytes, n_bytes + len(piece))
                    if inflater and n_bytes > SMALL_BYTES:
                        await asyncio.sleep(0)
                if not message["more_body"]:
                    break
                if LATE in scope:
                    raise too_slow(self._limits)
            if inflater:
                inflater.finish()
            # Joining releases the GIL when the result is large.
            return await asyncio.to_thread(b"".join, pieces) if n_bytes > MEGABYTE else b"".join(pieces)
        except BaseException:
            pieces.clear()  # the error's traceback holds this frame
            self.release(n_bytes)
            raise

    def release(self, n_bytes: int) -> None:
        self._held -= _charge(n_bytes)

    def _hold(self, before: int, after: int) -> int:
        self._check_size(after)
        more = _charge(after) - _charge(before)
        if self._held + more > self._max_held:
            raise OverloadedError("too many large requests are waiting (--max-queue-mb); retry shortly")
        self._held += more
        return after

    def _check_size(self, n_bytes: int) -> None:
        if n_bytes > self._max_bytes:
            raise TooLargeError(
                f"the body is larger than {self._limits.max_body_mb:g} MB (--max-body-mb); "
                "send fewer rows at a time"
            )


def too_slow(limits: Limits) -> TooSlowError:
    return TooSlowError(
        f"the request took more than {limits.read_seconds:g} s to arrive (--read-seconds); send it again"
    )


def _charge(n_bytes: int) -> int:
    return n_bytes if n_bytes > SMALL_BYTES else 0


class _Inflater:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    @classmethod
    def of(cls, header: bytes) -> _Inflater | None:
        encoding = header.decode("latin-1").lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            return cls()
        if encoding in ("identity", ""):
            return None
        raise UnsupportedError(f"Content-Encoding {quoted(encoding)} isn't supported; use gzip or deflate")

    def feed(self, data: bytes) -> Iterator[bytes]:
        """What `data` inflates to, a step at a time."""
        more = bool(data)
        while more:
            if self._stream.eof:  # gzip allows one member after another
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(data, _INFLATE_STEP)
            except zlib.error as error:
                raise MalformedError(
                    f"the body isn't compressed as Content-Encoding says ({error})"
                ) from None
            yield piece
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            more = bool(data) or (len(piece) == _INFLATE_STEP and not self._stream.eof)

    def finish(self) -> None:
        if not self._stream.eof:
            raise MalformedError("the compressed body is cut short; send it again")
