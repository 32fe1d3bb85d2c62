"""Other projects' real clients, and schemathesis, against a real server."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.servers.peers import peer_programs
from rimba.runtime import load


@pytest.mark.parametrize("client", ["triton", "kserve", "mlserver"])
def test_a_client_gets_what_python_does(shop_server, shop, shop_rows, client):
    X = np.random.default_rng(3).normal(size=(12, 3)).astype(np.float32).astype(np.float64)
    X[4, 1] = np.nan
    assert any(row["price"] is None for row in shop_rows[:40])
    script = Path(__file__).parent / "clients" / f"{client}_calls.py"
    given = json.dumps([shop_server.url, shop_rows[:40], X.tolist()])
    done = subprocess.run([peer_programs() / "python", script], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    labels, probabilities, plain, error = json.loads(done.stdout)
    model = load(shop_server.models / "size")
    assert labels == model.predict(shop[0][:40]).tolist()
    assert probabilities == model.predict_proba(shop[0][:40]).tolist()
    assert plain == load(shop_server.models / "plain").predict(X).tolist()
    assert "'price': absent" in error


def test_schemathesis_finds_no_failure_and_no_breach(shop_server, tmp_path):
    """Every check runs, but for one where no schema can say what is valid: that any text is a table with
    the model's columns, or that a tensor's data fills its shape. So CSV is sent to just one route."""
    document = shop_server.client.get("/openapi.json").json()
    for path in ("/v1/models/size:predict", "/v1/models/spend:explain"):
        del document["paths"][path]["post"]["requestBody"]["content"]["text/csv"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "/(infer|invocations)$|/versions/.*:"\n'
        "checks.positive_data_acceptance.enabled = false\n"
    )
    paths = "size(:predict|/invocations|/infer|/ready)?$|spend:explain"
    paths += "|big/versions/.*:predict|^/v2$|models$|health|metrics"
    options = f"--url {shop_server.url} --include-path-regex {paths} --max-examples 12 --seed 1 --no-color"
    command = [peer_programs() / "schemathesis", "run", "openapi.json", *options.split()]
    done = subprocess.run(
        [*command, "--suppress-health-check", "all"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Tested: 13" in done.stdout, done.stdout[-8000:] + done.stderr
    assert not shop_server.logs(status=500)
