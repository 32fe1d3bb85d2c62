"""One loaded version, warmed and ready for requests."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.errors import RimbaError, SchemaError
from rimba.runtime.forest import Scores
from rimba.runtime.model import load_file
from rimba.service.intake import Intake
from rimba.service.protocols.messages import Answer, Question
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
        self.has_given_details = False
        """Whether it has explained or given intervals, whose first use costs as much as a load."""
        self.load_seconds = time.perf_counter() - started

    def labelled(self, predictions: Array) -> Array:
        """Predictions as callers see them: values, or labels of their own type."""
        return predictions if self._labels is None else self._labels[predictions]

    def with_details(self, question: Question, scores: Scores) -> Answer:
        """The scores, and the explanations and intervals that were asked for. Not for the event loop."""
        answer = Answer(*scores)
        if question.interval is not None:
            answer.intervals = self.model.intervals(question.matrix, scores, question.interval)
            self.has_given_details = True
        if question.explain:
            answer.explanations = self.model.explanations(question.matrix, scores)
            self.has_given_details = True
        return answer

    def warm_details(self) -> None:
        matrix = np.ones((1, self.model.encoder.n_columns))
        with suppress(RimbaError, MemoryError):  # a request that needs them will say why it can't have them
            self.with_details(Question(matrix, [], explain=True), self.model.score(matrix))

    def _warm(self) -> int:
        self.intake.usual_instances(b'{"instances": []}')
        matrix = np.ones((_WARM_ROWS, self.model.encoder.n_columns))
        for column, distribution in enumerate(self.card.distributions):
            matrix[:, column] = np.random.default_rng(column).choice(distribution.edges or (1,), _WARM_ROWS)
        for rows in (matrix[:1], matrix):  # the second run is timed
            started = time.thread_time()
            with suppress(SchemaError):  # a foreign graph may refuse made-up rows
                self.model.score(rows)
        seconds_per_row = (time.thread_time() - started) / _WARM_ROWS
        return max(1, int(_TURN_SECONDS / max(seconds_per_row, _TURN_SECONDS / _MAX_TURN_ROWS)))
