"""`rimba import`: an ONNX or joblib file as the next version of a name."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from rimba.runtime.arrays import Floats
from rimba.runtime.artefact import CARD, MAX_BYTES
from rimba.runtime.card import Card
from rimba.runtime.encoding import Encoder
from rimba.runtime.errors import ArtefactError, RimbaError, SchemaError, quoted
from rimba.runtime.foreign import check_foreign
from rimba.runtime.messages import parse_model
from rimba.runtime.model import Model
from rimba.runtime.schema import Feature, Label
from rimba.runtime.tables import ReadOptions, Table
from rimba.runtime.values import to_category
from rimba.training.examples import UNNAMED
from rimba.training.interop.admission import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE, Conversion, admit
from rimba.training.interop.probing import generated_rows, thresholds_of, with_gaps
from rimba.training.interop.reading import read_outputs
from rimba.training.interop.samples import Sample, is_boolean, names_by_position
from rimba.training.interop.slots import Slot, read_slots
from rimba.training.interop.wrapping import bared, own_answers, wrap
from rimba.training.publishing import model_file
from rimba.training.succession import Destination

_PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle", ".sav")
_PICKLE_STARTS = (b"\x80", b"\x78", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x5d\x00", b"\x04\x22\x4d\x18")
"""A pickle, and each of joblib's compressions of one. No ONNX file starts with any of these."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Import:
    file: Path
    destination: Destination
    trust_pickle: bool = False
    data: str | None = None
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    ignore: Sequence[str] = ()


def import_file(job: Import, say: Callable[[str], None]) -> Path:
    """Returns the new version's model.onnx."""
    if not job.file.is_file():
        raise RimbaError(f"there is no file {job.file}; give an ONNX file, or a joblib file of an estimator")
    with job.file.open("rb") as file:
        is_pickle = file.read(8).startswith(_PICKLE_STARTS) or job.file.suffix.lower() in _PICKLE_SUFFIXES
    if is_pickle and not job.trust_pickle:
        raise RimbaError(
            f"{job.file} is a pickle, and opening one runs any code that its author put in it. "
            "If you made it or trust who did, give --trust-pickle; otherwise ask for an ONNX file"
        )
    try:
        content = _from_pickle(job, say) if is_pickle else _from_onnx(job, say)
    except ArtefactError as error:
        raise ArtefactError(f"{job.file} can't be imported: {error}") from None
    return job.destination.add(content)


def _from_pickle(job: Import, say: Callable[[str], None]) -> bytes:
    import joblib

    try:
        estimator = joblib.load(job.file)
    except Exception as error:  # a pickle may raise anything
        raise ArtefactError(
            f"it can't be unpickled ({type(error).__name__}: {str(error)[:200]}); "
            "install the packages, and the versions, that it was saved with"
        ) from None
    classes = getattr(estimator, "classes_", None)
    labels = classes.tolist() if isinstance(classes, np.ndarray) else None
    width = None if hasattr(estimator, "feature_names_in_") else getattr(estimator, "n_features_in_", None)
    return model_file(estimator, *_read_sample(job, labels, width, say))


def _from_onnx(job: Import, say: Callable[[str], None]) -> bytes:
    if job.file.stat().st_size > MAX_BYTES:
        raise ArtefactError("it is larger than any ONNX file can be")
    content = job.file.read_bytes()
    try:
        model = parse_model(content)
    except DecodeError:
        model = None
    if model is None or not model.graph.node:
        raise ArtefactError("it is not a whole ONNX file, nor a joblib file; convert or copy the model again")
    if any(entry.key == CARD for entry in model.metadata_props):
        conversion = _as_it_is(Model(content), model)
        return admit(conversion, *_read_sample(job, conversion.card.classes, None, say))
    try:
        n_trees = check_foreign(model)
        outputs = read_outputs(model.graph)
    except (ValueError, TypeError, IndexError, KeyError) as error:
        remedy = "; convert it to one file of standard operators, with no loops"
        raise ArtefactError(f"{error}{'' if isinstance(error, RimbaError) else remedy}") from None
    widths = [each.type.tensor_type.shape.dim[1:] for each in model.graph.input]
    width = widths[0][0].dim_value if len(widths) == 1 and widths[0] else None
    sample, destination = _read_sample(job, outputs.classes, width, say)
    try:
        slots = _named(read_slots(model.graph, len(sample.names or ()) if sample else None), sample, say)
        features = tuple(slot.feature for slot in slots)
        card = Card(
            kind="foreign",
            task="classification" if outputs.classes else "regression",
            target=UNNAMED,
            classes=outputs.classes,
            rows=0,
            features=features,
            trees=n_trees,
            parameters={"converter": f"{model.producer_name} {model.producer_version}".strip()},
        )
        bare = bared(model, slots, outputs)
        original = own_answers(bare, slots, outputs)
        # A first run says what is wrong with its outputs more clearly than loading would.
        original(np.ones((2, len(slots))))
    except (ValueError, TypeError, IndexError, KeyError) as error:
        raise ArtefactError(
            str(error) if isinstance(error, RimbaError) else f"it is damaged ({error})"
        ) from None
    rows = generated_rows(features, thresholds_of(model.graph))
    probes = [rows, *with_gaps(rows, features)]
    body = wrap(bare, slots, outputs, card.decision)
    return admit(Conversion(card, body, original, probes, FLOAT32_TOLERANCE), sample, destination)


def _as_it_is(loaded: Model, model: Any) -> Conversion:
    """One of our own files."""
    card = loaded.card
    del model.metadata_props[:]
    rows = loaded.encoder.widen(generated_rows(card.features, thresholds_of(model.graph)))
    return Conversion(
        card, model if card.kind == "foreign" else loaded.forest, loaded.score, [rows], FLOAT64_TOLERANCE
    )


def _named(slots: list[Slot], sample: Sample | None, say: Callable[[str], None]) -> list[Slot]:
    """One input a column has its names, as skl2onnx to 1.20 spells them. Otherwise columns go by position."""
    if len(slots) > 1 and all(slot.name for slot in slots):
        given = sample.names or () if sample else ()
        spelled = {_as_identifier(name): name for name in given} | {name: name for name in given}
        names = [spelled.get(slot.name, slot.name) for slot in slots]
    elif len(slots) == 1 and (sample is None or slots[0].name in (sample.names or ())):
        names = [slots[0].name]
    elif sample is None:
        names = [slot.name or f"x{i}" for i, slot in enumerate(slots)]
        say("The graph doesn't name its columns, so they are x0, x1, … To name them, give --data.")
    else:
        names = names_by_position(len(slots), sample)
        say("The graph takes its columns by position; they are named in the order of the data's.")
    booleans = sample.booleans if sample else frozenset()
    return [
        dataclasses.replace(
            slot.as_boolean() if name in booleans and slot.dtype.kind != "O" else slot, name=name
        )
        for slot, name in zip(slots, names, strict=True)
    ]


def _as_identifier(name: str) -> str:
    return re.sub(r"^(?=\d)", "_", re.sub(r"[^\w+]", "_", name))


def _read_sample(
    job: Import, classes: Sequence[Label] | None, width: int | None, say: Callable[[str], None]
) -> tuple[Sample | None, Destination]:
    """`width` is the number of columns of a model that takes them by position."""
    if job.data is None:
        return None, job.destination
    from rimba.runtime.tables import read_table

    data, target = job.data, job.destination.target
    table = read_table(data, job.options, ignore=job.ignore)
    for notice in table.notices:
        say(notice)
    if target is not None:
        target = table.column(target)
    elif classes and width in (None, table.frame.width - 1) and (target := _column_of_labels(table, classes)):
        say(
            f"Took {quoted(target)} as the target, since it holds the classes. To change that, give --target."
        )

    def encode(features: Sequence[Feature]) -> Floats:
        # Read again with the model's types, so that a code such as 07 stays as it is written.
        typed = table if data == "-" else read_table(data, job.options, features=features)
        try:
            return Encoder(features).encode(typed.frame).matrix
        except SchemaError as error:
            raise typed.error(error.problems) from None

    columns = [column for column in table.frame if column.name != target]
    booleans = frozenset(column.name for column in columns if is_boolean(column))
    sample = Sample([column.name for column in columns], booleans, encode, table.locate)
    return sample, dataclasses.replace(job.destination, target=target)


def _column_of_labels(table: Table, classes: Sequence[Label]) -> str | None:
    """The one column whose values are just the classes, if they are text or it comes last."""
    labels = set(map(to_category, classes))
    found = [
        column.name
        for column in table.frame
        if len(values := column.drop_nulls().unique()) == len(labels)
        and set(map(to_category, values)) == labels
    ]
    is_plain = len(found) == 1 and (isinstance(classes[0], str) or found[0] == table.frame.columns[-1])
    return found[0] if is_plain else None
