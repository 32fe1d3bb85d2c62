"""`:predict`: rows as JSON in the shape of KServe V1, or as a CSV or Arrow table."""

from typing import TYPE_CHECKING, Any

import msgspec

from rimba.service import documents
from rimba.service.intake import Intake
from rimba.service.protocols import tables
from rimba.service.protocols.messages import Answer, Protocol, Question, Reply, Request

if TYPE_CHECKING:
    from rimba.service.served import Served

_EXAMPLE = '{"instances": [{"feature": value, ...}]}, or a table with Content-Type: text/csv'


class _Body(msgspec.Struct):
    instances: list[Any]


def read(request: Request, intake: Intake) -> Question:
    if request.media_type in tables.MEDIA_TYPES:
        return tables.read(request, intake)
    documents.check_outline(request.body, intake.limits)
    encoded = intake.usual_instances(request.body)
    if encoded is None:
        encoded = intake.rows(documents.decode(request.body, _Body, _EXAMPLE).instances)
    return Question.of(encoded)


def write(served: "Served", question: Question, answer: Answer) -> Reply:
    document: dict[str, Any] = {
        "model_name": served.name,
        "model_version": served.version,
        "predictions": served.labelled(answer.predictions),
    }
    if answer.probabilities is not None:
        document["classes"] = served.card.classes
        document["probabilities"] = answer.probabilities
    if question.warnings:
        document["warnings"] = question.warnings
    return Reply(document)


PREDICT = Protocol("predict", read, write)
