import json

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from rimba.runtime import RimbaError
from tests.cli.commands import command, trained
from tests.random_tables import LABELS

QUICK = ["--trees", "20", "--max-features", "0.5", "--min-samples-leaf", "3"]


def prepared(folder, kind):
    """A model, and new rows that are also in new.parquet."""
    random, labels = np.random.default_rng(0), LABELS[kind]
    frame = pl.DataFrame(random.normal(size=(1_500, 4)), schema=["a", "b", "c", "noise"])
    y = frame.sum_horizontal()
    frame = frame.drop("noise").with_columns(
        y=pl.Series(labels)[(y.rank("ordinal") - 1) * len(labels) // len(y)] if labels else y
    )
    frame[700:].write_parquet(folder / "new.parquet")
    return trained(folder, frame[:700], *QUICK), frame[700:]


def evaluated(folder, *options, model="t", data="new.parquet"):
    return json.loads(command("evaluate", folder / model, folder / data, "--json", *options).stdout)


@pytest.mark.parametrize("kind", ["binary", "words"])
def test_class_scores_are_scikit_learns(tmp_path, kind):
    model, new = prepared(tmp_path, kind)
    y, labels, probabilities = new["y"].to_numpy(), model.predict(new), model.predict_proba(new)
    found, is_class = evaluated(tmp_path), y[:, None] == model.classes
    assert found["scores"]["accuracy"] == pytest.approx(metrics.accuracy_score(y, labels))
    assert found["scores"]["auc"] == pytest.approx(metrics.roc_auc_score(is_class, probabilities))
    assert found["scores"]["log_loss"] == pytest.approx(-np.log(probabilities[is_class].clip(1e-15)).mean())
    assert found["confusion"] == metrics.confusion_matrix(y, labels).tolist()
    for k, each in enumerate(found["classes"]):
        actual, called, top = is_class[:, k], labels == each["label"], np.argsort(-probabilities[:, k])[:80]
        assert each["precision"] == pytest.approx(metrics.precision_score(actual, called))
        assert each["recall"] == pytest.approx(metrics.recall_score(actual, called))
        assert each["average_precision"] == pytest.approx(
            metrics.average_precision_score(actual, probabilities[:, k])
        )
        assert each["lift"] == pytest.approx(actual[top].mean() / actual.mean(), rel=0.02)  # ties
    assert found["baseline"]["accuracy"] == pytest.approx(is_class.mean(axis=0).max())
    assert found["baseline"]["auc"] == 0.5
    printed = command("evaluate", tmp_path / "t", tmp_path / "new.parquet").stdout
    assert f"{found['scores']['auc']:.4f}    0.5000" in printed and "Confusion matrix" in printed


def test_regression_scores_are_scikit_learns(tmp_path):
    model, new = prepared(tmp_path, "regression")
    y, predicted, found = new["y"].to_numpy(), model.predict(new), evaluated(tmp_path)
    assert found["scores"] == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
            "r2": metrics.r2_score(y, predicted),
            "correlation": np.corrcoef(y, predicted)[0, 1],
        }
    )
    assert (found["baseline"]["rmse"], found["baseline"]["r2"]) == pytest.approx((y.std(), 0))


def test_against_gives_a_paired_interval_and_a_verdict(tmp_path):
    model, new = prepared(tmp_path, "binary")
    stump = trained(tmp_path, pl.read_parquet(tmp_path / "t.parquet"), "--single-tree", "--max-depth", 1)
    found = evaluated(tmp_path, "--against", stump.path, model="t/1")["against"]["scores"]
    gains = np.subtract(*(each.predict(new) == new["y"].to_numpy() for each in (model, stump)), dtype=float)
    reach = 1.96 * gains.std() / np.sqrt(len(gains))  # the normal approximation
    ends = found["accuracy"]["low"], found["accuracy"]["high"]
    assert ends == pytest.approx((gains.mean() - reach, gains.mean() + reach), abs=reach / 5)
    assert found["auc"]["verdict"] == found["brier"]["verdict"] == "better"
    assert evaluated(tmp_path, "--against", model.path)["against"]["scores"]["auc"]["verdict"] == "worse"
    assert evaluated(tmp_path, "--against", stump.path)["against"]["scores"]["auc"]["verdict"] == "unclear"


def test_require_gates_a_release_by_its_exit_code(rimba, tmp_path):
    model, _ = prepared(tmp_path, "binary")
    arguments = ["evaluate", model.path, tmp_path / "new.parquet", "--require", "auc>=0.6"]
    assert command(*arguments).exit_code == 0
    assert "auc>=0.999 is required" in rimba(*arguments, "--require", "auc>=0.999", expect=1).stderr
    with pytest.raises(RimbaError, match="scores are accuracy"):
        command(*arguments, "--require", "rmse<1")


def test_training_rows_and_unknown_labels_are_pointed_out(tmp_path):
    model, new = prepared(tmp_path, "words")
    assert "flatter" in command("evaluate", model.path, tmp_path / "t.parquet").stderr
    assert "flatter" not in command("evaluate", model.path, tmp_path / "new.parquet").stderr
    pl.concat([new, new.with_columns(y=pl.lit("oak"))]).write_parquet(tmp_path / "oaks.parquet")
    halved = evaluated(tmp_path, data="oaks.parquet")["scores"]["accuracy"]
    assert halved == pytest.approx(evaluated(tmp_path)["scores"]["accuracy"] / 2)
    new.with_columns(y=pl.lit("oak")).write_parquet(tmp_path / "oaks.parquet")
    with pytest.raises(RimbaError, match="no label in 'y' is one of the model's classes"):
        evaluated(tmp_path, data="oaks.parquet")
