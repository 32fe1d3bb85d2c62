"""`:predict` and the model routes, against a real server."""

import asyncio
import json

import httpx
import numpy as np
import pytest

from rimba.runtime import load
from rimba.training import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    publish,
)
from tests.random_tables import LABELS, random_table

ROW = {"price": 31.5, "city": "Київ", "placed": "2024-05-31T14:30:00Z", "items": 2}


def predict(server, name, *rows):
    return server.client.post(
        f"/v1/models/{name}:predict", content=json.dumps({"instances": rows}, default=str)
    )


@pytest.fixture(scope="module")
def growing(serve_module, tmp_path_factory):
    """A server whose folder the tests add to."""
    return serve_module(tmp_path_factory.mktemp("growing"), ready=False)


@pytest.mark.parametrize(("name", "label_type"), [("size", str), ("big", bool)])
def test_a_classifier_replies_with_labels_of_their_own_type(shop_server, shop, shop_rows, name, label_type):
    model = load(shop_server.models / name)
    reply = predict(shop_server, name, *shop_rows[:20]).json()
    assert reply == {
        "model_name": name,
        "model_version": "1",
        "predictions": model.predict(shop[0][:20]).tolist(),
        "classes": model.classes.tolist(),
        "probabilities": model.predict_proba(shop[0][:20]).tolist(),
    }
    assert {type(label) for label in reply["predictions"] + reply["classes"]} == {label_type}


def test_a_regression_has_no_classes(shop_server):
    assert predict(shop_server, "spend", ROW).json().keys() == {"model_name", "model_version", "predictions"}


@pytest.mark.parametrize("n_copies", [0, 1, 30], ids=["no rows", "on a thread", "in the parser's process"])
def test_a_request_of_any_size_gives_what_python_does(shop_server, shop, shop_rows, n_copies):
    expected = load(shop_server.models / "size").predict_proba(shop[0]).tolist()
    assert predict(shop_server, "size", *shop_rows * n_copies).json()["probabilities"] == expected * n_copies


@pytest.mark.parametrize(
    ("row", "feature", "words"),
    [
        (ROW | {"price": "dear"}, "price", "expected a number, got 'dear'"),
        (ROW | {"price": True}, "price", "expected a number"),
        (ROW | {"price": float("inf")}, "price", "infinite"),
        (ROW | {"price": 10**400}, "price", "infinite"),
        (ROW | {"city": ["Oslo"]}, "city", "a nested value"),
        (ROW | {"placed": "31/05/2024"}, "placed", "ISO 8601"),
        ({"Price" if key == "price" else key: value for key, value in ROW.items()}, "price", "'Price'"),
        ([1, "Oslo"], None, "4 features"),
        ("Oslo", None, "neither an object nor an array"),
    ],
)
def test_a_bad_value_is_named_by_row_and_feature(shop_server, row, feature, words):
    reply = predict(shop_server, "size", ROW, row)
    assert reply.status_code == 422
    (detail,) = reply.json()["details"]
    assert (detail["row"], detail["feature"]) == (1, feature)
    assert words in detail["problem"] and words in reply.json()["error"]


def test_a_misspelt_model_gets_its_near_match(shop_server):
    assert predict(shop_server, "Spend", ROW).json()["error"].endswith("did you mean 'spend'?")


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"rows": []}', b'{"instances": 3}', b"\xff\xfe{\0}\0"])
def test_a_malformed_body_is_shown_the_right_shape(shop_server, body):
    reply = shop_server.client.post("/v1/models/size:predict", content=body)
    assert reply.status_code == 400
    assert '{"instances"' in reply.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/nothing:predict", 404),
        ("POST", "/v1/models/size/versions/2:predict", 404),
        ("POST", "/v1/models/size/versions/latest:predict", 404),
        ("POST", "/v1/models/size:guess", 404),
        ("GET", "/v1/models/size:predict", 405),
        ("DELETE", "/v1/models/size", 405),
        ("GET", "/v2/models/nothing/ready", 404),
        ("GET", "/elsewhere", 404),
    ],
)
def test_every_error_is_json_with_a_message(shop_server, method, path, status):
    reply = shop_server.client.request(method, path)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json")
    assert isinstance(reply.json()["error"], str)
    assert ("allow" in reply.headers) == (status == 405)


def test_the_model_routes_give_names_versions_and_the_card(shop_server):
    listing = shop_server.client.get("/v1/models").json()
    assert listing["models"] == ["big", "plain", "size", "spend"]
    versions = [{"version": 1, "held": False, "error": None}]
    assert listing["details"][0] == {"name": "big", "ready": True, "live_version": 1, "versions": versions}
    card = shop_server.client.get("/v1/models/size").json()
    assert (card["name"], card["version"], card["ready"], card["rows"]) == ("size", 1, True, 600)
    assert [feature["type"] for feature in card["features"]] == [
        "numeric",
        "categorical",
        "datetime",
        "numeric",
    ]


@pytest.mark.parametrize("n_rows", [0, 1, 600])
@pytest.mark.parametrize("name", ["size", "spend"])
def test_explain_adds_contributions_that_sum_to_the_prediction(shop_server, shop_rows, name, n_rows):
    reply = shop_server.client.post(
        f"/v1/models/{name}:explain", json={"instances": shop_rows[:n_rows]}
    ).json()
    explanations = reply.pop("explanations")
    assert reply == predict(shop_server, name, *shop_rows[:n_rows]).json()
    assert all(list(each["contributions"]) == list(ROW) for each in explanations)
    totals = [each["baseline"] + sum(each["contributions"].values()) for each in explanations]
    expected = list(map(max, reply["probabilities"])) if name == "size" else reply["predictions"]
    assert totals == pytest.approx(expected)


def test_intervals_are_given_on_request(shop_server, shop, shop_rows):
    model, post = load(shop_server.models / "spend"), shop_server.client.post
    matrix, body = model.encoder.matrix(shop[0][:9]), {"instances": shop_rows[:9], "interval": 0.8}
    replies = [
        post("/v1/models/spend:predict", json=body),
        post("/v1/models/spend:explain", json=body | {"note": "not the usual shape"}),
        post(
            "/v1/models/spend:predict?interval=0.8",
            content=shop[0][:9].write_csv(),
            headers={"content-type": "text/csv"},
        ),
    ]
    for reply in replies:
        assert reply.json()["intervals"] == model.intervals(matrix, model.score(matrix), 0.8).tolist()
    for name, level, words in [
        ("size", 0.8, "regression"),
        ("spend", 90, "between 0 and 1"),
        ("spend", "a", "interval"),
    ]:
        refusal = post(f"/v1/models/{name}:predict", json=body | {"interval": level})
        assert refusal.status_code == 400 and words in refusal.json()["error"]


def test_concurrent_callers_get_their_own_rows_and_a_bad_one_fails_alone(shop_server, shop, shop_rows):
    expected = load(shop_server.models / "spend").predict(shop[0]).tolist()
    parts = [slice(3 * i, 3 * i + 1 + i % 3) for i in range(150)]
    bodies = [shop_rows[part] if i % 10 else [ROW | {"price": "?"}] for i, part in enumerate(parts)]

    async def call_all():
        async with httpx.AsyncClient(base_url=shop_server.url, trust_env=False, timeout=60) as client:
            calls = (client.post("/v1/models/spend:predict", json={"instances": rows}) for rows in bodies)
            return await asyncio.gather(*calls)

    for i, (part, reply) in enumerate(zip(parts, asyncio.run(call_all()), strict=True)):
        assert reply.json()["predictions"] == expected[part] if i % 10 else reply.status_code == 422


@pytest.mark.filterwarnings("ignore::UserWarning")  # categories that only the untrained rows hold
@pytest.mark.parametrize("seed", range(24))
def test_the_core_onnxruntime_and_http_agree_on_random_tables(growing, seed):
    rng, kind = np.random.default_rng(seed), list(LABELS)[seed % 4]
    table, y = random_table(seed, kind, n_rows=200)
    table = table.rename({"f0": ["f0", "b c", 'say "d"', "е\\", "instances"][seed % 5]})
    labels, n_trained = LABELS[kind], [1, 7, 150][seed % 3]
    if seed % 7 == 0:
        estimator = (DecisionTreeClassifier if labels else DecisionTreeRegressor)()
    else:
        forest = RandomForestClassifier if labels else RandomForestRegressor
        estimator = forest(n_estimators=7, max_features=0.5, min_samples_leaf=1, random_state=seed)
    model = load(publish(estimator.fit(table[:n_trained], y[:n_trained]), growing.models, f"m{seed}"))

    reply = predict(growing, f"m{seed}", *table.to_dicts()).raise_for_status().json()
    assert reply["predictions"] == model.predict(table).tolist()
    if labels:
        assert reply["predictions"] == estimator.predict(table).tolist()
        assert {type(label) for label in reply["predictions"]} == {type(labels[0])}
        probabilities = np.array(reply["probabilities"])
        assert (probabilities == model.predict_proba(table)).all()
        # The two engines add the trees up in different orders.
        np.testing.assert_allclose(probabilities, estimator.predict_proba(table), rtol=0, atol=1e-12)
        assert ((probabilities >= 0) & (probabilities <= 1)).all()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-12)
    else:
        np.testing.assert_allclose(
            reply["predictions"], estimator.predict(table), atol=1e-14 * abs(y).max(), rtol=0
        )
    for number in rng.choice(len(table), 4).tolist():
        alone = predict(growing, f"m{seed}", table.row(number)).json()
        for field in {"predictions", "probabilities"} & reply.keys():
            assert alone[field] == [reply[field][number]]


def test_the_worked_example_in_cyrillic_through_the_command_and_http(growing, rimba, tmp_path):
    columns = [
        "Лекции 8 6 8 3 3 8 4 8 4 6 4 3",
        "Семинары 3 3 8 3 8 6 8 4 6 8 3 4",
        "Зачет 0 0 1 0 0 1 0 1 0 1 0 0",
    ]
    data = tmp_path / "зачет.csv"
    data.write_text("\n".join(map(",".join, zip(*map(str.split, columns), strict=True))), encoding="utf-8")
    train = ["train", data, "--target", "Зачет", "--single-tree"]
    for more in ([], ["--name", "пень", "--max-depth", "1"]):
        rimba(*train, "--models", growing.models, *more)
    rows = [{"Лекции": a, "Семинары": b} for a, b in [(1, 2), (1, 7), (7, 1), (7, 6)]]
    reply = predict(growing, "зачет", *rows).json()
    assert (reply["model_name"], reply["predictions"]) == ("зачет", [0, 0, 0, 1])
    assert growing.client.get("/v1/models/зачет").json()["nodes"] == 5  # three leaves
    explained = growing.client.post("/v1/models/зачет:explain", json={"instances": rows[3:]}).json()
    assert explained["explanations"][0]["rule"].startswith("Лекции > 5 and Семинары > 3")
    passing = [shares[1] for shares in predict(growing, "пень", *rows).json()["probabilities"]]
    assert passing == pytest.approx([0, 0, 2 / 3, 2 / 3])
