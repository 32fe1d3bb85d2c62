"""What passes between a protocol and the scoring core."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.encoding import Encoded
from rimba.service.intake import Intake

if TYPE_CHECKING:
    from rimba.runtime.explaining import Explanations
    from rimba.service.served import Served


class Request(msgspec.Struct, gc=False):
    body: bytes
    media_type: str = ""
    charset: str | None = None
    header_length: str | None = None
    """`Inference-Header-Content-Length`, as it was sent."""
    query: bytes = b""


class Question(msgspec.Struct, gc=False):
    """A request, read and checked."""

    matrix: Floats
    warnings: list[str]
    context: Any = None
    """Whatever the protocol needs in order to write its reply."""
    explain: bool = False
    interval: float | None = None
    """The level of the prediction intervals asked for."""

    @classmethod
    def of(cls, encoded: Encoded, context: Any = None) -> Question:
        return cls(encoded.matrix, encoded.warnings() if encoded.unseen else [], context)


class Answer(msgspec.Struct, gc=False):
    predictions: Array
    """Values, or indices into the classes."""
    probabilities: Floats | None = None
    explanations: Explanations | None = None
    intervals: Floats | None = None


class Reply(msgspec.Struct, gc=False):
    document: dict[str, Any]
    """JSON, which may hold NumPy arrays."""
    tensors: list[bytes] | None = None
    """Binary tensors to follow it."""


class Response(msgspec.Struct, gc=False):
    """A reply, written."""

    json: list[bytes]
    """In pieces."""
    tensors: list[bytes] | None = None


class Protocol(msgspec.Struct, frozen=True):
    route: str
    """Its name in metrics and logs."""
    read: Callable[[Request, Intake], Question]
    """May run in another process, so it sees the features and not the model."""
    write: Callable[[Served, Question, Answer], Reply]
