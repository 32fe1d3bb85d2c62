"""What scikit-learn expects of any estimator: how it takes its input, and its fitted attributes."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Bunch, check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted

from rimba.runtime import traversal
from rimba.runtime.arrays import Array, Floats
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.forest import Scores
from rimba.runtime.frames import named_columns
from rimba.training.examples import UNNAMED, Examples, make_examples, more_examples
from rimba.training.importance import permutation_importance
from rimba.training.learned import Learned
from rimba.training.parameters import Parameters


class Estimator(BaseEstimator):  # type: ignore[misc]
    _single_tree: ClassVar[bool]
    learned_: Learned
    categorical_features: Any

    def apply(self, X: Any) -> Array:
        """The node, counted from its tree's root, that each row reaches: [n_rows, n_trees]."""
        forest = self._learned.forest
        leaves: Array = (
            traversal.leaves(forest, self._matrix(X), n_threads=self._n_threads) - forest.bounds[:-1]
        )
        return leaves

    def permutation_importance(self, X: Any, y: Any, *, n_repeats: int = 5, random_state: int = 0) -> Any:
        """The rise in held-out squared error when a feature is shuffled, as a share of the baseline's.

        The result has scikit-learn's `importances`, `importances_mean` and `importances_std`.
        """
        return self._permute(self._more_examples(X, y, self._learned.sample), n_repeats, random_state)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the impurity removed."""
        return self._learned.importances

    @property
    def n_outputs_(self) -> int:
        check_is_fitted(self)
        return 1

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "learned_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _learned(self) -> Learned:
        check_is_fitted(self)
        return self.learned_

    @property
    def _n_threads(self) -> int:
        return Parameters(n_jobs=getattr(self, "n_jobs", None)).n_threads

    def _parameters(self) -> Parameters:
        given = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name != "categorical_features"
        }
        return Parameters(single_tree=self._single_tree, **given)

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        """Check the training input, and set the attributes that follow from it."""
        self.__dict__.pop("learned_", None)
        table, labels = self._table(X), self._targets(y)
        named = named_columns(table)
        names = [f"x{i}" for i in range(table.shape[1])] if named is None else list(named)
        name = getattr(y, "name", None)
        examples = make_examples(
            table,
            labels,
            "classification" if is_classifier(self) else "regression",
            target=name if name and isinstance(name, str) else UNNAMED,
            categorical=_chosen_names(self.categorical_features, names),
            weights=sample_weight,
        )
        if any(isinstance(label, float) and not label.is_integer() for label in examples.classes or ()):
            raise RimbaError(
                "Unknown label type: the targets are continuous; use a regressor, or whole labels"
            )
        self.n_features_in_, self._encoder = len(names), Encoder(examples.features)
        self.__dict__.pop("feature_names_in_", None)
        if named is not None:
            self.feature_names_in_ = np.array(names, object)
        if examples.classes:
            dtype = getattr(labels, "dtype", None)
            self.classes_ = np.array(examples.classes, dtype if isinstance(dtype, np.dtype) else None)
        return examples

    def _more_examples(self, X: Any, y: Any, like: Examples) -> Examples:
        return more_examples(like, self._encoder.matrix(self._table(X)), self._targets(y))

    def _table(self, X: Any) -> Any:
        """A frame as it is; anything else, and a frame whose columns are only numbered, as a 2-D array."""
        names = list(getattr(X, "columns", X if type(X) is dict else ()))
        if names and names != list(range(len(names))):
            return X
        # Lists keep their values' types, which NumPy would turn all into text if one were.
        is_mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US"
        return check_array(X, dtype=object if is_mixed else None, ensure_all_finite=False, estimator=self)

    def _targets(self, y: Any) -> Any:
        if y is None:
            raise RimbaError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if hasattr(y, "name") and len(y.shape) == 1:
            return y
        return column_or_1d(np.array(y, object) if _has_text(y) else y, warn=True)

    def _matrix(self, X: Any, *, keep_float32: bool = False) -> Array:
        check_is_fitted(self)
        if isinstance(X, list) and X and isinstance(X[0], dict):
            return self._encoder.matrix(X)
        table = self._table(X)
        if isinstance(table, np.ndarray) and table.shape[1] != self.n_features_in_:
            raise RimbaError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if keep_float32 and isinstance(table, np.ndarray) and table.dtype == np.float32:
            is_numeric = all(feature.type == "numeric" for feature in self._encoder.features)
            if is_numeric and not np.isinf(table).any():
                return table  # the traversal takes it as it is, with no copy at twice the size
        return self._encoder.matrix(table)

    def _score(self, X: Any) -> Scores:
        return self._learned.score(self._matrix(X, keep_float32=True), self._n_threads)

    def _permute(self, examples: Examples, n_repeats: int, seed: int, **options: Any) -> Any:
        if not isinstance(n_repeats, Integral) or n_repeats < 1:
            raise RimbaError(f"n_repeats must be 1 or more, not {quoted(n_repeats)}")
        rises = permutation_importance(
            self._learned.forest,
            examples,
            n_repeats=n_repeats,
            seed=seed,
            n_threads=self._n_threads,
            **options,
        )
        return Bunch(
            importances=rises, importances_mean=rises.mean(axis=1), importances_std=rises.std(axis=1)
        )


def _has_text(values: Any) -> bool:
    return isinstance(values, list | tuple) and len({isinstance(value, str) for value in values}) > 1


def _chosen_names(chosen: Any, names: list[str]) -> list[str]:
    """Columns given by name, by position or as a mask."""
    if chosen is None:
        return []
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    if all(isinstance(each, str) for each in chosen):
        return list(chosen)
    try:
        return list(np.array(names, object)[np.array(chosen)])
    except IndexError:
        raise RimbaError(
            f"categorical_features must be names, positions or a mask of the {len(names)} features"
        ) from None
