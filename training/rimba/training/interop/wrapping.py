"""A foreign graph, given the input and outputs of ours.

features ─┬─ for each input: its columns, a table of categories, a cast ── their graph ──┐
          └─ 0 for a row that it can take, and NaN for one that it can't ──────────────  + ── outputs
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import version_converter

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.errors import ArtefactError, RimbaError
from rimba.runtime.foreign import run_briefly
from rimba.runtime.forest import Scores
from rimba.runtime.graph import INPUT, PREDICTION, PROBABILITIES, add_decision
from rimba.runtime.messages import parse_model
from rimba.runtime.model import open_session
from rimba.training.interop.admission import OriginalError
from rimba.training.interop.building import ML, Builder, empty_model, versions_of
from rimba.training.interop.reading import Outputs
from rimba.training.interop.slots import Slot

_LEAST_VERSION = 13
"""Of the standard operators: the first in which onnxruntime has all that the wrapper uses, in float64."""


def bared(model: Any, slots: Sequence[Slot], outputs: Outputs) -> Any:
    """The part of a model that gives its scores and label, for any number of rows.

    Converters declare shapes and types that their operators don't have, so only the inputs' are kept.
    """
    versions = versions_of(model)
    bare = empty_model("foreign", {"": versions.get("", _LEAST_VERSION), ML: versions.get(ML, 1)})
    names = [*outputs.scores, *([outputs.label] if outputs.label else [])]
    needed, operators = set(names), []
    for operator in reversed(model.graph.node):
        if needed.intersection(operator.output):
            needed.update(operator.input)
            operators.append(operator)
    bare.graph.node.extend(reversed(operators))
    bare.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in needed)
    is_flat = {info.name: len(info.type.tensor_type.shape.dim) == 1 for info in model.graph.input}
    for name, columns in _by_input(slots):
        widths = [] if is_flat[name] else [len(columns)]
        Builder(bare.graph, "").declare(bare.graph.input, name, slots[columns[0]].dtype, *widths)
    for name in names:
        bare.graph.output.add(name=name)
    return bare


def wrap(bare: Any, slots: Sequence[Slot], outputs: Outputs, decision: Decision) -> Any:
    bare = _upgraded(bare)
    model = empty_model("foreign", versions_of(bare))
    builder = Builder(model.graph, "")
    builder.declare(model.graph.input, INPUT, np.float64, len(slots))
    inputs, guards = {}, _guards(builder, slots)
    for info, (name, columns) in zip(bare.graph.input, _by_input(slots), strict=True):
        values, dtype = _input_values(builder, slots, columns), slots[columns[0]].dtype
        if dtype.kind in "iub":
            guards.append(_whole_guard(builder, values, dtype))
        values = values if dtype.kind == "O" else builder.cast(values, dtype)
        is_flat = len(info.type.tensor_type.shape.dim) == 1
        inputs[name] = builder.op("Reshape", values, [-1]) if is_flat else values
    found = builder.include(bare.graph, inputs)
    parts = [builder.op("Reshape", builder.cast(found[name], np.float64), [0, -1]) for name in outputs.scores]
    scores = builder.join(parts)
    if outputs.classes:  # float32 sums can leave a probability just outside, and Clip may swallow NaN
        scores = builder.op("Add", builder.op("Clip", scores, 0.0, 1.0), builder.op("Sub", scores, scores))
    if guards:
        scores = builder.op(
            "Add", scores, builder.op("Mul", builder.op("ReduceSum", builder.join(guards), [1]), 0.0)
        )
    if outputs.classes:
        builder.op("Identity", scores, output=PROBABILITIES)
        add_decision(model.graph, len(outputs.classes), decision)
    else:
        builder.op(
            "Reshape", scores, [-1], output=builder.declare(model.graph.output, PREDICTION, np.float64)
        )
    return model


def own_answers(bare: Any, slots: Sequence[Slot], outputs: Outputs) -> Callable[[Floats], Scores]:
    """The graph's scores and label without the wrapper, for encoded rows."""
    session = open_session(bare.SerializeToString(), is_foreign=True)
    index = {label: k for k, label in enumerate(outputs.classes or ())}

    def answer(matrix: Floats) -> Scores:
        feeds = {}
        for info, (name, columns) in zip(bare.graph.input, _by_input(slots), strict=True):
            with np.errstate(all="ignore"):
                values = np.column_stack([slots[i].decode(matrix[:, i]) for i in columns])
                values = values.astype(slots[columns[0]].dtype)
            feeds[name] = values.ravel() if len(info.type.tensor_type.shape.dim) == 1 else values
        try:
            found = run_briefly(session, None, feeds, seconds=max(10, len(matrix) // 100))
        except ArtefactError as error:
            raise OriginalError(str(error)) from None
        scores = _as_scores(found[: len(outputs.scores)], len(matrix), len(index))
        if not index:
            return Scores(scores[:, 0])
        if outputs.label is None:
            return Scores(scores.argmax(axis=1), scores)
        labels = [index.get(label, -1) for label in np.ravel(found[-1]).tolist()]
        if len(labels) != len(matrix) or -1 in labels:
            raise RimbaError("its labels are not one of its classes for each row; convert it again")
        return Scores(np.array(labels), scores)

    return answer


def _as_scores(parts: list[Any], n_rows: int, n_classes: int) -> Floats:
    if any(not isinstance(part, np.ndarray) or part.shape[:1] != (n_rows,) for part in parts):
        raise RimbaError("it doesn't give an answer for each row; convert it for any number of rows")
    scores = np.hstack([part.reshape(n_rows, -1) for part in parts]).astype(np.float64)
    if not n_classes and scores.shape[1] != 1:
        raise RimbaError("it gives several values a row; convert a classifier or regressor of one target")
    finite = scores[np.isfinite(scores).all(axis=1)]
    are_shares = np.all(finite >= -1e-4) and np.all(np.abs(finite.sum(axis=1) - 1) <= 1e-3)
    if n_classes and not (are_shares and scores.shape[1] == n_classes):
        raise RimbaError(
            "its scores are not probabilities of its classes; convert one that has them, without raw_scores"
        )
    return scores


def _by_input(slots: Sequence[Slot]) -> Iterator[tuple[str, list[int]]]:
    for name, columns in itertools.groupby(range(len(slots)), lambda i: slots[i].input):
        yield name, list(columns)


def _upgraded(bare: Any) -> Any:
    versions = versions_of(bare)
    if versions[""] >= _LEAST_VERSION:
        return bare
    try:
        original = onnx.load_from_string(bare.SerializeToString())
        return parse_model(version_converter.convert_version(original, _LEAST_VERSION).SerializeToString())
    except Exception as error:  # its errors share no base class
        raise RimbaError(
            f"its operators are of version {versions['']} and can't be upgraded ({str(error)[:200]}); "
            f"convert it with target_opset={_LEAST_VERSION} or later"
        ) from None


def _input_values(builder: Builder, slots: Sequence[Slot], columns: list[int]) -> str:
    """One input's columns, as text or float64."""
    parts = []
    for is_category, run in itertools.groupby(columns, lambda i: bool(slots[i].values)):
        if not is_category:
            positions = list(run)
            parts.append(INPUT if len(positions) == len(slots) else builder.columns(INPUT, positions))
            continue
        for i in run:
            parts.append(_look_up(builder, builder.columns(INPUT, [i]), slots[i].table))
    return builder.join(parts)


def _look_up(builder: Builder, codes: str, table: Array) -> str:
    filled = builder.op("Where", builder.op("IsNaN", codes), len(table) - 1.0, codes)
    return builder.op("Gather", table, builder.cast(filled, np.int64))


def _guards(builder: Builder, slots: Sequence[Slot]) -> list[str]:
    """Columns that are NaN where a value is missing or unseen, and the model can't take that."""
    guards = []
    if required := [i for i, slot in enumerate(slots) if not slot.takes_missing]:
        guards.append(builder.op("Mul", builder.columns(INPUT, required), 0.0))
    if closed := [i for i, slot in enumerate(slots) if slot.values and not slot.takes_unseen]:
        is_unseen = builder.op("Equal", builder.columns(INPUT, closed), 0.0)
        guards.append(builder.op("Where", is_unseen, np.nan, 0.0))
    return guards


def _whole_guard(builder: Builder, values: str, dtype: np.dtype[Any]) -> str:
    """NaN where a cast to whole numbers would change the value."""
    is_kept = builder.op("Equal", builder.cast(builder.cast(values, dtype), np.float64), values)
    return builder.op("Where", is_kept, 0.0, np.nan)
