"""The console and /docs in headless Chromium, against a server that has an API key."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from rimba.runtime.folder import add_version

KEY = "sesame"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
QUIET += ["--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(serve_module, trained, tmp_path_factory):
    models = shutil.copytree(trained, tmp_path_factory.mktemp("console") / "models")
    add_version(models / "churn", (models / "churn/1/model.onnx").read_bytes(), held=True)
    add_version(models / "wreck", b"not a model", held=False)
    server = serve_module(models, env={"RIMBA_API_KEY": KEY})
    server.client.headers["X-API-Key"] = KEY
    return server


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, server):
    """It fails the test on a script error, a breach of the page's policy or a request to another host."""
    credentials = {"username": "anyone", "password": KEY}
    with browser.new_context(base_url=server.url, http_credentials=credentials) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
        assert faults == []


def predict(page):
    """The reply to the form."""
    with page.expect_response(lambda response: response.request.method == "POST") as response:
        page.get_by_role("button", name="Predict").click()
    return response.value.json()


def run_curl(page):
    env = {"PATH": os.environ["PATH"], "RIMBA_API_KEY": KEY}
    return json.loads(subprocess.check_output(page.locator("#curl").text_content(), shell=True, env=env))


def test_it_shows_a_model_and_its_form_predicts_as_its_curl_does(page, server):
    page.goto("/")
    expect(page.locator("#models .name")).to_have_text(["churn", "price", "wreck", "дерево"])
    expect(page.locator("#versions a")).to_have_text(["v2 held", "v1 live"])
    card = server.client.get("/v1/models/churn").json()
    expect(page.locator("#scores")).to_contain_text(f"{card['scores']['accuracy']:.3f}")
    expect(page.locator("#features tr").first).to_contain_text(f"agenumeric{card['importances']['age']:.1%}")

    page.get_by_label("age", exact=True).fill("70")
    page.get_by_label("spend").fill("")
    page.get_by_label("city").fill("Atlantis")
    reply = predict(page)
    assert reply == run_curl(page)
    assert '"spend": null' in page.locator("#curl").text_content()
    expect(page.locator("#prediction")).to_have_text("leaves")
    expect(page.locator("#probabilities")).to_contain_text(f"{max(reply['probabilities'][0]):.1%}")
    step = reply["explanations"][0]["contributions"]["age"]
    expect(page.locator("#explanation")).to_contain_text(f"age = 70+{step:.1%}")
    expect(page.locator("#answer .notice")).to_contain_text("Atlantis")

    page.get_by_label("age", exact=True).fill("old")
    predict(page)
    expect(page.locator("#answer")).to_contain_text("age: ")
    expect(page.get_by_label("age", exact=True)).to_have_attribute("aria-invalid", "true")

    page.get_by_role("link", name="v2 held").click()
    expect(page.locator("#curl")).to_contain_text("/versions/2:")
    page.get_by_label("Explain").uncheck()
    assert predict(page).keys() >= {"model_version", "predictions"}
    expect(page.locator("#prediction")).to_be_visible()
    expect(page.locator("#explanation")).to_have_count(0)

    page.get_by_role("link", name="wreck").click()
    expect(page.locator("#summary")).to_contain_text("can't be loaded")
    expect(page.locator("#details")).to_be_hidden()


def test_the_charts_follow_traffic_and_a_regression_has_its_interval(page, server, customers):
    page.goto("/#model=price")
    expect(page.locator("#drift .figure")).to_contain_text("0 of the 500 rows needed")
    rows = [row | {"plan": "pro"} for row in customers(600, seed=1)]
    server.client.post("/v1/models/price:predict", json={"instances": rows}).raise_for_status()
    expect(page.locator("#drift .figure")).to_contain_text("plan has drifted")
    expect(page.locator("#features tr:has(.pill.bad) .name")).to_have_text(["plan"])
    expect(page.locator("#latency .figure")).to_contain_text("ms")
    for chart, n_lines in {"rate": 2, "latency": 3, "drift": 2}.items():
        expect(page.locator(f"#{chart} :is(polyline, circle)")).to_have_count(n_lines)
    low, high = predict(page)["intervals"][0]
    expect(page.locator("#range b")).to_have_text([f"{low:.4g}", f"{high:.4g}"])


def test_names_and_labels_stay_text_on_a_phone(page, odd_names):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/#model=дерево")
    expect(page.locator("#fields .name")).to_have_count(4)
    assert page.locator("#fields .name").all_text_contents() == odd_names
    page.locator("#fields select").select_option(odd_names[0])
    reply = predict(page)
    assert reply == run_curl(page)
    expect(page.locator("#prediction")).to_have_text(odd_names[0])
    expect(page.locator("#rule")).to_contain_text(odd_names[0])
    assert page.locator("main img").count() == 0
    assert page.evaluate("[window.injected, document.documentElement.scrollWidth]") == [None, 360]


def test_the_api_docs_load_offline_and_call_a_model(page, server):
    assert server.client.get("/docs", headers={"X-API-Key": "wrong"}).status_code == 401
    page.goto("/docs")
    operation = page.locator('.opblock:has([data-path$="/churn:predict"])')
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text('"predictions"')
