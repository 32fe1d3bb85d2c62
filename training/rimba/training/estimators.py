"""The four estimators: scikit-learn's conventions around our learner. See docs/training.md."""

import dataclasses
from typing import Any, Self

import numpy as np
import wrapt
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Bunch

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.card import Decision
from rimba.runtime.errors import RimbaError
from rimba.runtime.forest import LEAF, to_scores
from rimba.training.conventions import Estimator
from rimba.training.heldout import HeldOut
from rimba.training.learner import learn
from rimba.training.metrics import measure_quickly
from rimba.training.single_tree import cost_complexity_path


class _Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        """Each row's label, by the decision rule."""
        indices = self._score(X).predictions
        labels: Array = self.classes_[indices]
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """[n_rows, n_classes], in the order of `classes_`."""
        probabilities = self._score(X).probabilities
        assert probabilities is not None
        return probabilities

    def predict_log_proba(self, X: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    @property
    def threshold_(self) -> float | None:
        """The probability from which the positive class is predicted, if there is one."""
        return self._learned.decision.threshold


class _Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    def predict(self, X: Any) -> Floats:
        return self._score(X).predictions


class _Tree(Estimator):
    _single_tree = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Grow the tree. With validation rows, keep only the splits that lower their error."""
        parameters, examples = self._parameters(), self._examples(X, y, sample_weight)
        if (X_val is None) != (y_val is None):
            raise RimbaError("reduced-error pruning needs both X_val and y_val")
        validation = None if X_val is None else self._more_examples(X_val, y_val, examples)
        self.learned_ = learn(examples, parameters, validation=validation)
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """`ccp_alphas` at which the tree changes, and the total `impurities` of its leaves at each."""
        twin = type(self)(**self.get_params())
        parameters = dataclasses.replace(twin._parameters(), ccp_alpha=0.0)
        alphas, impurities = cost_complexity_path(twin._examples(X, y, sample_weight), parameters)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def apply(self, X: Any) -> Array:
        """The node that each row reaches."""
        return super().apply(X)[:, 0]

    def get_depth(self) -> int:
        return sum(1 for _ in self._learned.forest.levels())

    def get_n_leaves(self) -> int:
        return int(np.count_nonzero(self._learned.forest.nodes["kind"] == LEAF))

    @property
    def ccp_alpha_(self) -> float:
        """As given, or as cross-validation chose it."""
        return float(self._learned.tuned.get("ccp_alpha", self._learned.parameters.ccp_alpha))


class _Forest(Estimator):
    _single_tree = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        parameters = self._parameters()
        self.learned_ = learn(self._examples(X, y, sample_weight), parameters)
        return self

    def oob_permutation_importance(self, X: Any, y: Any, *, n_repeats: int = 1, random_state: int = 0) -> Any:
        """As `permutation_importance`, for the rows that were given to `fit`, in the same order."""
        held, examples = self._held_out, self._more_examples(X, y, self._learned.sample)
        if not np.array_equal(examples.targets, held.targets):
            raise RimbaError("these are not the training rows; for other rows, call permutation_importance")
        examples = dataclasses.replace(examples, weights=held.weights)
        return self._permute(examples, n_repeats, random_state, out_of_bag=self._learned.out_of_bag)

    @property
    def tuned_params_(self) -> dict[str, Any]:
        """The values that the pilot chose."""
        return dict(self._learned.tuned)

    @property
    def oob_score_(self) -> float:
        """Accuracy or R², as in scikit-learn, over the rows that some tree left out."""
        targets, scores, weights = self._held_out.part(self._learned.decision)
        return next(iter(measure_quickly(targets, scores, weights).values())) if len(targets) else np.nan

    @property
    def oob_curve_(self) -> dict[str, Array]:
        """`n_trees`, and with that many the out-of-bag `r2`, or `accuracy` and for two classes `auc`."""
        return self._held_out.curve

    @property
    def _held_out(self) -> HeldOut:
        if self._learned.held_out is None or self._learned.held_out.method != "out-of-bag":
            raise AttributeError("there are no out-of-bag results; fit with bootstrap and oob_score on")
        return self._learned.held_out


def _keep(estimator: Estimator, arguments: dict[str, Any]) -> None:
    estimator.__dict__.update({name: value for name, value in arguments.items() if name != "self"})


class DecisionTreeClassifier(_Classifier, _Tree):
    """One tree, by an exact search."""

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        shrinkage: float = 0.0,
        class_weight: Any = None,
        positive: Any = None,
        threshold: float | str | None = None,
        categorical_features: Any = None,
        random_state: Any = 0,
    ) -> None:
        _keep(self, locals())


class DecisionTreeRegressor(_Regressor, _Tree):
    """One tree, by an exact search."""

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        shrinkage: float = 0.0,
        categorical_features: Any = None,
        random_state: Any = 0,
    ) -> None:
        _keep(self, locals())


class RandomForestClassifier(_Classifier, _Forest):
    """A forest that tunes whatever is "auto" on its out-of-bag loss."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "auto",
        splitter: str = "auto",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "auto",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        shrinkage: float | str = "auto",
        max_size: int | str | None = None,
        bootstrap: bool | str = "auto",
        max_samples: float | None = None,
        oob_score: bool = True,
        class_weight: Any = None,
        voting: str = "soft",
        positive: Any = None,
        threshold: float | str | None = None,
        categorical_features: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        _keep(self, locals())

    @property
    def oob_decision_function_(self) -> Floats | None:
        """Each training row's out-of-bag probabilities; NaN if every tree saw it."""
        return to_scores(self._held_out.means, self.n_classes_, Decision()).probabilities


class RandomForestRegressor(_Regressor, _Forest):
    """A forest that tunes whatever is "auto" on its out-of-bag loss."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        splitter: str = "auto",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "auto",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        shrinkage: float | str = "auto",
        stretch: float | str = "auto",
        max_size: int | str | None = None,
        bootstrap: bool | str = "auto",
        max_samples: float | None = None,
        oob_score: bool = True,
        categorical_features: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        _keep(self, locals())

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's out-of-bag prediction; NaN if every tree saw it."""
        return self._held_out.means[:, 0]


@wrapt.when_imported("skl2onnx")
def _register_converters(_: object) -> None:
    """At once if skl2onnx is imported already, else when it is. Nobody else waits for it."""
    from rimba.training.interop.converters import register

    for each in (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    ):
        register(each)
