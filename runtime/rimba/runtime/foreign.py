"""A graph from another tool: what it may contain, and running it so that a failure names its row."""

import bisect
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Card
from rimba.runtime.errors import ArtefactError, Problem, quoted
from rimba.runtime.foreign_trees import check_trees
from rimba.runtime.forest import Scores
from rimba.runtime.graph import INPUT, output_names
from rimba.runtime.schema import UNSEEN, columns_of

MAX_OPERATORS = 50_000
MAX_MEMORY = 2 << 30
"""For the tensors of all the foreign graphs in a process."""
TRIAL_SECONDS = 10
FLOAT32_MAX = float(np.finfo(np.float32).max)

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_MAX_RANK = 8


def check_contents(model: Any) -> None:
    """Raise ValueError for a graph that reads other files, runs others' code, or may never finish."""
    graph = model.graph
    if model.functions:
        raise ValueError(f"it needs the custom operator {quoted(model.functions[0].name)}")
    if len(graph.node) > MAX_OPERATORS:
        raise ValueError(f"it has more than {MAX_OPERATORS:,} operators")
    tensors = [*graph.initializer]
    for operator in graph.node:
        if operator.domain not in _STANDARD_DOMAINS:
            raise ValueError(
                f"it needs the custom operator {quoted(operator.op_type)} of {quoted(operator.domain)}"
            )
        if len({attribute.name for attribute in operator.attribute}) < len(operator.attribute):
            raise ValueError(f"{quoted(operator.op_type)} has two attributes of one name")
        for attribute in operator.attribute:
            if attribute.HasField("g") or attribute.graphs:
                raise ValueError(f"it has a loop or a branch ({quoted(operator.op_type)})")
            if attribute.HasField("sparse_tensor") or attribute.sparse_tensors:
                raise ValueError("it has a sparse constant")
            tensors += [attribute.t, *attribute.tensors]
    if graph.sparse_initializer:
        raise ValueError("it has a sparse constant")
    for tensor in tensors:
        if tensor.data_location or tensor.external_data:
            raise ValueError(f"it keeps {quoted(tensor.name)} in another file")
        if len(tensor.dims) > _MAX_RANK or min(tensor.dims, default=0) < 0:
            raise ValueError(f"{quoted(tensor.name)} has an impossible shape")


def check_foreign(model: Any) -> int:
    """Raise ValueError unless onnxruntime can safely be given the graph. Returns its number of trees."""
    check_contents(model)
    return sum(map(check_trees, model.graph.node))


@functools.cache
def share_memory() -> None:
    """Register the bounded arena that sessions use when `session.use_env_allocators` is set."""
    device = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(device, onnxruntime.OrtArenaCfg({"max_mem": MAX_MEMORY}))


def run_briefly(
    session: Any, outputs: Sequence[str] | None, feeds: dict[str, Array], seconds: float = TRIAL_SECONDS
) -> list[Any]:
    """A first run, which is stopped if it takes too long."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = 4
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        return list(session.run(outputs, feeds, options))
    except Exception as error:  # its errors share no base class
        cause = f"it takes over {seconds:g} s" if options.terminate else str(error)[:300]
        raise ArtefactError(f"onnxruntime can't score a few rows with it ({cause})") from None
    finally:
        timer.cancel()


class ForeignGraph:
    """Such a graph may fail on a row or answer it with NaN, and then that row has no score."""

    def __init__(self, session: Any, card: Card) -> None:
        self._session, self._n_classes = session, card.n_classes
        self._outputs, self._columns = output_names(card.n_classes), columns_of(card.features)
        self._is_categorical = np.array([column.feature.type == "categorical" for column in self._columns])
        n_rows = 3
        outputs = run_briefly(session, self._outputs, {INPUT: np.ones((n_rows, len(self._columns)))})
        if not self._is_well_formed(outputs, n_rows):
            raise ArtefactError("its graph doesn't give what its card says, for each row; import it again")

    def run(self, matrix: Floats) -> Scores | None:
        """None if any row has no score."""
        outputs = self._in_halves(matrix)
        return Scores(*outputs) if outputs and np.isfinite(outputs[-1]).all() else None

    def problems(self, matrix: Floats) -> Iterator[Problem]:
        """One for each row that has no score, in order."""
        return (self._blame(row, matrix[row]) for row in self._failing(matrix, 0))

    def _attempt(self, matrix: Floats) -> list[Array] | None:
        try:
            outputs = self._session.run(self._outputs, {INPUT: matrix})
        except Exception:  # its errors share no base class
            return None
        return outputs if self._is_well_formed(outputs, len(matrix)) else None

    def _in_halves(self, matrix: Floats) -> list[Array] | None:
        """A run may fail only for want of memory, and then its halves succeed."""
        if (outputs := self._attempt(matrix)) or len(matrix) == 1:
            return outputs
        half = len(matrix) // 2
        if (first := self._in_halves(matrix[:half])) and (second := self._in_halves(matrix[half:])):
            return [np.concatenate(both) for both in zip(first, second, strict=True)]
        return None

    def _is_well_formed(self, outputs: list[Any], n_rows: int) -> bool:
        found = [(getattr(output, "dtype", None), getattr(output, "shape", None)) for output in outputs]
        if not self._n_classes:
            return found == [(np.float64, (n_rows,))]
        if found != [(np.int64, (n_rows,)), (np.float64, (n_rows, self._n_classes))]:
            return False
        return bool(outputs[0].view(np.uint64).max() < self._n_classes)

    def _failing(self, matrix: Floats, first: int) -> Iterator[int]:
        if outputs := self._attempt(matrix):
            is_finite = np.isfinite(outputs[-1]).reshape(len(matrix), -1).all(axis=1)
            return iter((first + np.flatnonzero(~is_finite)).tolist())
        if len(matrix) == 1:
            return iter([first])
        half = len(matrix) // 2
        parts = ((matrix[:half], first), (matrix[half:], first + half))
        return itertools.chain.from_iterable(itertools.starmap(self._failing, parts))

    def _blame(self, number: int, row: Floats) -> Problem:
        """Replace each unusual value, then put them back in turn until the row fails again."""
        is_odd = ~(np.abs(row) <= FLOAT32_MAX) | (self._is_categorical & (row == UNSEEN))
        mended = np.where(is_odd, 1.0, np.ceil(row))
        suspects = np.concatenate([np.flatnonzero(is_odd), np.flatnonzero(~is_odd & (mended != row))])

        def fails(n_restored: int) -> bool:
            trial = mended.copy()
            trial[suspects[:n_restored]] = row[suspects[:n_restored]]
            return self.run(trial[None]) is None

        n_restored = bisect.bisect_left(range(len(suspects)), True, key=fails)
        if not n_restored:
            return Problem(number, None, "the imported model has no answer for this row; check its values")
        column = suspects[n_restored - 1]
        if np.isnan(row[column]):
            problem = "it is missing, which the imported model can't score; give a value"
        elif self._is_categorical[column]:
            problem = "the imported model doesn't know this category, and can't score it; give one of its own"
        elif is_odd[column]:
            problem = f"{row[column]:g} is too large for the imported model; correct it"
        else:
            problem = f"the imported model takes a whole number here, not {float(row[column])!r}; correct it"
        return Problem(number, self._columns[column].feature.name, problem)
