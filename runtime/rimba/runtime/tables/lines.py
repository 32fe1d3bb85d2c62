"""A text file as UTF-8, in blocks of whole lines."""

import codecs
import io
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import IO, NamedTuple

import numpy as np

from rimba.runtime.errors import RimbaError
from rimba.runtime.tables.pieces import PIECE_BYTES, Piece, Reader, Rows, Span
from rimba.runtime.tables.sources import Part

MAX_ROW_BYTES = 64 << 20

_SAMPLE_BYTES = 1 << 20
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "iso8859-1"),
    *("cp932", "cp949", "gb18030", "big5"),
)
"""What spreadsheets save. With rarer ones on offer, a few accents are taken for one of those."""


class Block(NamedTuple):
    content: bytes
    span: Span
    share: float


class TextReader(Reader):
    """A reader of lines. `body` is where its rows start."""

    unit = "line"

    def __init__(self, part: Part, encoding: str | None) -> None:
        super().__init__(part)
        self._given_encoding = encoding
        self.body = Span(0, -1, 1)
        with part.stored() as stored:
            file = part.unpacked(stored)
            could_be_wide = encoding is not None or _looks_wide(file.read(1024))
            self._is_wide = could_be_wide and not "a\n".encode(self.encoding).endswith(b"a\n")
            self._is_divisible = file is stored and not self._is_wide

    @abstractmethod
    def parse(self, content: bytes, first_line: int) -> Rows:
        """The rows of a block of UTF-8."""

    def end_of_rows(self, content: bytes) -> int:
        """Where the last whole row of a block ends, or 0."""
        return end_of_lines(content)

    @cached_property
    def encoding(self) -> str:
        """Asked for only when text beyond ASCII turns up, and judged by the first such text."""
        if self._given_encoding:
            return self._given_encoding
        import chardet

        with self.part.open() as file:
            blocks = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES), b"")
            sample = next(blocks, b"")
            if not _looks_wide(sample):
                block = next(
                    (block for block in itertools.chain([sample], blocks) if not block.isascii()), b""
                )
                sample = b"\n".join(line for line in block.splitlines() if not line.isascii()).replace(
                    b"\0", b""
                )
        name = codecs.lookup(chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8").name
        if not name.startswith("utf"):
            self.notices.append(f"Read {self.part.name} as {name}; if letters look wrong, give --encoding.")
        return name

    def to_utf8(self, content: bytes, first_line: int) -> bytes:
        if self._is_wide or content.isascii():
            return content
        try:
            return content.decode(self.encoding).encode()
        except UnicodeError as error:
            line = first_line + count_lines(content[: getattr(error, "start", 0)])
            raise self._not_text(self.place(line)) from None

    def blocks(self, span: Span, n_bytes: int) -> Iterator[Block]:
        """Whole rows, about `n_bytes` at a time, not yet decoded. There is at least one block."""
        size = max(self.part.n_bytes, 1)
        with self.part.stored() as stored:
            read = self._reading_from(self.part.unpacked(stored), span.start)
            start, line, rest = span.start, span.first_number, b""
            while True:
                n_wanted = max(n_bytes, len(rest))
                more = read(n_wanted if span.stop < 0 else min(n_wanted, span.stop - start - len(rest)))
                content = rest + more
                is_last = len(more) < n_wanted
                end = len(content) if is_last else self.end_of_rows(content)
                # A quote that is never closed ends here, and parsing reports its line.
                if not end and len(content) > MAX_ROW_BYTES and not (end := end_of_lines(content)):
                    raise RimbaError(
                        f"{self.place(line)} is longer than {MAX_ROW_BYTES >> 20} MB; is this a table?"
                    )
                content, rest = content[:end], content[end:]
                if end or (is_last and start == span.start):
                    yield Block(content, Span(start, start + end, line), stored.tell() / size)
                if is_last:
                    return
                start, line = start + end, line + count_lines(content)

    def pieces(self, columns: Sequence[str], span: Span | None, n_bytes: int) -> Iterator[Piece]:
        for block in self.blocks(span or self.body, n_bytes):
            yield Piece(partial(self._parse_block, block), block.share)

    def spans(self, n_bytes: int) -> Sequence[Span | None]:
        if not self._is_divisible:
            return [None]
        spans: list[Span] = []
        for block in self.blocks(self.body, min(n_bytes, PIECE_BYTES)):
            if spans and block.span.stop - spans[-1].start <= n_bytes:
                spans[-1] = spans[-1]._replace(stop=block.span.stop)
            else:
                spans.append(block.span)
        return spans

    def _parse_block(self, block: Block) -> Rows:
        return self.parse(self.to_utf8(block.content, block.span.first_number), block.span.first_number)

    def _reading_from(self, file: IO[bytes], start: int) -> Callable[[int], bytes]:
        """UTF-16 is turned into UTF-8 as it is read, since its bytes don't show where a line ends."""
        if not self._is_wide:
            file.seek(start)
            return file.read
        text = codecs.getincrementaldecoder(self.encoding)()
        ready = io.BytesIO()

        def read(n_bytes: int) -> bytes:
            nonlocal ready
            content = ready.read()
            try:
                while len(content) < n_bytes and (more := file.read(2 * n_bytes)):
                    content += text.decode(more).encode()
                text.decode(b"", final=len(content) < n_bytes)
            except UnicodeError:
                raise self._not_text(self.part.name) from None
            ready = io.BytesIO(content[n_bytes:])
            return content[:n_bytes]

        read(start)
        return read

    def _not_text(self, place: str) -> RimbaError:
        return RimbaError(
            f"{place} is not {self.encoding} text; give the file's encoding, "
            "such as --encoding windows-1252, or save it as UTF-8"
        )


def _looks_wide(start: bytes) -> bool:
    return start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]


def end_of_lines(content: bytes, stop: int | None = None) -> int:
    """Where the last whole line before `stop` ends, or 0. A final CR may be half of a CRLF."""
    stop = len(content) if stop is None else stop
    return content.rfind(b"\n", 0, stop) + 1 or content.rfind(b"\r", 0, max(stop - 1, 0)) + 1


def count_lines(content: bytes) -> int:
    """How many line ends there are, of any of the three kinds."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) + count_lone_returns(content)


def count_lone_returns(content: bytes) -> int:
    if b"\r" not in content:
        return 0
    codes = np.frombuffer(content, np.uint8)
    after = np.minimum(np.flatnonzero(codes == ord("\r")) + 1, len(codes) - 1)
    return int(np.count_nonzero(codes[after] != ord("\n")))
