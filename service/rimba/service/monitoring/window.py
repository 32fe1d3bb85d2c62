"""A live model's bin counts: since it went live, and in the recent window.

Each worker keeps a file for each model, of int64 rows that hold a stamp and a `DriftMeter`'s counts:

    row 0        the card's fingerprint    all rows so far
    rows 1 …     a slice of time's number  the rows of that slice; reused as the window moves on
"""

import hashlib
import mmap
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec
import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.drift import DriftMeter
from rimba.runtime.model import Model
from rimba.service.monitoring.waiting import WaitingRows

N_SLICES = 12


class Window:
    def __init__(self, folder: Path, slot: int, name: str, model: Model, seconds: float) -> None:
        self.model, self.meter = model, DriftMeter(model.card)
        self.waiting = WaitingRows(np.int64 if model.card.classes else np.float64)
        self._slice_seconds = seconds / N_SLICES
        self._fingerprint = _digest(msgspec.json.encode((model.version, model.card)))
        self._shape = (1 + N_SLICES, 1 + int(np.prod(self.meter.shape)))
        self._path = folder / f"{slot}.{_digest(name.encode()):x}-drift"
        if self._open(self._path) is None:  # else this worker replaces a dead one, and carries on
            empty = np.zeros(self._shape, np.int64)
            empty[0, 0] = self._fingerprint
            draft = self._path.with_name(f"{self._path.name}.draft")
            empty.tofile(draft)
            draft.replace(self._path)
        self._rows: Array = np.asarray(np.memmap(self._path, np.int64, "r+", shape=self._shape))

    def count_waiting(self) -> None:
        """Not from two threads at once."""
        blocks = self.waiting.take()
        if not blocks:
            return
        counts = np.sum([self.meter.count(*block) for block in blocks], axis=0).ravel()
        now = self._now()
        row = self._rows[1 + now % N_SLICES]
        if row[0] != now:
            row[1:] = 0
            row[0] = now
        row[1:] += counts
        self._rows[0, 1:] += counts

    def read(self) -> tuple[Array, Array]:
        """The counts of every worker that has this version: all of them, and the recent ones."""
        total, recent = np.zeros((2, self._shape[1] - 1), np.int64)
        for path in self._path.parent.glob(f"*{self._path.suffix}"):
            if (rows := self._open(path)) is not None:
                total += rows[0, 1:]
                recent += rows[1:, 1:][rows[1:, 0] > self._now() - N_SLICES].sum(axis=0)
        return total.reshape(self.meter.shape), recent.reshape(self.meter.shape)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def _open(self, path: Path) -> Array | None:
        """A worker's rows, unless they are absent or another version's."""
        with suppress(FileNotFoundError), path.open("rb") as file:
            cells = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.int64)
            if cells[0] == self._fingerprint:
                return cells.reshape(self._shape)
        return None

    def _now(self) -> int:
        return int(monotonic() / self._slice_seconds)  # one clock for all of a machine's processes


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:7])
