"""`rimba inspect`."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rimba.cli import reading
from rimba.cli.versions import ModelPath
from rimba.runtime.errors import RimbaError

if TYPE_CHECKING:
    from rimba.training.understanding.outline import Outline


def _option(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Rules", **settings)


def inspect(
    model: ModelPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print the card, or the rules, as JSON.")] = False,
    rules: Annotated[bool, _option("Print a tree as rules; for a forest, a surrogate.", "--rules")] = False,
    tree: Annotated[int | None, _option("This one of a forest's trees, from 0.", metavar="N")] = None,
    depth: Annotated[int | None, _option("The most splits in a rule; 3 for a surrogate.", min=1)] = None,
    format: Annotated[Literal["text", "mermaid", "graphviz"], _option("Rules, or a diagram.")] = "text",
    data: Annotated[str | None, _option("Fit the surrogate on this table, not on simulated rows.")] = None,
    encoding: reading.Encoding = None,
    separator: reading.Separator = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Describe a model: its features, parameters and scores, or its rules."""
    from rimba.cli import summary
    from rimba.runtime.model import load

    if as_json and format != "text":
        raise RimbaError(f"the output is either JSON or {format}; give one of --json and --format")
    loaded = load(model, lazily=True)
    if rules or format != "text" or (tree, depth, data) != (None, None, None):
        from rimba.training.understanding.outline import outline_of

        matrix = None
        if data is not None:
            from rimba.runtime.tables import ReadOptions
            from rimba.training.intake import take_in_rows

            if tree is not None or loaded.forest.n_trees == 1:
                raise RimbaError("--data is for a forest's surrogate, and a tree has its own rules; drop it")
            options = ReadOptions(
                encoding=encoding, separator=separator, sheet=sheet, decimal=decimal, dates=dates
            )
            matrix = take_in_rows(data, options, loaded.card.features)
        print(
            _written(outline_of(loaded, tree=tree, depth=depth, matrix=matrix), "json" if as_json else format)
        )
        return
    if as_json:
        print(json.dumps(loaded.describe(), ensure_ascii=False, indent=2))
        return
    card = loaded.card
    version = "" if loaded.version is None else f", version {loaded.version}"
    sections = [
        f"{summary.plain(loaded.name)}{version} ({summary.size(loaded.n_bytes)})\n{summary.headline(card)}",
        summary.scores(card),
        summary.features(card),
        summary.parameters(card),
        summary.review(card),
    ]
    print("\n\n".join(filter(None, sections)))


def _written(outline: Outline, format: str) -> str:
    from rimba.cli.summary import plain
    from rimba.training.understanding import diagrams

    if format == "json":
        return json.dumps(diagrams.to_values(outline), ensure_ascii=False, indent=2)
    if format != "text":
        return diagrams.to_mermaid(outline) if format == "mermaid" else diagrams.to_graphviz(outline)
    wording, target = outline.wording(), plain(outline.card.target)
    rules = (
        f"{plain(wording.rule(box.path))}\n"
        f"  → {target} = {plain(outline.outcome(box))}  [{outline.size(box)}]"
        for box in outline.leaves
    )
    return "\n\n".join([outline.caption, *rules])
