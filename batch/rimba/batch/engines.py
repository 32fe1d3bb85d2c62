"""The two ways to walk a model's trees, and the choice between them."""

import functools
import math
from typing import Any

import numpy as np

from rimba.batch.job import EngineName
from rimba.runtime.arrays import Floats
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import Scores
from rimba.runtime.graph import INPUT, LEAVES, leaves_model
from rimba.runtime.model import Model, open_session

NATIVE_STEPS = 1.5e8
"""Steps down a tree, in all, from which the compiled traversal wins back the time that it takes to load."""
_ORDERED_ROWS, _ORDERED_NODES = 2_000, 20_000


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
    if model.card.kind == "foreign" or len(matrix) < _ORDERED_ROWS or model.card.nodes < _ORDERED_NODES:
        return model.score(matrix, n_threads=n_threads)
    # Rows that share a leaf of one tree take like paths in the others, which spares the cache and the
    # branch predictor.
    order = np.argsort(_first_tree(model).run([LEAVES], {INPUT: matrix})[0][:, 0])
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    scores = model.score(matrix[order], n_threads=n_threads)
    return Scores(*(output[place] for output in scores if output is not None))


@functools.lru_cache(maxsize=1)
def _first_tree(model: Model) -> Any:
    """A session that gives each row's leaf in the first tree."""
    tree = model.forest.tree(0)
    return open_session(leaves_model(tree).SerializeToString())
