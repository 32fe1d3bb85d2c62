"""A table of any size, piece by piece, with its features typed by a model's schema."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import polars as pl

from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import Problem, RimbaError, SchemaError, quoted
from rimba.runtime.schema import Feature
from rimba.runtime.tables import spellings
from rimba.runtime.tables.conventions import Conventions, describe_unread
from rimba.runtime.tables.dtypes import common_type, to_type
from rimba.runtime.tables.formats import open_reader, reporting_damage
from rimba.runtime.tables.markers import markers_in, missing_markers
from rimba.runtime.tables.names import describe_columns, find_column, is_unnamed, match_columns
from rimba.runtime.tables.options import ReadOptions
from rimba.runtime.tables.pieces import PIECE_BYTES, Piece, Reader, Rows, Span
from rimba.runtime.tables.sources import Source, find_parts
from rimba.runtime.values import BadValueError, to_seconds

_SAMPLE_BYTES = 1 << 18
_DECIMAL = re.compile(r"-?[0-9.]+")


class TableError(SchemaError):
    """Problems in a table, with a message that gives their lines."""

    def __init__(self, problems: Sequence[Problem], message: str = "") -> None:
        super().__init__(problems)
        self.args = (message or self.args[0],)

    def __reduce__(self) -> tuple[type[TableError], tuple[list[Problem], str]]:  # type: ignore[override]
        return type(self), (self.problems, str(self))


def describe_problem(place: str, problem: Problem) -> str:
    column = "" if problem.feature is None else f", column {quoted(problem.feature)}"
    return f"{place}{column}: {problem.problem}"


class Partition(NamedTuple):
    """A stretch of one of the table's files."""

    file: int
    span: Span | None = None


class TableStream:
    """An open table. Its columns are those of its first file, and its other files must have them too."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        features: Sequence[Feature] = (),
        expected: Sequence[str] = (),
    ) -> None:
        """`expected` names more columns that the header should have."""
        parts = find_parts(source)
        self.name = parts[0].name if len(parts) == 1 or isinstance(source, bytes) else os.fspath(source)
        self.features = tuple(features)
        names = [feature.name for feature in features]
        # Spark and Hadoop leave an empty file for a partition with no rows.
        parts = [part for part in parts if len(parts) == 1 or part.n_bytes] or parts
        self.readers = [open_reader(part, options, [*names, *expected]) for part in parts]
        self.columns = _columns(self.readers[0])
        self._sources = [match_columns(self.columns, _columns(r), r.part.name) for r in self.readers]
        self.dtypes = {
            name: common_type(
                reader.dtypes.get(sources[name], pl.String())
                for reader, sources in zip(self.readers, self._sources, strict=True)
                if name in sources
            )
            for name in self.columns
        }
        """Of the columns as they are written."""
        self.feature_columns = match_columns(names, self.columns, self.name)
        """By feature, the column that holds it."""
        if len(self.feature_columns) < len(names):
            spare = [column for column in self.columns if column not in self.feature_columns.values()]
            given = {*self.feature_columns, *spare}
            problems = Encoder(features).absent(given, otherwise=describe_columns(self.columns))
            raise TableError(problems, self._describe_absent(problems))
        self.conventions = Conventions(options, self.readers, self._frames)

    @property
    def notices(self) -> list[str]:
        """What the reader has had to work out so far."""
        notices = [notice for reader in self.readers for notice in reader.notices]
        return list(dict.fromkeys(notices[:5] + self.conventions.notices))

    @property
    def row_labels(self) -> list[str]:
        """The column in which a spreadsheet would say Total, if this table may be one."""
        return self.columns[:1] if len(self.readers) == 1 and not self.readers[0].is_typed else []

    def column(self, name: str) -> str:
        return find_column(name, self.columns, self.name)

    def partitions(self, n_bytes: int) -> list[Partition]:
        partitions = []
        for file, reader in enumerate(self.readers):
            with reporting_damage(reader.part):
                partitions += [Partition(file, span) for span in reader.spans(n_bytes)]
        return partitions

    def estimate_rows(self) -> int:
        """From the size of the files and of their first rows."""
        sizes = [reader.part.n_bytes for reader in self.readers]
        largest = sizes.index(max(sizes))
        for piece in self.pieces(self.columns[:1], Partition(largest), _SAMPLE_BYTES):
            if n_rows := len(piece.parse().numbers):
                return round(n_rows / piece.share * sum(sizes) / sizes[largest])
        return 0

    def pieces(
        self,
        columns: Sequence[str],
        partition: Partition,
        n_bytes: int = PIECE_BYTES,
        *,
        only_typed: Collection[str] = (),
    ) -> Iterator[Piece]:
        """A partition's rows, with these columns as they are written.

        Those that are `only_typed`, and never shown, may be numbers already, which halves a CSV's parsing.
        """
        reader, sources = self.readers[partition.file], self._sources[partition.file]
        if absent := [name for name in columns if name not in sources and not is_unnamed(name)]:
            raise RimbaError(
                f"{reader.part.name} has no column {quoted(absent[0])}, which "
                f"{self.readers[0].part.name} has; the parts of a table need the same columns"
            )
        stored = set(reader.columns)
        wanted = [sources[name] for name in columns if sources.get(name) in stored]
        dtypes: dict[str, pl.DataType | None] = {name: self.dtypes[name] for name in columns}
        if self.conventions.trusts_points and not reader.is_typed:
            numeric = {self.feature_columns[f.name] for f in self.features if f.type == "numeric"}
            numbers = numeric.intersection(only_typed, sources)
            dtypes |= dict.fromkeys(numbers)
            reader = reader.parsing_numbers([sources[name] for name in numbers])
        with reporting_damage(reader.part):
            for piece in reader.pieces(wanted, partition.span, n_bytes):
                yield piece._replace(parse=partial(_parse, piece, reader, dtypes, sources))

    def typed(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, list[Problem]]:
        """The features of rows as written, under their own names. A cell with a problem is null."""
        columns, problems = [], []
        for feature in self.features:
            column = frame[self.feature_columns[feature.name]]
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column, unread = self._read(feature, column.cast(pl.String))
                problems += unread
            columns.append(column.alias(feature.name))
        return pl.DataFrame(columns), problems

    @cached_property
    def is_bare_na_missing(self) -> bool:
        """R puts all text in quotes and writes a missing value as NA without them."""
        for reader in self.readers:
            if not reader.quotes_text:
                return False
            with reader.part.open() as file:
                if any(b'"NA"' in block for block in iter(lambda: file.read(1 << 20) + file.readline(), b"")):
                    return False
        return True

    def _read(self, feature: Feature, text: pl.Series) -> tuple[pl.Series, list[Problem]]:
        if feature.type == "categorical":
            return self._categories(feature, text), []
        is_date = feature.type == "datetime"
        values = self.conventions.dates(text) if is_date else self.conventions.numbers(text)
        rows = spellings.unread_rows(text, values)
        if is_date and len(rows):
            values.scatter(
                rows, pl.Series([_iso_microseconds(cell) for cell in text.gather(rows)], dtype=values.dtype)
            )
            rows = spellings.unread_rows(text, values)
        if not len(rows):
            return values, []
        cells = text.gather(rows).to_list()
        reasons = {cell: describe_unread(cell, is_date=is_date) for cell in set(cells)}
        return values, [
            Problem(row, feature.name, reasons[cell]) for row, cell in zip(rows, cells, strict=True)
        ]

    def _categories(self, feature: Feature, text: pl.Series) -> pl.Series:
        known = {name.casefold() for name in feature.categories}
        if known <= spellings.BOOLEAN_WORDS.keys():
            booleans = spellings.read_booleans(text, spellings.BOOLEAN_ANSWERS).cast(pl.String)
            return booleans.fill_null(text).set(spellings.is_missing(text), None)
        if any("." in name for name in known) and all(_DECIMAL.fullmatch(name) for name in known):
            text = text.str.replace(r"^\s*(-?[0-9]+),([0-9]{1,2})\s*$", "${1}.${2}")
        bare = text.str.strip_chars()
        # A marker that training never saw as a category is missing, unless it looks like one of them.
        if markers := {marker for marker in markers_in(bare) if marker.casefold() not in known}:
            missing = missing_markers(pl.Series(feature.categories, dtype=pl.String))
            missing |= {"NA"} if self.is_bare_na_missing else set()
            text = text.set(bare.is_in(markers & missing).fill_null(False), None)
        return text

    def _frames(self) -> Iterator[pl.DataFrame]:
        for file, sources in enumerate(self._sources):
            for piece in self.pieces(list(sources), Partition(file)):
                yield piece.parse().frame

    def _describe_absent(self, problems: Sequence[Problem]) -> str:
        first, *others = problems
        remedy = first.problem.removeprefix("absent; ")
        more = f" (nor {', '.join(quoted(problem.feature) for problem in others)})" if others else ""
        return f"{self.name} has no column for the feature {quoted(first.feature)}{more}; {remedy}"


def _columns(reader: Reader) -> list[str]:
    return list(dict.fromkeys([*reader.columns, *dict(reader.part.labels)]))


def _parse(
    piece: Piece, reader: Reader, dtypes: dict[str, pl.DataType | None], sources: dict[str, str]
) -> Rows:
    with reporting_damage(reader.part):
        rows = piece.parse()
    stored = {column.name: column for column in rows.frame}
    labels = dict(reader.part.labels)
    selected = []
    for name, dtype in dtypes.items():
        source = sources.get(name, "")
        if source not in stored:
            stored[source] = pl.repeat(labels.get(source), len(rows.numbers), dtype=pl.String, eager=True)
        selected.append((stored[source] if dtype is None else to_type(stored[source], dtype)).alias(name))
    return rows._replace(frame=pl.DataFrame(selected))


def _iso_microseconds(cell: str) -> int | None:
    """For the forms of ISO 8601 that only the value rules know, such as 20240531."""
    try:
        return round(to_seconds(cell) * 1e6)
    except BadValueError:
        return None
