"""The one reader of tables, for every command and for CSV request bodies. docs/files.md is its manual.

sources → a format's reader (delimited, jsonlines, columnar, workbook) → stream → table
  parts       rows as written, in pieces                    a model's types    or inferred ones
"""

from typing import TYPE_CHECKING

from rimba.runtime.tables.options import ReadOptions

if TYPE_CHECKING:
    from rimba.runtime.tables.table import Table, read_table

__all__ = ["ReadOptions", "Table", "read_table"]


def __getattr__(name: str) -> object:
    # Deferred, so that nobody waits for Polars before there is a table to read.
    if name in ("Table", "read_table"):
        from rimba.runtime.tables import table

        return getattr(table, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
