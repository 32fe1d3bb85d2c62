import numpy as np
import polars as pl
import pytest

from rimba.runtime import RimbaError, load
from rimba.training import RandomForestRegressor, publish


def noisy(n_rows, seed):
    """The noise is five times as large where `rough` is over a half, which the mean says nothing of."""
    random = np.random.default_rng(seed)
    frame = pl.DataFrame(random.random((n_rows, 3)), schema=["slope", "rough", "idle"])
    noise = random.normal(size=n_rows) * np.where(frame["rough"] > 0.5, 1.0, 0.2)
    return frame, 4 * frame["slope"].to_numpy() + noise


def covered(ends, y):
    return (ends[:, 0] <= y) & (y <= ends[:, 1])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(publish(RandomForestRegressor().fit(*noisy(6_000, 0)), tmp_path_factory.mktemp("m"), "m"))


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_an_interval_covers_its_share_of_new_rows(model, level):
    frame, y = noisy(10_000, 1)
    # Four standard errors of the calibration and the test together.
    allowed = 4 * np.sqrt(level * (1 - level) * (1 / 6_000 + 1 / 10_000))
    assert covered(model.predict_interval(frame, level), y).mean() == pytest.approx(level, abs=allowed)


def test_intervals_are_wider_where_the_data_is_noisier(model):
    frame, y = noisy(10_000, 1)
    ends, rough = model.predict_interval(frame), (frame["rough"] > 0.5).to_numpy()
    widths = ends[:, 1] - ends[:, 0]
    assert widths[rough].mean() > 3.5 * widths[~rough].mean()
    assert [covered(ends, y)[rows].mean() for rows in (rough, ~rough)] == pytest.approx([0.9, 0.9], abs=0.03)


def test_a_single_trees_intervals_widen_with_its_errors_and_stay_positive(rimba, tmp_path):
    random = np.random.default_rng(0)
    size = random.uniform(0, 10, 6_000)
    frame = pl.DataFrame({"size": size, "price": size * random.gamma(4, 0.25, 6_000)})
    frame[:3_000].write_csv(tmp_path / "t.csv")
    frame[3_000:].write_csv(tmp_path / "new.csv")
    rimba("train", "t.csv", "--target", "price", "--single-tree", "--min-samples-leaf", 50, cwd=tmp_path)
    done = rimba("score", "models/t", "new.csv", "--interval", 0.9, "--keep", "size", cwd=tmp_path)
    ends = pl.read_csv(done.stdout.encode())[["prediction_low", "prediction_high"]].to_numpy()
    widths, is_large = ends[:, 1] - ends[:, 0], size[3_000:] > 5
    assert 0.87 < covered(ends, frame["price"][3_000:].to_numpy()).mean() < 0.93
    assert widths[is_large].mean() > 2 * widths[~is_large].mean()
    assert ends.min() >= 0


@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e200, 0), (1e-3, 1e9)])
def test_the_targets_unit_makes_no_difference(tmp_path, unit, origin):
    (frame, y), (new, truth) = noisy(1_000, 0), noisy(2_000, 1)
    forest = RandomForestRegressor(max_features=2, min_samples_leaf=5).fit(frame, y * unit + origin)
    ends = load(publish(forest, tmp_path, "m")).predict_interval(new)
    assert 0.86 < covered(ends, truth * unit + origin).mean() < 0.94


def test_a_constant_target_has_an_interval_of_no_width(tmp_path):
    frame, _ = noisy(100, 0)
    model = load(publish(RandomForestRegressor().fit(frame, np.full(100, 7.0)), tmp_path, "m"))
    assert model.predict_interval(frame[:1]).tolist() == [[7, 7]]
    assert model.predict_interval(frame[:0]).shape == (0, 2)


@pytest.mark.parametrize("level", [0, 1, 90, -0.5, float("nan"), True, "0.9"])
def test_a_level_that_is_no_share_is_refused(model, level):
    with pytest.raises(RimbaError, match="between 0 and 1"):
        model.predict_interval([[0, 0, 0]], level)


def test_what_cannot_be_calibrated_is_refused_with_a_remedy(model, penguins_model, tmp_path):
    with pytest.raises(RimbaError, match="needs 19,999 held-out rows, and this model had 6,000"):
        model.predict_interval([[0, 0, 0]], 0.9999)
    with pytest.raises(RimbaError, match="use the probabilities"):
        load(penguins_model).predict_interval([[None] * 7])
    unscored = RandomForestRegressor(n_estimators=3, bootstrap=False).fit(*noisy(50, 0))
    with pytest.raises(RimbaError, match="no held-out errors"):
        load(publish(unscored, tmp_path, "m")).predict_interval([[0, 0, 0]])
