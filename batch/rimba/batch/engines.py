"""The two ways to walk a model's trees, and the choice between them."""

import math

from rimba.batch.job import EngineName
from rimba.runtime.arrays import Floats
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import Scores
from rimba.runtime.model import Model

NATIVE_STEPS = 1.5e8
"""Steps down a tree, in all, from which the compiled traversal wins back the time that it takes to load."""


def choose_engine(model: Model, wanted: EngineName, n_rows: int) -> EngineName:
    card = model.card
    if card.kind == "foreign":
        if wanted == "native":
            raise RimbaError(
                f"{model.name} is a graph from another tool, which only onnxruntime can run; "
                "leave out --engine"
            )
        return "onnxruntime"
    if wanted != "auto":
        return wanted
    forest = model.forest
    n_steps = n_rows * forest.n_trees * math.log2(len(forest.nodes) / forest.n_trees)
    return "native" if n_steps >= NATIVE_STEPS else "onnxruntime"


def run_engine(model: Model, engine: EngineName, matrix: Floats, n_threads: int = 1) -> Scores:
    if engine == "native":
        from rimba.runtime import traversal

        return traversal.score(model.forest, matrix, model.card.decision, n_threads=n_threads)
    return model.score(matrix, n_threads=n_threads)
