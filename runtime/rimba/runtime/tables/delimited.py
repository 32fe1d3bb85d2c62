"""CSV and TSV.

Polars parses a block when its quoting is regular and every row is as wide as the header. It would pad
a short row without a word, so any other block goes through the `csv` module, a row at a time.
"""

import copy
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from rimba.runtime.arrays import Array
from rimba.runtime.errors import Problem, RimbaError
from rimba.runtime.tables.headers import HEAD_ROWS, find_header, skip_filler
from rimba.runtime.tables.lines import MAX_ROW_BYTES, TextReader, count_lone_returns, end_of_lines
from rimba.runtime.tables.names import MAX_COLUMNS, column_names
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Rows
from rimba.runtime.tables.sources import Part
from rimba.runtime.tables.spellings import is_plain

_SEPARATORS = "\t;|,"
"""Of two that fit equally well the earlier wins, since a comma may also be a decimal mark."""
_HEAD_BYTES = 1 << 18
_MAX_PADDING = 20_000_000
"""Cells added to one block's short rows, beyond which it is no table."""
_MAX_PASSES = 10
"""Over one block, to recover from its stray quotes."""
_QUOTE, _NEWLINE = ord('"'), ord("\n")

csv.field_size_limit(4 * MAX_ROW_BYTES)


class _Record(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int
    is_closed: bool = True


class DelimitedReader(TextReader):
    is_typed = False
    separator: str
    _numbers: frozenset[str] = frozenset()

    def __init__(self, part: Part, options: ReadOptions, expected: Collection[str]) -> None:
        super().__init__(part, options.encoding)
        self.separator = options.separator or ","
        self._is_padded = True
        head = next(self.blocks(self.body, _HEAD_BYTES)).content
        text = self.to_utf8(head, 1).decode().removeprefix("\ufeff")
        self.separator = options.separator or _sniff_separator(text)
        filled = (record for record in self._records(text, 1) if "".join(record.cells).strip())
        records = list(itertools.islice(filled, HEAD_ROWS))
        if not records:
            raise RimbaError(f"{part.name} is empty; a table needs a header and rows")
        position = find_header([record.cells for record in records], expected)
        header, rows = records[position], records[position + 1 :]
        if "\0" in "".join(header.cells).strip("\0"):
            raise RimbaError(
                f"{part.name} is not a table that Rimba reads; "
                "give CSV, TSV, Parquet, Arrow, JSON Lines or xlsx, plain or in gzip"
            )
        if position:
            self.notices.append(
                f"The header is {self.place(header.first_line)}; what is above it is left out."
            )
        self._header = _fit_header(header.cells, [row.cells for row in rows])
        self.columns = column_names(self._header, self.place(header.first_line))
        lines = head.splitlines(keepends=True)
        first_lines = [lines[record.first_line - 1] for record in (header, *rows)]
        separator = self.separator.encode()
        self._is_padded = first_lines[0].count(separator + b" ") >= max(len(header.cells) - 1, 1)
        self.quotes_text = all(b'"' in line for line in first_lines) and first_lines[0].count(b'"') > 2
        start = sum(map(len, lines[: header.last_line]))
        self.body = self.body._replace(start=start, first_number=header.last_line + 1)

    def parsing_numbers(self, columns: Collection[str]) -> Self:
        reader = copy.copy(self)
        # A repeat of the header is known by its text.
        is_word = pl.Series(self._header).str.strip_chars().cast(pl.Float64, strict=False).is_null()
        if len(self.columns) > 1:  # else only the text tells a blank line from a missing value
            reader._numbers = frozenset(columns).intersection(itertools.compress(self.columns, is_word))
        return reader

    def end_of_rows(self, content: bytes) -> int:
        end = end_of_lines(content)
        if b'"' not in content:
            return end
        quotes = self._regular_quotes(content)
        if quotes is None:
            start = rb'(?:^|(?<=[%s\r\n])) *+"' % re.escape(self.separator.encode())
            fields = re.finditer(start + rb'(?:[^"]++|"")*+(?:"|\Z)', content)
            quotes = np.array([(m.end() - len(m[0].lstrip()), m.end() - 1) for m in fields], int).ravel()
            if len(quotes) and (content[quotes[-1]] != _QUOTE or quotes[-1] == quotes[-2]):
                quotes = quotes[:-1]
        while (n_before := np.searchsorted(quotes, end)) % 2:
            end = end_of_lines(content, int(quotes[n_before - 1]) + 1)
        return end

    def parse(self, content: bytes, first_line: int) -> Rows:
        rows = self._parse_regular(content, first_line) or self._parse_by_row(content.decode(), first_line)
        return skip_filler(rows, self._header)

    def _regular_quotes(self, content: bytes) -> Array | None:
        """Where the quotes are, if each opens a field, closes one or is doubled within one."""
        codes = np.frombuffer(content, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        borders = np.zeros(256, bool)
        borders[list(b'"\r\n' + self.separator.encode())] = True
        before, after = np.maximum(quotes[::2] - 1, 0), np.minimum(quotes[1::2] + 1, len(codes) - 1)
        return quotes if borders[codes[before]].all() and borders[codes[after]].all() else None

    def _parse_regular(self, content: bytes, first_line: int) -> Rows | None:
        if not content or count_lone_returns(content):
            return None
        n_blank = 0
        if content.endswith((b"\n\n", b"\n\r\n")) or not content.endswith(b"\n"):
            body = content.rstrip(b"\r\n")
            content, n_blank = body + b"\n", max(content.count(b"\n", len(body)) - 1, 0)
        codes = np.frombuffer(content, np.uint8)
        is_separator, is_end = codes == ord(self.separator), codes == _NEWLINE
        if b'"' in content:
            quotes = self._regular_quotes(content)
            if quotes is None or len(quotes) % 2:
                return None
            is_separator &= ~np.logical_xor.accumulate(codes == _QUOTE)
            last_lines = np.flatnonzero(np.searchsorted(quotes, np.flatnonzero(is_end)) % 2 == 0)
            offsets = np.concatenate([[0], last_lines[:-1] + 1])
        else:
            offsets = np.arange(np.count_nonzero(is_end))
        # Polars refuses a long row, so with the right total no row is short.
        if np.count_nonzero(is_separator) != len(offsets) * (len(self.columns) - 1):
            return None
        frame = self._parse_with_polars(content, self._numbers)
        if frame is None or frame.height != len(offsets):
            return None
        if self._is_padded:
            frame = frame.with_columns(pl.col(pl.String).str.strip_chars_start(" "))
        return Rows(frame, first_line + offsets, n_skipped=n_blank)

    def _parse_with_polars(self, content: bytes, numbers: frozenset[str]) -> pl.DataFrame | None:
        # A row of our own keeps Polars from taking the first bytes for a compression format's.
        first_row = self.separator.join("0" * len(self.columns)).encode() + b"\n"
        schema = {name: pl.Float64 if name in numbers else pl.String for name in self.columns}
        try:
            return pl.read_csv(
                first_row + content, has_header=False, schema=schema, separator=self.separator
            )[1:]
        except pl.exceptions.PolarsError:
            frame = self._parse_with_polars(content, frozenset()) if numbers else None
        if frame is not None:  # a column that has had words will have more
            self._numbers = frozenset(name for name in numbers if is_plain(frame[name]))
        return frame

    def _parse_by_row(self, text: str, first_line: int) -> Rows:
        width = len(self.columns)
        table: list[list[str | None]] = []
        numbers, faults, n_skipped, n_added = [], [], 0, 0
        for cells, line, _, is_closed in self._records(text, first_line):
            if len(cells) != width or not is_closed:
                if is_closed and not "".join(cells).strip():
                    n_skipped += 1
                    continue
                faults.append(Problem(len(table), None, self._describe_fault(len(cells), is_closed)))
                if (n_added := n_added + max(width - len(cells), 0)) > _MAX_PADDING:
                    raise RimbaError(f"{self.place(line)}: {faults[-1].problem}")
                cells = [*cells[: width - 1], self.separator.join(cells[width - 1 :]), *[""] * width][:width]
            table.append(cells)  # type: ignore[arg-type]
            numbers.append(line)
        columns = zip(*table, strict=True) if table else [()] * width
        frame = pl.DataFrame(
            [pl.Series(name, cells, pl.String) for name, cells in zip(self.columns, columns, strict=True)]
        )
        return Rows(frame, np.array(numbers, np.int64), faults, n_skipped)

    def _describe_fault(self, n_cells: int, is_closed: bool) -> str:
        if not is_closed:
            return (
                'a quote opens a value and nothing closes it; close it, or write it twice ("") inside quotes'
            )
        remedy = (
            f"put quotes around a value that holds {self.separator!r}"
            if n_cells > len(self.columns)
            else f"add the missing {self.separator!r}, or remove the line if it is a note"
        )
        values = "1 value" if n_cells == 1 else f"{n_cells} values"
        return f"it has {values} and the header has {len(self.columns)}; {remedy}"

    def _records(self, text: str, first_line: int) -> Iterator[_Record]:
        """A stray quote spoils its own line only: it never swallows the rows after it."""
        lines = io.StringIO(text, newline="").readlines()
        separator = re.escape(self.separator)
        is_padded = self._is_padded or f'{self.separator} "' in text
        field = rf'(?: *+"(?:[^"]++|"")*+" *+|(?! *")[^{separator}\r\n]*+)'
        well_quoted = re.compile(rf"{field}(?:{separator}{field})*+[\r\n]*")
        start = n_read_twice = 0
        while start < len(lines):
            origin = start
            # The empty line at the end shows up in a record whose quote is still open there.
            source = (lines[i] if i < len(lines) else "" for i in range(origin, len(lines) + 1))
            reader = csv.reader(source, delimiter=self.separator, skipinitialspace=is_padded)
            for cells in reader:
                stop = origin + reader.line_num
                if stop - start > 1 and not well_quoted.fullmatch("".join(lines[start:stop])):
                    if (n_read_twice := n_read_twice + stop - start) > _MAX_PASSES * len(lines):
                        raise RimbaError(
                            f"{self.place(first_line + start)}: {self._describe_fault(0, False)}"
                        )
                    cells = lines[start].rstrip("\r\n").split(self.separator)
                    yield _Record(cells, first_line + start, first_line + start, is_closed=False)
                    start += 1
                    break
                if start < len(lines):
                    yield _Record(cells, first_line + start, first_line + stop - 1)
                start = stop


def _sniff_separator(text: str) -> str:
    """The sniffer sees the separators outside quotes and nothing else, so prose can't mislead it."""
    lines = re.sub(rf'"[^"]*+"|[^{_SEPARATORS}"\r\n]++|"', "", text[: 1 << 16]).splitlines()
    lines = [line[:MAX_COLUMNS] for line in lines if line][:HEAD_ROWS]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(lines), _SEPARATORS).delimiter
    except csv.Error:  # ragged rows, which are reported under the separator that most lines have
        return max(_SEPARATORS, key=lambda mark: sum(mark in line for line in lines)) if lines else ","


def _fit_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """The header at the rows' width, where they differ only by empty cells at the end."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    if width < len(header):
        return header if "".join(header[width:]).strip() else header[:width]
    has_trailing_separator = all(
        len(row) == width and not "".join(row[len(header) :]).strip() for row in rows
    )
    return header + [""] * (width - len(header)) if has_trailing_separator else header
