"""Which protocol, model and version a path names."""

import functools
import re
from typing import NamedTuple

from rimba.service.protocols import mlflow, v1, v2
from rimba.service.protocols.messages import Protocol

HEALTH = "health"
HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready", "/ping")

_MODEL_PATH = re.compile(r"(/v[12])/models/([^/:]+)(?:/versions/([^/:]+))?([:/]\w+)?")
_PROTOCOLS = {
    ("/v1", ":predict"): v1.PREDICT,
    ("/v1", ":explain"): v1.EXPLAIN,
    ("/v1", "/invocations"): mlflow.INVOCATIONS,
    ("/v2", "/infer"): v2.INFER,
}


class Route(NamedTuple):
    label: str
    """One of a fixed set of words, for metrics and logs."""
    protocol: Protocol | None = None
    """Set for the routes that score rows."""
    name: str | None = None
    version: str | None = None


@functools.lru_cache(256)
def route_of(path: str) -> Route:
    if match := _MODEL_PATH.fullmatch(path):
        prefix, name, version, action = match.groups()
        protocol = _PROTOCOLS.get((prefix, action))
        return Route(protocol.route if protocol else "metadata", protocol, name, version)
    if path == "/invocations":
        return Route(mlflow.INVOCATIONS.route, mlflow.INVOCATIONS)
    if path in HEALTH_PATHS:
        return Route(HEALTH)
    if path == "/metrics":
        return Route("metrics")
    if path in ("/v1/models", "/v2", "/openapi.json"):
        return Route("metadata")
    return Route("console" if path in ("/", "/docs") or path.startswith("/console/") else "other")
