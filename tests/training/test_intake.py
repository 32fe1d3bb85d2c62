"""The parts that a file's columns play in training."""

from datetime import date, timedelta

import polars as pl
import pytest

from rimba.runtime import RimbaError
from rimba.training.demo import PENGUINS
from rimba.training.intake import Source, take_in


@pytest.fixture
def take(tmp_path):
    rows = range(200)
    pl.DataFrame(
        {
            "x": [i % 7 + 0.5 for i in rows],
            "day": [date(2024, 1, 1) + timedelta(i // 5) for i in rows],
            "plan": ["basic", "full"] * 100,
            "takings": [f"${i}.5M" if i < 60 else "unknown" for i in rows],
        }
    ).write_csv(path := tmp_path / "table.csv")
    return lambda **roles: take_in(Source(data=str(path), **roles), None, lambda notice: None)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"target": "takings"}, "61 labels in 200 rows.*60 of them have one row.*plain numbers"),
        ({"target": "day"}, "40 labels in 200 rows.*which are dates"),
        ({"target": "plan", "task": "regression"}, "holds 'basic', and a regression needs numbers.*--task"),
        ({"target": "x", "weight": "plan"}, "holds 'basic'; give --weight a column of numbers"),
    ],
)
def test_a_column_that_cannot_play_its_part_is_refused(take, roles, message):
    with pytest.raises(RimbaError, match=message):
        take(**roles)


def test_unlikely_classes_are_taken_when_the_task_is_given(take):
    assert take(target="day", task="classification").examples.n_classes == 40


@pytest.mark.parametrize("role", ["order_by", "group_by"])
def test_an_ignored_column_can_still_make_the_folds(take, role):
    intake = take(target="plan", ignore=["DAY", "takings"], **{role: "day"})
    assert [feature.name for feature in intake.examples.features] == ["x"]
    assert intake.keys.tolist() == [i // 5 for i in range(200)]


def test_a_penguin_whose_sex_is_na_has_a_missing_one():
    examples = take_in(Source(data=str(PENGUINS), target="species"), None, lambda notice: None).examples
    assert {feature.name: feature.categories for feature in examples.features}["sex"] == ("male", "female")
