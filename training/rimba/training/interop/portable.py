"""A model as a graph that needs none of our code: one input for each feature, and labels out."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rimba.runtime.arrays import Array, Floats
from rimba.runtime.artefact import MAX_BYTES
from rimba.runtime.card import Card
from rimba.runtime.errors import ArtefactError
from rimba.runtime.foreign import run_briefly
from rimba.runtime.graph import CLASS_INDEX, INPUT, PREDICTION, PROBABILITIES
from rimba.runtime.messages import parse_model
from rimba.runtime.model import Model, open_session
from rimba.runtime.schema import UNSEEN, Feature
from rimba.training.interop.building import ML, Builder, empty_model, unused_name, versions_of
from rimba.training.interop.encoders import add_encoder
from rimba.training.interop.probing import generated_rows, scorable, thresholds_of, with_gaps

UNSEEN_OUTPUT = "unseen_category"
_N_CHECKED_ROWS = 300


def export_portable(model: Model, output: Path) -> Any:
    """Write the portable file, once it has given the model's own answers. Returns its graph."""
    assert model.path
    portable = _build(model.card, parse_model(model.path.read_bytes()))
    portable.graph.name = model.name
    portable.model_version = model.version or 0
    if portable.ByteSize() > MAX_BYTES:
        raise ArtefactError(
            "with its categories, the model is over the 2 GB of an ONNX file; use fewer trees"
        )
    content = portable.SerializeToString()
    _check(model, content, portable.graph)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(content)
    return portable.graph


def _build(card: Card, inner: Any) -> Any:
    versions = versions_of(inner)
    model = empty_model(card.name, versions | {ML: max(versions.get(ML, 0), 2)})
    graph, names = model.graph, [feature.name for feature in card.features]
    prefix = "rimba_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    builder = Builder(graph, prefix)

    def declare(name: str, source: str, dtype: Any, *widths: int) -> None:
        name = builder.declare(graph.output, unused_name(name, names), dtype, *widths)
        builder.op("Identity", source, output=name)

    columns, codes = [], []
    for feature in card.features:
        is_text = feature.type == "categorical"
        name = feature.name or unused_name("", names)
        builder.declare(graph.input, name, object if is_text else np.float64, 1)
        columns.append(add_encoder(builder, feature, name, is_text=is_text))
        codes += columns[-1:] * is_text
    outputs = builder.include(inner.graph, {INPUT: builder.join(columns)})
    if card.classes:
        labels = _labels(card)
        declare(PREDICTION, builder.op("Gather", labels, outputs[CLASS_INDEX]), labels.dtype)
        declare(PROBABILITIES, outputs[PROBABILITIES], np.float64, card.n_classes)
        model.metadata_props.add(key="classes", value=msgspec.json.encode(card.classes).decode())
    else:
        declare(PREDICTION, outputs[PREDICTION], np.float64)
    if codes:
        is_unseen = builder.cast(builder.op("Equal", builder.join(codes), float(UNSEEN)), np.int64)
        declare(UNSEEN_OUTPUT, builder.cast(builder.op("ReduceSum", is_unseen, [1], keepdims=0), bool), bool)
    model.metadata_props.add(key="target", value=card.target)
    return model


def _labels(card: Card) -> Array:
    labels = np.array(card.classes)
    return np.array(list(map(str, card.classes or ())), object) if labels.dtype.kind in "UO" else labels


def _check(model: Model, content: bytes, graph: Any) -> None:
    features = model.card.features
    values = generated_rows(features, thresholds_of(graph), _N_CHECKED_ROWS)
    values = np.vstack([values, *with_gaps(values, features)])
    values = values[scorable(model, model.encoder.widen(values))]
    feeds = {
        info.name: _as_input(feature, column)[:, None]
        for info, feature, column in zip(graph.input, features, values.T, strict=True)
    }
    found = run_briefly(open_session(content), None, feeds)
    predictions, probabilities = model.score(model.encoder.widen(values))
    expected = [predictions] if probabilities is None else [_labels(model.card)[predictions], probabilities]
    if not all(map(np.array_equal, expected, found[: len(expected)], strict=True)):
        raise ArtefactError("the portable graph answers differently from the model; please report this")


def _as_input(feature: Feature, column: Floats) -> Array:
    if feature.type != "categorical":
        return column.copy()
    names = np.array([unused_name("?", feature.categories), *feature.categories, ""], object)
    text: Array = names[np.nan_to_num(column, nan=-1).astype(np.intp)]
    return text
