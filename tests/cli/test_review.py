"""Each finding on a table built to have it, and none on clean ones."""

import shlex

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from rimba.training.understanding.review import review_of
from tests.cli.commands import command, trained


def table(n_rows=1_500, share=0.5, noise=1.0, seed=0):
    """`y` follows from `a` and `b`, and is True for `share` of the rows; with no share, it is a number."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, n_rows))
    y = a + 0.7 * b + noise * random.normal(size=n_rows)
    return pl.DataFrame({"a": a, "b": b, "y": y > np.quantile(y, 1 - share) if share else y})


def findings(model):
    return {finding.kind: finding for finding in review_of(model.card).findings}


def advice(finding):
    """The options that its next step ends with."""
    return shlex.split(finding.next_step[finding.next_step.index("--") :].removesuffix("."))


@pytest.mark.parametrize("share", [0.5, 0.25, None])
def test_a_sound_table_has_no_finding_and_its_drivers_are_named(tmp_path, share):
    found = review_of(trained(tmp_path, table(share=share)).card)
    assert found.findings == []
    assert found.summary[-2:] == ["It relies most on 'a', then on 'b'.", "Nothing looks wrong."]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "penguins"])
def test_clean_real_tables_raise_no_alarm(tmp_path, penguins, name):
    if name == "penguins":
        frame = penguins.rename({"species": "target"})
    else:
        frame = pl.from_pandas(getattr(datasets, f"load_{name}")(as_frame=True).frame)
    assert findings(trained(tmp_path, frame, target="target")) == {}


@pytest.mark.parametrize("form", ["copy", "nearly a copy", "missing unless true", "rare class", "number"])
def test_a_leak_is_named_and_goes_with_the_advice(tmp_path, form):
    frame, random = table(share={"number": None, "rare class": 0.03}.get(form, 0.5)), np.random.default_rng(1)
    y = frame["y"].to_numpy()
    leak = {
        "nearly a copy": lambda: (y ^ (random.random(len(y)) < 0.04)).astype(int),
        "missing unless true": lambda: np.where(y, random.random(len(y)), np.nan),
        "number": lambda: np.exp(y + 0.1 * random.normal(size=len(y))),
    }.get(form, lambda: np.where(y, "closed", "open"))()
    frame = frame.with_columns(pl.Series("it's later", leak))
    finding = findings(trained(tmp_path, frame))["leak"]
    assert advice(finding) == ["--ignore", "it's later"]
    assert "leak" not in findings(trained(tmp_path, frame, *advice(finding)))


@pytest.mark.parametrize("share", [0.5, None])
def test_an_unpruned_tree_overfits_and_a_pruned_one_does_not(tmp_path, share):
    frame = table(share=share)
    assert "--ccp-alpha cv" in findings(trained(tmp_path, frame, "--single-tree"))["overfitting"].next_step
    assert findings(trained(tmp_path, frame, "--single-tree", "--ccp-alpha", "cv")) == {}


def test_a_forest_that_learns_its_noise_overfits(tmp_path):
    deep = ["--max-features", "all", "--min-samples-leaf", "1"]
    assert "overfitting" in findings(trained(tmp_path, table(noise=2.5), *deep))
    assert "overfitting" not in findings(trained(tmp_path, table(noise=2.5)))


@pytest.mark.parametrize("share", [0.5, None])
@pytest.mark.parametrize("n_rows", [200, 1_500])
def test_noise_is_no_better_than_the_baseline_and_has_no_drivers(tmp_path, share, n_rows):
    model = trained(tmp_path, table(n_rows, share, noise=1e6))
    assert "baseline" in findings(model) and "relies" not in " ".join(review_of(model.card).summary)


@pytest.mark.parametrize("share", [0.02, 0.07])
def test_a_rare_class_is_found_and_the_advice_catches_more_of_it(tmp_path, share):
    frame = table(3_000, share, noise=1.5)
    plain = trained(tmp_path, frame)
    (finding,) = findings(plain).values()
    assert f"True ({3_000 * share:.0f} rows, {share:.0%})" in finding.detail
    tuned = trained(tmp_path, frame, *advice(finding))
    assert tuned.card.scores["recall"] > plain.card.scores["recall"] + 0.1 and findings(tuned) == {}


def test_a_class_of_a_few_rows_needs_more_rows(tmp_path, penguins):
    frame = penguins.with_columns(penguins["species"].clone().scatter([0, 1, 2], "King"))
    finding = findings(trained(tmp_path, frame, target="species"))["rare_classes"]
    assert "'King' (3 rows" in finding.detail and "Collect more" in finding.next_step


@pytest.mark.parametrize("is_text", [False, True])
def test_noise_with_many_values_has_inflated_importance(tmp_path, is_text):
    noise = np.random.default_rng(1).integers(300, size=1_500)
    frame = table().with_columns(pl.col("a", "b").round(), stamp=noise.astype(str if is_text else float))
    model = trained(tmp_path, frame, "--max-features", "sqrt", "--min-samples-leaf", "2")
    assert advice(findings(model)["inflated_importance"]) == ["--ignore", "stamp"]


@pytest.mark.parametrize("n_trees", [3, 20])
def test_too_few_trees(tmp_path, n_trees):
    frame = pl.from_pandas(datasets.load_digits(as_frame=True).frame)
    classic = ["--max-features", "sqrt", "--min-samples-leaf", "1"]
    finding = findings(trained(tmp_path, frame, *classic, "--trees", n_trees, target="target"))["few_trees"]
    assert findings(trained(tmp_path, frame, *classic, *advice(finding), target="target")) == {}


def test_the_review_closes_train_and_inspect(tmp_path):
    table(noise=1e6).write_csv(tmp_path / "t.csv")
    done = command("train", tmp_path / "t.csv", "--target", "y", "--models", tmp_path)
    assert done.stdout.index("Top features") < done.stdout.index("! No better than the baseline")
    assert "! No better than the baseline" in command("inspect", tmp_path / "t").stdout
