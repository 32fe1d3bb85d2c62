"""What every format's reader gives: a file's rows as written, in pieces that any thread can parse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Self

import polars as pl

from rimba.runtime.arrays import Array
from rimba.runtime.errors import Problem
from rimba.runtime.tables.sources import Part

PIECE_BYTES = 8 << 20
"""Of text, or of decoded columns. With the number of threads, this bounds a stream's memory."""


class Rows(NamedTuple):
    frame: pl.DataFrame
    numbers: Array
    """Each row's line in its file, or its row where a format has no lines. They count from 1."""
    faults: Sequence[Problem] = ()
    """Rows that are malformed as a whole. The frame holds what could be saved of them."""
    n_skipped: int = 0
    """Blank rows and repeats of the header."""


class Piece(NamedTuple):
    parse: Callable[[], Rows]
    share: float
    """How much of the file lies before its end."""


class Span(NamedTuple):
    """A stretch of a file that can be read without the rest, in its format's own unit."""

    start: int
    stop: int
    first_number: int


class Reader(ABC):
    """Reads one file. It holds nothing open, so it can be sent to another machine."""

    unit = "row"
    is_typed = True
    """Whether the format tells numbers from text."""
    separator: str | None = None
    quotes_text = False
    """Whether text is in quotes, as R writes it, so that a bare NA is missing."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.columns: list[str] = []
        self.dtypes: dict[str, pl.DataType] = {}
        """Of the columns that may be other than text."""
        self.notices: list[str] = []

    @abstractmethod
    def pieces(self, columns: Sequence[str], span: Span | None, n_bytes: int) -> Iterator[Piece]:
        """At least one piece, each of about `n_bytes` and with at least these columns."""

    def parsing_numbers(self, columns: Collection[str]) -> Self:
        """A reader that may give these columns as Float64, in a piece where that is what their text says."""
        return self

    def spans(self, n_bytes: int) -> Sequence[Span | None]:
        """The file in stretches of about `n_bytes`. None is the whole of a file that can't be divided."""
        return [None]

    def place(self, number: int) -> str:
        return f"{self.unit} {number} of {self.part.name}"
