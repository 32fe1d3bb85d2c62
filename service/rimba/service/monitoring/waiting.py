"""Scored rows that wait to be binned."""

import threading

import numpy as np

from rimba.runtime.arrays import Array

_BLOCK_VALUES = 1 << 16


class WaitingRows:
    """Small batches are copied into one block as they come, while they are in the cache.

    Joining thousands of one-row arrays later would hold the GIL, and so the event loop, for milliseconds.
    """

    def __init__(self, n_columns: int, prediction_type: type) -> None:
        self._capacity = max(1, _BLOCK_VALUES // n_columns)
        self._matrix = np.empty((self._capacity, n_columns))
        self._predictions: Array = np.empty(self._capacity, prediction_type)
        self._n_rows = 0
        self._blocks: list[tuple[Array, Array]] = []
        self._n_bytes = 0
        self._lock = threading.Lock()

    def add(self, matrix: Array, predictions: Array) -> int:
        """The bytes that were already waiting outside the block."""
        with self._lock:
            n_bytes, n_rows = self._n_bytes, len(matrix)
            if 4 * n_rows > self._capacity:
                self._keep(matrix, predictions)
                return n_bytes
            if self._n_rows + n_rows > self._capacity:
                self._empty_block()
            rows = slice(self._n_rows, self._n_rows + n_rows)
            self._matrix[rows], self._predictions[rows] = matrix, predictions
            self._n_rows += n_rows
            return n_bytes

    def take(self) -> list[tuple[Array, Array]]:
        """Pairs of a matrix and its predictions."""
        with self._lock:
            if self._n_rows:
                self._empty_block()
            blocks, self._blocks, self._n_bytes = self._blocks, [], 0
            return blocks

    def _empty_block(self) -> None:
        self._keep(self._matrix[: self._n_rows].copy(), self._predictions[: self._n_rows].copy())
        self._n_rows = 0

    def _keep(self, matrix: Array, predictions: Array) -> None:
        self._blocks.append((matrix, predictions))
        self._n_bytes += matrix.nbytes
