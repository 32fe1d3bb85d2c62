"""Telling a file's header and its rows from titles, blank rows and the header's repeats."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from rimba.runtime.tables.names import letters
from rimba.runtime.tables.pieces import Rows

HEAD_ROWS = 100
"""The header is among this many rows that aren't blank."""

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
_BLANK = "^-*$"
"""Dashes alone are a rule under the header, or its row of units."""


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Which of the first rows that aren't blank is the header. Titles and notes may stand above it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    known = {letters(name) for name in expected} - {""}
    # Data is seldom much fuller than its header, and a title or a row of group names is much emptier.
    usual = sorted(filled)[len(filled) // 2]
    first = next(i for i, n in enumerate(filled) if 2 * n > usual)
    is_text = [not any(map(_NUMBER.fullmatch, row)) for row in rows[: first + 3]]
    if is_text[first:] == [True, True, False] and filled[first + 1] > filled[first] + 1:
        first += 1  # a row of group names, nearly as full as the header under it
    matches = []
    for row in rows if known else ():
        matches.append(len(known.intersection(map(letters, row))))
        if matches[-1] == len(known) and len(matches) > first:
            break
    if any(matches):
        best = max(range(len(matches)), key=lambda i: (matches[i], filled[i]))
        if best <= first or not any(map(_NUMBER.fullmatch, rows[best])) or matches[best] > 1:
            return best
    if first and len(rows[first - 1]) == len(rows[first]) and any(map(_NUMBER.fullmatch, rows[first])):
        return first - 1  # that one is data, under a header with few names
    return first


def count_matches(row: Sequence[str], expected: Collection[str]) -> int:
    return len(set(map(letters, filter(None, row))).intersection(map(letters, expected)))


def skip_filler(rows: Rows, header: Sequence[str]) -> Rows:
    """Rows of text without the blank ones, and without the header's repeats that joined files leave."""
    frame = rows.frame
    first = frame.to_series()
    if frame.width == 1:  # here "" is how a missing value is written, and a value may equal the name
        at = (first.is_null() | first.str.contains(r"^\s+$")).arg_true()
    else:
        if first.dtype == pl.String:
            first = _bare(first)
            at = (first.str.contains(_BLANK) | (first == header[0].strip())).arg_true()
        else:
            at = first.is_null().arg_true()
        if len(at):
            cells = list(map(_bare, frame[at]))
            blank = pl.all_horizontal(column.str.contains(_BLANK) for column in cells)
            repeat = pl.all_horizontal(c == name.strip() for c, name in zip(cells, header, strict=True))
            at = at.filter(pl.select(blank | repeat).to_series())
    if not len(at):
        return rows
    kept = pl.repeat(True, frame.height, eager=True).scatter(at, False)
    new_row = kept.cum_sum() - 1
    faults = [fault._replace(row=new_row[fault.row or 0]) for fault in rows.faults if kept[fault.row or 0]]
    return Rows(frame.filter(kept), rows.numbers[kept.to_numpy()], faults, rows.n_skipped + len(at))


def describe_skipped(n_rows: int) -> str:
    rows = "1 row that is blank or repeats" if n_rows == 1 else f"{n_rows:,} rows that are blank or repeat"
    return f"Skipped {rows} the header."


def _bare(column: pl.Series) -> pl.Series:
    return column.cast(pl.String).str.strip_chars("\ufeff \t\xa0").fill_null("")
