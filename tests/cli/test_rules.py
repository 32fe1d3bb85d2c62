import html
import json
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from rimba.runtime import RimbaError, load
from rimba.runtime.forest import LEAF, NODE, NUMBER, Forest
from rimba.runtime.rules import Wording, path_to
from rimba.training import DecisionTreeClassifier, DecisionTreeRegressor, publish
from rimba.training.demo import PENGUINS
from tests.cli.commands import command, trained
from tests.cli.odd_names import CATEGORIES, CLASSES, FEATURES, TARGET, odd_table
from tests.random_tables import random_table
from tests.rule_reader import holds

STUDENTS = pl.DataFrame(
    {
        "lectures": [8, 6, 8, 3, 3, 8, 4, 8, 4, 6, 4, 3],
        "seminars": [3, 3, 8, 3, 8, 6, 8, 4, 6, 8, 3, 4],
        "passed": [0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 0, 0],
    }
)


def rules_of(model, *options):
    return json.loads(command("inspect", model, "--rules", "--json", *options).stdout)


def test_the_worked_example_reads_as_three_rules(tmp_path):
    model = trained(tmp_path, STUDENTS, "--single-tree", target="passed")
    assert command("inspect", model.path, "--rules").stdout.split("\n\n")[1:] == [
        "lectures ≤ 5\n  → passed = 0 (100%)  [6 rows, 50%]",
        "lectures > 5 and seminars ≤ 3\n  → passed = 0 (100%)  [2 rows, 16.7%]",
        "lectures > 5 and seminars > 3\n  → passed = 1 (100%)  [4 rows, 33.3%]\n",
    ]
    assert [rule["probability"] for rule in rules_of(model.path, "--depth", 1)["rules"]] == pytest.approx(
        [1, 2 / 3]
    )


def test_repeated_conditions_merge(tmp_path):
    card = trained(tmp_path, STUDENTS, "--single-tree", target="passed").card
    nodes, at = np.array([(1, 0, 0, LEAF, 0)] * 11, NODE), 0
    for i, (column, threshold, goes_right) in enumerate(
        [(1, 4, 0), (0, 3, 1), (0, 6, 0), (1, 3, 1), (0, 4, 1)]
    ):
        nodes[at] = (threshold, 2 * i + 1, column, NUMBER, 0)
        at = 2 * i + 1 + goes_right
    tree = Forest(nodes, np.array([0, 11]), np.zeros((1, 1)), np.empty(0), np.zeros(1), 2, 2)
    assert Wording(card).rule(path_to(tree, tree.parents(), at)) == "4 < lectures ≤ 6 and 3 < seminars ≤ 4"


@pytest.mark.parametrize("seed", range(24))
def test_each_training_row_meets_one_rule_which_has_its_prediction_and_counts_it(tmp_path, seed):
    frame, y = random_table(seed, n_rows=80)
    tree = (DecisionTreeRegressor if y.dtype.kind == "f" else DecisionTreeClassifier)(max_depth=4)
    model = load(publish(tree.fit(frame, y), tmp_path, "m"))
    rules = rules_of(model.path)["rules"]
    met = np.array([[holds(rule["rule"], row) for rule in rules] for row in frame.to_dicts()])
    assert (met.sum(axis=1) == 1).all()
    assert met.sum(axis=0).tolist() == [rule["rows"] for rule in rules]
    assert [rules[i]["prediction"] for i in met.argmax(axis=1)] == pytest.approx(
        model.predict(frame).tolist()
    )


@pytest.mark.parametrize("options", [(), ("--data", PENGUINS)])
def test_a_surrogates_fidelity_is_what_its_rules_achieve_on_real_rows(penguins_model, penguins, options):
    found, rows = rules_of(penguins_model, *options), penguins.drop_nulls()
    said = [next(r["prediction"] for r in found["rules"] if holds(r["rule"], row)) for row in rows.to_dicts()]
    agreement = np.mean(said == load(penguins_model).predict(rows))
    assert agreement > 0.9 and found["fidelity"]["value"] == pytest.approx(agreement, abs=0.1)
    assert found["fidelity"]["is_simulated"] == (not options) and len(found["rules"]) <= 8


def test_a_forest_that_seldom_gives_its_rare_class_is_imitated_in_its_probabilities(tmp_path):
    random = np.random.default_rng(0)
    calls = random.integers(10, size=3_000)
    frame = pl.DataFrame({"calls": calls, "y": random.random(3_000) < np.where(calls > 7, 0.25, 0.01)})
    model = trained(tmp_path, frame)
    found = rules_of(model.path, "--depth", 1)
    assert [(each["rule"], each["prediction"]) for each in found["rules"]] == [
        ("calls ≤ 7", False),
        ("calls > 7", False),
    ]
    assert [each["probability"] for each in found["rules"]] == pytest.approx([0.99, 0.75], abs=0.04)
    assert found["fidelity"]["metric"] == "r2" and found["fidelity"]["value"] > 0.9


def test_any_one_tree_of_a_forest_can_be_read(penguins_model):
    forest = load(penguins_model).forest
    assert len(rules_of(penguins_model, "--tree", 99)["rules"]) == (len(forest.tree(99).nodes) + 1) // 2
    with pytest.raises(RimbaError, match="from 0 to 99"):
        rules_of(penguins_model, "--tree", 100)


@pytest.fixture(scope="module")
def odd_tree(tmp_path_factory):
    options = ["--single-tree", "--max-depth", 3]
    return trained(tmp_path_factory.mktemp("odd"), odd_table(), *options, target=TARGET).path


def assert_names_are_in(text):
    assert all(name in text for name in (*FEATURES, *CLASSES)) and any(name in text for name in CATEGORIES)


def test_names_stay_text_in_graphviz(odd_tree, program):
    source = command("inspect", odd_tree, "--format", "graphviz").stdout
    done = subprocess.run([program("dot"), "-Tsvg"], input=source.encode(), capture_output=True, check=True)
    texts = ElementTree.fromstring(done.stdout).findall(".//{*}text")
    assert_names_are_in("\n".join(text.text for text in texts))


def test_names_stay_text_in_mermaid(odd_tree):
    """Its labels hold only entity codes and characters that mean nothing to it."""
    label = r'"((?:[\w (),.\-]|[^\x00-\x7f]|#\d+;|<br>)*)"'
    _, _, *lines = command("inspect", odd_tree, "--format", "mermaid").stdout.splitlines()
    parsed = [re.fullmatch(rf"  n\d+(?:[\[(]| -->\|){label}(?:[\])]|\| n\d+)", line) for line in lines]
    assert all(parsed)
    assert_names_are_in("\n".join(html.unescape(each[1].replace("#", "&#")) for each in parsed))


def test_a_terminal_gets_no_control_characters(tmp_path):
    model = trained(tmp_path, STUDENTS.rename({"lectures": "a\x1b[2Jb"}), "--single-tree", target="passed")
    for options in ([], ["--rules"], ["--format", "mermaid"], ["--format", "graphviz"]):
        printed = command("inspect", model.path, *options).stdout
        assert "2Jb" in printed and "\x1b" not in printed
