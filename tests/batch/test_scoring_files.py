import csv
import errno
import gzip
import os
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rimba.batch import engines, scorer
from rimba.batch.engines import choose_engine, run_engine
from rimba.batch.job import Job
from rimba.batch.local import score_file
from rimba.runtime import RimbaError, load
from rimba.runtime.drift import DriftMeter
from rimba.training import RandomForestClassifier, RandomForestRegressor, publish

AS_TEXT = {"schema_overrides": {"id": pl.String}}
READ = {
    "csv": lambda path: pl.read_csv(path, **AS_TEXT),
    "csv.gz": lambda path: pl.read_csv(gzip.decompress(path.read_bytes()), **AS_TEXT),
    "tsv": lambda path: pl.read_csv(path, separator="\t", **AS_TEXT),
    "jsonl": pl.read_ndjson,
    "parquet": pl.read_parquet,
}
WRITE = {
    "csv": pl.DataFrame.write_csv,
    "parquet": lambda frame, path: frame.write_parquet(path, row_group_size=700),
    "arrow": pl.DataFrame.write_ipc,
    "jsonl": pl.DataFrame.write_ndjson,
    "xlsx": pl.DataFrame.write_excel,
    "european.csv": lambda frame, path: (
        frame.rename(str.upper)
        .rename({"ID": "id"})
        .write_csv(
            path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M", include_bom=True
        )
    ),
}


@pytest.fixture
def score(orders_model, tmp_path, monkeypatch):
    """Runs a job in an empty folder, on pieces small enough that there are many."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scorer, "PIECE_BYTES", 20_000)

    def run(source, output="out.csv", model=orders_model, progress=None, **options):
        return score_file(model, Job(source=source, output=output, **options), n_threads=3, progress=progress)

    return run


@pytest.mark.parametrize(
    ("source", "output"), [*((source, "parquet") for source in WRITE), *(("csv", output) for output in READ)]
)
def test_every_format_gives_the_models_scores_in_order(
    source, output, score, orders, expected_scores, tmp_path
):
    WRITE[source](orders, f"in.{source}")
    shares = []
    summary = score(
        f"in.{source}", f"out.{output}", keep=("id",), progress=lambda share, _: shares.append(share)
    )
    assert_frame_equal(READ[output](tmp_path / f"out.{output}"), expected_scores, check_exact=True)
    assert summary.tally.n_read == summary.tally.n_scored == orders.height
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("source", ["csv", "parquet", "arrow"])
def test_a_table_with_no_rows_gives_the_columns_alone(source, score, orders, expected_scores):
    WRITE[source](orders.clear(), "in")
    score("in", "out.parquet", keep=("id",))
    assert_frame_equal(pl.read_parquet("out.parquet"), expected_scores.clear())


def test_kept_columns_keep_their_types_and_values(score, orders):
    kept = {
        "big": pl.Series([2**63 - 1, None]),
        "money": pl.Series(["1.10", "2.00"]).cast(pl.Decimal(9, 2)),
        "zoned": orders["placed"].head(2).dt.replace_time_zone("Asia/Tokyo"),
        "tags": pl.Series([["a", "b"], None]),
        "kind": pl.Series(["=a", " b "], dtype=pl.Categorical),
        "wait": pl.Series([timedelta(hours=1), None]),
        "raw": pl.Series([b"\xff", None]),
        "none": pl.Series([None, None]),
    }
    orders.head(2).with_columns(**kept).write_parquet("in.parquet")
    for output in ("out.parquet", "out.csv", "out.jsonl"):
        score("in.parquet", output, keep=tuple(kept))
    assert_frame_equal(pl.read_parquet("out.parquet", columns=list(kept)), pl.DataFrame(kept))
    first = pl.read_csv("out.csv", infer_schema=False).row(0, named=True)
    assert [first[name] for name in ("big", "money", "tags", "kind")] == [
        str(2**63 - 1),
        "1.10",
        '["a","b"]',
        "'=a",
    ]


BAD = """id,amount,region,placed
1,10,north,2024-01-01
2,ten,west,soon

3,10,north
4,10,"far
east",2024-01-01
5,inf,south,2024-01-01
6,NA,South,
"""


def test_a_bad_row_stops_the_job_and_leaves_the_old_output(score, orders, tmp_path):
    (tmp_path / "in.csv").write_text(orders.drop("size").write_csv() + BAD.split("\n", 2)[2])
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(RimbaError, match=r"line 4002 of in\.csv, column 'amount': .*'ten'.*--rejects"):
        score("in.csv")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "out.csv"}


def test_rejects_are_set_aside_with_their_reasons_and_every_row_is_counted(score, tmp_path):
    (tmp_path / "in.csv").write_text(BAD)
    tally = score("in.csv", keep=("id",), rejects="rejects.csv").tally
    assert (tally.n_read, tally.n_scored, tally.n_rejected, tally.n_skipped) == (6, 3, 3, 1)
    assert tally.unseen_names == {"region": {"far\neast": 1}}
    assert pl.read_csv("out.csv")["id"].to_list() == [1, 4, 6]
    rejects = pl.read_csv("rejects.csv")
    assert rejects.select("id", "amount", "rejected_line").rows() == [
        (2, "ten", 3),
        (3, "10", 5),
        (5, "inf", 8),
    ]
    reasons = rejects["rejected_reason"]
    assert (
        "'ten'" in reasons[0]
        and "'soon'" in reasons[0]
        and "3 values" in reasons[1]
        and "infinite" in reasons[2]
    )
    assert score("rejects.csv", rejects="again.csv").tally.n_scored == 1  # the short row is whole there
    assert pl.read_csv("again.csv").columns == rejects.columns


def test_a_disk_that_fills_at_the_last_moment_changes_neither_output(score, tmp_path, monkeypatch):
    for name, text in (("in.csv", BAD), ("out.csv", "old"), ("rejects.csv", "old")):
        (tmp_path / name).write_text(text)
    outcomes = iter([None, OSError(errno.ENOSPC, "No space left on device")])

    def fsync(_):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(RimbaError, match="No space left"):
        score("in.csv", rejects="rejects.csv")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == [BAD, "old", "old"]


@pytest.mark.parametrize(
    ("source", "outputs"),
    [
        ("in.csv", {"output": "./in.csv"}),
        ("in.csv", {"output": "link.csv"}),
        ("in.csv", {"output": "hard.csv"}),
        ("in.csv", {"rejects": "in.csv"}),
        (".", {"output": "in.csv"}),
        ("in.csv", {"output": "new.csv", "rejects": "./new.csv"}),
    ],
)
def test_the_input_is_never_overwritten(source, outputs, score, tmp_path):
    (tmp_path / "in.csv").write_text(BAD)
    (tmp_path / "link.csv").symlink_to("in.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "in.csv")
    with pytest.raises(RimbaError, match="would overwrite"):
        score(source, **outputs)
    assert (tmp_path / "in.csv").read_text() == BAD


def test_a_replaced_output_stays_as_private_as_it_was(score, orders, tmp_path):
    orders.head().write_csv("in.csv")
    (tmp_path / "out.csv").touch(0o600)
    score("in.csv")
    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.xlsx"}, "doesn't name a format"),
        ({"output": "out.csv", "format": "parquet"}, "isn't a name for parquet"),
        ({"keep": ("idd",)}, "did you mean 'id'"),
        ({"keep": ("prediction",)}, "a column 'prediction' of its own"),
    ],
)
def test_a_job_that_cannot_work_is_refused(options, message, score, orders):
    orders.head().with_columns(prediction=1).write_csv("in.csv")
    with pytest.raises(RimbaError, match=message):
        score("in.csv", **options)


def test_formulas_stay_text_unless_verbatim(score, orders, tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@SUM(1)", "\t=cmd|' /C calc'!A0", "-A1", "=A1", "+1\n=2"]
    ordinary = ["-5", "+", "-", "@name", "-1.5e-3", "+44 20 7946", "a=b", "-x7_Q", "'=1"]
    cells = formulas + ordinary
    orders.head(len(cells)).with_columns(pl.Series("=note", cells)).write_csv("in.csv")
    guarded = ["'=note", *(f"'{cell}" for cell in formulas), *ordinary]
    for verbatim, expected, n_guarded in ((False, guarded, len(formulas) + 1), (True, ["=note", *cells], 0)):
        assert score("in.csv", keep=("=note",), verbatim=verbatim).tally.n_guarded == n_guarded
        with (tmp_path / "out.csv").open(newline="") as file:
            assert [row[0] for row in csv.reader(file)] == expected
    assert score("in.csv", "out.jsonl", keep=("=note",)).tally.n_guarded == 0


def test_drift_is_that_of_the_whole_file_and_names_the_feature_that_moved(score, orders, orders_model):
    shifted = orders.with_columns(pl.col("amount") + 40)
    shifted.write_csv("in.csv")
    meter, matrix = DriftMeter(orders_model.card), orders_model.encoder.matrix(shifted)
    drift = score("in.csv").drift
    assert drift == meter.report(meter.count(matrix, orders_model.score(matrix).predictions))
    assert list(drift.drifted()) == ["amount"]


def test_a_column_of_new_categories_is_counted_in_bounded_memory(score, orders):
    orders.with_columns(region="id").write_csv("in.csv")
    tally = score("in.csv").tally
    assert tally.unseen_rows == {"region": orders.height}
    assert len(tally.unseen_names["region"]) <= 100


def test_a_last_row_that_says_total_is_pointed_out(score, orders, tmp_path):
    (tmp_path / "in.csv").write_text(orders.write_csv() + "Total,400000,,,\n")
    (notice,) = score("in.csv").tally.notices
    assert notice.startswith("Scored line 4002 of in.csv, which says Total")


def test_extras_add_their_columns(score, orders):
    orders.write_csv("in.csv")
    score("in.csv", extras=(lambda model, matrix, scores: {"top": scores.probabilities.max(axis=1)},))
    scores = pl.read_csv("out.csv")
    assert scores["top"].equals(scores.select("^probability_.*$").max_horizontal())


def test_ordering_rows_for_onnxruntime_changes_no_answer(orders, orders_model, monkeypatch):
    monkeypatch.setattr(engines, "_ORDERED_NODES", 0)
    matrix = orders_model.encoder.matrix(orders)
    np.testing.assert_equal(run_engine(orders_model, "onnxruntime", matrix), orders_model.score(matrix))


def test_auto_is_native_for_many_rows_only(orders_model):
    assert [choose_engine(orders_model, "auto", n) for n in (1_000, 50_000_000)] == ["onnxruntime", "native"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.sampled_from([0, 2, 5]), st.sampled_from([2, 40, 90]), st.integers(1, 12))
def test_the_engines_agree(tmp_path_factory, seed, n_classes, n_categories, n_trees):
    random = np.random.default_rng(seed)

    def table(n_rows, n_categories):
        columns = [
            pl.Series("x", random.normal(size=n_rows)),
            pl.Series("steps", random.integers(0, 9, n_rows) / 2),
            pl.Series("kind", [f"k{i}" for i in random.integers(0, n_categories, n_rows)]),
        ]
        return pl.DataFrame([c.scatter(np.flatnonzero(random.random(n_rows) < 0.1), None) for c in columns])

    estimator = RandomForestClassifier if n_classes else RandomForestRegressor
    y = random.integers(0, n_classes, 400) if n_classes else random.normal(size=400)
    forest = estimator(
        n_estimators=n_trees, max_features=2, min_samples_leaf=1 + seed % 3, random_state=seed
    ).fit(table(400, n_categories), y)
    model = load(publish(forest, tmp_path_factory.mktemp("models"), "random"))
    matrix = model.encoder.encode(table(1_000, n_categories + 2).with_columns(pl.col("steps") / 2)).matrix
    ours, theirs = (run_engine(model, engine, matrix) for engine in ("native", "onnxruntime"))
    # The engines may add the same leaves in another order.
    np.testing.assert_allclose(ours.predictions, theirs.predictions, rtol=0, atol=1e-14)
    if n_classes:
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, rtol=0, atol=1e-14)
