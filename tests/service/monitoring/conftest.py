"""Models, and traffic from the population that they were trained on."""

import shutil
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest

from rimba.training import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor, publish

MARKUP = '<img src=x onerror="window.injected=1">'
ODD_NAMES = [MARKUP, 'it\'s "$HOME" `id` \\n} 1\nline', "__proto__", "Лекции"]


def draw_customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows).round(),
            "spend": np.where(rng.random(n_rows) < 0.05, np.nan, rng.lognormal(3, 1, n_rows)),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows, p=[0.6, 0.3, 0.1]),
            "city": np.char.mod("city %d", rng.integers(300, size=n_rows)),
            "joined": (1.6e12 + rng.integers(3 * 365 * 86_400, size=n_rows) * 1000).astype("datetime64[ms]"),
        },
        nan_to_null=True,
    )


@pytest.fixture(scope="session")
def customers():
    """`customers(n_rows, seed)`: new rows, as JSON values."""
    return lambda n_rows, seed: draw_customers(n_rows, seed).cast({"joined": pl.String}).to_dicts()


@pytest.fixture(scope="session")
def odd_names():
    return ODD_NAMES


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with a classifier, a regressor and a tree whose every name is awkward. Don't change it."""
    folder = tmp_path_factory.mktemp("trained")
    table, rng = draw_customers(1000, seed=0), np.random.default_rng(0)
    risk = table["age"].to_numpy() + rng.normal(0, 3, 1000)
    settings = {"n_estimators": 30, "min_samples_leaf": 3, "max_features": 1.0, "random_state": 0}
    churn = RandomForestClassifier(**settings).fit(table, np.where(risk > 45, "leaves", "stays"))
    publish(churn, folder, "churn")
    publish(RandomForestRegressor(**settings).fit(table, risk), folder, "price")
    kinds = rng.choice([MARKUP, "</select>'"], 1000)
    odd = pl.DataFrame({MARKUP: kinds} | {name: rng.normal(size=1000) for name in ODD_NAMES[1:]})
    publish(DecisionTreeClassifier(max_depth=2).fit(odd, kinds), folder, "дерево")
    return folder


@pytest.fixture
def models(trained, tmp_path):
    """A folder with the classifier alone, for a test to change."""
    shutil.copytree(trained / "churn", tmp_path / "models" / "churn")
    return tmp_path / "models"


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture
def start(program, tmp_path):
    """`start(name, *arguments)` runs a program until the test ends."""
    with ExitStack() as stops:

        def run(name, *arguments):
            process = stops.enter_context(subprocess.Popen([program(name), *arguments], cwd=tmp_path))
            stops.callback(process.terminate)

        yield run
