"""The environment that holds other projects' clients and servers. It is built inside ours on first use."""

import fcntl
import subprocess
import sys
import venv
from pathlib import Path

_PINS = Path(__file__).with_name("peers.txt")


def peer_programs() -> Path:
    """The environment's `bin` folder."""
    folder = Path(sys.prefix) / "peers"
    installed = folder / _PINS.name
    with _PINS.open() as pins:
        fcntl.flock(pins, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != _PINS.read_text():
            venv.create(folder, clear=True, symlinks=True)
            options = ["--quiet", "--python", str(folder), "--no-deps", "--requirement", str(_PINS)]
            subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options], check=True)
            installed.write_text(_PINS.read_text())
    return folder / "bin"
