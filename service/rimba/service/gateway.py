"""What every request passes: its id, the key, the one error handler, metrics and logs.

Rows go from here straight to the core, since FastAPI's routing costs more than scoring one does.
"""

import asyncio
import functools
import itertools
import logging
import re
import secrets
from email.message import Message as MimeHeaders
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from rimba.service import documents
from rimba.service.access import Key
from rimba.service.bodies import Bodies
from rimba.service.catalog import Catalog
from rimba.service.core import Core, Response
from rimba.service.exchange import Exchange
from rimba.service.logs import log
from rimba.service.monitoring.monitor import Monitor
from rimba.service.protocols.messages import Protocol, Request
from rimba.service.refusals import MalformedError, NotReadyError, WrongMethodError, refusal_for
from rimba.service.routing import HEALTH
from rimba.service.settings import Settings

_REQUEST_ID = re.compile(rb"[ -~]{1,200}")
_CLIENT_LEFT = 499
"""nginx's status for it. It is counted and never sent."""
_ERROR_HEADERS = {
    401: [(b"www-authenticate", b'Basic realm="Rimba: any user, and the API key as the password"')],
    408: [(b"connection", b"close")],
    503: [(b"retry-after", b"1")],
}


class Gateway:
    def __init__(
        self, app: ASGIApp, settings: Settings, catalog: Catalog, core: Core, monitor: Monitor
    ) -> None:
        self._app, self._catalog, self._core, self._monitor = app, catalog, core, monitor
        self._key = Key(settings.api_key) if settings.api_key is not None else None
        self._log_requests = settings.log_requests
        self._bodies = Bodies(settings.limits)
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        if not (exchange.id and _REQUEST_ID.fullmatch(exchange.id)):
            exchange.id = b"%s-%d" % (self._id_prefix, next(self._numbers))
        route = exchange.route
        self._monitor.begin()
        try:
            if self._key and route.label != HEALTH:
                self._key.check(exchange.headers)
            if route.protocol:
                await self._score(exchange, route.protocol)
            else:
                await self._app(scope, receive, exchange.send_with_id)
            if self._log_requests:
                log(logging.INFO, "request", "answered", **self._describe(exchange))
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # the deadline for stopping has passed
            await self._refuse(exchange, NotReadyError("the server stopped before it could answer; retry"))
        except Exception as error:
            await self._refuse(exchange, error)
        finally:
            self._count(exchange, exchange.status or _CLIENT_LEFT)

    async def _score(self, exchange: Exchange, protocol: Protocol) -> None:
        scope, headers = exchange.scope, exchange.headers
        if scope["method"] != "POST":
            raise WrongMethodError("this route takes POST, with the rows in the body", "POST")
        if exchange.route.name is None:
            exchange.route = exchange.route._replace(name=await self._implied_name(scope["query_string"]))
        body = await self._bodies.receive(scope, exchange.receive, headers)
        try:
            served = await self._catalog.get(exchange.route.name or "", exchange.route.version)
            media_type, charset = _content_type(headers.get(b"content-type", b""))
            length = headers.get(b"inference-header-content-length")
            header_length = None if length is None else length.decode("latin-1")
            request = Request(body, media_type, charset, header_length, scope["query_string"])
            response = await self._core.respond(protocol, served, request)
            self._count(exchange, 200)
            await exchange.reply(200, response, [])
        finally:
            self._bodies.release(len(body))

    async def _implied_name(self, query: bytes) -> str:
        """MLflow's path names no model."""
        await self._catalog.started.wait()
        names = parse_qs(query.decode("latin-1")).get("model") or list(self._catalog.listing)
        if not names:
            raise NotReadyError(self._catalog.why_not_ready())
        if len(names) > 1:
            raise MalformedError("several models are served; name one, as in /v1/models/NAME/invocations")
        return names[0]

    async def _refuse(self, exchange: Exchange, error: Exception) -> None:
        status, reason, body = refusal_for(error, exchange.scope["path"])
        has_replied, exchange.status = exchange.status != 0, status
        self._monitor.refusal(reason)
        self._count(exchange, status)
        # An error's message may quote a value, so the log names only the reason and the features.
        features = sorted({detail["feature"] for detail in body.get("details", ())} - {None})
        fields = self._describe(exchange) | ({"features": features} if features else {})
        level = logging.ERROR if status == 500 else logging.WARNING
        log(level, "refused", f"refused: {reason}", error if status == 500 else None, reason=reason, **fields)
        if not has_replied:
            headers = _ERROR_HEADERS.get(status, [])
            if isinstance(error, WrongMethodError):
                headers = [(b"allow", error.allowed.encode())]
            if b"expect" in exchange.headers and status != 408:  # the body may or may not follow
                headers = [*headers, (b"connection", b"close")]
            await exchange.reply(status, Response([documents.encode(body)]), headers)

    def _count(self, exchange: Exchange, status: int) -> None:
        """Once, and before the reply where possible, so that a scrape which follows it is exact."""
        if not exchange.counted:
            exchange.counted = True
            self._monitor.end(self._model_label(exchange), exchange.route.label, status, exchange.seconds())

    def _model_label(self, exchange: Exchange) -> str:
        name = exchange.route.name
        return name if name is not None and name in self._catalog.listing else ""

    def _describe(self, exchange: Exchange) -> dict[str, object]:
        return {
            "request_id": exchange.id.decode(),
            "method": exchange.scope["method"],
            "route": exchange.route.label,
            "model": self._model_label(exchange) or None,
            "status": exchange.status,
            "seconds": round(exchange.seconds(), 6),
        }


@functools.lru_cache(64)
def _content_type(header: bytes) -> tuple[str, str | None]:
    """The media type and its charset."""
    parsed = MimeHeaders()
    parsed["content-type"] = header.decode("latin-1")
    return parsed.get_content_type(), parsed.get_content_charset()
