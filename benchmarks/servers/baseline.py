"""The service that a team writes by hand: an async FastAPI route, a pydantic body, skl2onnx's export in
onnxruntime, and one histogram. `BASELINE` names the folder with its `model.onnx` and `features.json`."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from prometheus_client import Histogram
from pydantic import BaseModel, create_model

FOLDER = Path(os.environ["BASELINE"])
CATEGORIES: dict[str, list[str] | None] = json.loads((FOLDER / "features.json").read_text())
CODES = [(name, names and {v: code for code, v in enumerate(names)}) for name, names in CATEGORIES.items()]
FIELDS: dict[str, Any] = {name: ((str if codes else float) | None, ...) for name, codes in CODES}
Row: Any = create_model("Row", **FIELDS)
LATENCY = Histogram("latency_seconds", "Time in the route.")

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(FOLDER / "model.onnx", options)
app = FastAPI()


class Body(BaseModel):
    instances: list[Row]


@app.post("/predict")
async def predict(body: Body) -> JSONResponse:
    with LATENCY.time():
        rows = [
            [codes.get(row[name], math.nan) if codes else row[name] for name, codes in CODES]
            for row in map(vars, body.instances)
        ]
        labels, probabilities = session.run(None, {"X": np.array(rows, np.float32)})
        return JSONResponse({"predictions": labels.tolist(), "probabilities": probabilities.tolist()})
