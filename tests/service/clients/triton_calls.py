"""Run in the peers' environment: tritonclient at its defaults. Prints what it got, as JSON."""

import json
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

url, rows, X = json.load(sys.stdin)
client = triton.InferenceServerClient(url.removeprefix("http://"))


def tensor(name, array, **options):
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, **options)


assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("size", "1")
assert not client.is_model_ready("nothing")
assert client.get_server_metadata()["name"] == "rimba"
dtypes = {"FP64": float, "BYTES": object}
columns = {
    each["name"]: np.array([row[each["name"]] for row in rows], dtypes[each["datatype"]])
    for each in client.get_model_metadata("size")["inputs"]
}
inputs = [tensor(name, values) for name, values in columns.items()]
result = client.infer("size", inputs, request_id="a1")
assert result.get_response()["id"] == "a1"
for compression in ("gzip", "deflate"):
    again = client.infer(
        "size",
        inputs,
        model_version="1",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert (again.as_numpy("probabilities") == result.as_numpy("probabilities")).all()
as_json = [triton.InferRequestedOutput("prediction", binary_data=False)]
plain = client.infer("plain", [tensor("anything", np.array(X, np.float32))])
again = client.infer("plain", [tensor("anything", np.array(X), binary_data=False)], outputs=as_json)
assert (again.as_numpy("prediction") == plain.as_numpy("prediction")).all()
assert client.infer("big", inputs).as_numpy("prediction").dtype == bool
try:
    client.infer("size", inputs[1:])
except InferenceServerException as refusal:
    error = refusal.message()
labels = [label.decode() for label in result.as_numpy("prediction")]
json.dump(
    [labels, result.as_numpy("probabilities").tolist(), plain.as_numpy("prediction").tolist(), error],
    sys.stdout,
)
