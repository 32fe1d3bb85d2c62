"""`:predict` and `:explain`: rows as JSON in the shape of KServe V1, or as a CSV or Arrow table."""

from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec

from rimba.runtime.encoding import Encoded
from rimba.runtime.errors import quoted
from rimba.service import documents
from rimba.service.intake import Intake
from rimba.service.protocols import tables
from rimba.service.protocols.messages import Answer, Protocol, Question, Reply, Request
from rimba.service.refusals import MalformedError

if TYPE_CHECKING:
    from rimba.runtime.explaining import Explanations
    from rimba.service.served import Served

_EXAMPLE = '{"instances": [{"feature": value, ...}]}, or a table with Content-Type: text/csv'


class _Body(msgspec.Struct):
    instances: list[Any]
    interval: float | None = None


def read(request: Request, intake: Intake) -> Question:
    if request.media_type in tables.MEDIA_TYPES:
        question = tables.read(request, intake)
    else:
        documents.check_outline(request.body, intake.limits)
        encoded, interval = intake.usual_instances(request.body) or _read_any_values(request.body, intake)
        question = Question.of(encoded)
        question.interval = interval
    if request.query and question.interval is None:
        question.interval = _interval_in(request.query)
    return question


def read_to_explain(request: Request, intake: Intake) -> Question:
    question = read(request, intake)
    documents.check_values(2 * len(question.matrix) * len(intake.encoder.names), intake.limits)
    return msgspec.structs.replace(question, explain=True)


def write(served: Served, question: Question, answer: Answer) -> Reply:
    document: dict[str, Any] = {
        "model_name": served.name,
        "model_version": served.version,
        "predictions": served.labelled(answer.predictions),
    }
    if answer.probabilities is not None:
        document["classes"] = served.card.classes
        document["probabilities"] = answer.probabilities
    if answer.intervals is not None:
        document["intervals"] = answer.intervals
    if answer.explanations is not None:
        document["explanations"] = _records(answer.explanations, served.intake.encoder.names)
    if question.warnings:
        document["warnings"] = question.warnings
    return Reply(document)


def _read_any_values(body: bytes, intake: Intake) -> tuple[Encoded, float | None]:
    decoded = documents.decode(body, _Body, _EXAMPLE)
    return intake.rows(decoded.instances), decoded.interval


def _interval_in(query: bytes) -> float | None:
    """A table has no place for options, so it takes `?interval=0.9`."""
    level = dict(parse_qsl(query.decode("latin-1"))).get("interval")
    try:
        return None if level is None else float(level)
    except ValueError:
        raise MalformedError(f"interval is {quoted(level)}; give a level such as 0.9") from None


def _records(found: Explanations, names: list[str]) -> documents.Deferred:
    def take(rows: slice) -> list[dict[str, Any]]:
        rules = found.rules and found.rules[rows]
        return type(found)(found.baselines[rows], found.contributions[rows], rules).records(names)

    return documents.Deferred(len(found.baselines), found.contributions.size, take)


PREDICT = Protocol("predict", read, write)
EXPLAIN = Protocol("explain", read_to_explain, write)
