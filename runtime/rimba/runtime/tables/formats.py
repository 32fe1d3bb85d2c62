"""Choosing a file's reader by its first bytes, since names mislead and standard input has none."""

import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import polars as pl

from rimba.runtime.errors import RimbaError
from rimba.runtime.tables.delimited import DelimitedReader
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Reader
from rimba.runtime.tables.sources import Part

_JSON_OBJECT = re.compile(rb'\s*((//|```).*\s+)?\{\s*["}]')
"""Also under a comment or a code fence, so that the error is about that line."""
_JSON_ARRAY = re.compile(rb"\s*\[\s*\{")


def open_reader(part: Part, options: ReadOptions, expected: Collection[str]) -> Reader:
    """`expected` are names of columns, which help to find the header."""
    if isinstance(part.location, bytes):
        return DelimitedReader(part, options, expected)
    with reporting_damage(part):
        with part.open() as file:
            start = file.read(256)
        if start.startswith((b"PAR1\x15", b"PAR1\x19", b"ARROW1", b"\xff\xff\xff\xff")):
            from rimba.runtime.tables.columnar import ArrowReader, ParquetReader

            return ParquetReader(part) if start.startswith(b"PAR1") else ArrowReader(part)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from rimba.runtime.tables.workbook import WorkbookReader

            return WorkbookReader(part, options, expected)
        letters = start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")
        if _JSON_OBJECT.match(letters):
            from rimba.runtime.tables.jsonlines import JsonLinesReader

            return JsonLinesReader(part, options.encoding)
        if _JSON_ARRAY.match(letters):
            raise RimbaError(
                f"{part.name} is one JSON array; write an object on each line, as `jq -c '.[]'` does"
            )
        return DelimitedReader(part, options, expected)


@contextmanager
def reporting_damage(part: Part) -> Iterator[None]:
    """Turns what gzip, PyArrow and Polars say of a broken file into a user's error."""
    try:
        yield
    except Exception as error:
        is_damage = isinstance(error, EOFError | zlib.error | pl.exceptions.PolarsError)
        is_damage |= isinstance(error, OSError) and error.errno is None
        if not is_damage and not type(error).__module__.startswith("pyarrow"):
            raise
        cause = str(error).strip().partition("\n")[0][:200]
        raise RimbaError(f"{part.name} is damaged or cut short ({cause}); save or copy it again") from None
