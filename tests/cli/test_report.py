"""The report, as Chromium shows it."""

import json

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from rimba.runtime import RimbaError, load
from rimba.training import DecisionTreeRegressor, publish
from rimba.training.report.effects import axes_of, dependence
from tests.cli.commands import command, trained
from tests.cli.odd_names import CATEGORIES, CLASSES, FEATURES, TARGET, odd_table
from tests.random_tables import random_table

QUICK = ["--trees", "30", "--max-features", "0.5", "--min-samples-leaf", "3"]


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))


@pytest.fixture
def show(browser, tmp_path):
    """`show(model, new_rows)` opens a report, which must ask for nothing else and cause no error."""
    page, troubles, file = browser.new_page(), [], tmp_path / "report.html"
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or troubles.append(request.url))

    def open_report(model, new=None):
        if new is not None:
            new.write_parquet(tmp_path / "new.parquet")
        command("report", model, "-o", file, *([] if new is None else ["--data", tmp_path / "new.parquet"]))
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield open_report
    page.close()
    assert [each for each in troubles if not each.startswith("data:")] == []


def shop(n_rows, seed):
    random = np.random.default_rng(seed)
    price, town = random.uniform(0, 10, n_rows), random.choice(["Oslo", "Lima", "Pune"], n_rows)
    day = np.datetime64("2024-01-01") + random.integers(366, size=n_rows)
    y = 3 * (price > 4) + 2 * (town == "Lima") + random.normal(size=n_rows)
    return pl.DataFrame({"price": price, "town": town, "day": day, "y": y})


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def test_the_artefact_alone_gives_every_chart_and_the_review_comes_first(show, penguins_model):
    page = show(penguins_model)
    assert texts(page, "h2") == [
        "In plain words",
        "How well it predicts",
        "What it relies on",
        "How each feature moves the prediction",
        "Decision regions",
        "The forest as one small tree",
    ]
    assert texts(page, "#scores figcaption") == ["ROC curve", "Calibration", "Score by number of trees"]
    assert {"Adelie", "Gentoo"} <= set(texts(page, "#regions svg text"))
    assert [text.split(":")[0] for text in texts(page, "#importances text") if ":" in text] == [
        "Impurity",
        "Permutation",
    ]


def test_a_table_gives_the_scores_that_evaluate_does(show, tmp_path):
    frame = shop(1_500, 0).with_columns(pl.col("y") > 3.5)
    model = trained(tmp_path, frame[:1_000], *QUICK)
    page = show(model.path, frame[1_000:])
    found = json.loads(command("evaluate", model.path, tmp_path / "new.parquet", "--json").stdout)
    assert f"right {100 * found['scores']['accuracy']:.3g}% of the time" in page.inner_text("#review")
    assert f"{found['scores']['auc']:.4f}" in texts(page, "dd")
    assert list(map(int, texts(page, "td.cell"))) == np.ravel(found["confusion"]).tolist()
    assert page.locator(".finding").count() == 0


def test_a_table_on_which_the_model_fails_is_a_finding(show, tmp_path):
    model = trained(tmp_path, shop(1_000, 0), *QUICK)
    page = show(model.path, shop(500, 1).with_columns(pl.col("price") * 100))
    assert texts(page, ".finding h3")[0] == "Worse on this table"
    assert texts(page, "#scores figcaption")[:2] == ["Predicted against actual", "Errors"]


def test_training_rows_are_not_passed_off_as_new(show, tmp_path):
    model = trained(tmp_path, frame := shop(300, 0), *QUICK)
    page = show(model.path, frame)
    assert "are the training rows" in page.inner_text("#scores")
    assert f"{model.card.scores['r2']:.4f}" in texts(page, "dd:not(.beside)")


def test_one_feature_gives_the_step_curve(show, tmp_path):
    frame = shop(300, 0)[["price", "y"]]
    page = show(trained(tmp_path, frame, "--single-tree", "--max-depth", 2).path, frame)
    assert texts(page, "h2")[-2:] == ["The whole model", "The tree"]
    assert page.locator(".node.leaf").count() == 4


def test_names_stay_text_in_the_page_and_its_charts(show, tmp_path):
    model = trained(tmp_path, odd_table()[:200], *QUICK, target=TARGET)
    page = show(model.path, odd_table()[200:])
    assert page.locator("script, img, i, u").count() == 0
    assert TARGET in page.inner_text("header")
    assert all(name in page.inner_text("#classes") for name in CLASSES)
    assert all(name in page.inner_text("#tree") for name in FEATURES)
    assert {*FEATURES, *CATEGORIES, *CLASSES} <= set(texts(page, "#regions svg text"))


@pytest.mark.parametrize(
    ("seed", "kind", "n_rows"), [(0, "regression", 120), (2, "binary", 1), (5, "words", 30)]
)
def test_extreme_tiny_and_incomplete_tables_have_a_report(show, tmp_path, seed, kind, n_rows):
    frame, y = random_table(seed, kind, n_rows)
    frame = frame.with_columns(y=y)
    page = show(trained(tmp_path, frame, *QUICK).path, frame[:40].reverse()[: max(n_rows - 1, 1)])
    assert page.locator(".node").count() and " nan" not in page.inner_text("main")


def test_models_from_scikit_learn_have_what_can_be_known_of_them(show, tmp_path):
    frame = shop(200, 0)[["price", "y"]].with_columns(twice=2 * pl.col("price"))
    X = frame.drop("y").to_pandas()
    for name, estimator in {"forest": RandomForestRegressor(3), "line": LinearRegression()}.items():
        publish(estimator.fit(X, frame["y"]), tmp_path, name, target="y")
    assert "The forest as one small tree" in texts(show(tmp_path / "forest", frame), "h2")
    assert texts(show(tmp_path / "line", frame), "h2") == ["In plain words", "How well it predicts"]
    assert "Give --data" in show(tmp_path / "forest").inner_text("#scores")


def test_partial_dependence_is_the_mean_prediction_with_one_column_set(tmp_path):
    frame = shop(200, 0)[["price", "town", "y"]]
    model = load(publish(DecisionTreeRegressor(max_depth=4).fit(frame.drop("y"), frame["y"]), tmp_path, "m"))
    matrix = model.encoder.matrix(frame)
    pair = axes_of(model.card, model.forest, matrix, ["price", "town"], 5)
    wanted = [model.predict(frame.with_columns(price=pl.lit(value))).mean() for value in pair[0].values]
    assert dependence(model.forest, matrix, pair[:1])[:, 0] == pytest.approx(wanted)
    corner = model.predict([{"price": pair[0].values[-1], "town": pair[1].labels[0]}])
    assert dependence(model.forest, matrix, pair)[-1, 0] == pytest.approx(corner)


def test_a_slip_cannot_overwrite_a_table(penguins_model, tmp_path):
    (tmp_path / "t.csv").write_text("kept")
    with pytest.raises(RimbaError, match=r"end its name in \.html"):
        command("report", penguins_model, "-o", tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "kept"
