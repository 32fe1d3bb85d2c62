"""Writing a trained model as the next version of its name."""

import os
from pathlib import Path
from typing import Any

import msgspec

from rimba.runtime.artefact import write_artefact
from rimba.runtime.card import Card
from rimba.runtime.errors import ArtefactError, RimbaError
from rimba.runtime.folder import add_version, check_name
from rimba.runtime.model import Model
from rimba.training.examples import UNNAMED
from rimba.training.learned import Learned
from rimba.training.parity import check_parity
from rimba.training.succession import check_succession, feature_order, live_card


def publish(
    estimator: Any,
    models: str | os.PathLike[str],
    name: str,
    *,
    hold: bool = False,
    change_schema: bool = False,
) -> Path:
    """Write a fitted estimator as the next version of `models/name`, and return its model.onnx.

    A version that would break the live one's callers is refused, unless it is held or `change_schema` is set.
    """
    learned = getattr(estimator, "learned_", None)
    if not isinstance(learned, Learned):
        raise RimbaError(f"{type(estimator).__name__} is not a fitted estimator of Rimba's; call fit first")
    folder, sample = Path(models) / check_name(name), learned.sample
    live = live_card(folder)
    target = sample.target if sample.target != UNNAMED or live is None else live.target
    if not (hold or change_schema):
        check_succession(live, sample.features, target, sample.task)
    learned = learned.reordered(feature_order(live, sample.features))
    card = msgspec.structs.replace(learned.card(name), target=target)
    return add_version(folder, export(learned, card), held=hold).file


def export(learned: Learned, card: Card) -> bytes:
    """The model file, once onnxruntime has given the forest's own answers from it."""
    content = write_artefact(learned.forest, card)
    if 0 < learned.parameters.max_bytes < len(content):
        raise ArtefactError(f"the file takes {len(content):,} bytes, which is over max_size; use fewer trees")
    check_parity(Model(content), learned.forest, learned.sample.matrix, learned.parameters.n_threads)
    return content
