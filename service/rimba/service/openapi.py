"""`/openapi.json`: the routes, spelled out for each live model with its real features."""

import csv
import io
from collections.abc import Sequence
from importlib.metadata import version as installed_version
from typing import Any
from urllib.parse import quote

from rimba.service import schemas
from rimba.service.protocols import tables, v2
from rimba.service.schemas import BOOLEAN, TEXT, Schema, array_of, object_of
from rimba.service.served import Served

_JSON = "application/json"
_ERRORS = {
    400: "Malformed; under /v2, also rows that don't fit the features",
    401: "No API key, or the wrong one",
    404: "No such model or version",
    408: "The request didn't arrive in time",
    413: "Too large",
    415: "An unknown Content-Encoding",
    422: "Rows that don't fit the features",
    503: "Not ready, or overloaded",
}
_VERSION = {"name": "version", "in": "path", "required": True, "schema": {"type": "integer", "minimum": 1}}


def describe(models: Sequence[Served], *, keyed: bool) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    named = {"Error": schemas.error()}
    for served in models:
        row = _component(f"{served.name}.Row")
        named[row] = schemas.row(served.card)
        paths |= _model_paths(served, array_of({"$ref": f"#/components/schemas/{row}"}))
    document: dict[str, Any] = {
        "openapi": "3.1.0",
        "info": {"title": "Rimba", "version": installed_version("rimba")},
        "paths": paths | _server_paths(),
        "components": {"schemas": named},
    }
    if keyed:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    return document


def _component(name: str) -> str:
    """OpenAPI allows only ASCII in a component's name."""
    return quote(name.replace("-", "--")).replace("%", "-")


def _server_paths() -> dict[str, Any]:
    server = object_of({"name": TEXT, "version": TEXT, "extensions": array_of(TEXT)})
    models = object_of({"models": array_of(TEXT), "details": array_of({"type": "object"})})
    metrics = _get("Prometheus metrics", TEXT, media_type="text/plain")
    paths = {
        "/v1/models": _get("Every model and its versions", models),
        "/v2": _get("The server's metadata", server),
        "/v2/health/live": _get("Whether the server runs", object_of({"live": BOOLEAN}), security=[]),
        "/v2/health/ready": _get("Whether a model can answer", object_of({"ready": BOOLEAN}), security=[]),
        "/metrics": metrics,
    }
    return {path: {"get": operation | {"tags": ["server"]}} for path, operation in paths.items()}


def _model_paths(served: Served, rows: Schema) -> dict[str, Any]:
    card, example = served.card, schemas.example_row(served.card)
    instances = {
        _JSON: {"schema": schemas.predict_request(card, rows), "example": {"instances": [example]}},
        tables.CSV: {"schema": TEXT, "example": _as_csv(example)},
        tables.ARROW_STREAM: {},
    }
    tensor = object_of({"name": TEXT, "datatype": TEXT, "shape": array_of({"type": "integer"})})
    metadata = object_of(
        {"name": TEXT, "versions": array_of(TEXT), "platform": TEXT}
        | dict.fromkeys(("inputs", "outputs"), array_of(tensor))
    )
    infer = _post(
        "Predict, by the Open Inference Protocol",
        {
            _JSON: {
                "schema": schemas.infer_request(v2.output_names(served)),
                "example": schemas.infer_example(card),
            }
        },
        schemas.infer_reply(),
    )
    infer["responses"]["200"]["content"]["application/octet-stream"] = {}
    operations = {
        "/v1/{}:predict": _post("Predict", instances, schemas.predict_reply(card)),
        "/v1/{}:explain": _post(
            "Predict, and say why", instances, schemas.predict_reply(card, explained=True)
        ),
        "/v1/{}/invocations": _post(
            "Predict, in MLflow's shapes",
            {
                _JSON: {
                    "schema": schemas.invocations_request(card, rows),
                    "example": {"dataframe_records": [example]},
                }
            },
            object_of({"predictions": schemas.predictions(card)}, warnings=array_of(TEXT)),
        ),
        "/v2/{}/infer": infer,
        "/v1/{}": _get(
            "The card", object_of({"name": TEXT, "ready": BOOLEAN, "features": {"type": "array"}})
        ),
        "/v2/{}": _get("Its inputs and outputs", metadata),
        "/v2/{}/ready": _get("Whether it can answer", object_of({"name": TEXT, "ready": BOOLEAN})),
    }
    if card.kind == "foreign":
        del operations["/v1/{}:explain"]
    model = f"models/{quote(served.name)}"
    by_number = {
        "tags": [f"{served.name}, by version"],
        "parameters": [_VERSION | {"example": served.model.version}],
    }
    return {
        path.format(place): {"post" if "requestBody" in operation else "get": operation | more}
        for place, more in ((model, {"tags": [served.name]}), (model + "/versions/{version}", by_number))
        for path, operation in operations.items()
    }


def _get(summary: str, reply: Schema, media_type: str = _JSON, **more: Any) -> dict[str, Any]:
    return {"summary": summary, "responses": _responses(reply, media_type, (401, 404, 503)), **more}


def _post(summary: str, content: dict[str, Any], reply: Schema) -> dict[str, Any]:
    body = {"required": True, "content": content}
    return {"summary": summary, "requestBody": body, "responses": _responses(reply, _JSON, list(_ERRORS))}


def _responses(reply: Schema, media_type: str, statuses: Sequence[int]) -> dict[str, Any]:
    error = {_JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
    errors = {str(status): {"description": _ERRORS[status], "content": error} for status in statuses}
    return {"200": {"description": "Done", "content": {media_type: {"schema": reply}}}, **errors}


def _as_csv(row: dict[str, Any]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([row.keys(), row.values()])
    return text.getvalue()
