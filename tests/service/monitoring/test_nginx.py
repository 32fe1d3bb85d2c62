import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

SITE = Path(__file__).parents[3] / "deploy/nginx.conf"
MAIN = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include site.conf;
}
"""


def test_a_rolling_restart_behind_nginx_fails_no_request(
    serve, models, customers, start, free_port, tmp_path
):
    replicas, front = [serve(models), serve(models)], free_port()
    site = SITE.read_text()
    for ours, theirs in {8001: replicas[0].port, 8002: replicas[1].port, 8080: front}.items():
        site = site.replace(f":{ours}", f":{theirs}")
    (tmp_path / "site.conf").write_text(site)
    (tmp_path / "nginx.conf").write_text(MAIN)
    start("nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf")
    body = {"instances": customers(1, seed=1)}
    expected = replicas[0].client.post("/v1/models/churn:predict", json=body).text
    done = threading.Event()

    def connect():
        return httpx.Client(base_url=f"http://127.0.0.1:{front}", trust_env=False, timeout=30)

    def is_listening():
        with connect() as client, suppress(httpx.ConnectError):
            return client.get("/v2/health/ready").is_success

    def call():
        replies = Counter()
        with connect() as client:
            while not done.wait(0.01):
                replies[client.post("/v1/models/churn:predict", json=body).text] += 1
        return replies

    def wait_for_traffic(replica):
        replica.until(lambda: replica.metric("rimba_rows_total") > 20)

    replicas[0].until(is_listening)
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            for replica in replicas:
                wait_for_traffic(replica)
                assert replica.stop(signal.SIGTERM) == 0
                wait_for_traffic(serve(models, "--port", replica.port))
        finally:
            done.set()
    assert set(sum((caller.result() for caller in callers), Counter())) == {expected}
