"""The operators around the trees in a file of format 1, as docs/artefact.md lists them.

This says again what `graph` builds, and takes nothing from it, on purpose. Published files never change,
so what we accept must not move when the exporter does. To write other operators, add their form here and
raise the format version.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.card import Card
from rimba.runtime.forest import Forest
from rimba.runtime.messages import ModelProto, declare, tensor_array

_OPERATOR_SETS = [("", 21), ("ai.onnx.ml", 5)]


def is_wired_as_described(model: Any, forest: Forest, card: Card, offset: float) -> bool:
    """Whether the graph does nothing with the trees but what the card says."""
    graph = model.graph
    groups = [name for each in graph.node if each.op_type == "TreeEnsemble" for name in each.output]
    constants: dict[str, Array] = {}
    lines = list(_lines(groups, forest, card, offset, constants))
    found = {tensor.name: tensor for tensor in graph.initializer}
    declared = _declarations(forest.n_columns, card.n_classes)
    return (
        [(each.domain, each.version) for each in model.opset_import] == _OPERATOR_SETS
        and (graph.input, graph.output) == (declared.input, declared.output)
        and not graph.value_info
        and list(map(_line_of, graph.node)) == lines
        and sorted(tensor.name for tensor in graph.initializer) == sorted(constants)
        and all(
            np.array_equal(tensor_array(found[name], array.dtype.str[1:]), array)
            for name, array in constants.items()
        )
    )


def _lines(
    groups: list[str], forest: Forest, card: Card, offset: float, constants: dict[str, Array]
) -> Iterator[str]:
    """Each operator in turn. The constants that they read are added to `constants`."""
    yield "negated = Neg(features)"
    yield "both_signs = Concat(features, negated) axis=1"
    has_table = card.n_classes > 2
    for group in groups:
        yield f"{group} = ai.onnx.ml.TreeEnsemble(both_signs)"
        if has_table:
            constants.update(leaf_values=forest.values, tree_axis=np.array([1]))
            yield f"{group}_rows = Cast({group}) to=7"
            yield f"{group}_values = Gather(leaf_values, {group}_rows)"
            yield f"{group}_sum = ReduceSum({group}_values, tree_axis) keepdims=0"
    total = ", ".join(f"{group}_sum" if has_table else group for group in groups)
    if len(groups) > 1:
        yield f"total = Sum({total})"
        total = "total"
    constants["n_trees"] = np.array(float(forest.n_trees))
    yield f"{'mean' if card.n_classes in (0, 2) else 'probabilities'} = Div({total}, n_trees)"
    if not card.n_classes:
        constants["last_axis"] = np.array([1])
        if offset:
            constants["offset"] = np.array(offset)
            yield "moved = Add(mean, offset)"
        yield f"prediction = Squeeze({'moved' if offset else 'mean'}, last_axis)"
        return
    if card.n_classes == 2:
        constants["one"] = np.array(1.0)
        yield "rest = Sub(one, mean)"
        yield "probabilities = Concat(rest, mean) axis=1"
    threshold = card.decision.threshold
    if threshold is not None:
        lift = 2.0 * (np.arange(card.n_classes) == card.decision.positive)
        constants.update({"threshold": np.array(float(threshold)), "raise": lift, "lower": -lift})
        yield "reached = GreaterOrEqual(probabilities, threshold)"
        yield "shift = Where(reached, raise, lower)"
        yield "ranked = Add(probabilities, shift)"
    yield f"class_index = ArgMax({'probabilities' if threshold is None else 'ranked'}) axis=1 keepdims=0"


def _line_of(operator: Any) -> str | None:
    """None for a name that could pass for more of the line. `readback` checks the trees' attributes."""
    attributes = [] if operator.op_type == "TreeEnsemble" else operator.attribute
    names = [*operator.input, *operator.output, *(each.name for each in attributes)]
    if len(operator.output) != 1 or not all(isinstance(name, str) and name.isidentifier() for name in names):
        return None
    kind = f"{operator.domain}.{operator.op_type}".removeprefix(".")
    settings = "".join(f" {each.name}={each.i}" for each in attributes)
    return f"{operator.output[0]} = {kind}({', '.join(operator.input)}){settings}"


def _declarations(n_columns: int, n_classes: int) -> Any:
    graph = ModelProto().graph
    declare(graph.input, "features", "f8", n_columns)
    if n_classes:
        declare(graph.output, "class_index", "i8")
        declare(graph.output, "probabilities", "f8", n_classes)
    else:
        declare(graph.output, "prediction", "f8")
    return graph
