"""`rimba promote` and `rimba rollback`."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(help="A name's folder, a version's folder or a model file.")]


def promote(model: ModelPath) -> None:
    """Release a held version: the one named, or the newest."""
    from rimba.runtime import releases

    version, live = releases.promote(model)
    print(f"Released version {version.number}. Version {live.number} is live.")


def rollback(model: ModelPath) -> None:
    """Hold the live version, so that the one before it serves."""
    from rimba.runtime import releases

    version, live = releases.roll_back(model)
    print(f"Held version {version.number}. Version {live.number} is live.")
