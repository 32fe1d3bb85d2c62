"""The images' install steps, run as the Dockerfile gives them, in new environments."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from rimba.training.demo import PENGUINS

ROOT = Path(__file__).parents[3]


def stage(name):
    """A stage's instructions, as pairs of a word and the rest."""
    text = re.search(
        rf"^FROM \S+ AS {name}\n(.*?)(?=^FROM|\Z)", (ROOT / "Dockerfile").read_text(), re.M | re.S
    )
    return re.findall(r"^([A-Z]+) (.*)", text[1], re.M)


def build(folder, instructions):
    """The new environment's `bin`. Its sources are gone, as they are from the image."""
    context = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    sources, programs = folder / "src", folder / "rimba/bin"
    sources.mkdir()
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path}
    for word, rest in instructions:
        if word == "COPY":
            for name in context if rest == ". ." else rest.split()[:-1]:
                assert name in context
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, sources / name, ignore=shutil.ignore_patterns("__pycache__"))
                else:
                    shutil.copy(ROOT / name, sources)
        elif word == "RUN":
            command = rest.replace("/opt/rimba", str(programs.parent))
            subprocess.run(command, shell=True, check=True, cwd=sources, env=env)
    shutil.rmtree(sources)
    return programs


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The serving image's."""
    return build(tmp_path_factory.mktemp("image"), stage("build-serving"))


def test_the_serving_group_is_part_of_the_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(project["dependency-groups"]["serving"]) < set(project["project"]["dependencies"])


def test_the_serving_image_has_no_compiler_or_learner(programs):
    installed = {path.name for path in programs.parent.glob("lib/python*/site-packages/*")}
    assert {"rimba", "onnxruntime"} <= installed
    assert not installed & {"numba", "llvmlite", "sklearn", "scipy", "skl2onnx", "pyarrow"}


def test_it_serves_every_kind_of_request_and_passes_its_health_check(programs, serve, trained, customers):
    # The fixture's own `rimba` comes first among the arguments, and is dropped.
    prefix = ["sh", "-c", f'shift; exec {programs}/rimba "$@"', "sh"]
    server = serve(trained, prefix=prefix, env={"RIMBA_API_KEY": "sesame"})
    server.client.headers["X-API-Key"] = "sesame"
    rows = customers(2, seed=1)
    csv = "\n".join(",".join(map(str, line)) for line in [rows[0], rows[0].values()])
    for route, request in [
        ("churn:predict", {"json": {"instances": rows}}),
        ("churn:predict", {"content": csv, "headers": {"Content-Type": "text/csv"}}),
        ("price:explain", {"json": {"instances": rows, "interval": 0.9}}),
        ("churn/invocations", {"json": {"dataframe_records": rows}}),
    ]:
        reply = server.client.post(f"/v1/models/{route}", **request)
        assert reply.status_code == 200, reply.text
    for path in (
        "/",
        "/console/console.js",
        "/docs",
        "/console/swagger-ui.css",
        "/openapi.json",
        "/metrics",
        "/v2",
    ):
        assert server.client.get(path).status_code == 200, path

    serving = dict(stage("serving"))
    assert serving["USER"] == "10001"
    program, *arguments = json.loads(serving["HEALTHCHECK"].partition("CMD ")[2])
    env = dict(pair.split("=") for pair in serving["ENV"].split()) | {"RIMBA_PORT": str(server.port)}
    assert subprocess.run([programs / program, *arguments], env=env).returncode == 0
    server.stop()
    failed = subprocess.run([programs / program, *arguments], env=env, capture_output=True, text=True)
    assert (failed.returncode, failed.stderr[:9]) == (1, "no answer")


def test_the_training_image_runs_composes_command_with_the_declared_dependencies_alone(tmp_path):
    programs = build(tmp_path, stage("build-serving") + stage("build-training"))
    command = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["train"]["command"]
    variables = dict(pair.split("=") for pair in dict(stage("training"))["ENV"].split())
    env = os.environ | {name: f"{tmp_path}{folder}" for name, folder in variables.items()}
    for arguments in (
        [word.removeprefix("/") for word in command],
        ["score", "models/penguins", PENGUINS, "--output", "scores.parquet"],
        ["report", "models/penguins", "--output", "report.html"],
    ):
        subprocess.run([programs / "rimba", *arguments], check=True, cwd=tmp_path, env=env)
    assert list(tmp_path.glob("cache/*/*.nbc"))
    assert (tmp_path / "scores.parquet").stat().st_size and "<svg" in (tmp_path / "report.html").read_text()
