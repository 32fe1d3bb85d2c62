"""`rimba train` and `rimba demo`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rimba.cli import reading
from rimba.runtime.errors import RimbaError, quoted

if TYPE_CHECKING:
    from rimba.training.job import Job, Outcome

_COLUMNS, _TREES, _SAMPLING = "Columns", "Trees", "Sampling"
_CLASSES, _CHECKS = "Classes", "Scoring and publishing"
_PENGUIN = (
    '{"instances": [{"island": "Dream", "bill_length_mm": 39.5, "bill_depth_mm": 17.8, '
    '"flipper_length_mm": 188, "body_mass_g": 3300, "sex": null, "year": 2008}]}'
)


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


def _column(text: str) -> Any:
    return _option(_COLUMNS, text, metavar="COLUMN")


Models = Annotated[Path, typer.Option(help="The model folder.", metavar="DIR")]


def train(
    data: Annotated[str, typer.Argument(help=reading.TABLE_HELP)],
    target: Annotated[str, typer.Option(help="The column to predict.", metavar="COLUMN")],
    name: Annotated[str | None, typer.Option(help="The model's name; by default the file's.")] = None,
    models: Models = Path("models"),
    task: Annotated[
        Literal["classification", "regression"] | None, typer.Option(help="Inferred if not given.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed and data give the same model.")] = 0,
    threads: Annotated[int | None, typer.Option(help="By default, one for each CPU.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Grow the trees on this Dask cluster's workers.", metavar="ADDRESS")
    ] = None,
    ignore: Annotated[list[str] | None, _column("Leave a column out. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, _column("Take a column's values as categories. Repeatable.")
    ] = None,
    include: Annotated[list[str] | None, _column("Keep a column that looks like an id. Repeatable.")] = None,
    weight: Annotated[str | None, _column("The column of sample weights.")] = None,
    trees: Annotated[int, _option(_TREES, "How many trees.")] = 100,
    single_tree: Annotated[bool, _option(_TREES, "One tree, by an exact search.", "--single-tree")] = False,
    criterion: Annotated[str, _option(_TREES, "gini, entropy or squared_error.")] = "auto",
    splitter: Annotated[str, _option(_TREES, "best, or random thresholds.")] = "auto",
    max_features: Annotated[
        str, _option(_TREES, "Tried at a split: a count, a share, sqrt, log2 or all.")
    ] = "auto",
    min_samples_leaf: Annotated[
        str, _option(_TREES, "The fewest rows in a leaf: a count or a share.")
    ] = "auto",
    min_samples_split: Annotated[str, _option(_TREES, "The fewest rows to split: a count or a share.")] = "2",
    min_weight_fraction_leaf: Annotated[float, _option(_TREES, "A leaf's least share of the weight.")] = 0.0,
    shrinkage: Annotated[str, _option(_TREES, "Pulls leaves toward their parents; in rows.")] = "auto",
    stretch: Annotated[
        str, _option(_TREES, "Moves a regression's leaves away from the mean; a factor.")
    ] = "auto",
    max_depth: Annotated[int | None, _option(_TREES, "The most splits from root to leaf.")] = None,
    max_leaf_nodes: Annotated[int | None, _option(_TREES, "Grow best first, to this many leaves.")] = None,
    min_impurity_decrease: Annotated[float, _option(_TREES, "The least gain of a split.")] = 0.0,
    ccp_alpha: Annotated[
        str, _option(_TREES, "Cost-complexity pruning; cv chooses it for a single tree.")
    ] = "0",
    validation: Annotated[
        str | None, _option(_TREES, "Prune a single tree by its errors on this table.", metavar="DATA")
    ] = None,
    bootstrap: Annotated[
        bool | None, _option(_SAMPLING, "Draw a tree's rows with replacement.", "--bootstrap/--no-bootstrap")
    ] = None,
    max_samples: Annotated[str | None, _option(_SAMPLING, "Rows for a tree: a count or a share.")] = None,
    max_size: Annotated[str | None, _option(_TREES, "The largest model file, such as 20MB.")] = None,
    positive: Annotated[
        str | None, _option(_CLASSES, "The class of interest; by default the rarer of two.")
    ] = None,
    threshold: Annotated[
        str | None, _option(_CLASSES, "A probability, or f1, balanced, recall=0.8, precision=0.9.")
    ] = None,
    class_weight: Annotated[
        list[str] | None, _option(_CLASSES, "balanced, or CLASS=WEIGHT. Repeatable.")
    ] = None,
    voting: Annotated[
        Literal["soft", "hard"], _option(_CLASSES, "Average probabilities, or count votes.")
    ] = "soft",
    cv: Annotated[int | None, _option(_CHECKS, "Score by this many folds.", metavar="K")] = None,
    group_by: Annotated[
        str | None, _option(_CHECKS, "Keep the rows of one value in one fold.", metavar="COLUMN")
    ] = None,
    order_by: Annotated[
        str | None, _option(_CHECKS, "Predict each fold from earlier rows.", metavar="COLUMN")
    ] = None,
    require: Annotated[
        list[str] | None, _option(_CHECKS, "Such as 'auc>=0.8'; else exit 1. Repeatable.")
    ] = None,
    hold: Annotated[bool, _option(_CHECKS, "Publish a version that waits for promote.", "--hold")] = False,
    change_schema: Annotated[
        bool, _option(_CHECKS, "Allow new features, types or target.", "--change-schema")
    ] = False,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Fit a forest to a table, and publish it as the next version."""
    from rimba.runtime.tables import ReadOptions
    from rimba.training.intake import Source
    from rimba.training.job import Job
    from rimba.training.parameters import Parameters

    source = Source(
        data=data,
        target=target,
        options=ReadOptions(
            encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates
        ),
        task=task,
        ignore=ignore or (),
        categorical=categorical or (),
        include=include or (),
        weight=weight,
        group_by=group_by,
        order_by=order_by,
    )
    parameters = Parameters(
        single_tree=single_tree,
        n_estimators=trees,
        criterion=criterion,
        splitter=splitter,
        max_features=None if max_features == "all" else _number_or_word(max_features),
        min_samples_leaf=_number_or_word(min_samples_leaf),
        min_samples_split=_number_or_word(min_samples_split),
        shrinkage=_number_or_word(shrinkage),
        min_weight_fraction_leaf=min_weight_fraction_leaf,
        stretch=_number_or_word(stretch),
        max_depth=max_depth,
        max_leaf_nodes=max_leaf_nodes,
        min_impurity_decrease=min_impurity_decrease,
        ccp_alpha=_number_or_word(ccp_alpha),
        max_size=max_size,
        bootstrap="auto" if bootstrap is None else bootstrap,
        max_samples=None if max_samples is None else _number_or_word(max_samples),
        class_weight=_class_weights(class_weight or []),
        voting=voting,
        positive=positive,
        threshold=None if threshold is None else _number_or_word(threshold),
        random_state=seed,
        n_jobs=threads,
    )
    job = Job(
        source=source,
        parameters=parameters,
        models=models,
        name=name,
        n_folds=cv,
        validation=validation,
        require=require or (),
        hold=hold,
        change_schema=change_schema,
    )
    version = _run(job, scheduler).version
    if version is None:
        raise typer.Exit(1)
    print(f"Charts: {shlex.join(['rimba', 'report', str(version.folder)])}")
    serve = ["serve"] if models == Path("models") else ["serve", str(models)]
    print(f"Next: {shlex.join(['rimba', *(['promote', str(version.folder)] if hold else serve)])}")


def demo(
    port: Annotated[int, typer.Option(help="The port to serve on.")] = 8000,
    models: Models = Path("models"),
    serve: Annotated[bool, typer.Option(help="Serve it once it is trained.")] = True,
) -> None:
    """Train on the bundled penguins table, unless that is done already, and serve the model."""
    from rimba.training.demo import CREDIT, PENGUINS
    from rimba.training.intake import Source
    from rimba.training.job import Job
    from rimba.training.succession import live_card

    print(CREDIT, file=sys.stderr)
    if live_card(models / PENGUINS.stem) is None:
        _run(Job(source=Source(data=str(PENGUINS), target="species"), models=models))
    if serve:
        from rimba.service import supervisor
        from rimba.service.settings import Settings

        def invite(url: str) -> None:
            print(
                f"\nOpen {url}/ or try:\n\ncurl {url}/v1/models/penguins:predict -d '{_PENGUIN}'\n",
                flush=True,
            )

        supervisor.serve(Settings(models=models, port=port), on_ready=invite)


def _run(job: Job, scheduler: str | None = None) -> Outcome:
    from rimba.cli import summary
    from rimba.cli.stages import Stages
    from rimba.training.cluster import cluster_runner
    from rimba.training.job import run_job

    with cluster_runner(scheduler) as runner, Stages() as stages:
        outcome = run_job(job, stages.say, stages.advance, runner)
    card, version = outcome.card, outcome.version
    sections = [
        f"{summary.headline(card)}\n{summary.tuned(card)}".strip(),
        summary.scores(card, outcome.fold_scores),
        summary.top_features(card),
        summary.review(card),
    ]
    if version:
        size = summary.size(version.file.stat().st_size) + ", held" * job.hold
        sections.append(f"Published {version.file} ({size}).")
    print("\n\n".join(filter(None, sections)), flush=True)
    for shortfall in outcome.shortfalls:
        print(f"Nothing was published: {shortfall}.", file=sys.stderr)
    return outcome


def _number_or_word(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _class_weights(entries: list[str]) -> Any:
    if entries in ([], ["balanced"]):
        return entries[0] if entries else None
    if wrong := [entry for entry in entries if "=" not in entry]:
        raise RimbaError(f"--class-weight takes balanced alone, or CLASS=WEIGHT, not {quoted(wrong[0])}")
    return {label: _number_or_word(value) for label, value in (entry.rsplit("=", 1) for entry in entries)}
