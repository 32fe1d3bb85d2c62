"""Adding operators to a graph without naming each one, and putting one graph inside another."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from rimba.runtime.messages import ModelProto

ML = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


def empty_model(name: str, versions: Mapping[str, int]) -> Any:
    """A model with no operators yet, of these operator sets' versions."""
    model = ModelProto(ir_version=10, producer_name="rimba")
    model.graph.name = name
    for domain, version in versions.items():
        model.opset_import.add(domain=domain, version=version)
    return model


def versions_of(model: Any) -> dict[str, int]:
    """By domain. Converters list a domain twice, and the default one has two spellings."""
    entries = sorted((each.version, each.domain) for each in model.opset_import)
    return {("" if domain == "ai.onnx" else domain): version for version, domain in entries}


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def unused_name(name: str, taken: Iterable[str]) -> str:
    names = {"", *taken}
    while name in names:
        name += "_"
    return name


class Builder:
    """Every name that it makes up starts with `prefix`."""

    def __init__(self, graph: Any, prefix: str) -> None:
        self.graph, self._prefix, self._numbers = graph, prefix, itertools.count()

    def constant(self, values: Any) -> str:
        array, name = np.asarray(values), self._name("constant")
        tensor = numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)
        self.graph.initializer.add().MergeFromString(tensor.SerializeToString())
        return name

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add an operator and return its output's name. An input is a name, or else a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self._name(kind)
        domain = ML if kind in _ML_OPERATORS else ""
        operator = helper.make_node(kind, names, [output or name], name, domain=domain, **attributes)
        self.graph.node.add().MergeFromString(operator.SerializeToString())
        return output or name

    def cast(self, name: str, dtype: Any, output: str | None = None) -> str:
        return self.op("Cast", name, to=element_type(dtype), output=output)

    def columns(self, matrix: str, positions: Iterable[int]) -> str:
        return self.op("Gather", matrix, np.array(list(positions), np.int64), axis=1)

    def join(self, columns: list[str]) -> str:
        return columns[0] if len(columns) == 1 else self.op("Concat", *columns, axis=1)

    def declare(self, values: Any, name: str, dtype: Any, *widths: int) -> str:
        """Add an input or output of any number of rows to a graph's list of them."""
        info = helper.make_tensor_value_info(name, element_type(dtype), ["rows", *widths])
        values.add().MergeFromString(info.SerializeToString())
        return name

    def include(self, part: Any, inputs: Mapping[str, str]) -> dict[str, str]:
        """Copy in another graph, whose inputs are given ours. Returns our names for its outputs."""
        prefix = self._name("part")

        def renamed(name: str) -> str:
            return inputs.get(name) or (name and f"{prefix}_{name}")  # "" is an optional one, left out

        for tensor in part.initializer:
            self.graph.initializer.append(tensor)
            self.graph.initializer[-1].name = renamed(tensor.name)
        for operator in part.node:
            self.graph.node.append(operator)
            copy = self.graph.node[-1]
            copy.name = self._name("operator")
            copy.input[:], copy.output[:] = map(renamed, operator.input), map(renamed, operator.output)
        return {output.name: renamed(output.name) for output in part.output}

    def _name(self, kind: str) -> str:
        return f"{self._prefix}{kind}{next(self._numbers)}"
