"""Fuzzing of model files. A bad one is refused, or is a sound model: it never crashes or hangs a process.

Each run is a child process, so that a crash fails one test, with Numba checking every index.
`python tests/runtime/test_bad_files.py FOLDER SEED SECONDS` runs for longer.
"""

import contextlib
import copy
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from rimba.runtime import artefact
from rimba.runtime.card import Card
from rimba.runtime.drift import DriftMeter
from rimba.runtime.errors import ArtefactError, RimbaError, SchemaError
from rimba.runtime.forest import LEAF, NODE, NUMBER, SET, Forest
from rimba.runtime.messages import parse_model
from rimba.runtime.model import Model, load
from rimba.runtime.schema import Feature, columns_of

INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 64, 65_536, 2**31, 2**32, 2**32 + 1, 2**63 - 1]
FLOATS = [
    np.nan,
    np.inf,
    -np.inf,
    1.7e308,
    -1.7e308,
    5e-324,
    -1.0,
    0.0,
    0.5,
    1.0,
    2.0,
    64.0,
    2.0**31,
    2.0**63,
]
NESTED = json.loads("[" * 200 + "]" * 200)
VALUES = [*INTEGERS, 10**30, *FLOATS[3:], None, True, "", "x", "\0", "foreign", "datetime", [], {}, NESTED]


def reseal(model, card_text=None):
    """The file of a changed model, with a checksum that matches."""
    entries = {entry.key: entry for entry in model.metadata_props}
    entries[artefact.CARD].value = card_text or entries[artefact.CARD].value
    metadata = {key: entry.value for key, entry in entries.items()}
    entries[artefact.CHECKSUM].value = artefact._checksum(model, metadata)
    return model.SerializeToString()


def change_list(entries, choices, rng):
    if not len(entries) or rng.random() < 0.1:
        entries.append(rng.choice(choices))
    elif rng.random() < 0.1:
        del entries[rng.randrange(len(entries)) :]
    else:
        entries[rng.randrange(len(entries))] = rng.choice(choices if rng.random() < 0.5 else list(entries))


def change_tensor(tensor, rng):
    if rng.random() < 0.15:
        change_list(tensor.dims, INTEGERS, rng)
    elif rng.random() < 0.1:
        tensor.data_type = rng.randrange(20)
    elif tensor.raw_data and tensor.data_type in (2, 7, 11):
        dtype, choices = {2: ("u1", range(9)), 7: ("i8", INTEGERS), 11: ("f8", FLOATS)}[tensor.data_type]
        entries = list(np.frombuffer(tensor.raw_data, dtype, len(tensor.raw_data) // int(dtype[1])))
        change_list(entries, choices, rng)
        tensor.raw_data = np.array(entries, dtype).tobytes()
        if len(tensor.dims) == 1:
            tensor.dims[0] = len(entries)
    else:
        change_list(tensor.int64_data, INTEGERS, rng)


def change_graph(model, rng):
    graph = model.graph
    trees = [each for each in graph.node if each.op_type.startswith("Tree")]
    operator = rng.choice(trees if trees and rng.random() < 0.6 else list(graph.node))
    kind = rng.random()
    if kind < 0.1 and graph.initializer:
        change_tensor(rng.choice(graph.initializer), rng)
    elif kind < 0.2 or not operator.attribute:
        names = [name for each in graph.node for name in each.input]
        change_list(rng.choice([operator.input, operator.input, operator.output]), names, rng)
    elif kind < 0.25:
        del operator.attribute[rng.randrange(len(operator.attribute))]
    elif (attribute := rng.choice(operator.attribute)).HasField("t"):
        change_tensor(attribute.t, rng)
    elif attribute.ints:
        change_list(attribute.ints, INTEGERS, rng)
    elif attribute.floats:
        change_list(attribute.floats, FLOATS, rng)
    elif attribute.strings:
        change_list(attribute.strings, [b"", b"LEAF", b"BRANCH_EQ", b"BRANCH_MEMBER", b"\xff"], rng)
    else:
        attribute.i = rng.choice(INTEGERS)


def change_card(card, rng):
    place, key = card, rng.choice(list(card))
    while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.85:
        place = place[key]
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
    if rng.random() < 0.2:
        del place[key]
    else:
        siblings = list(place.values() if isinstance(place, dict) else place)
        place[key] = copy.deepcopy(rng.choice(VALUES if rng.random() < 0.7 else siblings))


def damaged(content, rng):
    kind = rng.random()
    if kind < 0.15:
        changed = bytearray(content[: rng.randrange(1, len(content))] if kind < 0.03 else content)
        changed[rng.randrange(len(changed))] = rng.randrange(256)
        return bytes(changed)
    model = parse_model(content)
    card = json.loads(next(entry.value for entry in model.metadata_props if entry.key == artefact.CARD))
    for _ in range(rng.choice([1, 1, 2, 3])):
        change_card(card, rng) if kind < 0.45 else change_graph(model, rng)
    return reseal(model, json.dumps(card))


def use(model):
    """All that a server or a command does with a model that has loaded."""
    from rimba.cli import summary
    from rimba.runtime import traversal

    card, rng = model.card, np.random.default_rng(0)
    columns = [
        rng.integers(len(column.feature.categories) + 1, size=40) * 1.0
        if column.feature.type == "categorical"
        else rng.normal(size=40).round(rng.integers(2))
        for column in columns_of(card.features)
    ]
    matrix = np.where(rng.random((40, len(columns))) < 0.05, np.nan, np.column_stack(columns))
    json.dumps(model.describe())
    for section in (summary.headline, summary.scores, summary.features, summary.parameters):
        section(card)
    try:
        scores = model.score(matrix)
    except SchemaError:
        assert card.kind == "foreign"
        return
    meter = DriftMeter(card)
    meter.report(meter.count(matrix, scores.predictions) * 100)
    if card.kind != "foreign":
        ours = traversal.score(model.forest, matrix, card.decision)
        outputs = [each.probabilities if card.classes else each.predictions for each in (ours, scores)]
        np.testing.assert_allclose(*outputs, rtol=1e-9, atol=1e-9 * np.abs(model.forest.values).max())
        np.testing.assert_array_equal(model.leaves(matrix), traversal.leaves(model.forest, matrix))
        json.dumps(model.explanations(matrix, scores).records(model.encoder.names))
        with contextlib.suppress(RimbaError):
            model.intervals(matrix, scores, 0.8)


def imported(content, folder, rng):
    """Another tool's file, damaged and then brought in."""
    from rimba.training.interop.importing import Import, import_file
    from rimba.training.succession import Destination

    model = parse_model(content)
    for _ in range(rng.choice([1, 1, 2])):
        change_graph(model, rng)
    (folder / "last.onnx").write_bytes(model.SerializeToString())
    destination = Destination(folder / "imported", f"m{rng.random()}")
    return load(import_file(Import(file=folder / "last.onnx", destination=destination), lambda notice: None))


def fuzz(folder, seed, seconds, max_cases=10**9):
    files = [path.read_bytes() for path in sorted(folder.glob("*/1/model.onnx"))]
    for content in files:
        use(Model(content))
    outcomes, deadline = Counter(), time.monotonic() + seconds
    while outcomes.total() < max_cases and time.monotonic() < deadline:
        rng = random.Random(f"{seed} {outcomes.total()}")
        is_import = rng.random() < 0.15
        try:
            if is_import:
                model = imported((folder / "theirs.onnx").read_bytes(), folder, rng)
            else:
                content = damaged(rng.choice(files), rng)
                (folder / "last.onnx").write_bytes(content)
                model = Model(content)
        except RimbaError as error:
            assert is_import or isinstance(error, ArtefactError)
            outcomes["refused"] += 1
        else:
            use(model)
            outcomes["loaded"] += 1
    print(json.dumps(outcomes))


def publish_samples(folder):
    import polars as pl
    import skl2onnx
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    from rimba.training import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor, publish

    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(2, 200)), rng.integers(80, size=200)
    frame = pl.DataFrame({"a": x[0], "b": x[1], "c": codes.astype(str), "t": codes.astype("datetime64[D]")})
    y = x[0] + codes % 3
    small = {"n_estimators": 3, "max_depth": 3, "max_features": 1.0}
    publish(RandomForestClassifier(**small, threshold=0.4).fit(frame, y > 1), folder, "binary")
    publish(RandomForestClassifier(**small).fit(frame, np.digitize(y, [0, 2])), folder, "classes")
    publish(RandomForestRegressor(**small).fit(frame, y + 1000), folder, "values")
    publish(DecisionTreeClassifier(max_depth=3).fit(frame, y > 1), folder, "tree")
    boosted = make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=2, max_depth=2))
    publish(boosted.fit(x.T, np.digitize(y, [0, 2])), folder, "boosted")
    piped = make_pipeline(StandardScaler(), RandomForestRegressor(**small))
    publish(piped.fit(x.T, y), folder, "piped")
    rows = frame.select("a", "b", pl.col("c").str.head(1)).to_pandas()
    columns = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    theirs = make_pipeline(columns, GradientBoostingClassifier(n_estimators=2, max_depth=2)).fit(
        rows, np.digitize(y, [1])
    )
    graph = skl2onnx.to_onnx(theirs, rows.astype({"a": "f4", "b": "f4", "c": object}))
    (folder / "theirs.onnx").write_bytes(graph.SerializeToString())


def test_a_damaged_file_is_refused_or_sound(tmp_path):
    publish_samples(tmp_path)
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, __file__, tmp_path, "0", "120", "1200"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, f"{tmp_path / 'last.onnx'}\n{done.stderr[-3000:]}"
    outcomes = json.loads(done.stdout)
    assert outcomes["refused"] > outcomes["loaded"] > 50


def ladder(depth, members=()):
    """A regression tree whose every left child is a leaf, with its card."""
    nodes = np.zeros(2 * depth + 1, NODE)
    nodes["threshold"] = 1
    splits = nodes[:-1:2]
    splits["kind"], splits["child"] = SET if len(members) else NUMBER, np.arange(1, 2 * depth, 2)
    splits["threshold"] = np.arange(depth)
    nodes["child"][nodes["kind"] == LEAF] = np.arange(depth + 1)
    sets = np.tile(np.array(members, np.int32), depth), np.arange(depth + 1) * len(members)
    forest = Forest(nodes, np.array([0, len(nodes)]), np.arange(depth + 1.0)[:, None], *sets, 1, 0)
    names = tuple(map(str, range(len(members))))
    feature = Feature("x", "categorical" if names else "numeric", names)
    return forest, Card(kind="tree", task="regression", target="y", rows=1, features=(feature,), trees=1)


def test_a_tree_too_deep_for_onnxruntime_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(artefact, "is_too_deep", lambda forest: False)
        content = artefact.write_artefact(*ladder(30_000))
    with pytest.raises(ArtefactError, match="levels deep"):
        Model(content)


def test_a_deep_tree_of_large_sets_loads():
    content = artefact.write_artefact(*ladder(100, range(1, 2_001)))
    assert Model(content).score(np.array([[2_000.0], [0.0]])).predictions.tolist() == [0, 100]


def test_a_graph_that_differs_from_its_card_is_refused():
    forest, card = ladder(3)
    model = parse_model(artefact.write_artefact(forest, card))
    assert Model(reseal(model)).predict([[0.5]]) == [1]
    model = parse_model(artefact.write_artefact(forest, card))
    next(operator for operator in model.graph.node if operator.op_type == "Div").op_type = "Pow"
    with pytest.raises(ArtefactError, match="not the one that its card describes"):
        Model(reseal(model))


if __name__ == "__main__":
    fuzz(Path(sys.argv[1]), *map(int, sys.argv[2:]))
