"""What a user can ask of training, checked once. The names are scikit-learn's where it has them."""

import dataclasses
import math
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.threads import available_cpus
from rimba.training.decision import parse_goal

AUTO = "auto"
MAX_TREES = 100_000

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmg])(i?))?b?\s*", re.IGNORECASE)
_FLAGS = {"n_estimators": "--trees", "random_state": "--seed", "n_jobs": "--threads"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parameters:
    """docs/training.md explains each."""

    single_tree: bool = False
    n_estimators: int = 100
    criterion: str = AUTO
    splitter: str = AUTO
    max_features: float | str | None = AUTO
    min_samples_leaf: float | str = AUTO
    shrinkage: float | str = AUTO
    stretch: float | str = AUTO
    max_depth: int | None = None
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float | str = 0.0
    max_size: int | str | None = None
    bootstrap: bool | str = AUTO
    max_samples: float | None = None
    oob_score: bool = True
    class_weight: Mapping[Any, float] | str | None = None
    voting: str = "soft"
    positive: Any = None
    threshold: float | str | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        leaf, alpha = self.min_samples_leaf, self.ccp_alpha
        self._need("n_estimators", _is_count(self.n_estimators, 1, MAX_TREES), f"from 1 to {MAX_TREES:,}")
        self._need_one_of("criterion", AUTO, "gini", "entropy", "log_loss", "squared_error")
        self._need_one_of("splitter", AUTO, "best", "random")
        self._need_one_of("voting", "soft", "hard")
        self._need_one_of("bootstrap", AUTO, True, False)
        self._need_one_of("oob_score", True, False)
        self._need(
            "max_features",
            _is_one_of(self.max_features, AUTO, "sqrt", "log2", None) or _is_amount(self.max_features, 1),
            "a count, a share up to 1.0, 'sqrt', 'log2' or 'auto'",
        )
        self._need("min_samples_leaf", leaf == AUTO or _is_amount(leaf, 1), "a count, a share or 'auto'")
        self._need("min_samples_split", _is_amount(self.min_samples_split, 2), "a count from 2, or a share")
        self._need("shrinkage", self.shrinkage == AUTO or _is_size(self.shrinkage), "0 or more, or 'auto'")
        self._need(
            "stretch", self.stretch == AUTO or _is_size(self.stretch), "a factor such as 1.1, or 'auto'"
        )
        self._need("max_depth", self.max_depth is None or _is_count(self.max_depth, 1), "1 or more")
        self._need(
            "max_leaf_nodes", self.max_leaf_nodes is None or _is_count(self.max_leaf_nodes, 2), "2 or more"
        )
        self._need("min_impurity_decrease", _is_size(self.min_impurity_decrease), "0 or more")
        fraction = self.min_weight_fraction_leaf
        self._need("min_weight_fraction_leaf", _is_size(fraction) and fraction <= 0.5, "from 0 to 0.5")
        may_choose = alpha == "cv" and self.single_tree
        self._need("ccp_alpha", may_choose or _is_size(alpha), "0 or more, or 'cv' for a single tree")
        self._need(
            "max_samples", self.max_samples is None or _is_amount(self.max_samples, 1), "a count or a share"
        )
        self._need("max_size", self.max_size is None or self.max_bytes > 0, "a size such as 20MB")
        self._need(
            "n_jobs", self.n_jobs is None or (_is_count(self.n_jobs, -1_024) and self.n_jobs), "1 or more"
        )
        self._need(
            "class_weight",
            _is_one_of(self.class_weight, None, "balanced")
            or (isinstance(self.class_weight, Mapping) and all(map(_is_size, self.class_weight.values()))),
            "'balanced', or a weight of 0 or more for each class",
        )
        self._need(
            "random_state",
            self.random_state is None
            or _is_count(self.random_state, 0)
            or isinstance(self.random_state, np.random.RandomState | np.random.Generator),
            "a whole number from 0",
        )
        if self.threshold is not None:
            parse_goal(self.threshold)

    @property
    def max_bytes(self) -> float:
        """`max_size` as a number; 0 if it is none, or can't be read."""
        if not (size := _SIZE.fullmatch(str(self.max_size))):
            return 0
        return float(float(size[1]) * (1_024 if size[3] else 1_000) ** " kmg".index((size[2] or " ").lower()))

    @property
    def n_threads(self) -> int:
        """All the CPUs by default; as in scikit-learn, -1 is all and -2 all but one."""
        asked = self.n_jobs or -1
        return int(asked if asked > 0 else max(1, available_cpus() + 1 + asked))

    @property
    def has_out_of_bag(self) -> bool:
        return not self.single_tree and bool(self.bootstrap or self.max_samples is not None)

    @property
    def is_tuned(self) -> bool:
        """With both of these given, every other "auto" means what a classic forest does."""
        return self.has_out_of_bag and AUTO in (self.max_features, self.min_samples_leaf)

    def describe(self, n_classes: int) -> dict[str, Any]:
        """As plain values for the card, without what has no bearing on the model."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        unused = ["n_estimators", "bootstrap", "max_samples", "voting"] if self.single_tree else []
        unused += ["stretch"] if n_classes or self.single_tree else []
        for name in ("n_jobs", "oob_score", "single_tree", *unused):
            del values[name]
        return {name: _plain(value) for name, value in values.items()}

    def _need(self, name: str, condition: object, what: str) -> None:
        if not condition:
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise RimbaError(f"{name} ({flag}) must be {what}, not {quoted(getattr(self, name))}")

    def _need_one_of(self, name: str, *choices: object) -> None:
        self._need(name, _is_one_of(getattr(self, name), *choices), f"one of {', '.join(map(repr, choices))}")


def count_of(amount: Any, total: int) -> int:
    """A count as it is, or a share of `total`, rounded up."""
    return int(amount) if isinstance(amount, Integral) else math.ceil(amount * total)


def _is_one_of(value: object, *choices: object) -> bool:
    return (value is None or isinstance(value, str | bool | np.bool_)) and value in choices


def _is_count(value: Any, least: int, most: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _is_size(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _is_amount(value: Any, least: int) -> bool:
    return _is_count(value, least) or (_is_size(value) and not isinstance(value, Integral) and 0 < value <= 1)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): float(weight) for key, weight in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__
