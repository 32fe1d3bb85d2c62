"""`/invocations`: the request shapes of MLflow's scoring server."""

from typing import TYPE_CHECKING, Any

import msgspec

from rimba.runtime.encoding import Encoded
from rimba.runtime.errors import MAX_PROBLEMS, Problem, SchemaError
from rimba.service import documents
from rimba.service.intake import Intake
from rimba.service.protocols import tables
from rimba.service.protocols.messages import Answer, Protocol, Question, Reply, Request
from rimba.service.refusals import MalformedError

if TYPE_CHECKING:
    from rimba.service.served import Served

_EXAMPLE = "an object with exactly one of dataframe_split, dataframe_records, instances and inputs"


class _Split(msgspec.Struct):
    data: list[list[Any]]
    columns: list[str | int] | None = None


class _Body(msgspec.Struct):
    dataframe_split: _Split | None = None
    dataframe_records: list[Any] | None = None
    instances: list[Any] | dict[str, Any] | None = None
    inputs: list[Any] | dict[str, Any] | None = None


def read(request: Request, intake: Intake) -> Question:
    if request.media_type in tables.MEDIA_TYPES:
        return tables.read(request, intake)
    documents.check_outline(request.body, intake.limits)
    usual = intake.usual_instances(request.body)
    return Question.of(usual[0] if usual else _read_any_shape(request.body, intake))


def write(served: Served, question: Question, answer: Answer) -> Reply:
    warnings = {"warnings": question.warnings} if question.warnings else {}
    return Reply({"predictions": served.labelled(answer.predictions), **warnings})


def _read_any_shape(body: bytes, intake: Intake) -> Encoded:
    parts = msgspec.structs.astuple(documents.decode(body, _Body, _EXAMPLE))
    given = [part for part in parts if part is not None]
    if len(given) != 1:
        raise MalformedError(f"the body has {len(given)} tables; send {_EXAMPLE}")
    table = given[0]
    if isinstance(table, _Split):
        return _read_split(table, intake)
    if isinstance(table, list):
        return intake.rows(table)
    if any(isinstance(table.get(name), list) for name in intake.encoder.names):
        return intake.columns({name: v if isinstance(v, list) else [v] for name, v in table.items()})
    return intake.rows([table])


def _read_split(split: _Split, intake: Intake) -> Encoded:
    if split.columns is None:
        return intake.rows(split.data)
    intake.check_size(len(split.data))
    names = [str(name) for name in split.columns]
    ragged = [number for number, row in enumerate(split.data) if len(row) != len(names)]
    problems = [
        Problem(number, None, f"expected one value for each of the {len(names)} columns")
        for number in ragged[:MAX_PROBLEMS]
    ]
    if problems:
        raise SchemaError(problems)
    places = intake.places_among(names)
    return intake.columns({name: [row[i] for row in split.data] for name, i in places.items()})


INVOCATIONS = Protocol("invocations", read, write)
