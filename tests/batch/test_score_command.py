"""`rimba score` as a process."""

import io
import signal
import subprocess
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal


def test_standard_input_to_standard_output_with_the_summary_apart(
    command, orders, orders_model, expected_scores
):
    strange = orders.head(1).with_columns(id=pl.lit("=1"), region=pl.lit("west"))
    rows = pl.concat([orders, strange]).write_csv()
    arguments = [command, "score", orders_model.path, "-", "--keep", "id"]
    done = subprocess.run(arguments, input=rows, capture_output=True, text=True, check=True)
    scores = pl.read_csv(io.StringIO(done.stdout), schema_overrides={"id": pl.String})
    assert_frame_equal(scores.head(-1), expected_scores)
    for said in (
        "Read 4,001 rows: 4,001 scored, 0 rejected (orders version 1, onnxruntime",
        "Unseen categories in 'region': 1 row ('west')",
        "Drift: no feature over 0.25",
        "before 1 cell that a spreadsheet would run",
    ):
        assert said in done.stderr


def test_a_bad_row_exits_2_with_one_message_and_no_rows(command, orders, orders_model):
    rows = orders.write_csv() + "1,2\n"
    done = subprocess.run(
        [command, "score", orders_model.path, "-"], input=rows, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: line 4002 of standard input") and done.stderr.count("\n") == 1


def test_a_file_on_standard_input_is_not_overwritten(command, orders, orders_model, tmp_path):
    orders.write_csv(path := tmp_path / "in.csv")
    with path.open() as file:
        arguments = [command, "score", orders_model.path, "-", "--output", path]
        done = subprocess.run(arguments, stdin=file, capture_output=True, text=True)
    assert "would overwrite the standard input" in done.stderr
    assert path.read_text() == orders.write_csv()


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_write_that_fails_part_way_leaves_the_old_output(output, command, orders, orders_model, tmp_path):
    orders.write_csv(tmp_path / "in.csv")
    (tmp_path / output).write_text("old")
    limited = ["sh", "-c", 'ulimit -f 8 && exec "$@"', "sh"]
    arguments = [command, "score", orders_model.path, "in.csv", "--keep", "id", "--output", output]
    done = subprocess.run([*limited, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {output} can't be written") and done.stderr.count("\n") == 1
    assert (tmp_path / output).read_text() == "old" and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_leaves_the_old_output(number, command, orders, orders_model, tmp_path):
    pl.concat([orders] * 50).write_parquet(tmp_path / "0.parquet")
    for i in range(1, 200):  # far more than can be scored before the signal
        (tmp_path / f"{i}.parquet").hardlink_to(tmp_path / "0.parquet")
    (tmp_path / "out").mkdir()
    (output := tmp_path / "out" / "scores.csv").write_text("old")
    arguments = [orders_model.path, tmp_path / "*.parquet", "--output", output, "--engine", "onnxruntime"]
    with subprocess.Popen([command, "score", *arguments, "--threads", "1"]) as process:
        while not any(path.stat().st_size > 1_000 for path in output.parent.iterdir()):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
    assert output.read_text() == "old"
    left = [path.name for path in output.parent.iterdir() if path != output]
    assert len(left) == (number == signal.SIGKILL)
    assert all(name.startswith(".") and name.endswith(".unfinished") for name in left)
