"""Settling what 1,234 and 01/02/2024 mean in a table, from its other cells."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from rimba.runtime.errors import quoted
from rimba.runtime.tables import spellings
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Reader

type Frames = Callable[[], Iterator[pl.DataFrame]]
"""Gives a table as it is written, from its start."""

_FIRST_ROWS = 500
_STYLES = {
    "comma": "numbers with a decimal comma",
    "day-first": "dates with the day first",
    "month-first": "dates with the month first",
    "year-first": "dates with the year first",
}


class _Survey:
    """One pass over a table, taken only as far as questions need, for the styles that each column shows."""

    def __init__(self, frames: Frames, shows: Callable[[pl.Series], set[str]]) -> None:
        self._frames, self._shows = frames, shows
        self._rest = self._steps()
        self._lock = threading.Lock()
        self._shown: dict[str, set[str]] = {}

    def __reduce__(self) -> tuple[type[_Survey], tuple[object, ...]]:
        return type(self), (self._frames, self._shows)

    def known(self, column: str) -> set[str]:
        """What a column has shown so far."""
        return self._shown.get(column, set())

    def of_column(self, column: str) -> set[str]:
        """What the first of its rows to show anything show."""
        with self._lock:
            while column not in self._shown and (frame := next(self._rest, None)) is not None:
                for text in frame:
                    if (
                        text.dtype == pl.String
                        and text.name not in self._shown
                        and (found := self._shows(text))
                    ):
                        self._shown[text.name] = found
            return self.known(column)

    def of_table(self) -> set[str]:
        """Complete once a column has been found to show nothing."""
        return set().union(*self._shown.values())

    def _steps(self) -> Iterator[pl.DataFrame]:
        for number, frame in enumerate(self._frames()):
            yield from [frame] if number else [frame[:_FIRST_ROWS], frame[_FIRST_ROWS:]]


class Conventions:
    """Reads numbers and dates the way that one table writes them.

    An option decides; else the column's first cells that read only one way, however far down they are;
    else the other columns, if they agree.
    """

    def __init__(self, options: ReadOptions, readers: Sequence[Reader], frames: Frames) -> None:
        self._options = options
        self._separators = {reader.separator for reader in readers} - {None}
        self._marks = _Survey(frames, spellings.decimal_marks)
        self._orders = _Survey(frames, spellings.date_orders)
        self.notices: list[str] = []
        self.trusts_points = self._separators == {","} and not options.decimal
        """Between commas, a point is a decimal point unless its own column says otherwise."""

    def numbers(self, text: pl.Series) -> pl.Series:
        def choose() -> str | None:
            return self._options.decimal or self._choose(text.name, self._marks)

        known = {self._options.decimal} if self._options.decimal else self._marks.known(text.name)
        points_may_group = bool(self._separators) and known != {"point"}
        if points_may_group and self.trusts_points:
            plain = text.cast(pl.Float64, strict=False)
            if plain.null_count() == text.null_count():
                return plain
            points_may_group = text.filter(plain.is_null()).str.contains("[0-9],[0-9]").any()
        return spellings.read_numbers(text, choose, points_may_group=points_may_group)

    def dates(self, text: pl.Series) -> pl.Series:
        return spellings.read_dates(
            text, lambda: self._options.dates or self._choose(text.name, self._orders)
        )

    def _choose(self, column: str, survey: _Survey) -> str | None:
        shown = survey.of_column(column)
        if not shown and len(shown := survey.of_table()) == 1 and min(shown) in _STYLES:
            notice = f"Read {quoted(column)} as {_STYLES[min(shown)]}, like the table's other columns."
            if notice not in self.notices:
                self.notices.append(notice)
        return min(shown) if len(shown) == 1 else None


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
