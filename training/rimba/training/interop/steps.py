"""Converters for the common steps of a pipeline that skl2onnx refuses or gets wrong."""

import copy
from typing import Any

import numpy as np
from skl2onnx import get_model_alias
from skl2onnx.common._registration import get_converter, get_shape_calculator
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OrdinalEncoder

from rimba.training.interop.building import unused_name
from rimba.training.interop.converters import building, dtype_of

_MISSING_TEXT = "nan"
"""How skl2onnx writes a missing category."""


def declare_imputed(operator: Any) -> None:
    width = len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = type(operator.inputs[0].type)(
        [operator.inputs[0].get_first_dimension(), width]
    )


def declare_glue(operator: Any) -> None:
    """For the operators that skl2onnx adds between steps, which have no estimator.

    It would round all columns to float32 to join them to one that is, as a one-hot encoder's always are.
    """
    get_shape_calculator(operator.type)(operator)
    joined = operator.outputs[0]
    has_doubles = any(isinstance(each.type, DoubleTensorType) for each in operator.inputs)
    if operator.type == "SklearnConcat" and has_doubles and isinstance(joined.type, FloatTensorType):
        joined.type = DoubleTensorType(joined.type.shape)


def convert_imputer(scope: Any, operator: Any, container: Any) -> None:
    """skl2onnx's own takes no float64, no text that is missing as NaN or None, and no indicator."""
    imputer, dtype = operator.raw_operator, dtype_of(operator.inputs[0])
    marker, fills = imputer.missing_values, imputer.statistics_
    with building(scope, container) as builder:
        values = builder.join([each.full_name for each in operator.inputs])
        if dtype.kind == "O":
            keys = [marker if isinstance(marker, str) else _MISSING_TEXT]
            found = builder.op("LabelEncoder", values, keys_strings=keys, values_int64s=[1], default_int64=0)
            is_missing = builder.cast(found, bool)
        elif isinstance(marker, int | float | np.number) and marker == marker:
            is_missing = builder.op("Equal", values, np.array(marker, dtype))
        else:
            is_missing = builder.op("IsNaN", values)
        typed = np.array(list(map(str, fills)), object) if dtype.kind == "O" else fills.astype(dtype)
        # It drops a column that was always missing.
        kept = [i for i, fill in enumerate(fills) if fill == fill]
        parts = [builder.columns(builder.op("Where", is_missing, typed, values), kept)]
        if imputer.add_indicator and len(imputer.indicator_.features_):
            parts.append(builder.cast(builder.columns(is_missing, imputer.indicator_.features_), dtype))
        builder.op("Identity", builder.join(parts), output=operator.outputs[0].full_name)


def convert_ordinals(scope: Any, operator: Any, container: Any) -> None:
    """Text is looked up in a table of the encoder's own answers. skl2onnx's numbers a missing value."""
    encoder = operator.raw_operator
    if any(dtype_of(each).kind != "O" for each in operator.inputs):
        _convert_as_usual(scope, operator, container)
        return
    keys = [list(map(str, categories)) for categories in encoder.categories_]
    known = np.column_stack(
        [np.resize(each.astype(object), max(map(len, keys))) for each in encoder.categories_]
    )
    try:
        unknown = encoder.transform(np.array([[unused_name("?", each) for each in keys]], object))
    except ValueError:  # then the wrapper refuses such a row
        unknown = np.full((1, len(keys)), np.nan)
    table = np.vstack([unknown, encoder.transform(known)]).astype(np.float64)
    with building(scope, container) as builder:
        text, columns = builder.join([each.full_name for each in operator.inputs]), []
        for i, own in enumerate(keys):
            rows: dict[str, Any] = {
                "keys_strings": own,
                "values_int64s": list(range(1, len(own) + 1)),
                "default_int64": 0,
            }
            found = builder.op("LabelEncoder", builder.columns(text, [i]), **rows)
            columns.append(builder.op("Gather", table[: len(own) + 1, i], found))
        builder.cast(builder.join(columns), dtype_of(operator.outputs[0]), operator.outputs[0].full_name)


def convert_voting(scope: Any, operator: Any, container: Any) -> None:
    """skl2onnx refuses the default of `flatten_transform`, which has no bearing on predictions."""
    operator.raw_operator = copy.copy(operator.raw_operator).set_params(flatten_transform=False)
    _convert_as_usual(scope, operator, container)


def convert_boosting(scope: Any, operator: Any, container: Any) -> None:
    if operator.raw_operator.is_categorical_ is not None:
        raise NotImplementedError("it takes the categorical splits of histogram boosting for numeric ones")
    _convert_as_usual(scope, operator, container)


def _convert_as_usual(scope: Any, operator: Any, container: Any) -> None:
    get_converter(get_model_alias(type(operator.raw_operator)))(scope, operator, container)


CONVERTERS = {
    SimpleImputer: convert_imputer,
    OrdinalEncoder: convert_ordinals,
    VotingClassifier: convert_voting,
    HistGradientBoostingClassifier: convert_boosting,
    HistGradientBoostingRegressor: convert_boosting,
}
