import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from rimba.cli.main import app
from rimba.service.settings import Settings

ROOT = Path(__file__).parents[2]
RESOURCES = {
    resource["kind"]: resource
    for path in (ROOT / "deploy/kubernetes").glob("*.yaml")
    for resource in yaml.safe_load_all(path.read_text())
}


@pytest.fixture
def compose_config(program):
    def config(**variables):
        env = {name: value for name, value in os.environ.items() if name != "RIMBA_API_KEY"} | variables
        command = [program("docker-compose"), "config", "--format", "json"]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=env))

    return config


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_kubernetes_schema(version):
    assert {"Deployment", "Service", "HorizontalPodAutoscaler"} <= set(RESOURCES)
    for resource in RESOURCES.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(RESOURCES["Service"] | {"spec": {"prots": []}}, version, strict=True)


def test_the_manifests_agree_with_each_other_and_with_the_server():
    template = RESOURCES["Deployment"]["spec"]["template"]
    pod, (container,) = template["spec"], template["spec"]["containers"]
    assert RESOURCES["Service"]["spec"]["selector"] == template["metadata"]["labels"]
    target = RESOURCES["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == RESOURCES["Deployment"]["metadata"]["name"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["ports"][0]["containerPort"] == Settings().port
    env = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert all(
        any(name == option.envvar for option in typer.main.get_command(app).commands["serve"].params)
        for name in env
    )
    assert (
        pod["terminationGracePeriodSeconds"] > int(env["RIMBA_DRAIN_SECONDS"]) + Settings().shutdown_seconds
    )


def test_compose_publishes_on_loopback_has_no_password_and_mounts_what_exists(compose_config):
    services = compose_config()["services"]
    assert set(services) == {"train", "rimba", "prometheus", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    assert services["rimba"]["environment"].get("RIMBA_API_KEY") is None
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    for service in services.values():
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "Dockerfile").read_text(), re.M)
    assert {services[name]["build"]["target"] for name in ("train", "rimba")} <= set(stages)


def test_compose_gives_one_api_key_to_the_service_and_to_prometheus(compose_config):
    config = compose_config(RIMBA_API_KEY="sesame")
    assert config["services"]["rimba"]["environment"]["RIMBA_API_KEY"] == "sesame"
    assert config["configs"]["rimba_api_key"]["content"] == "sesame"
