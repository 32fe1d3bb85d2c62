"""Settling what 1,234 and 01/02/2024 mean in a table, from its other cells."""

import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from rimba.runtime.errors import quoted
from rimba.runtime.tables import spellings
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Reader


class Conventions:
    """Reads numbers and dates the way that one table writes them.

    An option decides; else the column's first cells that read only one way, however far down they are;
    else the other columns, if they agree. `frames` gives the table as written, from its start.
    """

    def __init__(
        self, options: ReadOptions, readers: Sequence[Reader], frames: Callable[[], Iterator[pl.DataFrame]]
    ) -> None:
        self._options = options
        self._frames = frames
        self._separators = {reader.separator for reader in readers} - {None}
        self._shown: dict[tuple[str, str | None], set[str]] = {}
        self.notices: list[str] = []

    def numbers(self, text: pl.Series) -> pl.Series:
        def choose() -> str | None:
            return self._options.decimal or self._choose(text.name, spellings.decimal_marks)

        settled = self._options.decimal or self._shown.get(("decimal_marks", text.name))
        points_may_group = bool(self._separators) and settled not in ("point", {"point"})
        if points_may_group and self._separators == {","} and not self._options.decimal:
            # Between commas, a point is a decimal point unless this very column says otherwise.
            plain = text.cast(pl.Float64, strict=False)
            if plain.null_count() == text.null_count():
                return plain
            points_may_group = text.str.contains("[0-9],[0-9]").any()
        return spellings.read_numbers(text, choose, points_may_group=points_may_group)

    def dates(self, text: pl.Series) -> pl.Series:
        return spellings.read_dates(
            text, lambda: self._options.dates or self._choose(text.name, spellings.date_orders)
        )

    def _choose(self, column: str, shows: Callable[[pl.Series], set[str]]) -> str | None:
        shown = self._survey(column, shows)
        if not shown and len(shown := self._survey(None, shows)) == 1:
            notice = f"Read {quoted(column)} as {_STYLES[min(shown)]}, like the table's other columns."
            if notice not in self.notices and shown != {"point"}:
                self.notices.append(notice)
        return min(shown) if len(shown) == 1 else None

    def _survey(self, column: str | None, shows: Callable[[pl.Series], set[str]]) -> set[str]:
        """What one column shows, or with None what all do, in the first piece that shows anything."""
        key = (shows.__name__, column)
        if key not in self._shown:
            found = (
                set().union(*(shows(c) for c in frame if c.dtype == pl.String and column in (None, c.name)))
                for frame in self._frames()
            )
            self._shown[key] = next(filter(None, found), set())
        return self._shown[key]


_STYLES = {
    "point": "numbers with a decimal point",
    "comma": "numbers with a decimal comma",
    "day-first": "dates with the day first",
    "month-first": "dates with the month first",
    "year-first": "dates with the year first",
}


def describe_unread(cell: str, *, is_date: bool) -> str:
    """Why a cell isn't a number or a date, and the remedy."""
    if not is_date and re.search(spellings.TWO_WAY_NUMBER, cell.strip()) and not re.search(r"[^\W\d]", cell):
        return (
            f"in {quoted(cell)} the comma could mark decimals or thousands; "
            "give --decimal comma or --decimal point"
        )
    if is_date and (date := re.search(spellings.TWO_WAY_DATE, cell)) and min(map(int, date.groups())) <= 12:
        return (
            f"in {quoted(cell)} the day and the month could be swapped, and the table doesn't settle it; "
            "give --dates day-first or --dates month-first, or write dates as 2024-05-31"
        )
    what = "a date such as 2024-05-31" if is_date else "a number"
    return f"expected {what}, got {quoted(cell)}; correct it, or leave it empty if it is missing"
