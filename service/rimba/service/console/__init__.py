"""The console at `/` and the API docs at `/docs`: static pages that load nothing from another host."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, JSONResponse, Response

_STATIC = Path(__file__).parent / "static"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Swagger UI's icons are data: images, and it styles some elements inline.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def router() -> APIRouter:
    swagger = Path(str(files("fastapi_offline"))) / "static"
    assets = [*_STATIC.iterdir(), swagger / "swagger-ui-bundle.js", swagger / "swagger-ui.css"]
    by_name = {path.name: path for path in assets if path.suffix in _MEDIA_TYPES}

    async def asset(request: Request) -> Response:
        path = by_name.get(request.path_params["name"])
        return _file(path) if path else JSONResponse({"error": "the console has no such file"}, 404)

    routes = APIRouter()
    routes.add_route("/", _page("index.html"), include_in_schema=False)
    routes.add_route("/docs", _page("docs.html"), include_in_schema=False)
    routes.add_route("/console/session", _session, include_in_schema=False)
    routes.add_route("/console/{name}", asset, include_in_schema=False)
    return routes


def _page(name: str) -> Callable[[Request], Awaitable[Response]]:
    async def page(request: Request) -> Response:
        return _file(_STATIC / name)

    return page


async def _session(request: Request) -> Response:
    """Whether the browser sends a key, which a page can't see. The curl command then needs one too."""
    return JSONResponse({"keyed": "authorization" in request.headers or "x-api-key" in request.headers})


def _file(path: Path) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS)
