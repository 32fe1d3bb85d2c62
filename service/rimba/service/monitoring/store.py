"""Numbers that one worker writes and every worker can read: memory-mapped files in a shared folder.

A worker locks the first free slot, and owns its files:

    <slot>.cells    float64 cells; adding to one takes no lock and no system call
    <slot>.index    a JSON line for each series: its name, labels, first cell and number of cells

The lock ends with the process, however it ends. A dead worker's counts stay in its slot, and its
replacement carries on from them, so totals never fall and the folder never grows with restarts.
"""

import fcntl
import itertools
import mmap
import os
import threading
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import numpy as np

from rimba.runtime.arrays import Floats

type Key = tuple[str, tuple[str, ...]]
"""A metric's name and its labels' values."""
type Cells = memoryview[float]

_PAGE_BYTES = 1 << 16
_PAGE_CELLS = _PAGE_BYTES // 8
_INDEX = msgspec.json.Decoder(tuple[Key, int, int])


class Reading(NamedTuple):
    """One slot's series at one moment."""

    alive: bool
    series: dict[Key, Floats]


class Slot:
    """This process's share of the folder."""

    def __init__(self, folder: Path) -> None:
        for number in itertools.count():
            self._file = (folder / f"{number}.cells").open("a+b", buffering=0)
            if _try_lock(self._file, fcntl.LOCK_EX):
                break
            self._file.close()
        self.number = number
        self._index = folder / f"{number}.index"
        self._places = _read_index(self._index)
        self._pages: dict[int, Cells] = {}
        self._lock = threading.Lock()

    def keys(self) -> list[Key]:
        with self._lock:
            return list(self._places)

    def cells(self, key: Key, size: int) -> Cells:
        """A series' cells, zero when new."""
        with self._lock:
            if key in self._places:
                return self._view(self._places[key].start, size)
            start = next(reversed(self._places.values()), slice(0, 0)).stop
            if start % _PAGE_CELLS + size > _PAGE_CELLS:
                start += -start % _PAGE_CELLS
            cells = self._view(start, size)
            with self._index.open("ab") as index:
                index.write(msgspec.json.encode((key, start, size)) + b"\n")
            self._places[key] = slice(start, start + size)
            return cells

    def close(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)  # the maps hold copies of the descriptor
        self._file.close()

    def _view(self, start: int, size: int) -> Cells:
        page, first = divmod(start, _PAGE_CELLS)
        if page not in self._pages:
            # Real zeros: on a full disk, touching a hole in a mapped file would kill the process.
            while (lacking := (page + 1) * _PAGE_BYTES - os.fstat(self._file.fileno()).st_size) > 0:
                self._file.write(bytes(lacking))
            mapped = mmap.mmap(self._file.fileno(), _PAGE_BYTES, offset=page * _PAGE_BYTES)
            self._pages[page] = memoryview(mapped).cast("d")
        return self._pages[page][first : first + size]


def read_slots(folder: Path) -> list[Reading]:
    readings = []
    for path in sorted(folder.glob("*.cells")):
        places = _read_index(path.with_suffix(".index"))  # first, since cells exist before they are listed
        with path.open("rb") as file:
            cells = np.fromfile(file, np.float64)
            alive = not _try_lock(file, fcntl.LOCK_SH)
        readings.append(Reading(alive, {key: cells[place] for key, place in places.items()}))
    return readings


def _read_index(path: Path) -> dict[Key, slice]:
    content = path.read_bytes() if path.exists() else b""
    entries = _INDEX.decode_lines(content[: content.rfind(b"\n") + 1])
    return {key: slice(start, start + size) for key, start, size in entries}


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
