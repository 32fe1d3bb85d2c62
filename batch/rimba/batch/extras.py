"""The columns that `--interval` and `--explain` add to the output."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rimba.batch.job import EngineName, Extra
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.forest import Scores
from rimba.runtime.model import Finder, Model

_NATIVE_NODES = 300_000
"""From here on, loading the compiled traversal is quicker than a second session of onnxruntime."""


@dataclass(frozen=True)
class IntervalColumns:
    level: float
    engine: EngineName = "auto"

    def __call__(self, model: Model, matrix: Floats, scores: Scores) -> Mapping[str, Array]:
        low, high = model.intervals(matrix, scores, self.level, find=_finder(model, self.engine)).T.copy()
        return {"prediction_low": low, "prediction_high": high}


@dataclass(frozen=True)
class ExplanationColumns:
    engine: EngineName = "auto"

    def __call__(self, model: Model, matrix: Floats, scores: Scores) -> Mapping[str, Array]:
        found = model.explanations(matrix, scores, find=_finder(model, self.engine))
        names = [f"contribution_{name}" for name in model.encoder.names]
        columns = {"baseline": found.baselines, **dict(zip(names, found.contributions.T.copy(), strict=True))}
        return columns if found.rules is None else columns | {"rule": np.array(found.rules, object)}


def extras_for(*, interval: float | None, explain: bool, engine: EngineName) -> tuple[Extra, ...]:
    intervals = [] if interval is None else [IntervalColumns(interval, engine)]
    return (*intervals, *([ExplanationColumns(engine)] if explain else []))


def _finder(model: Model, engine: EngineName) -> Finder:
    if engine == "onnxruntime" or (engine == "auto" and len(model.forest.nodes) < _NATIVE_NODES):
        return model.leaves
    from rimba.runtime import traversal

    return partial(traversal.leaves, model.forest)
