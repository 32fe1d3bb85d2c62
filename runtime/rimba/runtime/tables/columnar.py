"""Parquet and Arrow, through PyArrow, which decodes a batch at a time from any file object."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa

from rimba.runtime.tables.names import column_names
from rimba.runtime.tables.pieces import Piece, Reader, Rows, Span
from rimba.runtime.tables.sources import Part


class ParquetReader(Reader):
    def __init__(self, part: Part) -> None:
        super().__init__(part)
        with part.open() as file:
            parquet = _open_parquet(file)
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
            self._group_rows = [group.num_rows for group in groups]
            self._group_bytes = [group.total_byte_size for group in groups]
            empty = _empty(parquet.schema_arrow)
        stored_names = empty.schema.names
        self.columns = column_names(stored_names, part.name)
        self.dtypes = dict(_rows(empty, self.columns, 1).frame.schema)
        self._stored_names = dict(zip(self.columns, stored_names, strict=True))

    def pieces(self, columns: Sequence[str], span: Span | None, n_bytes: int) -> Iterator[Piece]:
        start, stop, number = span or Span(0, len(self._group_rows), 1)
        columns = columns or self.columns[:1]
        stored_names = [self._stored_names[name] for name in columns]
        n_rows = sum(self._group_rows)
        with self.part.open() as file:
            parquet = _open_parquet(file)
            if not sum(self._group_rows[start:stop]):
                empty = _empty(parquet.schema_arrow).select(stored_names)
                yield Piece(partial(_rows, empty, columns, number), 1.0)
            size = max(1, n_bytes // max(8 * len(columns), 64))
            # A group at a time: over several, PyArrow keeps what it has read until the last.
            for group in range(start, stop):
                for batch in parquet.iter_batches(size, [group], stored_names, use_threads=False):
                    rows = partial(_rows, batch.select(stored_names), columns, number)
                    number += batch.num_rows
                    yield Piece(rows, (number - 1) / n_rows)

    def spans(self, n_bytes: int) -> Sequence[Span | None]:
        spans: list[Span] = []
        number, room = 1, 0
        for group, (n_rows, size) in enumerate(zip(self._group_rows, self._group_bytes, strict=True)):
            size = max(size, 8 * n_rows * len(self.columns))
            if size > room or not spans:
                spans.append(Span(group, group, number))
                room = n_bytes
            spans[-1] = spans[-1]._replace(stop=group + 1)
            number, room = number + n_rows, room - size
        return spans or [None]


class ArrowReader(Reader):
    def __init__(self, part: Part) -> None:
        super().__init__(part)
        with part.open() as file:
            empty = next(_arrow_batches(file))
        self.columns = column_names(empty.schema.names, part.name)
        self.dtypes = dict(_rows(empty, self.columns, 1).frame.schema)

    def pieces(self, columns: Sequence[str], span: Span | None, n_bytes: int) -> Iterator[Piece]:
        size = max(1, n_bytes // max(8 * len(self.columns), 64))
        file_bytes, number, share = self.part.n_bytes, 1, 0.0
        with self.part.stored() as stored:
            for batch in _arrow_batches(self.part.unpacked(stored)):
                gain = stored.tell() / file_bytes - share if batch.num_rows else 0.0
                for start in range(0, max(batch.num_rows, 1), size):
                    rows = partial(_rows, batch.slice(start, size), self.columns, number + start)
                    yield Piece(rows, share + gain * min((start + size) / max(batch.num_rows, 1), 1))
                number, share = number + batch.num_rows, share + gain


def _empty(schema: Any) -> Any:
    """Built from nulls, since PyArrow imports pandas to build anything from Python's values."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _open_parquet(file: IO[bytes]) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 18, page_checksum_verification=True)


def _arrow_batches(file: IO[bytes]) -> Iterator[Any]:
    """An empty batch, which has the schema, and then those of a file or a stream."""
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    reader = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
    yield _empty(reader.schema)
    yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def _rows(batch: Any, columns: Sequence[str], first_number: int) -> Rows:
    frame = pl.DataFrame(batch.rename_columns(list(columns)))
    return Rows(frame, first_number + np.arange(frame.height))
