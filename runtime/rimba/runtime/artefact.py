"""The model file: a graph, with the card, the leaves' training weights and a checksum in its metadata."""

import base64
import zlib
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError

from rimba.runtime.arrays import Floats
from rimba.runtime.card import Card, decode_card
from rimba.runtime.errors import ArtefactError
from rimba.runtime.foreign import check_contents, check_foreign
from rimba.runtime.forest import LEAF, Forest
from rimba.runtime.graph import scoring_model
from rimba.runtime.messages import content_crc, parse_model
from rimba.runtime.readback import MAX_DEPTH, check_against_card, is_too_deep, read_forest, tree_operators
from rimba.runtime.schema import columns_of

CARD, LEAF_WEIGHTS, CHECKSUM = "rimba.card", "rimba.leaf_weights", "rimba.checksum"
MAX_BYTES = 2**31 - 1
"""Protobuf's limit."""

_BYTES_PER_SPLIT = 30
_BYTES_PER_SET_ENTRY = 8


def estimate_bytes(forest: Forest) -> int:
    """About how large a forest's graph is. Leaves with equal rows of probabilities make it smaller."""
    table = forest.values.nbytes if forest.values.shape[1] > 1 else 0
    sets = _BYTES_PER_SET_ENTRY * (len(forest.members) + len(forest.set_bounds))
    return _BYTES_PER_SPLIT * (len(forest.nodes) + forest.n_trees) // 2 + table + sets


def write_artefact(forest: Forest, card: Card) -> bytes:
    if is_too_deep(forest):
        raise ArtefactError(f"a tree is more than {MAX_DEPTH:,} levels deep; set max_depth (--max-depth)")
    if (size := estimate_bytes(forest)) > MAX_BYTES:
        raise ArtefactError(
            f"the model would take about {size / 1e9:.1f} GB, and an ONNX file holds 2 GB; "
            "set max_size (--max-size), raise min_samples_leaf or use fewer trees"
        )
    weights = base64.b64encode(zlib.compress(_leaf_weights(forest).tobytes(), level=1)).decode()
    return seal(scoring_model(forest, card.decision), card, {LEAF_WEIGHTS: weights})


def seal(model: Any, card: Card, metadata: dict[str, str]) -> bytes:
    """A graph's file, with the card, the other metadata and their checksum."""
    model.DiscardUnknownFields()  # a later onnx may know them, and would count them in the checksum
    metadata = {CARD: msgspec.json.encode(card).decode(), **metadata}
    for key, value in {**metadata, CHECKSUM: _checksum(model, metadata)}.items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def read_artefact(content: bytes) -> tuple[Card, Forest | None]:
    """A file's card and trees, checked so that onnxruntime can be given it. A foreign graph has no trees."""
    try:
        model = parse_model(content)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if CARD not in metadata:
            raise ArtefactError(
                "it has no Rimba card; if it is still being copied, wait, "
                "and if another tool made it, bring it in with `rimba import`"
            )
        card = decode_card(metadata[CARD])
        if metadata.get(CHECKSUM) != _checksum(model, metadata):
            raise ValueError("its checksum doesn't match")
        if card.kind == "foreign":
            check_foreign(model)
            return card, None
        check_contents(model)
        weights = _inflate_weights(metadata[LEAF_WEIGHTS], model.graph)
        forest = read_forest(model.graph, weights, len(columns_of(card.features)), card.n_classes)
        check_against_card(model, forest, card)
        return card, forest
    except ArtefactError:
        raise
    except (DecodeError, zlib.error, KeyError, ValueError) as error:
        cause = "it is not a whole ONNX file" if isinstance(error, DecodeError) else error
        raise ArtefactError(f"it is damaged ({cause}); publish or copy the model again") from None


def _leaf_weights(forest: Forest) -> Floats:
    """In the graph's order, where a tree of one leaf has two, each of half its weight."""
    n_copies = (forest.nodes["kind"] == LEAF).astype(np.int64)
    n_copies[forest.bounds[:-1]] *= 2
    return np.repeat(forest.nodes["threshold"] / np.maximum(n_copies, 1), n_copies)


def _inflate_weights(text: str, graph: Any) -> Floats:
    n_leaves = sum(len(operator["leaf_targetids"].ints) for operator in tree_operators(graph))
    return np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(text), 8 * n_leaves + 8), "f8")


def _checksum(model: Any, metadata: dict[str, str]) -> str:
    crc = zlib.crc32(f"{metadata[CARD]}{metadata.get(LEAF_WEIGHTS, '')}".encode())
    for part in (*model.opset_import, model.graph):
        crc = content_crc(part, crc)
    return f"{crc:08x}"
