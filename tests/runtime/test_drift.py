import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rimba.runtime.card import Card
from rimba.runtime.drift import (
    DRIFTED,
    STABLE,
    DriftMeter,
    summarise_columns,
    summarise_numbers,
    summarise_scores,
)
from rimba.runtime.encoding import Encoder
from rimba.runtime.forest import Scores
from rimba.runtime.schema import Feature

DAY = 86_400
ZIPF = 1 / np.arange(1, 20_001)
POPULATIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "gappy": lambda rng, n: np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
    "seldom missing": lambda rng, n: np.where(rng.random(n) < 0.003, np.nan, rng.normal(size=n)),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.05) * rng.exponential(size=n),
    "flag": lambda rng, n: 1.0 * (rng.random(n) < 0.98),
    "count": lambda rng, n: 1.0 * rng.poisson(3, n),
    "constant": lambda rng, n: np.zeros(n),
    "3 levels": lambda rng, n: rng.choice(3, n, p=[0.5, 0.35, 0.15]).astype(str),
    "50 levels": lambda rng, n: rng.integers(50, size=n).astype(str),
    "3,000 levels": lambda rng, n: rng.integers(3000, size=n).astype(str),
    "long tail": lambda rng, n: rng.choice(len(ZIPF), n, p=ZIPF / ZIPF.sum()).astype(str),
}


def draw(rng, n_rows):
    return {name: population(rng, n_rows) for name, population in POPULATIONS.items()}


def feature_of(name, values):
    if values.dtype.kind != "U":
        return Feature(name, "datetime" if values.dtype.kind == "M" else "numeric")
    levels, counts = np.unique(values, return_counts=True)
    return Feature(name, "categorical", tuple(levels[np.argsort(-counts)].tolist()))


def meter_of(table, dtype=np.float64, **card):
    features = tuple(feature_of(name, values) for name, values in table.items())
    matrix = Encoder(features).encode(table).matrix.astype(dtype)
    card = {"task": "regression", "distributions": summarise_columns(matrix, features)} | card
    return DriftMeter(Card(kind="forest", target="y", rows=len(matrix), features=features, **card))


def report_of(meter, table, predictions=None):
    matrix = Encoder(meter.card.features).encode(table).matrix
    return meter.report(meter.count(matrix, np.zeros(len(matrix)) if predictions is None else predictions))


def instants(seconds):
    return (1_700_000_000 + seconds).astype("datetime64[s]")


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_infinity=False) | st.sampled_from([0.0, 1.0, 1 + 2**-52]), max_size=120))
@example([-1.7976931348623157e308, 5e-324, 1.7976931348623157e308])
def test_a_summary_counts_each_value_in_the_bin_that_its_edges_give(values):
    values = np.array(values, float)
    present = values[~np.isnan(values)]
    summary = summarise_numbers(values)
    bins = np.searchsorted(summary.edges, present, "left")
    assert list(summary.counts) == np.bincount(bins, minlength=len(summary.edges) + 1).tolist()
    assert summary.missing == len(values) - len(present)
    assert (summary.minimum, summary.maximum) == (min(present, default=None), max(present, default=None))
    if len(present):
        meter = meter_of({"x": values})
        counts = meter.count(values[:, None], np.zeros(len(values)))
        np.testing.assert_allclose(counts[0] / len(values), meter.training_shares()[0])


def test_continuous_values_get_twenty_equal_bins_and_a_common_value_its_own():
    spread = np.random.default_rng(0).normal(size=1000)
    assert summarise_numbers(spread).counts == (50,) * 20
    assert 9000 in summarise_numbers(np.concatenate([spread, np.full(9000, 0.5)])).counts


def test_scores_are_summarised_by_class_and_by_probability():
    scores = Scores(np.array([0, 0, 2]), np.array([[0.8, 0.1, 0.1], [0.5, 0.2, 0.3], [0, 0, 1.0]]))
    predictions, probabilities = summarise_scores(scores, 3)
    assert predictions.counts == (2, 0, 1)
    assert (probabilities.minimum, probabilities.maximum) == (0.5, 1.0)
    assert summarise_scores(Scores(np.array([1.0, 3.0])), 0) == (
        summarise_numbers(np.array([1.0, 3.0])),
        None,
    )


@pytest.mark.parametrize("n_training", [12, 60, 344, 5000])
def test_rows_like_the_training_rows_never_drift(n_training):
    rng = np.random.default_rng(n_training)
    for _ in range(25):
        meter = meter_of(draw(rng, n_training))
        for n_rows in (500, 3000):
            drift = report_of(meter, draw(rng, n_rows)).features
            assert max(drift.values()) < STABLE, drift


def test_the_training_rows_themselves_have_no_drift_even_from_float32():
    table = draw(np.random.default_rng(0), 1000) | {"tenths": np.tile([0.1, 0.3, 0.7, 0.9], 250)}
    report = report_of(meter_of(table, np.float32), table)
    assert set(report.features.values()) == {0.0}
    assert set(report.out_of_range.values()) == {0}


@pytest.mark.parametrize("n_training", [344, 20_000])
@pytest.mark.parametrize(
    ("name", "shift"),
    [
        ("normal", lambda values: values + 1),
        ("normal", lambda values: values * 2.5),
        ("skewed", lambda values: values * 100),
        ("gappy", lambda values: np.where(np.arange(len(values)) % 2, np.nan, values)),
        ("mostly zero", lambda values: values + 0.5),
        ("flag", lambda values: 1 - values),
        ("constant", lambda values: values + 1e-9),
        ("3 levels", lambda values: np.where(values == "1", "new", values)),
        ("50 levels", lambda values: np.char.mod("%d", values.astype(int) % 10)),
        ("3,000 levels", lambda values: np.full(len(values), max(values))),
        ("long tail", lambda values: np.char.add(values, "x")),
    ],
)
def test_a_shift_is_found_in_that_feature_alone(n_training, name, shift):
    rng = np.random.default_rng(1)
    training, traffic = draw(rng, n_training), draw(rng, 500)
    traffic[name] = shift(training[name][np.arange(500) % n_training])
    report = report_of(meter_of(training), traffic)
    assert list(report.drifted()) == [name]
    assert sorted(report.features.values())[-2] < STABLE


def test_large_samples_give_the_textbook_index():
    rng = np.random.default_rng(0)
    training, traffic = rng.normal(size=200_000), rng.normal(0.5, 1, 100_000)
    deciles = np.quantile(training, np.arange(1, 10) / 10)
    found = np.bincount(np.searchsorted(deciles, traffic)) / len(traffic)
    drift = report_of(meter_of({"x": training}), {"x": traffic}).features["x"]
    assert drift == pytest.approx(((found - 0.1) * np.log(found / 0.1)).sum(), abs=0.001)


def test_fewer_than_500_rows_have_counts_but_no_drift():
    meter = meter_of({"x": np.arange(100.0), "c": np.array(["a", "b"] * 50)})
    rows = {"x": np.array([-1, 0, 99, 100, np.nan] * 100), "c": np.array(["a", "z", "", "", "b"] * 100)}
    few = report_of(meter, {name: values[:499] for name, values in rows.items()})
    assert (few.features, few.prediction) == ({}, None)
    assert (few.missing, few.unseen, few.out_of_range) == ({"x": 99, "c": 200}, {"c": 100}, {"x": 200})
    assert set(report_of(meter, rows).drifted()) == {"x", "c"}


def test_counts_of_batches_add_up_to_those_of_the_whole():
    rng = np.random.default_rng(0)
    meter = meter_of(draw(rng, 400))
    matrix = Encoder(meter.card.features).encode(draw(rng, 30_000)).matrix
    parts = [meter.count(part, part[:, 0]) for part in np.split(matrix, [0, 1, 8, 1000])]
    np.testing.assert_array_equal(sum(parts), meter.count(np.asfortranarray(matrix), matrix[:, 0]))


def test_predictions_drift_against_the_held_out_ones():
    rng = np.random.default_rng(0)
    table = {"x": np.zeros(600)}
    values, classes = rng.normal(size=600), rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    regressor = meter_of(table, prediction_distribution=summarise_numbers(values))
    assert report_of(regressor, table, rng.normal(size=600)).prediction < STABLE
    assert report_of(regressor, table, values + 1).prediction > DRIFTED
    summary, _ = summarise_scores(Scores(classes, np.eye(3)[classes]), 3)
    classifier = meter_of(table, task="classification", classes=(2, 10, 3), prediction_distribution=summary)
    assert report_of(classifier, table, classes).prediction == 0
    assert report_of(classifier, table, 2 - classes).prediction > DRIFTED


def test_time_moving_on_is_no_drift_but_a_change_of_habit_is():
    rng = np.random.default_rng(0)
    year = rng.integers(365 * DAY, size=2000)
    meter = meter_of({"at": instants(year), "x": np.zeros(2000)})

    def drift(values):
        return report_of(meter, {"at": values, "x": np.zeros(2000)}).features["at"]

    assert drift(instants(year + 3 * 365 * DAY)) < STABLE
    for span in (3600, DAY, 10 * DAY, 100 * DAY):
        assert drift(instants(400 * DAY + rng.integers(span, size=2000))) < STABLE
    assert drift(instants(year // DAY * DAY)) > DRIFTED  # always the same hour
    assert drift(instants(year // (7 * DAY) * 7 * DAY + year % 3600)) > DRIFTED
    assert drift(np.where(year % 2, np.datetime64("NaT", "s"), instants(year))) > DRIFTED


def test_a_model_with_no_distributions_still_counts_missing_and_unseen_values():
    meter = meter_of({"x": np.arange(2.0), "c": np.array(["a", "b"])}, distributions=())
    report = report_of(meter, {"x": np.array([np.nan, 5] * 300), "c": np.array(["a", "z"] * 300)})
    assert report == (600, {}, None, {"x": 300, "c": 0}, {"c": 300}, {})
