"""The output formats. A frame is rendered on the thread that scored it, and written in its turn."""

import gzip
import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import polars as pl

from rimba.batch.formulas import guard_formulas
from rimba.batch.job import FormatName
from rimba.runtime.errors import RimbaError
from rimba.runtime.tables.dtypes import to_type

_SUFFIXES: dict[str, FormatName] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_ROW_GROUP_BYTES = 8 << 20


def format_named_by(location: str) -> FormatName | None:
    return _SUFFIXES.get(PurePosixPath(location.lower().removesuffix(".gz")).suffix)


@dataclass(frozen=True)
class Writer:
    """Writes frames like `empty` in one format."""

    format: FormatName
    empty: pl.DataFrame
    is_gzip: bool = False
    verbatim: bool = False

    @classmethod
    def to(cls, location: str, format: FormatName | None, empty: pl.DataFrame, *, verbatim: bool) -> Writer:
        named = format_named_by(location)
        if named and format and named != format:
            raise RimbaError(f"{location} isn't a name for {format}; change it, or leave out --format")
        if (chosen := format or named) is None:
            raise RimbaError(
                f"{location} doesn't name a format; "
                "end it in .csv, .tsv, .parquet or .jsonl, or give --format"
            )
        is_gzip = location.lower().endswith(".gz")
        if is_gzip and chosen == "parquet":
            raise RimbaError(f"Parquet is compressed already; leave .gz out of {location}")
        return cls(chosen, empty, is_gzip, verbatim)

    def render(self, frame: pl.DataFrame) -> tuple[Any, int]:
        """What `open`'s function takes, and the number of cells guarded against running as formulas."""
        if self.format == "parquet":
            return frame.to_arrow(compat_level=pl.CompatLevel.oldest()), 0
        buffer, n_guarded = io.BytesIO(), 0
        columns = [_printable(column, nested=self.format == "jsonl") for column in frame]
        if self.format == "jsonl":
            pl.DataFrame(columns).write_ndjson(buffer)
        else:
            for i, column in enumerate(columns):
                if column.dtype == pl.String and not self.verbatim:
                    columns[i], n_cells = guard_formulas(column)
                    n_guarded += n_cells
            separator = "," if self.format == "csv" else "\t"
            pl.DataFrame(columns).write_csv(buffer, include_header=False, separator=separator)
        # Joined gzip members are one gzip file.
        return gzip.compress(buffer.getvalue(), 3, mtime=0) if self.is_gzip else buffer.getvalue(), n_guarded

    def header(self) -> tuple[bytes, int]:
        """A text file's first bytes, and the cells guarded in them."""
        if self.format in ("parquet", "jsonl"):
            return gzip.compress(b"", mtime=0) if self.is_gzip else b"", 0
        return self.render(pl.DataFrame({name: [name] for name in self.empty.columns}))

    @contextmanager
    def open(self, file: IO[bytes]) -> Iterator[Callable[[Any], object]]:
        if self.format != "parquet":
            file.write(self.header()[0])
            yield file.write
            return
        import pyarrow as pa
        from pyarrow import parquet

        schema = self.render(self.empty)[0].schema
        waiting: list[Any] = []

        def write(table: Any, at_least: int = _ROW_GROUP_BYTES) -> None:
            waiting.append(table if table.schema == schema else table.cast(schema))
            group = pa.concat_tables(waiting)
            if group.nbytes >= at_least and group.num_rows:
                writer.write_table(group)
                waiting.clear()

        with parquet.ParquetWriter(file, schema, dictionary_pagesize_limit=1 << 16) as writer:
            yield write
            write(self.render(self.empty)[0], 0)

    def copy_rows(self, part: IO[bytes], file: IO[bytes], write: Callable[[Any], object]) -> None:
        """Append the rows of a file that this writer made to one that it has open."""
        if self.format != "parquet":
            part.seek(len(self.header()[0]))
            shutil.copyfileobj(part, file, 1 << 20)
            return
        from pyarrow import parquet

        groups = parquet.ParquetFile(part)
        for group in range(groups.num_row_groups):
            write(groups.read_row_group(group))


def _printable(column: pl.Series, *, nested: bool) -> pl.Series:
    """A column that a text format can hold."""
    dtype = column.dtype
    if dtype == pl.Binary:
        return column.bin.encode("hex")
    if dtype == pl.Duration:
        return column.dt.to_string("iso")
    if dtype in (pl.Categorical, pl.Enum) or (dtype.is_nested() and not nested):
        return to_type(column, pl.String())
    return column
