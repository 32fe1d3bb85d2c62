"""What a user can say about a file, in place of what the reader would work out."""

from dataclasses import dataclass
from typing import Literal

from rimba.runtime.errors import RimbaError, quoted

type DecimalMark = Literal["point", "comma"]
type DateOrder = Literal["day-first", "month-first", "year-first"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    """A name, or a position from 1."""
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator.encode(errors="replace")) != 1 or separator in '"\r\n':
                raise RimbaError(
                    f"{quoted(separator)} can't separate columns; "
                    "give --separator one ASCII character such as ';', or the word tab"
                )
            object.__setattr__(self, "separator", separator)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except LookupError, ValueError:
                raise RimbaError(
                    f"{quoted(self.encoding)} is not a text encoding; give one such as utf-8 or windows-1252"
                ) from None
