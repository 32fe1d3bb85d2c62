"""The check that a model file, in onnxruntime, answers as the trees that it was made from."""

from typing import Any

import numpy as np

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import ArtefactError
from rimba.runtime.forest import NUMBER, SET, Forest, Scores
from rimba.runtime.model import Model
from rimba.runtime.schema import UNSEEN, columns_of

_N_PROBED_ROWS = 200


def check_parity(model: Model, forest: Forest, rows: Array, n_threads: int = 1) -> None:
    """Raise unless they agree on the encoded `rows` and on probes made from them."""
    is_categorical = np.array(
        [column.feature.type == "categorical" for column in columns_of(model.card.features)]
    )
    matrix = np.vstack([rows, probes(forest, rows, is_categorical)], dtype=np.float64)
    expected = traversal.score(forest, matrix, model.card.decision, n_threads=n_threads)
    found = model.score(matrix, n_threads=n_threads)
    # Probabilities add up exactly. Values are added in another order, which moves their last digits.
    tolerance = 4 * forest.n_trees * np.spacing(np.abs(forest.values - forest.offset).max())
    if (row := first_difference(expected, found, tolerance + np.spacing(abs(forest.offset)))) is not None:
        ours, theirs = (_describe(scores, row) for scores in (expected, found))
        raise ArtefactError(
            f"onnxruntime gives {theirs} where the trained model gives {ours}, for the encoded row "
            f"{np.array2string(matrix[row], threshold=30)}; nothing was published. "
            "Install the onnxruntime in constraints.txt, and report this if it remains"
        )


def first_difference(expected: Scores, found: Scores, tolerance: float | Floats) -> int | None:
    """The first row with another class, or a value or probability further off than `tolerance`."""
    if expected.probabilities is None or found.probabilities is None:
        agree = np.abs(expected.predictions - found.predictions) <= tolerance
    else:
        close = np.abs(expected.probabilities - found.probabilities) <= tolerance
        agree = close.all(axis=1) & (expected.predictions == found.predictions)
    return None if agree.all() else int(np.argmin(agree))


def probes(forest: Forest, rows: Array, is_categorical: Array) -> Floats:
    """Rows changed at one split that they really reach, and rows with many missing or unseen values.

    At a threshold the value is set on it and to its two neighbours; at a set, to a member and to the
    unseen code; and at both, to missing.
    """
    random = np.random.default_rng(0)
    base = rows[random.integers(len(rows), size=_N_PROBED_ROWS)].astype(np.float64)
    at = _split_on_path(forest, base, random)
    nodes, every = forest.nodes[at], np.arange(len(base))
    threshold = np.where(nodes["kind"] == NUMBER, nodes["threshold"], 0.0)
    member = [
        random.choice(forest.members_of(node)) if forest.nodes["kind"][node] == SET else 1 for node in at
    ]
    limit = np.finfo(np.float64).max
    with np.errstate(over="ignore"):
        beside = [np.nextafter(threshold, side).clip(-limit, limit) for side in (-np.inf, threshold, np.inf)]
    changed = []
    categories: list[Any] = [UNSEEN, member, 1, np.nan]
    for number, category in zip([*beside, np.full(len(base), np.nan)], categories, strict=True):
        changed.append(base.copy())
        changed[-1][every, nodes["column"]] = np.where(is_categorical[nodes["column"]], category, number)
    chosen = random.random(base.shape) < random.random((len(base), 1)) * 1.2
    half = len(base) // 2
    unseen = np.where(chosen & is_categorical, UNSEEN, base)[: half * is_categorical.any()]
    return np.vstack([*changed, np.where(chosen, np.nan, base)[half:], unseen])


def _describe(scores: Scores, row: int) -> str:
    if scores.probabilities is None:
        return repr(float(scores.predictions[row]))
    return f"class {scores.predictions[row]} with {np.array2string(scores.probabilities[row], threshold=10)}"


def _split_on_path(forest: Forest, rows: Floats, random: np.random.Generator) -> Array:
    """For each row, a random node above its leaf in a random tree (the leaf, if that is the root)."""
    trees, parent = random.integers(forest.n_trees, size=len(rows)), forest.parents()
    path = [parent[traversal.leaves(forest, rows)[np.arange(len(rows)), trees]]]
    while (parent[path[-1]] != path[-1]).any():
        path.append(parent[path[-1]])
    n_above = np.count_nonzero(np.diff(path, axis=0), axis=0) + 1
    picked: Array = np.array(path)[random.integers(n_above), np.arange(len(rows))]
    return picked
