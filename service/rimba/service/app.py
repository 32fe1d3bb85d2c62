"""The FastAPI app: health, the model routes, metrics and the console."""

import asyncio
from importlib.metadata import version as installed_version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from rimba.runtime.errors import NotFoundError
from rimba.service import console, documents, openapi
from rimba.service.catalog import Catalog
from rimba.service.monitoring.monitor import CONTENT_TYPE, Monitor
from rimba.service.protocols import v2
from rimba.service.refusals import NotReadyError, WrongMethodError
from rimba.service.served import Served


class Routes:
    def __init__(self, catalog: Catalog, monitor: Monitor, *, keyed: bool) -> None:
        self._catalog, self._monitor, self._keyed = catalog, monitor, keyed
        self.stopping = False

    async def live(self) -> Response:
        return _json({"live": True})

    async def ready(self) -> Response:
        if self.stopping:
            raise NotReadyError("the server is stopping", ready=False)
        if not (self._catalog.started.is_set() and self._catalog.live):
            raise NotReadyError(self._catalog.why_not_ready(), ready=False)
        return _json({"ready": True})

    async def server(self) -> Response:
        version = installed_version("rimba")
        return _json({"name": "rimba", "version": version, "extensions": ["binary_tensor_data"]})

    async def models(self) -> Response:
        for name in list(self._catalog.listing):  # polling skips the versions below the live one
            await self._catalog.look(name)
        names = sorted(self._catalog.listing)
        return _json({"models": names, "details": [self._status(name) for name in names]})

    async def card(self, request: Request) -> Response:
        served = await self._served(request)
        await self._catalog.look(served.name)
        versions = self._status(served.name)["versions"]
        return _json({**served.model.describe(), "ready": True, "versions": versions})

    async def metadata(self, request: Request) -> Response:
        served = await self._served(request)
        versions = [
            str(each["version"]) for each in self._status(served.name)["versions"] if not each["error"]
        ]
        return _json(v2.describe(served, versions[::-1]))

    async def model_ready(self, request: Request) -> Response:
        try:
            return _json({"name": (await self._served(request)).name, "ready": True})
        except NotReadyError as error:
            raise NotReadyError(str(error), ready=False) from None

    async def metrics(self) -> Response:
        return Response(await asyncio.to_thread(self._monitor.render), media_type=CONTENT_TYPE)

    async def openapi(self) -> Response:
        models = [served for _, served in sorted(self._catalog.live.items())]
        return _json(await asyncio.to_thread(openapi.describe, models, keyed=self._keyed))

    async def _served(self, request: Request) -> Served:
        if ":" in request.path_params["name"]:
            raise _no_route()
        return await self._catalog.get(request.path_params["name"], request.path_params.get("version"))

    def _status(self, name: str) -> dict[str, Any]:
        served = self._catalog.live.get(name)
        return {
            "name": name,
            "ready": served is not None,
            "live_version": served.model.version if served else None,
            "versions": [
                {"version": file.number, "held": held, "error": self._catalog.loader.failure(file)}
                for file, held in self._catalog.listing.get(name, ())
            ],
        }


def create_app(routes: Routes) -> ASGIApp:
    """Every route but those that score rows. Its errors rise to the gateway."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    paths: dict[str, Any] = {
        "/v2/health/live": routes.live,
        "/v2/health/ready": routes.ready,
        "/ping": routes.ready,
        "/v2": routes.server,
        "/v1/models": routes.models,
        "/metrics": routes.metrics,
        "/openapi.json": routes.openapi,
    }
    for model in ("models/{name}", "models/{name}/versions/{version}"):
        paths[f"/v1/{model}"] = routes.card
        paths[f"/v2/{model}"] = routes.metadata
        paths[f"/v2/{model}/ready"] = routes.model_ready
    for path, endpoint in paths.items():
        app.add_api_route(path, endpoint, methods=["GET", "HEAD"])
    app.include_router(console.router())
    app.add_exception_handler(HTTPException, _as_refusal)
    app.add_exception_handler(Exception, _leave_to_gateway)
    return app


def _json(document: dict[str, Any]) -> Response:
    return Response(documents.encode(document), media_type="application/json")


def _no_route() -> NotFoundError:
    return NotFoundError("there is no such route; /docs lists them")


async def _as_refusal(request: Request, error: Any) -> Response:
    """The router's own errors."""
    if error.status_code == 405 and ":" not in request.scope["path"]:
        raise WrongMethodError("this route takes GET; /docs lists the routes", error.headers["Allow"])
    raise _no_route()


async def _leave_to_gateway(request: Request, error: Exception) -> Response:
    raise error
