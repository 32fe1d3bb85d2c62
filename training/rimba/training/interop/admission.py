"""The last step of every way in: a converted model must answer as its original does, and is then sealed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.artefact import seal, write_artefact
from rimba.runtime.card import Card
from rimba.runtime.drift import summarise_columns, summarise_scores
from rimba.runtime.errors import ArtefactError, RimbaError, quoted
from rimba.runtime.forest import Forest, Scores
from rimba.runtime.graph import INPUT
from rimba.runtime.messages import ModelProto, add_constant, add_operator
from rimba.runtime.model import Model
from rimba.runtime.schema import UNSEEN, Feature, spans_of
from rimba.runtime.threads import available_cpus
from rimba.training.interop.probing import scorable
from rimba.training.interop.samples import Sample
from rimba.training.parity import first_difference
from rimba.training.succession import Destination, column_order, moved_columns

MAX_CHECKED_ROWS = 20_000
FLOAT32_TOLERANCE, FLOAT64_TOLERANCE = 2e-5, 1e-11
"""As a share of a typical answer: what adding some thousands of terms in another order can move."""
_SHOWN_FEATURES = 12


class OriginalError(RimbaError):
    """The original model itself fails on some rows."""


class Conversion(NamedTuple):
    card: Card
    body: Any
    """A `Forest`, or a model with the inputs and outputs of ours."""
    original: Callable[[Floats], Scores]
    """The original's answers for encoded rows. It may raise `OriginalError`."""
    probes: Sequence[Floats]
    """Groups of made-up rows. The original may refuse a group, as many do one with missing values."""
    tolerance: float
    original_on_sample: Callable[[Array], Scores] | None = None
    """Its answers for some rows of the sample as that was given, which also checks how it is encoded."""


def admit(conversion: Conversion, sample: Sample | None, destination: Destination) -> bytes:
    """The model file. Raises `ArtefactError`, with the row, if it and the original disagree."""
    card = conversion.card
    target, names = destination.accept(card.features, card.target, card.task)
    columns, body = column_order(card.features, names), conversion.body
    if np.any(columns != np.arange(len(columns))):
        body = (
            moved_columns(body, columns) if isinstance(body, Forest) else _with_moved_columns(body, columns)
        )
    features = {feature.name: feature for feature in card.features}
    changes: dict[str, Any] = {"name": destination.name, "target": target}
    changes["features"] = tuple(features[name] for name in names)
    changes["distributions"] = tuple(card.distributions[column] for column in columns if card.distributions)
    card = msgspec.structs.replace(card, **changes)
    trials: list[tuple[Floats, Scores, Callable[[int], str]]] = []
    if sample:
        matrix = sample.encode(conversion.card.features)
        if not len(matrix):
            raise RimbaError("the data has no rows; give some, or leave it out")
        rows = np.sort(np.random.default_rng(0).permutation(len(matrix))[:MAX_CHECKED_ROWS])
        as_given = conversion.original_on_sample
        expected = as_given(rows) if as_given else conversion.original(matrix[rows])
        trials.append((matrix[rows], expected, lambda row: sample.locate(int(rows[row]))))
        if not card.distributions and np.isfinite(expected.predictions).all():
            card = _with_reference(card, matrix[:, columns], expected)
    content = write_artefact(body, card) if isinstance(body, Forest) else seal(body, card, {})
    model = Model(content)
    for probes in conversion.probes:
        if len(probes := probes[scorable(model, np.ascontiguousarray(probes[:, columns]))]):
            with suppress(OriginalError):
                trials.append((probes, conversion.original(probes), lambda row: "a generated row"))
    if not trials:
        raise ArtefactError("the model refuses every generated row, so it can't be checked; give it data")
    for matrix, expected, locate in trials:
        _compare(model, np.ascontiguousarray(matrix[:, columns]), expected, conversion.tolerance, locate)
    return content


def _with_reference(card: Card, matrix: Floats, scores: Scores) -> Card:
    predictions, probabilities = summarise_scores(scores, card.n_classes)
    return msgspec.structs.replace(
        card,
        distributions=summarise_columns(matrix, card.features),
        prediction_distribution=predictions,
        probability_distribution=probabilities,
    )


def _with_moved_columns(model: Any, columns: Array) -> Any:
    """The same model for a matrix whose column i is its column `columns[i]`."""
    moved = ModelProto()
    moved.CopyFrom(model)
    del moved.graph.node[:]
    name = f"moved{len(model.graph.node)}"
    order = add_constant(moved.graph, f"{name}_order", np.argsort(columns))
    add_operator(moved.graph, "Gather", [INPUT, order], name, axis=1)
    moved.graph.node.extend(model.graph.node)
    for operator in moved.graph.node[1:]:
        operator.input[:] = [name if each == INPUT else each for each in operator.input]
    return moved


def _compare(
    model: Model, matrix: Floats, expected: Scores, tolerance: float, locate: Callable[[int], str]
) -> None:
    if problem := next(model.unscorable(matrix), None):
        raise ArtefactError(
            f"{locate(problem.row or 0)}, {problem._replace(row=None)}".replace(", the", ": the", 1)
        )
    found = model.score(matrix, n_threads=available_cpus())
    agreed, allowed = expected, np.array(tolerance)
    if expected.probabilities is None:
        sizes = np.abs(expected.predictions)
        allowed = tolerance * (sizes + sizes.mean())
    else:
        # Rounding decides a tie, so either of its classes will do.
        every, shares = np.arange(len(matrix)), expected.probabilities
        is_tie = np.abs(shares[every, expected.predictions] - shares[every, found.predictions]) <= tolerance
        agreed = expected._replace(predictions=np.where(is_tie, found.predictions, expected.predictions))
    if (row := first_difference(agreed, found, allowed)) is not None:
        theirs, ours = (_describe_answer(model.card, scores, row) for scores in (expected, found))
        raise ArtefactError(
            f"the original gives {theirs} and its conversion gives {ours}, for {locate(row)} "
            f"({_describe_row(model.card.features, matrix[row])}); nothing was published. "
            "Replace the step that converts wrongly, or train on the table with `rimba train`"
        )


def _describe_answer(card: Card, scores: Scores, row: int) -> str:
    if scores.probabilities is None or not card.classes:
        return f"{scores.predictions[row]:.12g}"
    shares = np.array2string(scores.probabilities[row], threshold=10, precision=6, max_line_width=200)
    return f"{quoted(card.classes[scores.predictions[row]])} with probabilities {shares}"


def _describe_row(features: Sequence[Feature], row: Floats) -> str:
    cells = []
    for feature, span in zip(features, spans_of(features), strict=True):
        value = float(row[span.start])
        if np.isnan(value):
            cells.append((0, f"{quoted(feature.name)} missing"))
        elif feature.type == "categorical" and value == UNSEEN:
            cells.append((0, f"{quoted(feature.name)} unseen"))
        else:
            shown = feature.categories[int(value) - 1] if feature.categories else value
            cells.append((1, f"{quoted(feature.name)} = {quoted(shown)}"))
    cells.sort(key=lambda cell: cell[0])  # the likeliest causes first
    return ", ".join(text for _, text in cells[:_SHOWN_FEATURES]) + ", …" * (len(cells) > _SHOWN_FEATURES)
