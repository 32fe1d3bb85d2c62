"""A model that a release has published opens whole in every later one.

If one of these fails, mend the reader. The files and their answers are never recorded again.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from rimba.runtime import graph, load, traversal
from rimba.runtime.card import FORMAT_VERSION
from rimba.runtime.drift import DriftMeter
from rimba.runtime.model import Model
from rimba.training.interop.portable import export_portable

FILES = sorted(Path(__file__).parent.glob("*/*.onnx"))
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
pytestmark = pytest.mark.filterwarnings("ignore::rimba.runtime.encoding.UnseenCategoryWarning")


def assert_holds(found, recorded, tolerance=0.0):
    """A later release may add keys, and add in another order."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value, tolerance)
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_holds(*pair, tolerance)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=0, abs=tolerance)
    else:
        assert (found, type(found)) == (recorded, type(recorded))


def test_every_format_has_its_files():
    assert {int(file.parent.name) for file in FILES} == set(range(1, FORMAT_VERSION + 1))


@each_file
def test_it_gives_its_recorded_answers(file):
    model, recorded = load(file), json.loads(file.with_suffix(".json").read_text())
    rows = recorded.pop("rows")
    for method, answers in recorded.items():
        found = getattr(model, method)(rows)
        tolerance = 1e-6 if model.card.kind == "foreign" else 1e-11  # LightGBM's graph adds in float32
        assert_holds(found if method == "explain" else found.tolist(), answers, tolerance)


@each_file
def test_nothing_in_its_card_is_lost(file):
    written = next(each.value for each in onnx.load(file).metadata_props if each.key == "rimba.card")
    assert_holds(load(file).describe(), json.loads(written))


@each_file
def test_it_can_be_exported_monitored_and_scored_natively(file, tmp_path):
    model = load(file)
    export_portable(model, tmp_path / "portable.onnx")  # which checks its own result
    matrix = model.encoder.matrix(json.loads(file.with_suffix(".json").read_text())["rows"])
    predictions = model.score(matrix).predictions
    meter = DriftMeter(model.card)
    meter.report(meter.count(matrix, predictions))
    if model.card.kind != "foreign":
        native = traversal.score(model.forest, matrix, model.card.decision).predictions
        np.testing.assert_allclose(native, predictions, rtol=1e-14)


@each_file
def test_it_loads_whatever_the_exporter_and_protobuf_would_write_now(file, monkeypatch):
    for name in ("add_operator", "add_constant", "declare", "ModelProto"):
        monkeypatch.setattr(graph, name, None)
    rewritten = onnx.load(file).SerializeToString()  # its lists are not packed
    assert rewritten != file.read_bytes()
    assert Model(rewritten).card == load(file).card
