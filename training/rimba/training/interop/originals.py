"""What any fitted scikit-learn estimator says of itself, and its own answers."""

import importlib.util
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from rimba.runtime.arrays import Array
from rimba.runtime.card import Card, Decision
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import Scores
from rimba.runtime.schema import Feature, Label
from rimba.training.examples import UNNAMED
from rimba.training.interop.admission import OriginalError
from rimba.training.interop.samples import Sample, names_by_position


def innermost(estimator: Any) -> Any:
    """The fitted model of a search, or of a pipeline with no other step."""
    steps = [step for _, step in getattr(estimator, "steps", ()) if step not in (None, "passthrough")]
    inner = steps[0] if len(steps) == 1 else getattr(estimator, "best_estimator_", None)
    return estimator if inner is None else innermost(inner)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _without_threshold(estimator: Any, classes: Sequence[Label]) -> tuple[Any, Decision]:
    """The part that gives the probabilities, and how they become a label."""
    last = _last_step(estimator)
    if not isinstance(last, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return estimator, last.learned_.decision if hasattr(last, "learned_") else Decision()
    if last.response_method == "decision_function":
        raise RimbaError("its threshold is not on a probability; use response_method='predict_proba'")
    if isinstance(last, FixedThresholdClassifier):
        label, threshold = last.pos_label, 0.5 if last.threshold == "auto" else last.threshold
    else:
        label, threshold = last._curve_scorer._get_pos_label(), last.best_threshold_
    decision = Decision(1 if label is None else classes.index(label), float(threshold))
    return _with_last_step(estimator, getattr(last, "estimator_", last.estimator)), decision


def _with_last_step(estimator: Any, step: Any) -> Any:
    if not hasattr(estimator, "steps"):
        return step
    *before, (name, last) = estimator.steps
    return Pipeline([*before, (name, _with_last_step(last, step))])


class Original:
    def __init__(self, estimator: Any, sample: Sample | None) -> None:
        self.estimator, self._sample, kind = estimator, sample, type(estimator).__name__
        is_estimator = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
        if not is_estimator or not (is_classifier(estimator) or is_regressor(estimator)):
            raise RimbaError(
                f"{kind} is not a classifier or regressor in scikit-learn's style; "
                "give one, or convert it to ONNX and run `rimba import`"
            )
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise RimbaError(f"this {kind} is not fitted; call fit first") from None
        if getattr(estimator, "n_outputs_", 1) > 1 or isinstance(getattr(estimator, "classes_", 0), list):
            raise RimbaError(f"this {kind} predicts several targets; fit and publish a model for each")
        if not hasattr(estimator, "n_features_in_"):
            raise RimbaError(
                f"this {kind} was not fitted on the columns of a table, which is all Rimba serves"
            )
        self.classes: tuple[Label, ...] | None = None
        if is_classifier(estimator):
            if not hasattr(estimator, "predict_proba"):
                raise RimbaError(f"this {kind} gives no probabilities; wrap it in CalibratedClassifierCV")
            self.classes = tuple(np.array(estimator.classes_.tolist()).tolist())
        scorer, self.decision = _without_threshold(estimator, self.classes or ())
        self.scorer = innermost(scorer)
        """What is converted. The answers to check against are the whole estimator's."""
        self.is_named = hasattr(estimator, "feature_names_in_")
        self.names: list[str] = (
            list(map(str, estimator.feature_names_in_))
            if self.is_named
            else names_by_position(estimator.n_features_in_, sample)
        )
        if sample and sample.names and type(estimator).__module__.startswith("lightgbm"):
            given = {name.replace(" ", "_"): name for name in sample.names}  # as it respells them
            self.names = [given.get(name, name) for name in self.names]

    def card(self, features: Sequence[Feature], **fields: Any) -> Card:
        last = _last_step(self.scorer)
        given = {
            name: value if isinstance(value, str | bool | int | float) else str(value)[:200]
            for name, value in last.get_params(deep=False).items()
            if value is not None and name not in ("n_jobs", "verbose", "warm_start")
        }
        return Card(
            task="classification" if self.classes else "regression",
            target=UNNAMED,
            classes=self.classes,
            features=tuple(features),
            decision=self.decision,
            parameters={"estimator": f"{type(last).__module__.partition('.')[0]}.{type(last).__name__}"}
            | {name: float(value) if isinstance(value, float) else value for name, value in given.items()},
            **fields,
        )

    def on_columns(self, columns: Mapping[str, Array]) -> Scores:
        """A column that isn't given is one that the estimator drops."""
        absent = np.zeros(len(next(iter(columns.values()))))
        whole = {name: columns.get(name, absent) for name in self.names}
        if not self.is_named:
            return self._score(np.column_stack(list(whole.values())))
        if importlib.util.find_spec("pandas"):
            pandas = importlib.import_module("pandas")
            return self._score(
                pandas.DataFrame({n: pandas.Series(c, dtype=c.dtype) for n, c in whole.items()})
            )
        import polars as pl

        text = {
            n: [v if isinstance(v, str) else None for v in c] for n, c in whole.items() if c.dtype.kind == "O"
        }
        return self._score(pl.DataFrame(whole | text))

    def on_sample(self) -> Callable[[Array], Scores] | None:
        """For a sample that the estimator can take as it was given."""
        if self._sample is None or self._sample.table is None:
            return None
        table, given = self._sample.table, self._sample.names
        if (given is not None and not hasattr(table, "columns")) or (given is None and self.is_named):
            return None
        table = table[[name for name in self.names if name in given]] if given and self.is_named else table
        return lambda rows: self._score(_safe_indexing(table, rows))

    def _score(self, table: Any) -> Scores:
        try:
            with warnings.catch_warnings(action="ignore"):
                predictions = np.asarray(self.estimator.predict(table))
                probabilities = self.estimator.predict_proba(table) if self.classes else None
        except Exception as error:  # a pipeline may hold anyone's code
            cause = str(error).partition("\n")[0][:300]
            raise OriginalError(f"the estimator itself fails on the data ({cause}); check the data") from None
        if predictions.size != len(predictions):
            raise RimbaError("the estimator predicts several targets; fit and publish a model for each")
        if self.classes is None:
            return Scores(predictions.ravel().astype(np.float64))
        index = {label: k for k, label in enumerate(self.classes)}
        return Scores(np.array([index[label] for label in predictions.ravel().tolist()]), probabilities)
