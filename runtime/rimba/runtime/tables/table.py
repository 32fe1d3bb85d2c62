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
from rimba.runtime.tables.headers import describe_skipped, find_column, is_unnamed, match_columns
from rimba.runtime.tables.inference import as_text, infer, is_total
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
        """An error for problems in the frame's rows, which names the first line of each column at fault."""
        problems = sorted(problems, key=lambda problem: problem.row or 0)
        firsts = {problem.feature: problem for problem in reversed(problems)}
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
    features: Sequence[Feature] | None = None,
) -> Table:
    """Read a file, a folder, a glob, `-` for standard input, or the bytes of a CSV.

    Every column's type is inferred, except that those in `text` stay as they are written and those in
    `ignore` are left out. The `target` is never a datetime, and keeps codes such as 07.

    With `features`, the frame has those, under their names and of their types, and the target.
    """
    options = options or ReadOptions()
    stream = TableStream(source, options, features or (), [*([target] if target else []), *text, *ignore])
    target = None if target is None else stream.column(target)
    kept_text, ignored = ({stream.column(name) for name in names} for names in (text, ignore))
    if features is None:
        columns = [name for name in stream.columns if name not in ignored or name == target]
        _check_parts(stream)
    else:
        columns = list(dict.fromkeys([*stream.feature_columns.values(), *([target] if target else [])]))
    table = _gather(stream, columns)
    written = table.frame
    if features is None and is_total(written):
        table.notices.append(f"Left out {table.locate(written.height - 1)}, which is a row of totals.")
        written = written.head(-1)
    if features is None:
        stream.conventions = Conventions(options, stream.readers, partial(iter, [written]))
    typed, problems = stream.typed(written)
    result = typed.get_columns()
    is_typed = all(reader.is_typed for reader in stream.readers)
    for column in written:
        is_target = column.name == target
        if features is not None and not (is_target and target not in typed.columns):
            continue
        if column.dtype == pl.String and column.name in kept_text:
            column = as_text(stream.without_bare_na(column))
        elif column.dtype == pl.String:
            values, problem, notice = infer(
                stream.without_bare_na(column), stream.conventions, is_target=is_target
            )
            problems += [problem] if problem else []
            table.notices += [notice] if notice else []
            # Where a format has types, labels that it gives as text stay text.
            column = as_text(column) if is_target and is_typed and not values.dtype.is_float() else values
        if is_unnamed(column.name) and not is_target and column.name not in kept_text:
            if column.null_count() == len(column):
                continue
            if column.name == stream.columns[0] and column.dtype.is_integer() and column.is_unique().all():
                table.notices.append("Left out the first column, which has no name and numbers the rows.")
                continue
        result.append(column)
    if problems:
        raise table.error(problems)
    table.frame = pl.DataFrame(result)
    table.notices[:0] = stream.notices
    return table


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
