"""Scored rows that wait to be binned."""

import threading

import numpy as np

from rimba.runtime.arrays import Array

_SMALL_BYTES = 1 << 17


class WaitingRows:
    """Small batches are copied end to end as they come, while they are in the cache.

    Joining thousands of one-row arrays later would hold the GIL, and so the event loop, for milliseconds.
    """

    def __init__(self, prediction_type: type) -> None:
        self._types = np.dtype(np.float64), np.dtype(prediction_type)
        self._values, self._predictions = bytearray(), bytearray()
        self._blocks: list[tuple[Array, Array]] = []
        self._n_bytes = 0
        self._lock = threading.Lock()

    def add(self, matrix: Array, predictions: Array) -> int:
        """The bytes that were already waiting."""
        n_bytes = matrix.nbytes
        with self._lock:
            if n_bytes < _SMALL_BYTES and (matrix.dtype, predictions.dtype) == self._types:
                self._values += matrix.tobytes()
                self._predictions += predictions.tobytes()
            else:
                self._blocks.append((matrix, predictions))
            self._n_bytes += n_bytes
            return self._n_bytes - n_bytes

    def take(self) -> list[tuple[Array, Array]]:
        """Pairs of a matrix and its predictions."""
        with self._lock:
            blocks, values, predictions = self._blocks, self._values, self._predictions
            self._blocks, self._values, self._predictions, self._n_bytes = [], bytearray(), bytearray(), 0
        if predictions:
            joined = np.frombuffer(predictions, self._types[1])
            blocks.append((np.frombuffer(values, self._types[0]).reshape(len(joined), -1), joined))
        return blocks
