"""A whole table in memory, with every column typed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from rimba.runtime.arrays import Array
from rimba.runtime.errors import MAX_PROBLEMS, Problem, RimbaError, quoted
from rimba.runtime.schema import Feature
from rimba.runtime.tables.conventions import Conventions
from rimba.runtime.tables.headers import describe_skipped
from rimba.runtime.tables.inference import Inferred, as_text, describe_lookalikes, infer, is_total
from rimba.runtime.tables.markers import markers_in, missing_markers
from rimba.runtime.tables.names import find_column, is_unnamed, match_columns
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import Reader
from rimba.runtime.tables.sources import Source
from rimba.runtime.tables.stream import Partition, TableError, TableStream, describe_problem

_LISTED_PROBLEMS = 5


@dataclass
class Table:
    name: str
    frame: pl.DataFrame
    notices: list[str]
    """Sentences for the user, on what the reader worked out or left out."""
    _readers: Sequence[Reader] = field(repr=False)
    _ends: Array = field(repr=False)
    """For each file, the number of rows up to its end."""
    _numbers: Array = field(repr=False)

    def column(self, name: str) -> str:
        """The column that a user's spelling means."""
        return find_column(name, self.frame.columns, self.name)

    def locate(self, row: int) -> str:
        """Where a row of the frame came from, such as `line 12 of x.csv`."""
        return self._readers[int(np.searchsorted(self._ends, row, "right"))].place(self._numbers[row])

    def error(self, problems: Sequence[Problem]) -> TableError:
        """An error for problems in the frame's rows, which names the first of each kind and column."""
        problems = sorted(problems, key=lambda problem: problem.row or 0)
        firsts = {problem.feature or problem.problem: problem for problem in reversed(problems)}
        listed = sorted(firsts.values(), key=lambda problem: problem.row or 0)[:_LISTED_PROBLEMS]
        lines = [describe_problem(self.name if p.row is None else self.locate(p.row), p) for p in listed]
        more = ["(and more problems after these)"] if len(problems) > len(listed) else []
        return TableError(problems[:MAX_PROBLEMS], "\n".join(lines + more))


def read_table(
    source: Source,
    options: ReadOptions | None = None,
    *,
    target: str | None = None,
    text: Sequence[str] = (),
    ignore: Sequence[str] = (),
    despite_ignore: Sequence[str] = (),
    like: Sequence[Feature] = (),
    features: Sequence[Feature] | None = None,
) -> Table:
    """Read a file, a folder, a glob, `-` for standard input, or the bytes of a CSV.

    Every column's type is inferred, except that those in `text` stay as they are written and those in
    `ignore` but not `despite_ignore` are left out. The `target` is never a datetime, and keeps codes such as
    07. Columns that are among `like`, an earlier model's features, take their names, and categorical ones
    stay categorical.

    With `features`, the frame has those, under their names and of their types, and the target.
    """
    options = options or ReadOptions()
    stream = TableStream(source, options, features or (), [*([target] if target else []), *text, *ignore])
    target = None if target is None else stream.column(target)
    if features is None:
        ignored = set(map(stream.column, ignore)) - {target, *map(stream.column, despite_ignore)}
        _check_parts(stream)
        table = _gather(stream, [name for name in stream.columns if name not in ignored])
        _drop_total(table)
        stream.conventions = Conventions(options, stream.readers, partial(iter, [table.frame]))
        inferred = table.frame.columns
    else:
        inferred = [target] if target and target not in stream.feature_columns.values() else []
        table = _gather(stream, [*stream.feature_columns.values(), *inferred, *stream.row_labels])
        if target:  # without one, a caller expects an answer for each row
            _drop_total(table)
    earlier = match_columns(
        (feature.name for feature in like), [c for c in inferred if c != target], stream.name
    )
    codes = {earlier.get(feature.name) for feature in like if feature.type == "categorical"}
    kept_text = set(map(stream.column, text))

    typed, problems = stream.typed(table.frame)
    columns = typed.get_columns()
    for written in map(table.frame.get_column, inferred):
        name, column = written.name, written
        if written.dtype == pl.String:
            column, problem, notice = _infer(
                stream, written, name == target, name in kept_text, name in codes
            )
            problems += [problem] if problem else []
            lookalikes = describe_lookalikes(column) if column.dtype == pl.String else None
            table.notices += filter(None, [notice, lookalikes])
        if is_unnamed(name) and name != target and name not in kept_text:
            if column.null_count() == len(column):
                continue
            if name == stream.columns[0] and column.dtype.is_integer() and column.is_unique().all():
                table.notices.append("Left out the first column, which has no name and numbers the rows.")
                continue
        columns.append(column)
    if problems:
        raise table.error(problems)
    columns = _mark_missing(columns, typed.width, table, stream)
    names = {column: name for name, column in earlier.items()}
    table.frame = pl.DataFrame([column.alias(names.get(column.name, column.name)) for column in columns])
    table.notices[:0] = stream.notices
    return table


def _drop_total(table: Table) -> None:
    if is_total(table.frame):
        table.notices.append(f"Left out {table.locate(table.frame.height - 1)}, which is a row of totals.")
        table.frame = table.frame.head(-1)


def _infer(stream: TableStream, text: pl.Series, is_target: bool, is_text: bool, is_code: bool) -> Inferred:
    if is_text:
        return Inferred(as_text(text))
    inferred = infer(text, stream.conventions, is_target=is_target)
    dtype = inferred.values.dtype
    if is_code and dtype != pl.Boolean:
        return Inferred(as_text(text))
    # A format with types could have stored numbers, so digits in its text are labels or codes.
    is_declared = all(reader.is_typed and (is_target or reader.unit == "row") for reader in stream.readers)
    if is_declared and (dtype.is_integer() or dtype == pl.Boolean) and not markers_in(text):
        return Inferred(as_text(text))
    return inferred


def _mark_missing(
    columns: list[pl.Series], n_typed: int, table: Table, stream: TableStream
) -> list[pl.Series]:
    """The columns, with a marker such as NA missing among text wherever the table shows that it is."""
    inferred = columns[n_typed:]
    found = {column.name: markers_in(column) for column in inferred if column.dtype == pl.String}
    if not any(found.values()):
        return columns
    others = (table.frame[c.name].filter(c.is_null()) for c in inferred if c.dtype != pl.String)
    used = set().union(*(markers_in(cells) for cells in others if cells.dtype == pl.String))
    marked = []
    for column in inferred:
        markers = found.get(column.name, set())
        missing = {"NA"} if "NA" in markers and stream.is_bare_na_missing else set()
        if markers and not column.has_nulls():
            missing |= markers & missing_markers(column.filter(~column.is_in(markers)).unique(), used)
        if missing:
            words = " and ".join(map(quoted, sorted(missing)))
            table.notices.append(
                f"Read {words} in {quoted(column.name)} as missing; to keep it, give --categorical."
            )
            column = column.set(column.is_in(missing).fill_null(False), None)
        marked.append(column)
    return columns[:n_typed] + marked


def _check_parts(stream: TableStream) -> None:
    for reader in stream.readers[1:]:
        known = match_columns(reader.columns, stream.columns, stream.name)
        if extra := [name for name in reader.columns if name not in known and not is_unnamed(name)]:
            raise RimbaError(
                f"{reader.part.name} has a column {quoted(extra[0])}, which "
                f"{stream.readers[0].part.name} lacks; the parts of a table need the same columns"
            )


def _gather(stream: TableStream, columns: Sequence[str]) -> Table:
    """These columns of all rows, as they are written."""
    frames, numbers, ends = [], [], []
    faults: list[Problem] = []
    n_rows = n_skipped = 0
    for file in range(len(stream.readers)):
        for piece in stream.pieces(columns, Partition(file)):
            rows = piece.parse()
            faults += [fault._replace(row=n_rows + (fault.row or 0)) for fault in rows.faults[:MAX_PROBLEMS]]
            frames.append(rows.frame)
            numbers.append(rows.numbers)
            n_rows, n_skipped = n_rows + len(rows.numbers), n_skipped + rows.n_skipped
        ends.append(n_rows)
    notices = [describe_skipped(n_skipped)] if n_skipped else []
    table = Table(
        stream.name, pl.concat(frames), notices, stream.readers, np.array(ends), np.concatenate(numbers)
    )
    if faults:
        raise table.error(faults)
    return table
