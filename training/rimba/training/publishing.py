"""Writing a trained model as the next version of its name."""

import os
from pathlib import Path
from typing import Any

import msgspec

from rimba.runtime.artefact import write_artefact
from rimba.runtime.card import Card
from rimba.runtime.errors import ArtefactError
from rimba.runtime.model import Model
from rimba.training.interop.samples import Sample, sample_of
from rimba.training.learned import Learned
from rimba.training.parity import check_parity
from rimba.training.succession import Destination


def publish(
    estimator: Any,
    models: str | os.PathLike[str],
    name: str,
    *,
    data: Any = None,
    target: str | None = None,
    hold: bool = False,
    change_schema: bool = False,
) -> Path:
    """Write a fitted estimator, ours or scikit-learn's, as the next version of `models/name`.

    Returns its model.onnx. One that isn't ours is converted, and refused unless it then answers as before:
    on generated rows, and on `data`, a frame or an array of its features, from which drift is also measured.
    `target` names what it predicts. A version that would break the live one's callers is refused, unless it
    is held or `change_schema` is set.
    """
    destination = Destination(Path(models), name, target, hold, change_schema)
    return destination.add(model_file(estimator, None if data is None else sample_of(data), destination))


def model_file(estimator: Any, sample: Sample | None, destination: Destination) -> bytes:
    # Deferred, so that `rimba train` never waits for scikit-learn, nor a forest of ours for onnx.
    from rimba.training.interop.originals import Original, innermost

    estimator = innermost(estimator)
    learned = getattr(estimator, "learned_", None)
    if isinstance(learned, Learned):
        trained = learned.sample
        target, names = destination.accept(trained.features, trained.target, trained.task)
        learned = learned.reordered(names)
        return export(learned, msgspec.structs.replace(learned.card(destination.name), target=target))
    from rimba.training.interop import admission, scikit

    original = Original(estimator, sample)
    if isinstance(original.scorer, scikit.TREE_MODELS):
        return admission.admit(scikit.convert_trees(original, sample), sample, destination)
    from rimba.training.interop.pipelines import admit_estimator

    return admit_estimator(original, sample, destination)


def export(learned: Learned, card: Card) -> bytes:
    """The model file, once onnxruntime has given the forest's own answers from it."""
    content = write_artefact(learned.forest, card)
    if 0 < learned.parameters.max_bytes < len(content):
        raise ArtefactError(f"the file takes {len(content):,} bytes, which is over max_size; use fewer trees")
    check_parity(Model(content), learned.forest, learned.sample.matrix, learned.parameters.n_threads)
    return content
