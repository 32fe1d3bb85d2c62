"""XGBoost's and LightGBM's estimators, which skl2onnx converts once it is given onnxmltools's converters."""

import copy
import importlib
import sys
from contextlib import suppress
from typing import Any

import skl2onnx
from skl2onnx.common.shape_calculator import (
    calculate_linear_classifier_output_shapes,
    calculate_linear_regressor_output_shapes,
)

_CLASSIFIER_OPTIONS = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
_CATEGORIES = "it was fitted on a frame's categories, which need an encoder before it"


def register_boosters() -> None:
    """For the libraries that are in use. A converter that the user has registered stays."""
    for library, names, converter in (
        ("lightgbm", ("LGBMClassifier", "LGBMRegressor"), _convert_lightgbm),
        ("xgboost", ("XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor"), _convert_xgboost),
    ):
        for name in names if library in sys.modules else ():
            if not _is_registered(kind := getattr(sys.modules[library], name)):
                shapes, options = (
                    (calculate_linear_classifier_output_shapes, _CLASSIFIER_OPTIONS)
                    if name.endswith("Classifier")
                    else (calculate_linear_regressor_output_shapes, {"split": None})
                )
                skl2onnx.update_registered_converter(kind, f"Rimba{name}", shapes, converter, options=options)


def _is_registered(kind: type) -> bool:
    with suppress(RuntimeError):
        return bool(skl2onnx.get_model_alias(kind))
    return False


def _convert_lightgbm(scope: Any, operator: Any, container: Any) -> None:
    if operator.raw_operator.booster_.pandas_categorical:
        raise NotImplementedError(_CATEGORIES)
    _tools("lightgbm.operator_converters.LightGbm").convert_lightgbm(scope, operator, container)


def _convert_xgboost(scope: Any, operator: Any, container: Any) -> None:
    operator.raw_operator = copy.deepcopy(operator.raw_operator)
    booster = operator.raw_operator.get_booster()
    if "c" in (booster.feature_types or ()):
        raise NotImplementedError(_CATEGORIES)
    booster.feature_names = booster.feature_types = None  # onnxmltools takes only numbered features
    _tools("xgboost.operator_converters.XGBoost").convert_xgboost(scope, operator, container)


def _tools(module: str) -> Any:
    try:
        return importlib.import_module(f"onnxmltools.convert.{module}")
    except ModuleNotFoundError:
        raise NotImplementedError("that needs onnxmltools; `pip install onnxmltools`") from None
