"""JSON Schemas of one model's requests and replies, with examples that work."""

from datetime import UTC, datetime
from typing import Any

from rimba.runtime.card import Card
from rimba.runtime.schema import Feature, spans_of
from rimba.service.protocols.tensors import BYTES, DTYPES

type Schema = dict[str, Any]

TEXT, NUMBER, BOOLEAN = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_LISTED_CATEGORIES = 50
_NUMBER_AS_TEXT = r"^\s*([+-]?(([0-9]{1,99}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?|[nN][aA][nN]))?\s*$"
_LABEL_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def array_of(items: Schema, **more: Any) -> Schema:
    return {"type": "array", "items": items, **more}


def object_of(required: Schema, **optional: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | optional}


def nullable(schema: Schema) -> Schema:
    return {**schema, "type": [schema["type"], "null"]}


def example_row(card: Card) -> dict[str, Any]:
    """Each feature's median or most frequent value."""
    row: dict[str, Any] = {}
    for feature, span in zip(card.features, spans_of(card.features), strict=True):
        edges = card.distributions[span.start].edges if card.distributions else ()
        middle = edges[len(edges) // 2] if edges else 0.0
        if feature.type == "categorical":
            row[feature.name] = feature.categories[0] if feature.categories else None
        elif feature.type == "datetime":
            row[feature.name] = datetime.fromtimestamp(int(middle), UTC).isoformat()
        else:
            row[feature.name] = float(f"{middle:.6g}")
    return row


def row(card: Card) -> Schema:
    values = {feature.name: _value(feature) for feature in card.features}
    in_order = {"type": "array", "prefixItems": list(values.values()), "minItems": len(values)}
    return {"anyOf": [object_of(values), in_order | {"maxItems": len(values)}]}


def predictions(card: Card) -> Schema:
    if not card.classes:
        return array_of(NUMBER)
    return array_of({"type": sorted({_LABEL_TYPES[type(c)] for c in card.classes}), "enum": card.classes})


def predict_request(card: Card, rows: Schema) -> Schema:
    """A level that is too high for the model's held-out rows is refused, so the maximum says so."""
    residuals = card.evaluation.residuals if card.evaluation else None
    if residuals is None or residuals.n_rows < 2:
        return object_of({"instances": rows}, interval={"type": "null"})
    level = {"exclusiveMinimum": 0, "maximum": 1 - 2 / (residuals.n_rows + 1), "examples": [0.9]}
    return object_of({"instances": rows}, interval=nullable(NUMBER) | level)


def predict_reply(card: Card, *, explained: bool = False) -> Schema:
    fields = {"model_name": TEXT, "model_version": TEXT, "predictions": predictions(card)}
    if card.classes:
        fields |= {"classes": predictions(card), "probabilities": array_of(array_of(NUMBER))}
    if explained:
        contributions = object_of({feature.name: NUMBER for feature in card.features})
        fields["explanations"] = array_of(
            object_of({"baseline": NUMBER, "contributions": contributions}, rule=TEXT)
        )
    intervals = {} if card.classes else {"intervals": array_of(array_of(NUMBER, minItems=2, maxItems=2))}
    return object_of(fields, warnings=array_of(TEXT), **intervals)


def invocations_request(card: Card, rows: Schema) -> Schema:
    names = nullable(array_of({"type": ["string", "integer"]}))
    columns = {"type": "object", "required": [feature.name for feature in card.features]}
    either = {"anyOf": [rows, columns | {"description": "A list of values, or one, for each feature."}]}
    shapes = {
        "dataframe_split": object_of({"data": array_of({"type": "array"})}, columns=names),
        "dataframe_records": rows,
        "instances": either,
        "inputs": either,
    }
    return {"oneOf": [object_of({key: shape}) for key, shape in shapes.items()]}


def infer_request(output_names: list[str]) -> Schema:
    parameters = {"type": ["object", "null"]}
    output = object_of({"name": {"type": "string", "enum": output_names}}, parameters=parameters)
    inputs = array_of(_tensor(), description="One for each feature, or one of shape [rows, features].")
    return object_of(
        {"inputs": inputs}, id=nullable(TEXT), outputs=nullable(array_of(output)), parameters=parameters
    )


def infer_example(card: Card) -> dict[str, Any]:
    inputs = [
        {"name": name, "shape": [1], "datatype": "FP64" if type(value) is float else BYTES, "data": [value]}
        for name, value in example_row(card).items()
    ]
    return {"inputs": inputs}


def infer_reply() -> Schema:
    fields = {"model_name": TEXT, "model_version": TEXT, "outputs": array_of(_tensor())}
    return object_of(fields, id=TEXT, parameters=object_of({}, warnings=TEXT))


def error() -> Schema:
    problem = object_of({"row": {"type": ["integer", "null"]}, "feature": nullable(TEXT), "problem": TEXT})
    return object_of({"error": TEXT}, details=array_of(problem))


def _tensor() -> Schema:
    fields = {
        "name": TEXT,
        "shape": array_of({"type": "integer", "minimum": 0}),
        "datatype": {"type": "string", "enum": [BYTES, *DTYPES]},
    }
    return object_of(fields, data={"type": ["array", "null"]}, parameters={"type": ["object", "null"]})


def _value(feature: Feature) -> Schema:
    if feature.type == "numeric":
        return {"type": ["number", "string", "null"], "pattern": _NUMBER_AS_TEXT}
    if feature.type == "datetime":
        texts = [{"format": "date-time"}, {"format": "date"}, {"pattern": r"^\s*$"}]
        return {"anyOf": [*(TEXT | text for text in texts), {"type": "null"}]}
    return {
        "type": ["string", "number", "boolean", "null"],
        "description": "A category. One that training never saw is scored, and named in `warnings`.",
        "examples": feature.categories[:_LISTED_CATEGORIES],
    }
