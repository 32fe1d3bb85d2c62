"""Why a request can be refused, and the one mapping from an error to a status and a body."""

from typing import Any, NamedTuple

from rimba.runtime.errors import NotFoundError, RimbaError, SchemaError

_MAX_MESSAGE = 600


class MalformedError(RimbaError):
    """The body can't be read as what it claims to be."""


class TooDeepError(MalformedError):
    """The body nests past the limit."""


class UnauthorisedError(RimbaError):
    """No key, or the wrong one."""


class WrongMethodError(RimbaError):
    """The route exists for another method."""

    def __init__(self, message: str, allowed: str) -> None:
        super().__init__(message)
        self.allowed = allowed


class TooSlowError(RimbaError):
    """The request didn't arrive in time."""


class TooLargeError(RimbaError):
    """The body is past a limit on its size."""


class TooManyRowsError(TooLargeError):
    """The body holds more rows or values than the limit."""


class HeadTooLargeError(RimbaError):
    """The request line and headers are past their limit."""


class UnsupportedError(RimbaError):
    """A content encoding that the service can't undo."""


class NotReadyError(RimbaError):
    """No version of the model can answer."""

    def __init__(self, message: str, **fields: object) -> None:
        super().__init__(message)
        self.fields = fields
        """More for the reply's body."""


class OverloadedError(RimbaError):
    """Too much work is already waiting."""


class Refusal(NamedTuple):
    status: int
    reason: str
    """One of a fixed set of words, for logs and metrics."""
    body: dict[str, Any]


_STATUSES: dict[type, tuple[int, str]] = {
    MalformedError: (400, "malformed"),
    TooDeepError: (400, "nesting"),
    UnauthorisedError: (401, "unauthorized"),
    NotFoundError: (404, "not_found"),
    WrongMethodError: (405, "method"),
    TooSlowError: (408, "read_timeout"),
    TooLargeError: (413, "body_size"),
    TooManyRowsError: (413, "rows"),
    UnsupportedError: (415, "encoding"),
    SchemaError: (422, "schema"),
    HeadTooLargeError: (431, "header_size"),
    NotReadyError: (503, "not_ready"),
    OverloadedError: (503, "overloaded"),
    RimbaError: (400, "malformed"),
}


def refusal_for(error: Exception, path: str) -> Refusal:
    """The reply to an error. Its size is bounded, whatever the request held."""
    if isinstance(error, MemoryError):
        error = OverloadedError("the server is out of memory; retry, or send fewer rows at a time")
    if not isinstance(error, RimbaError):
        return Refusal(500, "internal", {"error": "the server failed; its log has this request's id"})
    status, reason = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    body: dict[str, Any] = {"error": _bounded(str(error))}
    if isinstance(error, NotReadyError):
        body |= error.fields
    if isinstance(error, SchemaError):
        body["details"] = [
            {**found._asdict(), "problem": _bounded(found.problem)} for found in error.problems
        ]
        if path.startswith("/v2"):  # the Open Inference Protocol has no 422
            status = 400
    return Refusal(status, reason, body)


def _bounded(message: str) -> str:
    text = message if len(message) <= _MAX_MESSAGE else message[: _MAX_MESSAGE - 1] + "…"
    return text.encode(errors="backslashreplace").decode()
