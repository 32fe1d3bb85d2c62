"""JSON Lines: an object on each line. A key that a line lacks is missing there."""

import json
from typing import Any

import numpy as np
import polars as pl

from rimba.runtime.errors import Problem, RimbaError, quoted
from rimba.runtime.tables.dtypes import common_type, to_text, to_type
from rimba.runtime.tables.lines import TextReader, count_lines
from rimba.runtime.tables.names import column_names
from rimba.runtime.tables.pieces import PIECE_BYTES, Rows
from rimba.runtime.tables.sources import Part

_MAX_NESTING = 200
"""Objects and arrays on one line, up to which Polars' recursive parser is safe."""


class JsonLinesReader(TextReader):
    def __init__(self, part: Part, encoding: str | None) -> None:
        super().__init__(part, encoding)
        # Any line may bring a new key or a wider type, so the schema takes a pass of its own.
        self._schema: dict[str, pl.DataType] = {}
        for block in self.blocks(self.body, PIECE_BYTES):
            content = self.to_utf8(block.content, block.span.first_number)
            for key, dtype in _parse(content, 1).frame.schema.items():
                self._schema[key] = common_type([self._schema.get(key, dtype), dtype])
        if not self._schema:
            raise RimbaError(
                f"{part.name} has no line that is a whole JSON object; write one row on each line"
            )
        self.columns = column_names(list(self._schema), part.name)
        self.dtypes = dict(zip(self.columns, self._schema.values(), strict=True))

    def parse(self, content: bytes, first_line: int) -> Rows:
        rows = _parse(content, first_line)
        nulls = pl.repeat(None, len(rows.numbers), eager=True)
        columns = [
            to_type(rows.frame.get_column(key, default=nulls), dtype).alias(name)
            for name, (key, dtype) in zip(self.columns, self._schema.items(), strict=True)
        ]
        return rows._replace(frame=pl.DataFrame(columns))


def _parse(content: bytes, first_line: int) -> Rows:
    content = content.removeprefix("\ufeff".encode())
    codes = np.frombuffer(content, np.uint8)
    openings = np.flatnonzero((codes == ord("{")) | (codes == ord("[")))
    by_line = np.bincount(np.searchsorted(np.flatnonzero(codes == ord("\n")), openings))
    if content.startswith(b"{") and by_line.max() <= _MAX_NESTING:
        try:
            frame = pl.read_ndjson(content, infer_schema_length=None)
        except pl.exceptions.PolarsError:
            frame = None
        if frame is not None and frame.height == count_lines(content) + (not content.endswith(b"\n")):
            return Rows(frame, first_line + np.arange(frame.height))
    return _parse_by_line(content, first_line)


def _parse_by_line(content: bytes, first_line: int) -> Rows:
    """For what Polars refuses or can't place: a bad line, a blank one, NaN, or kinds mixed under a key."""
    objects: list[dict[str, Any]] = []
    numbers, faults = [], []
    for number, line in enumerate(content.splitlines(), start=first_line):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_constant=lambda name: None if name == "NaN" else float(name))
        except ValueError, RecursionError:
            row = None
        if not isinstance(row, dict):
            reason = f"expected a JSON object, got {quoted(line.decode(), 200)}; write one row on each line"
            faults.append(Problem(len(objects), None, reason))
            row = {}
        objects.append(row)
        numbers.append(number)
    keys = dict.fromkeys(key for row in objects for key in row)
    frame = pl.DataFrame([_column(key, [row.get(key) for row in objects]) for key in keys])
    return Rows(frame, np.array(numbers, np.int64), faults)


def _column(key: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {bool} or (
        kinds <= {int, float} and all(abs(v or 0) < 2**63 for v in values if type(v) is int)
    ):
        return pl.Series(key, values, pl.Float64 if float in kinds else None)
    return pl.Series(key, list(map(to_text, values)), pl.String)
