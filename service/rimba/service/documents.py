"""JSON in and out: checked against the limits before it is parsed, and written without a long pause."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rimba.service.refusals import MalformedError, TooDeepError, TooManyRowsError
from rimba.service.settings import Limits

_BLOCK_BYTES = 1 << 18
_VALUES_PER_PIECE = 4096
"""Writing this many holds the GIL for about half a millisecond."""

_encoder = msgspec.json.Encoder(enc_hook=np.ndarray.tolist)


@dataclass
class Deferred:
    """A list for `encode_in_pieces` to make a slice at a time. It holds `size` numbers in all."""

    length: int
    size: int
    take: Callable[[slice], list[Any]]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, part: slice) -> list[Any]:
        return self.take(part)


def check_outline(body: bytes, limits: Limits) -> None:
    """Refuse JSON that nests too deeply or holds too many values, before a parser spends memory on it.

    Values are counted as commas and opening brackets.
    """
    if len(body) <= min(limits.max_values, 16_384) and sum(map(body.count, b"[{")) <= limits.max_nesting:
        return
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth = n_values = n_quotes = 0
    for start in range(0, len(body), _BLOCK_BYTES):
        block = np.frombuffer(body, np.uint8)[start : start + _BLOCK_BYTES]
        folded = block | 0x20  # [ and ] become { and }
        brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        quotes = np.flatnonzero(block == ord('"'))
        outside_text = (n_quotes + np.searchsorted(quotes, brackets)) % 2 == 0
        opens = folded[brackets[outside_text]] == ord("{")
        depths = depth + np.cumsum(np.where(opens, 1, -1))
        if depths.max(initial=0) > limits.max_nesting:
            raise TooDeepError(
                f"the JSON nests more than {limits.max_nesting} levels deep (--max-nesting); flatten it"
            )
        depth, n_quotes = int(depths[-1]) if len(depths) else depth, n_quotes + len(quotes)
        n_values += int(np.count_nonzero(opens) + np.count_nonzero(block == ord(",")))
        check_values(n_values, limits)


def check_values(n_values: int, limits: Limits) -> None:
    if n_values > limits.max_values:
        raise TooManyRowsError(
            f"the request or its reply holds more than {limits.max_values:,} values (--max-values); "
            "send fewer rows at a time"
        )


def decode[Shape](body: bytes, shape: type[Shape], example: str) -> Shape:
    """Parse JSON that `check_outline` has passed. `example` shows a caller the shape."""
    try:
        try:
            return msgspec.json.decode(body, type=shape)
        except ValueError:
            # Python clients write NaN and Infinity, which only the standard library's parser takes.
            return msgspec.convert(json.loads(body.decode("utf-8-sig")), shape)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the body has the wrong shape ({error}); send {example}") from None
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"the body is not JSON in UTF-8 ({error}); send {example}") from None


def encode(document: Any) -> bytes:
    """A small document, which may hold NumPy arrays."""
    return _encoder.encode(document)


def encode_in_pieces(document: Any) -> Iterator[bytes]:
    """The same bytes as `encode`, in pieces between which another thread can take the GIL."""
    if isinstance(document, dict) and document:
        for number, (key, value) in enumerate(document.items()):
            yield (b"," if number else b"{") + encode(key) + b":"
            yield from encode_in_pieces(value)
        yield b"}"
    elif isinstance(document, list) and document:
        for number, value in enumerate(document):
            yield b"," if number else b"["
            yield from encode_in_pieces(value)
        yield b"]"
    elif isinstance(document, np.ndarray | Deferred):
        step = max(1, _VALUES_PER_PIECE * len(document) // max(document.size, 1))
        yield b"["
        for start in range(0, len(document), step):
            yield (b"," if start else b"") + encode(document[start : start + step])[1:-1]
        yield b"]"
    else:
        yield encode(document)
