"""A sheet of an Excel workbook, read whole. Its cells become text, and are then read like a CSV's."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.tables import spellings
from rimba.runtime.tables.headers import HEAD_ROWS, count_matches, find_header, skip_filler
from rimba.runtime.tables.names import column_names
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Piece, Reader, Rows, Span
from rimba.runtime.tables.sources import Part


class WorkbookReader(Reader):
    is_typed = False

    def __init__(self, part: Part, options: ReadOptions, expected: Collection[str]) -> None:
        super().__init__(part)
        self._decimal = options.decimal
        try:
            workbook = _open_workbook(part)
            self._sheet = self._choose_sheet(workbook, options.sheet, expected)
            cells = _cells(workbook, self._sheet, self._decimal)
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
            self._cells = _cells(_open_workbook(self.part), self._sheet, self._decimal)
        frame = self._cells.slice(self._first_row - 1)
        frame.columns = self.columns
        rows = Rows(frame, self._first_row + np.arange(frame.height))
        yield Piece(partial(skip_filler, rows, self._header), 1.0)

    def place(self, number: int) -> str:
        return f"row {number} of sheet {quoted(self._sheet)} of {self.part.name}"

    def _choose_sheet(self, workbook: Any, wanted: str | None, expected: Collection[str]) -> str:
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
        n_matches = {}
        for name in names if len(names) > 1 else ():
            sheet = workbook.load_sheet(name, header_row=None, n_rows=HEAD_ROWS, dtypes="string")
            if sheet.height and sheet.visible == "visible":
                rows = sheet.to_polars().fill_null("").iter_rows()
                n_matches[name] = max(count_matches(row, expected) for row in rows)
        used = sorted(n_matches, key=lambda name: -n_matches[name])
        if len(used) > 1:
            self.notices.append(
                f"Read sheet {quoted(used[0])} of {self.part.name}; "
                f"for {' or '.join(map(quoted, used[1:]))}, give --sheet."
            )
        return (used or names)[0]


def _open_workbook(part: Part) -> Any:
    with part.open() as file:
        return fastexcel.read_excel(file.read())


def _cells(workbook: Any, sheet: str, decimal: str | None) -> pl.DataFrame:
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
    if any(text.str.contains(spellings.TWO_WAY_NUMBER).any() for text in columns):
        # Only a number can be read as a boolean, which tells the cells that were typed in as text.
        kinds = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
        columns = _settle_typed_numbers(columns, [kind.is_null() for kind in kinds], decimal)
    return pl.DataFrame(columns)


def _settle_typed_numbers(
    columns: list[pl.Series], is_text: list[pl.Series], decimal: str | None
) -> list[pl.Series]:
    """Text such as 1.234 follows the sheet's other text, and not its numbers, which we spell with a point."""
    shown = set().union(
        *(spellings.decimal_marks(c.filter(at)) for c, at in zip(columns, is_text, strict=True))
    )
    if ({decimal} if decimal else shown) == {"comma"}:
        for text, at in zip(columns, is_text, strict=True):
            rows = (at & text.str.contains(spellings.TWO_WAY_NUMBER)).arg_true()
            numbers = spellings.read_numbers(text.gather(rows), lambda: "comma", points_may_group=True)
            text.scatter(rows, numbers.cast(pl.String).fill_null(text.gather(rows)))
    return columns
