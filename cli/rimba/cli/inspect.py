"""`rimba inspect`."""

import json
from typing import Annotated

import typer

from rimba.cli.versions import ModelPath


def inspect(
    model: ModelPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole card as JSON.")] = False,
) -> None:
    """Describe a model: its features, parameters and scores."""
    from rimba.cli import summary
    from rimba.runtime.model import load

    loaded = load(model)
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
    ]
    print("\n\n".join(filter(None, sections)))
