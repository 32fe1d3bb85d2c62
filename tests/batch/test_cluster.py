"""Scoring and training with a real Dask scheduler and two worker processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rimba.batch.cluster import score_on_cluster
from rimba.batch.job import Job
from rimba.batch.local import score_file
from rimba.runtime import RimbaError, load
from rimba.runtime import cluster as connection
from rimba.runtime.tables import read_table
from rimba.training import RandomForestClassifier, publish

PARTITION_BYTES = 16_000


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, []
        file = folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
        self.address = json.loads(
            until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text())
        )["address"]
        self.client = stack.enter_context(distributed.Client(self.address, set_as_default=False))
        self.fill()

    def start(self, role, *arguments):
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{role}",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        log = self.stack.enter_context((self.folder / "log").open("a"))
        process = self.stack.enter_context(
            subprocess.Popen([*command, *arguments], cwd=self.folder, stderr=log)
        )
        self.stack.callback(process.kill)
        return process

    def fill(self):
        while len(self.workers) < 2:
            options = ["--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
            self.workers.append(
                self.start("worker", self.address, *options, "--local-directory", self.folder)
            )
        pids = {worker.pid for worker in self.workers}
        until(lambda: len(self.client.nthreads()) == 2 and set(self.client.run(os.getpid).values()) == pids)

    def n_tasks_done(self):
        counts = self.client.run(lambda dask_worker: dask_worker.state.executed_count)
        return [counts[worker] for worker in sorted(counts)]

    def wait_until_idle(self):
        until(lambda: not any(self.client.run(lambda dask_worker: len(dask_worker.state.executing)).values()))

    def shared_values(self):
        held = self.client.run(lambda dask_worker: [name for name in dask_worker.plugins if "rimba" in name])
        return [name for names in held.values() for name in names]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def score(cluster, orders, orders_model, tmp_path, monkeypatch):
    """Runs a job by relative paths, from another folder than the workers'."""
    monkeypatch.chdir(tmp_path)
    orders.write_csv("in.csv")

    def run(output, source="in.csv", model=orders_model, progress=None, **options):
        job = Job(source=source, output=output, keep=("id",), **options)
        return score_on_cluster(
            model, job, cluster.address, partition_bytes=PARTITION_BYTES, progress=progress
        )

    return run


def stop_half_way(share, n_rows):
    if share >= 0.5:
        raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_one_file_is_what_one_machine_writes(suffix, score, orders, orders_model, tmp_path):
    with (tmp_path / "in.csv").open("a") as file:
        file.write('bad,ten,north,,\n"two\nlines",1,west,,\n')
    summary = score(f"out.{suffix}", rejects="rejects.csv")
    local = score_file(
        orders_model,
        Job(source=str(tmp_path / "in.csv"), output=f"local.{suffix}", keep=("id",), rejects="r.csv"),
    )
    assert_frame_equal(
        read_table(f"out.{suffix}").frame, read_table(f"local.{suffix}").frame, check_exact=True
    )
    assert (tmp_path / "rejects.csv").read_text() == (tmp_path / "r.csv").read_text()
    assert summary.n_parts > 8 and summary[:2] == local[:2]
    assert not list(tmp_path.glob(".*"))


def test_a_folder_of_parts_by_fsspec_urls(score, orders, expected_scores, tmp_path, cluster):
    (tmp_path / "in").mkdir()
    orders[:3000].write_parquet("in/a.parquet", row_group_size=500)
    orders[3000:].write_ipc("in/b.arrow")
    assert score(f"file://{tmp_path}/out", f"file://{tmp_path}/in", engine="native").n_parts == 7
    assert_frame_equal(pl.read_parquet("out/*.parquet"), expected_scores)
    assert (tmp_path / "out" / "_SUCCESS").exists() and not (tmp_path / "out" / "_UNFINISHED").exists()
    assert not cluster.shared_values()


def test_a_rerun_skips_finished_parts_only_if_nothing_changed(
    score, orders, expected_scores, tmp_path, cluster
):
    with pytest.raises(KeyboardInterrupt):
        score("out", progress=stop_half_way)
    cluster.wait_until_idle()
    with pytest.raises(RimbaError, match="didn't finish"):
        read_table("out")
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("part-*")}
    summary = score("out")
    assert summary.n_parts_reused == len(finished) >= summary.n_parts / 2
    assert summary.tally.n_scored == orders.height
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert_frame_equal(pl.read_parquet("out/*.parquet"), expected_scores)

    # Another input of the same size and modification time. Until it is done, the old output stands.
    before = (tmp_path / "in.csv").stat()
    orders.reverse().write_csv("in.csv")
    os.utime("in.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(KeyboardInterrupt):
        score("out", progress=stop_half_way)
    cluster.wait_until_idle()
    assert_frame_equal(read_table("out").frame, expected_scores)
    score("out")
    assert_frame_equal(pl.read_parquet("out/*.parquet"), expected_scores.reverse())

    forest = RandomForestClassifier(n_estimators=2, max_features=1, min_samples_leaf=1).fit(
        orders.drop("id", "size"), orders["size"]
    )
    other = load(publish(forest, "models", "orders"))
    assert score("out", model=other).n_parts_reused == 0
    assert (
        pl.read_parquet("out/*.parquet")["prediction"].to_list() == other.predict(orders.reverse()).tolist()
    )


def test_mistakes_reach_the_client_as_they_would_locally(score, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    for output, message in (
        ("mine", "holds other files"),
        ("in.csv", "would overwrite"),
        ("-", "name files"),
    ):
        with pytest.raises(RimbaError, match=message):
            score(output)
    with (tmp_path / "in.csv").open("a") as file:
        file.write("bad,ten,north,,\n")
    with pytest.raises(RimbaError, match=r"line 4002 of .*in\.csv, column 'amount'"):
        score("out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_an_input_that_changes_meanwhile_is_an_error(score, tmp_path):
    with pytest.raises(RimbaError, match="changed while"):
        score("out.csv", progress=lambda *_: (tmp_path / "in.csv").touch())


def test_a_missing_scheduler_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(RimbaError, match="no Dask scheduler answers"), connection.connect(address):
            pass


@pytest.mark.parametrize("options", [[], ["--task", "regression", "--target", "amount", "--cv", "2"]])
def test_training_gives_the_forest_that_one_machine_does(options, rimba, cluster, orders, tmp_path):
    # More trees than the pilot grows, since those stay on the client.
    orders.head(600).write_csv(tmp_path / "orders.csv")
    arguments = ["train", "orders.csv", "--target", "size", "--trees", 200, "--seed", 7, *options]
    rimba(*arguments, "--models", "local", cwd=tmp_path)
    before = cluster.n_tasks_done()
    rimba(*arguments, "--models", "remote", "--scheduler", cluster.address, cwd=tmp_path)
    assert all(after > n for after, n in zip(cluster.n_tasks_done(), before, strict=True))
    local, remote = (load(tmp_path / models / "orders") for models in ("local", "remote"))
    assert local.forest.nodes.tobytes() == remote.forest.nodes.tobytes()
    assert local.forest.values.tobytes() == remote.forest.values.tobytes()
    assert local.card.evaluation == remote.card.evaluation


def long_job(command, cluster, orders, orders_model, folder):
    """A running `rimba score` that has finished a few of its many parts."""
    orders.write_csv(folder / "in.csv")
    arguments = [orders_model.path, "in.csv", "--keep", "id", "--output", "out/", "--partition-mb", "0.002"]
    process = subprocess.Popen(
        [command, "score", *arguments, "--scheduler", cluster.address],
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
    )
    until(lambda: process.poll() is not None or len(list(folder.glob("out/part-*"))) >= 5)
    return process


def test_a_killed_client_leaves_no_model_on_the_workers(command, cluster, orders, orders_model, tmp_path):
    with long_job(command, cluster, orders, orders_model, tmp_path) as process:
        process.kill()
    assert not (tmp_path / "out" / "_SUCCESS").exists()
    until(lambda: not cluster.shared_values())


def test_every_row_appears_once_when_a_worker_is_killed(
    command, cluster, orders, orders_model, expected_scores, tmp_path
):
    cluster.fill()
    with long_job(command, cluster, orders, orders_model, tmp_path) as process:
        cluster.workers.pop().kill()
        assert not (tmp_path / "out" / "_SUCCESS").exists()
        assert "Read 4,000 rows: 4,000 scored" in process.communicate(timeout=120)[0]
    assert_frame_equal(pl.read_parquet(tmp_path / "out" / "*.parquet"), expected_scores)
    assert not list((tmp_path / "out").glob(".*"))
