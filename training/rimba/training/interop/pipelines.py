"""Any other scikit-learn estimator or pipeline, as a foreign graph by way of skl2onnx."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import skl2onnx
from skl2onnx.common import data_types as types
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.errors import ArtefactError, RimbaError
from rimba.runtime.foreign import check_foreign
from rimba.runtime.forest import Scores
from rimba.runtime.messages import parse_model
from rimba.runtime.schema import UNSEEN
from rimba.training.interop import converters, steps
from rimba.training.interop.admission import FLOAT32_TOLERANCE, Conversion, OriginalError, admit
from rimba.training.interop.boosters import register_boosters
from rimba.training.interop.building import ML, Builder, unused_name
from rimba.training.interop.originals import Original
from rimba.training.interop.probing import generated_rows, thresholds_of, with_gaps
from rimba.training.interop.reading import read_outputs
from rimba.training.interop.samples import Sample
from rimba.training.interop.scikit import TREE_MODELS
from rimba.training.interop.slots import Slot, read_slots
from rimba.training.interop.wrapping import bared, wrap
from rimba.training.succession import Destination

_OPERATOR_SETS = {"": 21, ML: 3}
_CENTRES_AND_SPREADS = (("mean_", "scale_"), ("center_", "scale_"), ("data_min_", "data_range_"))


@dataclasses.dataclass
class _Columns:
    """What the steps that read the columns first have learned of them, by name."""

    text: set[str] = dataclasses.field(default_factory=set)
    booleans: set[str] = dataclasses.field(default_factory=set)
    missing_as_none: set[str] = dataclasses.field(default_factory=set)
    typical: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    are_picked: bool = False


def admit_estimator(original: Original, sample: Sample | None, destination: Destination) -> bytes:
    """In float64 where skl2onnx can, since a scaler in float32 moves values across thresholds."""
    columns = _Columns(booleans=set(sample.booleans if sample else ()))
    _survey(original.scorer, original.names, columns)
    register_boosters()
    errors = []
    for dtype in (np.float64, np.float32):
        try:
            return admit(_convert(original, columns, dtype), sample, destination)
        except ArtefactError as error:
            errors.append(error)
    raise next((error for error in errors if "onnxruntime refuses" not in str(error)), errors[-1])


def _convert(original: Original, columns: _Columns, dtype: Any) -> Conversion:
    model = _to_onnx(original, columns, dtype)
    try:
        n_trees = check_foreign(model)
    except ValueError as error:
        raise RimbaError(f"the estimator's graph can't be served: {error}; use another estimator") from None
    slots = _named(read_slots(model.graph), [info.name for info in model.graph.input], original, columns)
    outputs = read_outputs(model.graph)._replace(classes=original.classes, label=None)

    def answer(matrix: Floats) -> Scores:
        pairs = zip(slots, matrix.T, strict=True)
        return original.on_columns({slot.name: _values(slot, column, columns) for slot, column in pairs})

    features = [slot.feature for slot in slots]
    rows = generated_rows(features, thresholds_of(model.graph), typical=columns.typical)
    categorical = [i for i, slot in enumerate(slots) if slot.values]
    required = set(_refused(answer, rows[:1], list(range(len(slots))), np.nan))
    closed = set(_refused(answer, rows[:1], categorical, UNSEEN))
    guarded = [
        dataclasses.replace(
            slot, takes_missing=i not in required, takes_unseen=slot.takes_unseen and i not in closed
        )
        for i, slot in enumerate(slots)
    ]
    body = wrap(bared(model, slots, outputs), guarded, outputs, original.decision)
    card = original.card(features, kind="foreign", rows=0, trees=n_trees)
    return Conversion(
        card, body, answer, [rows, *with_gaps(rows, features)], FLOAT32_TOLERANCE, original.on_sample()
    )


def _to_onnx(original: Original, columns: _Columns, dtype: Any) -> Any:
    number = types.DoubleTensorType if dtype == np.float64 else types.FloatTensorType
    inputs, estimator = [("X", number([None, len(original.names)]))], original.scorer
    if columns.text or (columns.are_picked and original.is_named):
        # skl2onnx refuses an input whose name has a bracket.
        spelled = {
            name: unused_name(f"column{i}", original.names)
            for i, name in enumerate(original.names)
            if "(" in name
        }
        if spelled:
            _respell(estimator := copy.deepcopy(estimator), spelled)
        inputs = [
            (spelled.get(name, name), (types.StringTensorType if name in columns.text else number)([None, 1]))
            for name in original.names
        ]
    try:
        with warnings.catch_warnings(action="ignore"):
            converted = skl2onnx.convert_sklearn(
                estimator,
                initial_types=inputs,
                target_opset=_OPERATOR_SETS,
                custom_conversion_functions=dict.fromkeys(TREE_MODELS, converters.convert_forest)
                | steps.CONVERTERS,
                custom_shape_calculators=dict.fromkeys(TREE_MODELS, converters.declare_outputs)
                | {SimpleImputer: steps.declare_imputed, type(None): steps.declare_glue},
            )
    except Exception as error:  # its errors share no base class
        cause = " ".join(str(error).split()).partition(". ")[0][:300]
        kind = type(original.scorer).__name__
        raise ArtefactError(
            f"skl2onnx can't convert this {kind} ({cause}); "
            "mend or replace that step, or train on the table with `rimba train`"
        ) from None
    model = parse_model(converted.SerializeToString())
    if dtype == np.float64:
        _round_before_trees(model.graph)
    return model


def _respell(step: Any, spelled: dict[str, str]) -> None:
    """Change the names by which a step, and those inside it, pick their columns."""
    if isinstance(step, ColumnTransformer):
        for i, (name, inner, chosen) in enumerate(step.transformers_):
            if not isinstance(chosen, slice):
                chosen = [spelled.get(each, each) for each in np.atleast_1d(chosen).tolist()]
            step.transformers_[i] = (name, inner, chosen)
    for attribute in ("steps", "transformer_list", "transformers_"):
        for _, inner, *_ in getattr(step, attribute, ()):
            _respell(inner, spelled)


def _round_before_trees(graph: Any) -> None:
    """skl2onnx's own trees, those of boosting, take and give float32 whatever it declares."""
    operators, builder = list(graph.node), Builder(graph, "rounded_")
    del graph.node[:]
    for operator in operators:
        if not any(attribute.name == "nodes_values" for attribute in operator.attribute):
            graph.node.append(operator)
            continue
        scores = operator.output[-1]
        operator.input[0], operator.output[-1] = (
            builder.cast(operator.input[0], np.float32),
            f"rounded_{scores}",
        )
        graph.node.append(operator)
        builder.cast(operator.output[-1], np.float64, scores)


def _named(slots: list[Slot], inputs: list[str], original: Original, columns: _Columns) -> list[Slot]:
    """Some inputs were respelled, and skl2onnx knows no booleans."""
    names = (
        original.names if len(inputs) == 1 else [original.names[inputs.index(slot.input)] for slot in slots]
    )
    named = []
    for slot, name in zip(slots, names, strict=True):
        if name in columns.booleans and slot.dtype.kind != "O":
            slot = slot.as_boolean()
        elif name in columns.missing_as_none and slot.dtype.kind == "O":
            keys = [key for key in slot.values[1:-1] if key != "None"]
            missing = "None" if "None" in slot.values[1:-1] else slot.values[-1]
            slot = slot.with_keys(keys)
            slot = dataclasses.replace(slot, values=(*slot.values[:-1], missing))
        elif slot.dtype.kind == "O" and slot.values[-1] == "None":  # a real category of that name
            slot = dataclasses.replace(slot, values=(*slot.values[:-1], ""))
        named.append(dataclasses.replace(slot, name=name))
    return named


def _values(slot: Slot, column: Floats, columns: _Columns) -> Array:
    """A column as the estimator takes it."""
    values = slot.decode(column)
    if slot.dtype.kind == "O":
        values[np.isnan(column)] = None if slot.name in columns.missing_as_none else np.nan
    return values


def _refused(
    answer: Callable[[Floats], Scores], row: Floats, columns: list[int], value: float
) -> Iterator[int]:
    """The columns in which the estimator itself refuses a value, though its graph might give an answer."""
    changed = row.copy()
    changed[:, columns] = value
    try:
        answer(changed)
    except OriginalError:
        if len(columns) > 1:
            yield from _refused(answer, row, columns[: len(columns) // 2], value)
            yield from _refused(answer, row, columns[len(columns) // 2 :], value)
            return
        try:
            answer(row)
        except OriginalError:
            return  # the value is not at fault
        yield from columns


def _survey(step: Any, names: list[str], found: _Columns) -> None:
    """Note what `step` knows of the columns that it is given."""
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            _survey(inner, names, found)
            if not isinstance(inner, SimpleImputer) and inner not in (None, "passthrough"):
                break
    elif isinstance(step, FeatureUnion):
        for _, inner in step.transformer_list:
            _survey(inner, names, found)
    elif isinstance(step, ColumnTransformer):
        found.are_picked = True
        for _, inner, chosen in step.transformers_:
            picked = np.atleast_1d(np.arange(len(names))[chosen] if isinstance(chosen, slice) else chosen)
            if len(picked):
                _survey(
                    inner,
                    picked.tolist() if picked.dtype.kind in "UO" else np.array(names)[picked].tolist(),
                    found,
                )
    else:
        _survey_step(step, names, found)


def _survey_step(step: Any, names: list[str], found: _Columns) -> None:
    seen = getattr(step, "categories_", ())
    if isinstance(step, SimpleImputer) and hasattr(step, "statistics_"):
        seen = [[fill, step.missing_values] for fill in step.statistics_.tolist()]
    for name, values in zip(names, seen, strict=False):
        if any(isinstance(value, str) for value in values):
            found.text.add(name)
        if any(isinstance(value, bool | np.bool_) for value in values):
            found.booleans.add(name)
        if any(value is None for value in values):
            found.missing_as_none.add(name)
    for pair in _CENTRES_AND_SPREADS:
        centres, spreads = (np.asarray(getattr(step, attribute, None)) for attribute in pair)
        if np.ndim(centres) == np.ndim(spreads) == 1:
            found.typical |= zip(
                names, np.nan_to_num(np.column_stack([centres, spreads])).tolist(), strict=False
            )
