"""The features of a foreign graph, from its inputs and from the operators that read them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import MAX_COLUMNS
from rimba.runtime.schema import Feature
from rimba.runtime.values import to_category
from rimba.training.interop.building import unused_name
from rimba.training.interop.reading import attributes_of, constants_of
from rimba.training.interop.samples import BOOLEANS

_PASSING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Imputer")
_TESTING = ("IsNaN", "Equal", "Shape")
_KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "classes_strings")
_MISSING_TEXTS = ("nan", "")


@dataclasses.dataclass(frozen=True)
class Slot:
    """One column of one of the graph's inputs."""

    name: str
    input: str
    dtype: np.dtype[Any]
    values: tuple[Any, ...] = ()
    """For a category: what the graph is given for an unseen one, for each in turn, and for a missing one."""
    categories: tuple[str, ...] = ()
    takes_missing: bool = True
    takes_unseen: bool = True

    @property
    def feature(self) -> Feature:
        return Feature(self.name, "categorical" if self.values else "numeric", self.categories)

    @property
    def table(self) -> Array:
        return np.array(self.values, object if self.dtype.kind == "O" else np.float64)

    def decode(self, column: Floats) -> Array:
        """The values that a column of the matrix stands for."""
        return self.table[np.nan_to_num(column, nan=-1).astype(np.intp)] if self.values else column

    def as_boolean(self) -> Slot:
        values = (np.nan, 0, 1, np.nan)
        return dataclasses.replace(self, values=values, categories=BOOLEANS, takes_unseen=False)

    def with_keys(self, keys: Sequence[Any]) -> Slot:
        """skl2onnx writes a missing category as the text of NaN or, sorted last, of None."""
        if self.dtype.kind == "O":
            missing = next((text for text in _MISSING_TEXTS if text in keys), "None" * (keys[-1] == "None"))
            known = [key for key in keys if key.strip() not in _MISSING_TEXTS]
            values = (unused_name("?", keys), *known, missing)
        else:
            known = [key for key in keys if np.isfinite(key)]
            unseen = 2 * max(map(abs, known), default=0) + 1
            values = (unseen, *known, np.nan if self.dtype.kind == "f" else unseen)
        return dataclasses.replace(self, values=values, categories=category_names(known))


def category_names(keys: Sequence[Any] | Array) -> tuple[str, ...]:
    """Keys that differ only in their padding keep it."""
    names = [str(to_category(key)) for key in keys]
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else str(key) for name, key in zip(names, keys, strict=True))


def read_slots(graph: Any, default_width: int | None = None) -> list[Slot]:
    """In the order of the inputs, without those that nothing reads. A wide input's columns are unnamed."""
    constants = constants_of(graph)
    slots: list[Slot] = []
    read = {name for operator in graph.node for name in operator.input} - constants.keys()
    columns: dict[str, list[int]] = {}
    for info in (info for info in graph.input if info.name in read):
        dtype, width = _input_type(info, default_width)
        columns[info.name] = list(range(len(slots), len(slots) + width))
        slots += [Slot(info.name if width == 1 else "", info.name, dtype)] * width
        if len(slots) > MAX_COLUMNS:
            raise RimbaError(f"it takes more than {MAX_COLUMNS:,} columns; use fewer")
    if not slots:
        raise RimbaError("it has no inputs; convert the model again")
    keys, as_numbers = _follow(graph, columns, constants)
    for i, slot in enumerate(slots):
        known = [key for key in keys[i] if isinstance(key, str) == (slot.dtype.kind == "O")]
        if slot.dtype == bool:
            slots[i] = slot.as_boolean()
        elif known and (slot.dtype.kind == "O" or i not in as_numbers):
            slots[i] = slot.with_keys(known)
        if slot.dtype.kind == "O" and not slots[i].categories:
            raise RimbaError(
                f"its input {quoted(slot.input)} is text with no list of categories; "
                "Rimba serves numbers and categories, so encode it with a OneHotEncoder or OrdinalEncoder"
            )
    return slots


def _input_type(info: Any, default_width: int | None) -> tuple[np.dtype[Any], int]:
    tensor = info.type.tensor_type
    try:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    except KeyError:
        dtype = None
    if dtype is None or dtype.kind not in "fiubO" or len(tensor.shape.dim) > 2:
        raise RimbaError(
            f"its input {quoted(info.name)} is not columns of a table, which is all Rimba serves"
        )
    width = 1 if len(tensor.shape.dim) == 1 else tensor.shape.dim[1].dim_value if tensor.shape.dim else 0
    if not (width := width if width > 0 else default_width):
        raise RimbaError(f"its input {quoted(info.name)} doesn't say how many columns it has; give --data")
    return dtype, min(width, MAX_COLUMNS + 1)


def _follow(
    graph: Any, columns: dict[str, list[int]], constants: dict[str, Array]
) -> tuple[dict[int, dict[Any, None]], set[int]]:
    """For each column the keys that it is looked up among, and the columns that are used in other ways.

    `columns` grows to say, of each tensor that only rearranges the inputs, which columns it holds.
    """
    keys: dict[int, dict[Any, None]] = defaultdict(dict)
    as_numbers: set[int] = set()
    for operator in graph.node:
        held = [columns[name] for name in operator.input if name in columns]
        if not held or operator.op_type in _TESTING:
            continue
        attributes = attributes_of(operator, (*_KEYS, "axis", "starts", "ends"))
        if found := next((attributes[name] for name in _KEYS if name in attributes), None):
            for column in set(held[0]):
                keys[column] |= dict.fromkeys(found)
        elif (passed := _passed(operator, attributes, held, constants)) and len(passed) <= MAX_COLUMNS:
            columns.update(dict.fromkeys(operator.output[:1], passed))
        else:
            as_numbers.update(*held)
    return keys, as_numbers


def _passed(
    operator: Any, attributes: dict[str, Any], held: list[list[int]], constants: dict[str, Array]
) -> list[int] | None:
    kind, given = operator.op_type, [constants.get(name) for name in operator.input[1:]]
    if kind in _PASSING or (kind == "Where" and len(held) == 1):
        return held[0]
    if kind == "Concat" and len(held) == len(operator.input):
        return [column for part in held for column in part]
    if not given or any(each is None or each.dtype.kind != "i" for each in given):
        return None
    lists = [np.ravel(each).tolist() for each in given if each is not None]
    if kind == "ArrayFeatureExtractor" or (kind == "Gather" and attributes.get("axis") in (1, -1)):
        return [held[0][i] for i in lists[0] if -len(held[0]) <= i < len(held[0])]
    if kind == "Slice" and lists[2:] in ([[1]], [[-1]]) and lists[0] and lists[1]:
        return held[0][lists[0][0] : lists[1][0]]
    return None
