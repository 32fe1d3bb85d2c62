"""`rimba demo` from an install outside the checkout, called with the README's curl.

Each environment holds only Rimba, and borrows the dependencies of the one that runs the tests.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.pages import README, ROOT, blocks


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", *arguments, "--quiet"], check=True)


def install(source, folder):
    """The installed package's folder."""
    venv.create(folder, symlinks=True)
    uv("pip", "install", "--python", folder, "--no-deps", "--link-mode", "copy", source)
    (packages,) = folder.glob("lib/python*/site-packages")
    # Python reads no .pth file in a folder that is added like this, so the editable install stays unseen.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return packages / "rimba"


def copy_compiled_kernels(package):
    """From the checkout, which spares compiling them again."""
    for file in ROOT.glob("*/rimba/**/__pycache__/*.nb[ic]"):
        folder = package.joinpath(*file.parent.relative_to(ROOT).parts[2:])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)


def check_demo(environment, folder, curl, prefix=(), **variables):
    """What the demo wrote to standard error."""
    command = [*prefix, environment / "bin/rimba", "demo", "--port", "0"]
    env = {"PATH": os.defpath, "HOME": str(folder)} | variables
    log = folder / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as demo,
    ):
        try:
            invitation = next((line for line in demo.stdout if line.startswith("curl ")), None)
            assert invitation, log.read_text()
            address = re.search(r"127\.0\.0\.1:\d+", invitation)[0]
            documented, answer = curl
            for call in (invitation, documented.replace("127.0.0.1:8000", address)):
                reply = json.loads(subprocess.check_output(call, shell=True, env=env, timeout=60))
                assert (reply.keys(), reply["predictions"]) == (answer.keys(), answer["predictions"])
        finally:
            demo.terminate()
    assert demo.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    assert (folder / "models/penguins/1/model.onnx").is_file()
    return log.read_text()


@pytest.fixture
def curl(program):
    """The README's command, and the reply that it shows."""
    program("curl")
    (text,) = (block.content for block in blocks(README, "console") if block.content.startswith("$ curl"))
    command, reply = re.split(r"\n(?=\{)", text.removeprefix("$ "))
    return command, json.loads(reply)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source archive."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", ROOT, "--python", sys.executable, "--out-dir", folder)
    (file,) = folder.glob("*.whl")
    return file


@pytest.mark.usefixtures("penguins_model")  # so the checkout's kernels are compiled
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(source, wheel, curl, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git clone")
    package = install(wheel if source == "wheel" else f"git+{ROOT.as_uri()}", tmp_path / "env")
    copy_compiled_kernels(package)
    check_demo(tmp_path / "env", tmp_path, curl)
    assert list(package.glob("service/console/__pycache__/*.pyc"))  # it was this copy that ran


def test_the_demo_runs_from_a_read_only_install_with_no_cache(wheel, curl, program, tmp_path):
    environment = tmp_path / "env"
    package = install(wheel, environment)
    subprocess.run(["chmod", "-R", "a-w", environment], check=True)
    # Root would write regardless.
    prefix = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    log = check_demo(environment, tmp_path, curl, prefix, HOME=str(environment))
    assert "set NUMBA_CACHE_DIR" in log
    assert not list(package.rglob("__pycache__"))
