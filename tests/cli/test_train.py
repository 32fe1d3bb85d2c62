import json
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rimba.runtime import RimbaError, load
from rimba.training.columns import infer_task, judge
from tests.cli.commands import command

QUICK = ["--trees", "20", "--max-features", "sqrt", "--min-samples-leaf", "3"]


@pytest.fixture
def customers(tmp_path, monkeypatch):
    """customers.csv in the working folder, and its rows."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    calls, plan = random.poisson(2, 800), random.choice(["basic", "plus"], 800)
    frame = pl.DataFrame(
        {
            "customer_id": random.permutation(800) + 5_000,
            "name": [f"Person {i}" for i in range(800)],
            "note": [f"called on day {i % 90} about the last bill and a refund" for i in range(800)],
            "calls": calls,
            "plan": plan,
            "spend": random.gamma(2, 30, 800).round(2),
            "churn": np.where(calls + (plan == "basic") + random.normal(size=800) > 5, "Yes", "No"),
        }
    )
    frame.write_csv("customers.csv")
    return frame


def train(*options, data="customers.csv", target="churn"):
    return command("train", data, "--target", target, *QUICK, *options)


def test_train_says_what_it_inferred_and_ends_with_the_next_step(rimba, customers):
    customers.with_columns(customers["churn"].scatter([3, 4], None)).write_csv("customers.csv")
    done = rimba("train", "customers.csv", "--target", "Churn")
    for notice in (
        "Task: classification",
        "Dropped 2 of 800 rows",
        "'customer_id': it looks like an id",
        "'note': it is free text",
        "Categorical features: 'plan' (2)",
        "Growing trees",
    ):
        assert notice in done.stderr
    for result in (
        "Out-of-bag score",
        "baseline",
        "precision of Yes",
        "average precision of Yes",
        "Top features",
        "KB",
    ):
        assert result in done.stdout
    assert done.stdout.endswith("Next: rimba serve\n")
    card = json.loads(rimba("inspect", "models/customers", "--json").stdout)
    assert [card[key] for key in ("name", "version", "task", "target", "classes", "rows")] == [
        "customers",
        1,
        "classification",
        "churn",
        ["No", "Yes"],
        798,
    ]
    assert [(f["name"], f["type"]) for f in card["features"]] == [
        ("calls", "numeric"),
        ("plan", "categorical"),
        ("spend", "numeric"),
    ]
    assert max(card["permutation_importances"], key=card["permutation_importances"].get) == "calls"
    assert b"Person" not in load("models/customers").path.read_bytes()
    assert "(tuned)" in command("inspect", "models/customers/1").stdout


def test_a_mistake_exits_2_with_one_message(rimba, customers):
    done = rimba("train", "customers.csv", "--target", "churned", expect=2)
    assert "'churn'" in done.stderr.splitlines()[-1] and not done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--single-tree", "--trees is for a forest"),
        ("--validation customers.csv", "add --single-tree"),
        ("--group-by name --order-by calls", "give one of"),
        ("--models customers.csv", "not a folder that models can be written in"),
        ("--class-weight Yes", "CLASS=WEIGHT"),
        ("--positive maybe", "the classes are 'No', 'Yes'"),
        ("--cv 1", "from 2 folds"),
        ("--max-size 1KB", "no room for trees"),
    ],
)
def test_a_mistake_is_refused_before_the_fit(customers, tmp_path, options, message):
    with pytest.raises(RimbaError, match=message):
        train(*options.split(), "--trees", "100000")
    assert not (tmp_path / "models").exists()


def test_ctrl_c_stops_a_fit_quickly_and_publishes_nothing(tmp_path):
    pl.DataFrame(np.random.default_rng(0).normal(size=(100_000, 8))).write_parquet(tmp_path / "t.parquet")
    options = "train t.parquet --target column_0 --trees 5000 --max-features 4 --min-samples-leaf 20"
    program = Path(sys.executable).with_name("rimba")
    with subprocess.Popen(
        [program, *options.split()], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            assert any(line.startswith("Growing trees") for line in job.stderr)
            job.send_signal(signal.SIGINT)
            assert job.wait(10) == 130 and "Traceback" not in job.stderr.read()
        finally:
            job.kill()
    assert not (tmp_path / "models").exists()


def test_a_goal_sets_the_threshold_and_a_size_bounds_the_file(customers):
    done = command(
        "train", "customers.csv", "--target", "churn", "--threshold", "recall=0.8", "--max-size", "16KB"
    )
    model = load("models/customers")
    assert model.n_bytes <= 16_000 and 0.8 <= model.card.scores["recall"] < 0.85
    assert "It predicts Yes from a probability of" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 110


def test_the_version_is_the_distributions():
    assert command("--version").stdout == f"rimba {version('rimba')}\n"


def test_the_same_data_gives_the_same_file(customers):
    train("--threads", "1"), train("--threads", "2"), train("--seed", "1")
    first, second, third = (load(f"models/customers/{number}").path.read_bytes() for number in (1, 2, 3))
    assert first == second != third


def test_an_unmet_requirement_publishes_nothing(customers, tmp_path):
    done = train("--require", "auc>=0.6", "--require", "auc >= 0.999")
    assert done.exit_code == 1 and "auc>=0.999 is required" in done.stderr
    assert not (tmp_path / "models").exists()
    assert train("--require", "auc>=0.6", "--require", "log_loss<5").exit_code == 0
    with pytest.raises(RimbaError, match="scores are accuracy, auc"):
        train("--require", "rmse<1")


def test_a_retrain_keeps_the_order_and_refuses_a_breach_before_fitting(customers):
    train()
    customers[customers.columns[::-1]].write_csv("customers.csv")
    train()
    assert [feature.name for feature in load("models/customers/2").card.features] == [
        "calls",
        "plan",
        "spend",
    ]
    for options, cause in [
        (["--categorical", "calls"], "'calls' would change from numeric to categorical"),
        (["--include", "note"], "the feature 'note' is new"),
        (["--target", "plan"], "the target would change"),
    ]:
        with pytest.raises(RimbaError, match=f"{cause}.*--change-schema"):
            train(*options, "--trees", "100000")
    assert "Next: rimba promote models/customers/3" in train("--include", "note", "--hold").stdout
    assert load("models/customers").version == 2
    train("--include", "note", "--change-schema")
    assert load("models/customers").version == 4


def test_promote_and_rollback_move_the_live_version(customers):
    train()
    with pytest.raises(RimbaError, match="no other version"):
        command("rollback", "models/customers")
    train(), train("--hold")
    for step, path, live in [
        ("promote", "", 3),
        ("rollback", "", 2),
        ("rollback", "", 1),
        ("promote", "/2", 2),
    ]:
        assert f"Version {live} is live" in command(step, f"models/customers{path}").stdout
        assert load("models/customers").version == live
    train()
    assert load("models/customers").version == 4 and load("models/customers/3").version == 3


def test_grouped_folds_expose_a_score_that_repeated_ids_flatter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(200), 5)
    height, ill = random.normal(170, 9, 200)[patient], (random.random(200) < 0.5)[patient]
    pl.DataFrame({"patientId": patient, "height": height, "ill": ill}).write_parquet("visits.parquet")
    assert "'patientId' repeats" in (notices := train(data="visits.parquet", target="ill").stderr)
    assert "--cv 5" in notices and load("models/visits").card.scores["auc"] > 0.85
    done = train("--cv", "4", "--group-by", "patientId", data="visits.parquet", target="ill")
    assert "Cross-validated score" in done.stdout and "±" in done.stdout and "repeats" not in done.stderr
    assert load("models/visits").card.scores["auc"] == pytest.approx(0.5, abs=0.12)


def test_ordered_folds_never_look_ahead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    day = np.random.default_rng(0).permutation(300) + 1_000
    pl.DataFrame({"day": day, "sales": day * 1.5}).write_csv("shop.csv")
    train("--cv", "5", data="shop.csv", target="sales")
    train("--cv", "5", "--order-by", "day", data="shop.csv", target="sales")
    shuffled, ordered = (load(f"models/shop/{number}").card.scores["mae"] for number in (1, 2))
    assert shuffled < 5 and ordered > 37  # a tree can't follow a trend: on average half a fold behind


def test_the_methods_reach_the_card(customers):
    train(
        "--positive",
        "no",
        "--threshold",
        "0.9",
        "--class-weight",
        "Yes=3",
        "--voting",
        "hard",
        "--max-leaf-nodes",
        "4",
        "--weight",
        "spend",
        "--max-samples",
        "0.5",
        "--criterion",
        "entropy",
    )
    card = load("models/customers").card
    assert (card.decision.positive, card.decision.threshold, card.nodes) == (0, 0.9, 20 * 7)
    assert [feature.name for feature in card.features] == ["calls", "plan"]
    customers[400:].write_csv("later.csv"), customers[:400].write_csv("customers.csv")
    sizes = []
    for options in [], ["--ccp-alpha", "cv", "--threshold", "f1"], ["--validation", "later.csv"]:
        command("train", "customers.csv", "--target", "churn", "--name", "tree", "--single-tree", *options)
        card = load("models/tree").card
        assert (card.kind, card.evaluation.method) == ("tree", "cross-validation")
        sizes.append(card.nodes)
    assert max(sizes[1:]) < sizes[0] / 2


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("PassengerId", list(range(100, 0, -1)), False),
        ("row", list(range(1, 101)), False),
        ("ticket", [f"T{i // 5 * 4 + i % 4}" for i in range(100)], False),
        ("customer name", [f"P{i % 30}" for i in range(120)], False),
        ("blank", [None] * 100, False),
        ("year", list(range(1920, 2020)), True),
        ("paid", [i * 37 % 1000 for i in range(100)], True),
        ("store_id", [i % 12 for i in range(100)], True),
        ("zip", [f"{i % 3000:05}" for i in range(30_000)], True),
        ("education", ["some college but no degree of any kind", "none"] * 50, True),
    ],
)
def test_ids_and_free_text_are_told_from_features(name, values, is_kept):
    assert (judge(pl.Series(name, values)).reason is None) == is_kept


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0, 1, 1], "classification"),
        ([1.0, 2.0, 3.0] * 9, "classification"),
        ([3, 9, 4, 7], "regression"),
        (list(range(40)) * 9, "regression"),
        ([0.5, 1.5] * 9, "regression"),
    ],
)
def test_the_task_follows_from_the_target(values, task):
    assert infer_task(pl.Series(values))[0] == task
