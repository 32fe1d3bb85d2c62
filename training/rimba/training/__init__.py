"""Growing, pruning and evaluating trees and forests, and publishing them."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rimba.training.estimators import (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from rimba.training.publishing import publish

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "publish",
]


def __getattr__(name: str) -> object:
    # Deferred, because the estimators import scikit-learn, and `rimba train` has no need of it.
    if name in __all__:
        module = "publishing" if name == "publish" else "estimators"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
