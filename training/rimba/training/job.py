"""The offline job behind `rimba train`: a file goes in, and a checked version comes out."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rimba.runtime.card import Card
from rimba.runtime.errors import RimbaError, quoted
from rimba.runtime.folder import Version, add_version, check_name
from rimba.training.examples import Examples
from rimba.training.folds import Folds, default_folds, grouped_folds, ordered_folds, random_folds
from rimba.training.importance import bits_of, permutation_importance
from rimba.training.intake import Intake, Source, take_in, take_in_more
from rimba.training.learned import Learned
from rimba.training.learner import Progress, learn
from rimba.training.metrics import Requirement, metrics_for
from rimba.training.parameters import Parameters
from rimba.training.publishing import export
from rimba.training.recipe import Runner
from rimba.training.succession import check_succession, feature_order, live_card

_PERMUTED_VALUES = 60_000
"""Rows × features scored for the card's permutation importance, which keeps it a small part of the job."""
_MIN_PERMUTED_ROWS = 400
_FOREST_FLAGS = {
    "n_estimators": "--trees",
    "bootstrap": "--bootstrap",
    "max_samples": "--max-samples",
    "voting": "--voting",
}
_SUFFIXES = re.compile(r"(\.\w{1,8})?(\.gz)?$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    source: Source
    parameters: Parameters = dataclasses.field(default_factory=Parameters)
    models: Path = Path("models")
    name: str | None = None
    n_folds: int | None = None
    validation: str | None = None
    """A table for reduced-error pruning."""
    require: Sequence[str] = ()
    hold: bool = False
    change_schema: bool = False


class Outcome(NamedTuple):
    card: Card
    learned: Learned
    version: Version | None
    """None if a requirement was not met."""
    shortfalls: list[str]
    fold_scores: list[dict[str, float]]
    """For each fold, if they were asked for."""


def run_job(
    job: Job, say: Callable[[str], None], progress: Progress, runner: Runner | None = None
) -> Outcome:
    """All that can be refused is refused before the fit."""
    source, parameters = job.source, job.parameters
    _check_options(job)
    name = check_name(job.name if job.name is not None else _name_of(source.data))
    folder = job.models / name
    _check_writable(folder)
    progress("Reading", 0, 1)
    live = live_card(folder)
    intake = take_in(source, None if job.change_schema else live, say)
    examples = intake.examples
    if not (job.hold or job.change_schema):
        check_succession(live, examples.features, examples.target, examples.task)
    metrics = metrics_for(examples.n_classes, examples.n_classes == 2 or parameters.positive is not None)
    requirements = [Requirement.parse(text, metrics) for text in job.require]
    validation = take_in_more(job.validation, source.options, examples, say) if job.validation else None
    folds = _folds(job, intake)
    if intake.repeating_ids and not source.group_by:
        column, score = (
            quoted(intake.repeating_ids[0]),
            "out-of-bag score" if parameters.has_out_of_bag and not folds else "score",
        )
        say(
            f"{column} repeats, so the {score} may flatter: the rows of one id can be on both sides. "
            f"For a fair score, give --cv 5 --group-by {column}."
        )

    every_fold = folds or (None if parameters.has_out_of_bag else default_folds(examples))
    learned = learn(
        examples, parameters, folds=every_fold, validation=validation, runner=runner, progress=progress
    )
    progress("Weighing the features", 0, 1)
    learned = dataclasses.replace(learned, permutation_importances=_permute(learned, examples))
    learned = learned.reordered(feature_order(live, examples.features))
    card, held = learned.card(name), learned.held_out
    fold_scores = (
        [held.measure(card.decision, np.intersect1d(rows, held.rows)) for _, rows in folds.splits()]
        if folds and held
        else []
    )
    if shortfalls := [text for each in requirements if (text := each.shortfall(card.scores))]:
        return Outcome(card, learned, None, shortfalls, fold_scores)
    progress("Exporting and checking", 0, 1)
    return Outcome(card, learned, add_version(folder, export(learned, card), held=job.hold), [], fold_scores)


def _check_options(job: Job) -> None:
    if job.source.group_by and job.source.order_by:
        raise RimbaError("folds are either grouped or ordered; give one of --group-by and --order-by")
    if job.validation and not job.parameters.single_tree:
        raise RimbaError(
            "--validation prunes a single tree; add --single-tree, or use `rimba evaluate` afterwards"
        )
    for name, flag in _FOREST_FLAGS.items():
        if job.parameters.single_tree and getattr(job.parameters, name) != getattr(Parameters, name):
            raise RimbaError(f"{flag} is for a forest; drop it, or drop --single-tree")


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise RimbaError(f"{nearest} is not a folder that models can be written in; give another --models")


def _name_of(data: str) -> str:
    """The file's stem, with what can't be in a name made `_`; for a glob, its folder's."""
    path = Path(data).absolute()
    while re.search(r"[*?\[]", path.name) and not path.exists():
        path = path.parent
    stem = "" if data == "-" else path.name if path.is_dir() else _SUFFIXES.sub("", path.name)
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.-")[:100] or "model"


def _folds(job: Job, intake: Intake) -> Folds | None:
    if job.n_folds is None and intake.keys is None:
        return None
    n_folds = 5 if job.n_folds is None else job.n_folds
    targets, stratified, seed = (
        intake.examples.targets,
        bool(intake.examples.classes),
        job.parameters.random_state,
    )
    if intake.keys is None:
        return random_folds(n_folds, targets, stratified=stratified, seed=seed)
    if job.source.order_by:
        return ordered_folds(n_folds, intake.keys)
    return grouped_folds(n_folds, intake.keys, targets, stratified=stratified, seed=seed)


def _permute(learned: Learned, examples: Examples) -> dict[str, float]:
    if learned.out_of_bag is None:
        return {}
    usable = np.arange(learned.n_rows) if examples.weights is None else np.flatnonzero(examples.weights)
    n_rows = min(max(_PERMUTED_VALUES // len(examples.features), _MIN_PERMUTED_ROWS), len(usable))
    rows = np.sort(np.random.default_rng(0).choice(usable, n_rows, replace=False))
    bits, n_threads = bits_of(learned.out_of_bag, rows), learned.parameters.n_threads
    rises = permutation_importance(learned.forest, examples.take(rows), out_of_bag=bits, n_threads=n_threads)
    return {feature.name: float(rise) for feature, rise in zip(examples.features, rises[:, 0], strict=True)}
