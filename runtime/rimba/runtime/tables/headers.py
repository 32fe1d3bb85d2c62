"""Finding the header among a file's first rows, and the column that a name means."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.tables.pieces import Rows

HEAD_ROWS = 100
"""The header is among this many rows that aren't blank."""
MAX_COLUMNS = 100_000

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_BLANK = "^-*$"
"""Dashes alone are a rule under the header, or its row of units."""
_LISTED_NAMES = 12


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Which of the first rows that aren't blank is the header. Titles and notes may stand above it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    known = {_letters(name) for name in expected} - {""}
    # Data is seldom much fuller than its header, and a title or a row of group names is much emptier.
    usual = sorted(filled)[len(filled) // 2]
    first = next(i for i, n in enumerate(filled) if 2 * n > usual)
    is_text = [not any(map(_NUMBER.fullmatch, row)) for row in rows[: first + 3]]
    if is_text[first:] == [True, True, False] and filled[first + 1] > filled[first] + 1:
        first += 1  # a row of group names, nearly as full as the header under it
    matches = []
    for row in rows if known else ():
        matches.append(len(known.intersection(map(_letters, row))))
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
    return len(set(map(_letters, filter(None, row))).intersection(map(_letters, expected)))


def column_names(header: Sequence[str], place: str) -> list[str]:
    """A header's cells without their padding. One with no name is called after its position."""
    if len(header) > MAX_COLUMNS:
        raise RimbaError(f"{place}: there are over {MAX_COLUMNS:,} columns; check the file's line ends")
    names = [unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b") for cell in header]
    names = [name if name and not _UNNAMED.fullmatch(name) else unnamed(i) for i, name in enumerate(names)]
    # Polars takes these for patterns. A space makes them plain, and names match whatever their padding.
    names = [f"{name} " if re.fullmatch(r"\*|\^.*\$", name, re.DOTALL) else name for name in names]
    for name, uses in Counter(names).items():
        if uses > 1:
            first, second, *_ = (i for i, other in enumerate(names, start=1) if other == name)
            raise RimbaError(
                f"{place}: columns {first} and {second} are both named {quoted(name)}; "
                "rename or remove one, or add a header if the file has none"
            )
    return names


def unnamed(position: int) -> str:
    return f"unnamed_{position + 1}"


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"unnamed_\d+", name) is not None


def match_columns(names: Iterable[str], columns: Sequence[str], source: str) -> dict[str, str]:
    """The column that each name means: itself, else in another case, else with other punctuation."""
    matched: dict[str, str] = {}
    wanted = list(dict.fromkeys(names))
    for key in (str, _caseless, _letters):
        taken = set(matched.values())
        free = defaultdict(list)
        for column in columns if len(matched) < len(wanted) else ():
            if column not in taken:
                free[key(column)].append(column)
        rivals = Counter(key(name) for name in wanted if name not in matched)
        for name in wanted:
            if name in matched or rivals[key(name)] > 1 or not (found := free.get(key(name))):
                continue
            if len(found) > 1:
                raise RimbaError(
                    f"{source}: {quoted(name)} could mean the column {quoted(found[0])} or "
                    f"{quoted(found[1])}; rename or remove one"
                )
            matched[name] = found[0]
    return matched


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    if found := match_columns([name], columns, source):
        return found[name]
    by_key = {_caseless(column)[:200]: column for column in columns}
    near = difflib.get_close_matches(_caseless(name), by_key, n=1)
    remedy = f"did you mean {quoted(by_key[near[0]])}?" if near else describe_columns(columns)
    raise RimbaError(f"{source} has no column {quoted(name)}; {remedy}")


def describe_columns(columns: Sequence[str]) -> str:
    if len(columns) == 1:
        return f"its only column is {quoted(columns[0])}; if that is several, give --separator"
    more = ", …" if len(columns) > _LISTED_NAMES else ""
    return f"its columns are {', '.join(map(quoted, columns[:_LISTED_NAMES]))}{more}"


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


def _caseless(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _letters(name: str) -> str:
    """A name without the marks that join words. Others, as in `x%` and `x$`, tell columns apart."""
    return re.sub(r"(?<!\d)[\s_.-]+(?!\d)|[\s_]+", "", _caseless(name))
