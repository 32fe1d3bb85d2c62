"""What every request passes: its id, the key, the one error handler, metrics and logs.

Rows go from here straight to the core, since FastAPI's routing costs more than scoring one does. So do a task
and its awaits, which `shortcut` spares a small request that arrives whole.
"""

import asyncio
import functools
import itertools
import logging
import re
import secrets
from collections.abc import Awaitable
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from rimba.service import documents
from rimba.service.access import Key
from rimba.service.bodies import Bodies
from rimba.service.catalog import Catalog
from rimba.service.connection import Resume
from rimba.service.core import Core, unwrap
from rimba.service.exchange import Exchange
from rimba.service.logs import log
from rimba.service.monitoring.monitor import Monitor
from rimba.service.protocols.messages import Protocol, Response
from rimba.service.refusals import (
    MalformedError,
    NotReadyError,
    UnauthorisedError,
    WrongMethodError,
    refusal_for,
)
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
        self._max_body_bytes = settings.limits.max_body_bytes
        self._bodies = Bodies(settings.limits)
        self._id_prefix, self._numbers = secrets.token_hex(6).encode(), itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        self._begin(exchange)
        await self._attend(exchange, self._answer(exchange))

    def shortcut(self, scope: Scope, receive: Receive, send: Send, body: bytes, resume: Resume) -> bool:
        """Take a request that can join a batch now. Any other, and any to refuse, is left for `__call__`."""
        exchange = Exchange(scope, receive, send)
        _, protocol, name, version = exchange.route
        if not (
            protocol
            and name
            and (served := self._catalog.if_live(name, version))
            and scope["method"] == "POST"
            and len(body) <= self._max_body_bytes
            and b"content-encoding" not in exchange.headers
            and (self._key is None or self._key.is_in(exchange.headers))
            and self._core.offer(
                protocol, served, exchange.request(body), functools.partial(self._finish, exchange, resume)
            )
        ):
            return False
        self._begin(exchange)
        return True

    def _begin(self, exchange: Exchange) -> None:
        if not (exchange.id and _REQUEST_ID.fullmatch(exchange.id)):
            exchange.id = b"%s-%d" % (self._id_prefix, next(self._numbers))
        self._monitor.begin()

    def _finish(self, exchange: Exchange, resume: Resume, outcome: Response | Exception) -> None:
        if isinstance(outcome, Response):
            self._count(exchange, 200)
            if exchange.reply_at_once(outcome):
                self._log_answer(exchange)
                return
        resume(exchange.send, lambda *_: self._attend(exchange, self._reply(exchange, outcome)))

    async def _attend(self, exchange: Exchange, work: Awaitable[None]) -> None:
        try:
            await work
            self._log_answer(exchange)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # the deadline for stopping has passed
            await self._refuse(exchange, NotReadyError("the server stopped before it could answer; retry"))
        except Exception as error:
            await self._refuse(exchange, error)
        finally:
            self._count(exchange, exchange.status or _CLIENT_LEFT)

    async def _answer(self, exchange: Exchange) -> None:
        if self._key and exchange.route.label != HEALTH and not self._key.is_in(exchange.headers):
            raise UnauthorisedError("the API key is missing or wrong; send it as `Authorization: Bearer KEY`")
        if exchange.route.protocol:
            await self._score(exchange, exchange.route.protocol)
        else:
            await self._app(exchange.scope, exchange.receive, exchange.send_with_id)

    async def _score(self, exchange: Exchange, protocol: Protocol) -> None:
        scope, headers = exchange.scope, exchange.headers
        if scope["method"] != "POST":
            raise WrongMethodError("this route takes POST, with the rows in the body", "POST")
        if exchange.route.name is None:
            exchange.route = exchange.route._replace(name=await self._implied_name(scope["query_string"]))
        body = await self._bodies.receive(scope, exchange.receive, headers)
        try:
            served = await self._catalog.get(exchange.route.name or "", exchange.route.version)
            await self._reply(exchange, await self._core.respond(protocol, served, exchange.request(body)))
        finally:
            self._bodies.release(len(body))

    async def _reply(self, exchange: Exchange, outcome: Response | Exception) -> None:
        response = unwrap(outcome)
        self._count(exchange, 200)
        if not exchange.reply_at_once(response):
            await exchange.reply(200, response, [])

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

    def _log_answer(self, exchange: Exchange) -> None:
        if self._log_requests:
            log(logging.INFO, "request", "answered", **self._describe(exchange))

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
