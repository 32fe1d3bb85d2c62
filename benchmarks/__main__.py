"""python -m benchmarks [NAME ...] [--data DIR]: run some benchmarks, or all."""

import argparse
import importlib
import re
from pathlib import Path

import rimba.runtime  # noqa: F401  turns off onnxruntime's telemetry, for the peers too

NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("*.py")
    if re.search(r"^def run\(", path.read_text(), re.M)
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--data", type=Path, help="a folder of more tables, with their manifest.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
    for name in arguments.names or NAMES:
        print(f"\n## {name}\n", flush=True)
        importlib.import_module(f"benchmarks.{name}").run(arguments.data)
