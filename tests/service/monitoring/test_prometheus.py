"""A real Prometheus, with the configuration in deploy/, scrapes a real server that has an API key."""

import json
import math
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx

from rimba.runtime.folder import add_version

DEPLOY = Path(__file__).parents[3] / "deploy"


def test_the_rules_pass_their_tests(program):
    subprocess.run([program("promtool"), "test", "rules", DEPLOY / "prometheus/rules.test.yml"], check=True)


def test_every_dashboard_query_and_alert_finds_its_data(serve, models, customers, start, free_port, tmp_path):
    add_version(models / "broken", b"not a model", held=False)
    server = serve(models, env={"RIMBA_API_KEY": "sesame"})
    config = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus") / "prometheus.yml"
    config.write_text(
        config.read_text().replace("rimba:8000", f"127.0.0.1:{server.port}").replace(": 10s", ": 1s")
    )
    config.with_name("rimba_api_key").write_text("sesame")
    address = f"127.0.0.1:{free_port()}"
    storage = f"--storage.tsdb.path={tmp_path / 'data'}"  # Debian's default is the system's own folder
    start(
        "prometheus",
        f"--config.file={config}",
        f"--web.listen-address={address}",
        storage,
        "--log.level=warn",
    )

    dashboard = json.loads((DEPLOY / "grafana/dashboards/rimba.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    queries = [query.replace("$model", ".+").replace("$__rate_interval", "40s") for query in queries]
    assert len(queries) > 25
    rows = [row | {"age": row["age"] + 25} for row in customers(300, seed=1)]
    server.client.headers["Authorization"] = "Bearer sesame"

    def send_traffic():
        for name, instances, status in [
            ("churn", rows, 200),
            ("churn", [{}], 422),
            ("broken", rows[:1], 503),
        ]:
            reply = server.client.post(f"/v1/models/{name}:predict", json={"instances": instances})
            assert reply.status_code == status

    with httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=30) as prometheus:

        def ask(path, **parameters):
            return prometheus.get(path, params=parameters).raise_for_status().json()["data"]

        def values(query):
            # Without its fallback, so that a misspelt name can't hide behind it.
            results = ask("query", query=query.replace(" or vector(0)", ""))["result"]
            return [value for each in results if math.isfinite(value := float(each["value"][1]))]

        def alerts():
            return {
                (each["labels"]["alertname"], each["labels"].get("feature"))
                for each in ask("alerts")["alerts"]
            }

        expected = {
            (f"Rimba{name}", None) for name in ("Errors", "Rejections", "LoadFailed", "PredictionDrift")
        }
        expected.add(("RimbaFeatureDrift", "age"))
        deadline, raised = time.monotonic() + 90, set()
        while (queries or raised != expected) and time.monotonic() < deadline:
            send_traffic()
            time.sleep(0.5)
            with suppress(httpx.ConnectError, httpx.HTTPStatusError):  # it is still starting
                queries = [query for query in queries if not values(query)]
                raised = alerts() - {("RimbaSlow", None)}  # a loaded machine may be
        assert queries == []
        assert raised == expected
        assert ask("label/model/values", **{"match[]": "rimba_model_version"}) == ["churn"]
        (combined,) = values('feature:rimba_drift:psi1h{feature="age"}')
        (own,) = values('rimba_feature_drift{feature="age"}')
        assert math.isclose(combined, own, rel_tol=0.3)  # they smooth an empty bin differently
