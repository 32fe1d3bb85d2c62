"""skl2onnx's converters for our estimators, which also take scikit-learn's trees inside a pipeline.

skl2onnx stops at version 3 of the ML operators, which has no `TreeEnsemble`. So the trees are written as
the older operator, which gives the number of each tree's leaf, and the leaves' values stay in float64.
This module is imported while skl2onnx itself may be, so it imports that only inside functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from rimba.runtime.card import Decision
from rimba.runtime.errors import RimbaError
from rimba.runtime.foreign_trees import check_trees
from rimba.runtime.forest import LEAF, SET, Forest
from rimba.runtime.graph import (
    CLASS_INDEX,
    INPUT,
    PREDICTION,
    PROBABILITIES,
    add_lookups,
    add_scores,
    groups_of,
)
from rimba.runtime.messages import ModelProto, add_operator
from rimba.runtime.schema import Feature
from rimba.training.interop.building import ML, Builder
from rimba.training.interop.encoders import add_encoder

_VERSIONS = {"": 13, "LabelEncoder": 2, "TreeEnsembleRegressor": 3}
_MAX_LEAVES = 2**24
"""The operator's output is a float32, which counts exactly up to here."""


def register(estimator_class: type) -> None:
    from skl2onnx import update_registered_converter

    options = {
        "zipmap": [True, False, "columns"],
        "nocl": [True, False],
        "output_class_labels": [False, True],
    }
    update_registered_converter(
        estimator_class,
        f"Rimba{estimator_class.__name__}",
        declare_outputs,
        convert_forest,
        options=options if hasattr(estimator_class, "predict_proba") else None,
    )


def declare_outputs(operator: Any) -> None:
    """Scores are float32 if every number that comes in is, as skl2onnx's own are."""
    from skl2onnx.common import data_types as types

    is_double = any(isinstance(each.type, types.DoubleTensorType) for each in operator.inputs)
    scores = types.DoubleTensorType if is_double else types.FloatTensorType
    n_rows, classes = (
        operator.inputs[0].get_first_dimension(),
        getattr(operator.raw_operator, "classes_", None),
    )
    if classes is None:
        operator.outputs[0].type = scores([n_rows, 1])
        return
    label = types.StringTensorType if _labels(classes).dtype.kind == "O" else types.Int64TensorType
    operator.outputs[0].type, operator.outputs[1].type = label([n_rows]), scores([n_rows, len(classes)])


def convert_forest(scope: Any, operator: Any, container: Any) -> None:
    estimator = operator.raw_operator
    if hasattr(estimator, "learned_"):
        learned = estimator.learned_
        forest, decision, features = learned.forest, learned.decision, learned.sample.features
    else:
        from rimba.training.interop.scikit import forest_of

        if estimator.is_categorical_ is not None:
            raise NotImplementedError("a tree's own categorical splits are converted only outside a pipeline")
        forest, decision = forest_of(estimator, {}), Decision()
        features = (Feature("", "numeric"),) * forest.n_columns
    with building(scope, container) as builder:
        names = getattr(estimator, "feature_names_in_", ())
        matrix = _add_matrix(builder, _in_order(operator.inputs, list(names)), features)
        found = builder.include(_old_graph(forest, decision), {INPUT: matrix})
        scores = (
            found[PROBABILITIES] if forest.n_classes else builder.op("Reshape", found[PREDICTION], [-1, 1])
        )
        output = operator.outputs[bool(forest.n_classes)]
        builder.cast(scores, dtype_of(output), output.full_name)
        if forest.n_classes:
            labels = _labels(estimator.classes_)
            builder.op("Gather", labels, found[CLASS_INDEX], output=operator.outputs[0].full_name)


@contextmanager
def building(scope: Any, container: Any) -> Iterator[Builder]:
    """What is built goes into skl2onnx's container."""
    builder = Builder(ModelProto().graph, f"{scope.get_unique_operator_name('rimba')}_")
    yield builder
    graph = onnx.GraphProto.FromString(builder.graph.SerializeToString())
    container.initializers.extend(graph.initializer)
    for each in graph.node:
        version = _VERSIONS[each.op_type if each.domain else ""]
        container.add_node(each.op_type, list(each.input), list(each.output), each.domain, version, each.name)
        container.nodes[-1].attribute.extend(each.attribute)


def dtype_of(variable: Any) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(variable.type.to_onnx_type().tensor_type.elem_type)


def _labels(classes: Any) -> Any:
    labels = np.array(classes.tolist())
    return labels.astype(object if labels.dtype.kind == "U" else np.int64)


def _in_order(inputs: list[Any], names: list[str]) -> list[Any]:
    """Our estimators match a frame's columns by name."""
    by_name = {each.raw_name: each for each in inputs}
    return [by_name[name] for name in names] if names and by_name.keys() >= set(names) else list(inputs)


def _add_matrix(builder: Builder, inputs: list[Any], features: tuple[Feature, ...]) -> str:
    widths = [each.type.shape[1] if len(each.type.shape) > 1 else 1 for each in inputs]
    widths = [len(features)] if widths == [None] else widths
    if None in widths or sum(widths) != len(features):
        raise RimbaError(f"the estimator takes {len(features)} features, and its inputs' widths are {widths}")
    columns, first = [], 0
    for variable, width in zip(inputs, widths, strict=True):
        name, own = builder.op("Reshape", variable.full_name, [-1, width]), features[first : first + width]
        if all(feature.type == "numeric" for feature in own):
            columns.append(builder.cast(name, np.float64))
        else:
            is_text = dtype_of(variable).kind == "O"
            columns += [
                add_encoder(builder, feature, builder.columns(name, [i]), is_text=is_text)
                for i, feature in enumerate(own)
            ]
        first += width
    return builder.join(columns)


def _old_graph(forest: Forest, decision: Decision) -> Any:
    """As `scoring_model`'s. Leaves' weights all differ, which keeps onnxruntime from merging splits."""
    graph = ModelProto().graph
    is_leaf = forest.nodes["kind"] == LEAF
    if np.count_nonzero(is_leaf) > _MAX_LEAVES:
        raise RimbaError(f"skl2onnx can take {_MAX_LEAVES:,} leaves; use fewer, or `rimba export`")
    numbers = np.cumsum(is_leaf) - 1.0
    groups = (_add_old_trees(graph, forest, trees, numbers) for trees in groups_of(forest))
    sums = add_lookups(graph, forest.values[forest.nodes["child"][is_leaf]] - forest.offset, groups)
    add_scores(graph, sums, forest.n_trees, forest.n_classes, forest.offset, decision)
    return graph


def _add_old_trees(graph: Any, forest: Forest, trees: range, numbers: Any) -> str:
    """A split on a set becomes a chain of tests, one for each member, that share their true child."""
    start, stop = forest.bounds[trees.start], forest.bounds[trees.stop]
    nodes = forest.nodes[start:stop]
    is_leaf, is_set = nodes["kind"] == LEAF, nodes["kind"] == SET
    sets = nodes["threshold"][is_set].astype(np.intp)
    n_tests = np.ones(len(nodes), np.int64)
    n_tests[is_set] = np.diff(forest.set_bounds)[sets]
    first, owner = np.cumsum(n_tests) - n_tests, np.repeat(np.arange(len(nodes)), n_tests)
    tree_of = np.repeat(np.arange(len(trees)), np.diff(forest.bounds[trees.start : trees.stop + 1]))
    root = first[forest.bounds[trees.start : trees.stop] - start][tree_of[owner]]
    ids, left = np.arange(len(owner)), np.where(is_leaf, 0, nodes["child"].astype(np.int64) - start)[owner]
    is_split, is_last = ~is_leaf[owner], ids == (first + n_tests - 1)[owner]
    thresholds = np.where(is_leaf, 0.0, nodes["threshold"])[owner]
    if len(sets):
        thresholds[is_set[owner]] = forest.members[
            forest.set_bounds[sets[0]] : forest.set_bounds[sets[-1] + 1]
        ]
    name = add_operator(
        graph,
        "TreeEnsembleRegressor",
        [INPUT],
        f"trees_{trees.start}",
        n_targets=len(trees),
        nodes_treeids=tree_of[owner].tolist(),
        nodes_nodeids=(ids - root).tolist(),
        nodes_featureids=nodes["column"][owner].tolist(),
        nodes_values_as_tensor=thresholds,
        nodes_missing_value_tracks_true=nodes["missing_left"][owner].tolist(),
        nodes_truenodeids=((first[left] - root) * is_split).tolist(),
        nodes_falsenodeids=((np.where(is_last, first[left + is_split], ids + 1) - root) * is_split).tolist(),
        target_treeids=tree_of[is_leaf].tolist(),
        target_nodeids=(ids - root)[~is_split].tolist(),
        target_ids=tree_of[is_leaf].tolist(),
        target_weights_as_tensor=numbers[start:stop][is_leaf],
    )
    operator, modes = graph.node[-1], np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)
    operator.domain = ML
    operator.attribute.add(
        name="nodes_modes", type=onnx.AttributeProto.STRINGS, strings=modes[nodes["kind"][owner]].tolist()
    )
    if len(sets):
        try:
            check_trees(operator)
        except ValueError as error:
            raise RimbaError(f"with its sets written out for skl2onnx, {error}; use `rimba export`") from None
    return name
