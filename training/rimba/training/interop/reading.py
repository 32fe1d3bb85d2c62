"""What a foreign graph holds and gives: its constants, its classes, and the outputs that matter."""

from collections.abc import Collection
from typing import Any, NamedTuple

import onnx
from onnx import numpy_helper

from rimba.runtime.arrays import Array
from rimba.runtime.errors import RimbaError
from rimba.runtime.schema import Label

_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_MAX_CONSTANT = 100_000


class Outputs(NamedTuple):
    scores: list[str]
    """One tensor of values or of probabilities, or one for each class."""
    label: str | None = None
    classes: tuple[Label, ...] | None = None


def attributes_of(operator: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of the named numbers and lists that it has, with text decoded."""
    return {
        each.name: [text.decode() for text in each.strings] or list(each.ints or each.floats) or each.i
        for each in operator.attribute
        if each.name in names
    }


def constants_of(graph: Any) -> dict[str, Array]:
    """The constants that are short lists, such as positions and labels."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for operator in graph.node:
        if operator.op_type == "Constant":
            values = [each.t for each in operator.attribute if each.name == "value"]
            tensors.update(zip(operator.output, values, strict=False))
    return {
        name: numpy_helper.to_array(onnx.TensorProto.FromString(tensor.SerializeToString()))
        for name, tensor in tensors.items()
        if max(tensor.dims, default=0) <= _MAX_CONSTANT and sum(size > 1 for size in tensor.dims) <= 1
    }


def read_outputs(graph: Any) -> Outputs:
    """A ZipMap, which makes a dictionary of each row's probabilities, is read past."""
    makers = {name: operator for operator in graph.node for name in operator.output}
    constants = constants_of(graph)
    scores, label, classes = [], None, None
    for info in graph.output:
        maker = _maker_of(info.name, makers)
        if maker is not None and maker.op_type == "ZipMap":
            scores.append(maker.input[0])
            classes = classes or _listed_classes(maker)
        elif info.type.tensor_type.elem_type in _FLOAT_TYPES:
            scores.append(info.name)
        elif label is None and maker is not None and (found := _classes_of(maker, constants)):
            label, classes = info.name, found
    if not scores:
        raise RimbaError("it gives no probabilities or values; convert a classifier that has probabilities")
    if classes is None and (
        len(scores) > 1 or (any(map(_listed_classes, graph.node)) and len(graph.output) > 1)
    ):
        raise RimbaError(
            "its outputs are neither one value a row nor a label and probabilities; "
            "convert a classifier or regressor of one target"
        )
    return Outputs(scores if classes and len(scores) == len(classes) else scores[:1], label, classes)


def _maker_of(name: str, makers: dict[str, Any]) -> Any:
    """The operator behind a tensor, past those that only change its type or shape."""
    for _ in makers:
        maker = makers.get(name)
        if (
            maker is None
            or maker.op_type not in ("Identity", "Cast", "Reshape", "Squeeze")
            or not maker.input
        ):
            return maker
        name = maker.input[0]
    return None


def _listed_classes(operator: Any) -> tuple[Label, ...] | None:
    return next((tuple(each) for each in attributes_of(operator, _CLASS_LISTS).values() if each), None)


def _classes_of(maker: Any, constants: dict[str, Array]) -> tuple[Label, ...] | None:
    if maker.op_type in ("ArrayFeatureExtractor", "Gather") and maker.input[0] in constants:
        return tuple(constants[maker.input[0]].ravel().tolist())
    return _listed_classes(maker)
