"""The same rows as requests of each protocol."""

import json
import struct

import numpy as np
import polars as pl

from benchmarks.servers.load import Call


def as_json(path: str, rows: pl.DataFrame) -> Call:
    return Call(path, b'{"instances":%s}' % rows.write_json().encode())


def as_csv(path: str, rows: pl.DataFrame) -> Call:
    return Call(path, rows.write_csv().encode(), {"Content-Type": "text/csv"})


def as_arrow(path: str, rows: pl.DataFrame) -> Call:
    body = rows.write_ipc_stream(None).getvalue()
    return Call(path, body, {"Content-Type": "application/vnd.apache.arrow.stream"})


def as_binary(path: str, rows: pl.DataFrame) -> Call:
    """One binary tensor a feature, and binary outputs, as tritonclient sends by default."""
    inputs, parts = [], []
    for column in rows:
        if column.dtype == pl.String:
            parts.append(b"".join(struct.pack("<I", len(text)) + text for text in column.cast(pl.Binary)))
        else:
            parts.append(column.to_numpy().tobytes())
        datatype, size = (
            "BYTES" if column.dtype == pl.String else "FP64",
            {"binary_data_size": len(parts[-1])},
        )
        inputs.append({"name": column.name, "shape": [len(rows)], "datatype": datatype, "parameters": size})
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return Call(path, header + b"".join(parts), {"Inference-Header-Content-Length": str(len(header))})


def as_tensor(path: str, row: np.ndarray) -> Call:
    tensor = {
        "name": "x",
        "shape": [1, len(row)],
        "datatype": "FP32",
        "data": row.astype(float).round(5).tolist(),
    }
    return Call(path, json.dumps({"inputs": [tensor]}).encode())
