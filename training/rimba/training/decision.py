"""The class of interest, and the probability from which it is predicted."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.schema import UNSEEN, Label
from rimba.runtime.values import BadValueError, Categories, to_category
from rimba.training.metrics import rank

_GOAL = re.compile(r"(f1|balanced)|(?:(recall|precision)>?=)?(\d+\.?\d*(?:e-\d+)?|\.\d+)")
_MIN_CALLED = 10
"""The precision of fewer rows than this is luck, unless the class itself has fewer."""


class Goal(NamedTuple):
    metric: str | None
    """None for a threshold that is given."""
    value: float = 0.0

    def __str__(self) -> str:
        return f"{self.metric}={self.value:g}" if self.value else str(self.metric)


def parse_goal(threshold: object) -> Goal:
    parts = _GOAL.fullmatch(str(threshold).lower().replace(" ", ""))
    if parts and (parts[1] or 0 < float(parts[3]) <= 1):
        return Goal(parts[1] or parts[2], float(parts[3] or 0))
    raise RimbaError(
        "threshold (--threshold) must be a probability above 0, or a goal: f1, balanced, recall=0.8 or "
        f"precision=0.9; not {quoted(threshold)}"
    )


def find_class(label: object, classes: Sequence[Label], option: str) -> int:
    """The index of the class that a user's spelling means."""
    try:
        names = [str(each) if isinstance(each, str) else str(to_category(each)) for each in classes]
        code = names.index(label) + 1 if label in names else Categories(names).code(label)
    except BadValueError:
        code = UNSEEN
    if not code > UNSEEN:
        listed = ", ".join(map(quoted, classes[:10])) + (", …" if len(classes) > 10 else "")
        raise RimbaError(f"{option} names {quoted(label)}, which is not a class; the classes are {listed}")
    return int(code) - 1


def choose_positive(label: object, classes: Sequence[Label], targets: Array, *, needed: bool) -> int | None:
    """The class that is named, else the rarer of two (the second of a tie)."""
    if label is not None:
        return find_class(label, classes, "positive (--positive)")
    if len(classes) == 2:
        return int(2 * np.count_nonzero(targets) <= len(targets))
    if needed:
        raise RimbaError("a threshold is for one class of interest; name it with positive (--positive)")
    return None


def tune_threshold(goal: Goal, in_class: Array, probability: Floats, weights: Floats | None) -> float:
    """The threshold that best meets a goal on held-out probabilities, midway between two of them."""
    if in_class.all() or not in_class.any():
        raise RimbaError(f"too few held-out rows to tune the threshold for {goal}; give a number instead")
    probabilities, hits, misses = rank(in_class, probability, weights)
    recall, precision = hits / hits[-1], hits / (hits + misses)
    if goal.metric == "f1":
        merit = 2 * hits / (hits + misses + hits[-1])
    elif goal.metric == "balanced":
        merit = recall - misses / misses[-1]
    elif goal.metric == "recall":
        merit = recall >= goal.value - 1e-12
    else:
        n_called = min(_MIN_CALLED, int(in_class.sum()))
        precision = precision * (probabilities <= np.partition(probability, -n_called)[-n_called])
        merit = np.where(precision >= goal.value - 1e-12, recall, -1)
        if merit.max() < 0:
            raise RimbaError(
                f"no threshold reaches {goal}: the best precision on {n_called} or more held-out rows is "
                f"{precision.max():.3f}; ask for less"
            )
    best = int(np.argmax(merit))
    below = probabilities[best + 1] if best + 1 < len(probabilities) else 0.0
    middle = (probabilities[best] + below) / 2
    return float(middle if middle > below else probabilities[best])
