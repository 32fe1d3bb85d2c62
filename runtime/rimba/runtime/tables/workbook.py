"""A sheet of an Excel workbook, read whole. Its cells become text, and are then read like a CSV's."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.tables.headers import HEAD_ROWS, column_names, find_header, skip_filler
from rimba.runtime.tables.pieces import Piece, Reader, Rows, Span
from rimba.runtime.tables.sources import Part


class WorkbookReader(Reader):
    is_typed = False

    def __init__(self, part: Part, sheet: str | None, expected: Collection[str]) -> None:
        super().__init__(part)
        try:
            workbook = _open_workbook(part)
            self._sheet = self._choose_sheet(workbook, sheet)
            cells = _cells(workbook, self._sheet)
        except fastexcel.FastExcelError:
            raise RimbaError(
                f"{part.name} is not a workbook that can be opened; if it is a zip archive, unpack it, "
                "and if it has a password or is damaged, save it again without"
            ) from None
        texts = ([cell or "" for cell in row] for row in cells.head(10 * HEAD_ROWS).iter_rows())
        head = [(i, row) for i, row in enumerate(texts) if "".join(row).strip()][:HEAD_ROWS]
        if not head:
            raise RimbaError(
                f"sheet {quoted(self._sheet)} of {part.name} is empty; name another with --sheet"
            )
        position = find_header([row for _, row in head], expected)
        above, header = head[position]
        if position:
            self.notices.append(f"The header is {self.place(above + 1)}; what is above it is left out.")
        self.columns = column_names(header, self.place(above + 1))
        self._header, self._first_row = header, above + 2
        self._cells: pl.DataFrame | None = cells

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cells": None}  # another machine reads the rows for itself

    def pieces(self, columns: Sequence[str], span: Span | None, n_bytes: int) -> Iterator[Piece]:
        if self._cells is None:
            self._cells = _cells(_open_workbook(self.part), self._sheet)
        frame = self._cells.slice(self._first_row - 1)
        frame.columns = self.columns
        rows = Rows(frame, self._first_row + np.arange(frame.height))
        yield Piece(partial(skip_filler, rows, self._header), 1.0)

    def place(self, number: int) -> str:
        return f"row {number} of sheet {quoted(self._sheet)} of {self.part.name}"

    def _choose_sheet(self, workbook: Any, wanted: str | None) -> str:
        names: list[str] = workbook.sheet_names
        if wanted is not None:
            spellings = {str(i): name for i, name in enumerate(names, start=1)}
            spellings |= {name.strip().casefold(): name for name in names}
            if wanted.strip().casefold() not in spellings:
                raise RimbaError(
                    f"{self.part.name} has no sheet {quoted(wanted)}; "
                    f"its sheets are {', '.join(map(quoted, names))}"
                )
            return spellings[wanted.strip().casefold()]
        sheets = (workbook.load_sheet(name, header_row=None, dtypes="string") for name in names)
        used = (
            [sheet.name for sheet in sheets if sheet.height and sheet.visible == "visible"]
            if names[1:]
            else []
        )
        if len(used) > 1:
            self.notices.append(
                f"Read sheet {quoted(used[0])} of {self.part.name}; "
                f"for {' or '.join(map(quoted, used[1:]))}, give --sheet."
            )
        return (used or names)[0]


def _open_workbook(part: Part) -> Any:
    with part.open() as file:
        return fastexcel.read_excel(file.read())


def _cells(workbook: Any, sheet: str) -> pl.DataFrame:
    """Every cell as text, from row 1. An error such as #DIV/0! is a word, as it is in a saved CSV."""
    batch, errors = workbook.load_sheet(
        sheet, header_row=None, skip_rows=0, dtypes="string"
    ).to_arrow_with_errors()
    numbers = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(pl.DataFrame(batch), numbers, strict=True):
        # fastexcel rounds a number that it spells to nine places.
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(is_rounded, text).alias(text.name))
    failed: dict[int, list[int]] = {}
    for error in errors.errors if errors else ():
        if "Error(NA)" not in error.detail:
            failed.setdefault(error.offset_position[1], []).append(error.offset_position[0])
    for column, rows in failed.items():
        columns[column].scatter(rows, "#ERROR!")
    return pl.DataFrame(columns)
