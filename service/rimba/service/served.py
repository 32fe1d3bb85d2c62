"""One loaded version, warmed and ready for requests."""

import time
from pathlib import Path

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.model import load_file
from rimba.service.intake import Intake
from rimba.service.settings import Limits

_TURN_SECONDS = 0.004
"""About how long one batch may keep the event loop."""
_WARM_ROWS = 16
_MAX_TURN_ROWS = 512


class Served:
    def __init__(self, file: Path, limits: Limits) -> None:
        """Load and warm a model file. This is slow, so it is called off the event loop."""
        started = time.perf_counter()
        self.model = load_file(file)
        self.card = self.model.card
        self.name = self.model.name
        self.version = str(self.model.version)
        self.intake = Intake(self.card.features, limits)
        self._labels = np.array(self.card.classes, object) if self.card.classes else None
        self.rows_per_turn = self._warm()
        """How many rows the event loop may score at once."""
        self.load_seconds = time.perf_counter() - started

    def labelled(self, predictions: Array) -> Array:
        """Predictions as callers see them: values, or labels of their own type."""
        return predictions if self._labels is None else self._labels[predictions]

    def _warm(self) -> int:
        self.intake.usual_instances(b'{"instances": []}')
        matrix = np.ones((_WARM_ROWS, self.model.encoder.n_columns))
        self.model.score(matrix)
        for column, distribution in enumerate(self.card.distributions):
            matrix[:, column] = np.random.default_rng(column).choice(distribution.edges or (1,), _WARM_ROWS)
        started = time.thread_time()
        self.model.score(matrix)
        seconds_per_row = (time.thread_time() - started) / _WARM_ROWS
        return max(1, int(_TURN_SECONDS / max(seconds_per_row, _TURN_SECONDS / _MAX_TURN_ROWS)))
