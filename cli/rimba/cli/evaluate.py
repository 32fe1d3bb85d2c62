"""`rimba evaluate`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rimba.cli import reading
from rimba.cli.versions import ModelPath
from rimba.runtime.errors import RimbaError, quoted

if TYPE_CHECKING:
    from rimba.runtime.model import Model
    from rimba.training.understanding.evaluation import Difference, Trial

_MAX_MATRIX_CLASSES, _LISTED_MISTAKES = 30, 15


def evaluate(
    model: ModelPath,
    data: Annotated[str, typer.Argument(help=reading.TABLE_HELP)],
    against: Annotated[
        Path | None, typer.Option(help="Compare with this model on the same rows.", metavar="MODEL")
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(help="Such as 'auc>=0.8'; else exit 1. Repeatable.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="The true values; by default the model's target.", metavar="COLUMN")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(help="The class of interest; by default the model's.", metavar="CLASS")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Score a model on a labelled table, beside a trivial baseline."""
    from rimba.runtime.model import load
    from rimba.runtime.tables import ReadOptions
    from rimba.training.metrics import Requirement, metrics_for
    from rimba.training.understanding.evaluation import compare, try_on

    options = ReadOptions(encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates)
    loaded, other = load(model), load(against) if against else None
    card = loaded.card
    has_positive = card.n_classes == 2 or positive is not None or card.decision.positive is not None
    requirements = [
        Requirement.parse(text, metrics_for(card.n_classes, has_positive)) for text in require or ()
    ]
    if other and other.card.task != card.task:
        raise RimbaError(f"{against} is a {other.card.task} and {model} is not; compare models of one task")
    if other and data == "-":
        raise RimbaError("--against reads the table once for each model; give a file, not standard input")

    said: set[str] = set()

    def say(notice: str) -> None:
        if notice not in said:
            said.add(notice)
            print(notice, file=sys.stderr)

    trial = try_on(loaded, data, options, say, target=target, positive=positive)
    trials, differences = [(loaded, trial)], {}
    if other:
        chosen = trial.card.decision.positive
        label = card.classes[chosen] if card.classes and chosen is not None else None
        trials.append(
            (other, try_on(other, data, options, say, target=trial.examples.target, positive=label))
        )
        differences = compare(trial, trials[1][1])
    for each, its_trial in trials:
        if its_trial.is_on_training_rows():
            say(f"{_name(each)} was trained on these rows, so its scores flatter it. Use new rows.")
    scores = trial.measure()
    shortfalls = [text for each in requirements if (text := each.shortfall(scores))]
    if as_json:
        values = _values(loaded, trial, other, differences) | {"shortfalls": shortfalls}
        print(json.dumps(values, ensure_ascii=False, indent=2))
    else:
        print("\n\n".join(_sections(loaded, trial, other, differences)), flush=True)
    for shortfall in shortfalls:
        print(f"Failed: {shortfall}.", file=sys.stderr)
    if shortfalls:
        raise typer.Exit(1)


def _name(model: Model) -> str:
    return quoted(model.name)[1:-1] + ("" if model.version is None else f" version {model.version}")


def _values(
    model: Model, trial: Trial, other: Model | None, differences: dict[str, Difference]
) -> dict[str, Any]:
    from rimba.training.understanding.evaluation import LEVEL

    card = trial.card
    values: dict[str, Any] = {
        "name": model.name,
        "version": model.version,
        "rows": len(trial.examples.targets),
    }
    values |= {"scores": trial.measure(), "baseline": trial.baseline()}
    if card.classes:
        values["positive"] = None if card.decision.positive is None else card.classes[card.decision.positive]
        values["classes"] = [each._asdict() for each in trial.by_class()]
        values["confusion"] = trial.confusion().tolist()
    if other:
        by_metric = {metric: each._asdict() for metric, each in differences.items()}
        values["against"] = {
            "name": other.name,
            "version": other.version,
            "level": LEVEL,
            "scores": by_metric,
        }
    return values


def _sections(
    model: Model, trial: Trial, other: Model | None, differences: dict[str, Difference]
) -> list[str]:
    from rimba.cli.summary import plain, table
    from rimba.training.understanding.evaluation import LEVEL
    from rimba.training.understanding.phrases import counted, metric_name, number

    card, baseline = trial.card, trial.baseline()
    trivial = "the classes' shares" if card.classes else "the mean"
    rows = [["Score", "model", "baseline"]]
    for metric, value in trial.measure().items():
        rows.append([plain(metric_name(metric, card)), number(value), number(baseline.get(metric))])
    sections = [
        f"{_name(model)} on {counted(len(trial.examples.targets), 'row')}. The baseline predicts {trivial}.",
        table(rows, numeric=(1, 2)),
    ]
    if card.classes:
        rows = [["Class", "rows", "precision", "recall", "average precision", "baseline", "lift"]]
        for label, n_rows, share, *scores, lift in trial.by_class():
            figures = ("-" if each is None else f"{each:.3f}" for each in (*scores, share))
            rows.append([plain(label), f"{n_rows:,}", *figures, "-" if lift is None else f"{lift:.2f}"])
        sections += [table(rows, numeric=range(1, 7)), _confusion(trial)]
    if other:
        rows = [[f"Against {_name(other)}", "its score", "difference", f"{LEVEL:.0%} interval", ""]]
        for metric, (score, difference, low, high, verdict) in differences.items():
            change, low_end, high_end = (f"{each:+.3g}" if each else "0" for each in (difference, low, high))
            interval = f"{low_end} to {high_end}"
            rows.append([plain(metric_name(metric, card)), number(score), change, interval, verdict])
        sections.append(table(rows, numeric=(1, 2, 3)))
    return sections


def _confusion(trial: Trial) -> str:
    import numpy as np

    from rimba.cli.summary import plain, table

    labels, counts = [plain(label) for label in trial.card.classes or ()], trial.confusion()
    if len(labels) <= _MAX_MATRIX_CLASSES:
        rows = [[label, *(f"{n:,}" for n in row)] for label, row in zip(labels, counts.tolist(), strict=True)]
        return "Confusion matrix\n" + table(
            [["  actual \\ predicted", *labels], *rows], range(1, len(labels) + 1)
        )
    np.fill_diagonal(counts, 0)
    worst = sorted(zip(*np.nonzero(counts), strict=True), key=lambda cell: -counts[cell])[:_LISTED_MISTAKES]
    rows = [[labels[actual], labels[called], f"{counts[actual, called]:,}"] for actual, called in worst]
    return table([["Commonest mistakes (--json has all)", "predicted as", "rows"], *rows], numeric=(2,))
