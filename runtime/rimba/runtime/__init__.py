"""What every side shares: the schema, the artefact, the model folder and `load`."""

import os
from typing import TYPE_CHECKING

from rimba.runtime.errors import RimbaError, SchemaError

if TYPE_CHECKING:
    from rimba.runtime.model import Model, load

__all__ = ["Model", "RimbaError", "SchemaError", "load"]

# onnxruntime otherwise stores a device id and sends usage events to Microsoft. It reads this when imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> object:
    # Deferred, so that `rimba --help` and the estimators don't wait for onnxruntime.
    if name in ("Model", "load"):
        from rimba.runtime import model

        return getattr(model, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
