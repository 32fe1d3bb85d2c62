"""CSV and Arrow IPC bodies. They are always read in a parser process, which alone imports Polars."""

import io
from typing import Any

from rimba.runtime.errors import SchemaError
from rimba.runtime.tables import ReadOptions
from rimba.service.documents import check_values
from rimba.service.intake import Intake
from rimba.service.protocols.messages import Question, Request
from rimba.service.refusals import MalformedError, TooLargeError

CSV = "text/csv"
ARROW_STREAM, ARROW_FILE = "application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"
MEDIA_TYPES = frozenset({CSV, ARROW_STREAM, ARROW_FILE})


def read(request: Request, intake: Intake) -> Question:
    return _read_csv(request, intake) if request.media_type == CSV else _read_arrow(request, intake)


def _read_csv(request: Request, intake: Intake) -> Question:
    from rimba.runtime.tables import read_table

    body = request.body
    check_values(max(map(body.count, b",;\t|")), intake.limits)
    if b'"' not in body:  # so every line is a row, or the header
        intake.check_size(body.count(b"\n") - 1 - body.endswith(b"\n\n"))
    table = read_table(body, ReadOptions(encoding=request.charset), features=intake.encoder.features)
    try:
        question = Question.of(intake.table(table.frame))
    except SchemaError as error:
        raise table.error(error.problems) from None
    question.warnings += table.notices
    return question


def _read_arrow(request: Request, intake: Intake) -> Question:
    import polars as pl

    reader: Any = pl.read_ipc if request.body.startswith(b"ARROW1") else pl.read_ipc_stream
    try:
        frame = reader(io.BytesIO(request.body), n_rows=intake.limits.max_rows + 1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise MalformedError(f"the body is not a whole Arrow IPC stream or file ({error})") from None
    if frame.estimated_size() > intake.limits.max_body_bytes:
        raise TooLargeError(
            f"the table inflates to more than {intake.limits.max_body_mb:g} MB (--max-body-mb); "
            "send fewer rows at a time"
        )
    return Question.of(intake.table(frame))
