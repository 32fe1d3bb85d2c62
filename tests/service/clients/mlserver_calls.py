"""Run in the peers' environment: MLServer's pandas and NumPy codecs. Prints what they decode, as JSON."""

import json
import sys

import httpx
import numpy as np
import pandas as pd
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec
from mlserver.types import InferenceResponse, MetadataModelResponse, RequestOutput

url, rows, X = json.load(sys.stdin)


def infer(name, request):
    return httpx.post(f"{url}/v2/models/{name}/infer", content=request.model_dump_json()).json()


MetadataModelResponse(**httpx.get(f"{url}/v2/models/size").json())
frame = pd.DataFrame(rows)
request = PandasCodec.encode_request(frame)
probabilities = NumpyCodec.decode_output(InferenceResponse(**infer("size", request)).outputs[1]).tolist()
request.outputs = [RequestOutput(name="prediction")]
result = PandasCodec.decode_response(InferenceResponse(**infer("size", request)))
request = NumpyRequestCodec.encode_request(np.array(X))
request.outputs = [RequestOutput(name="prediction")]
plain = NumpyRequestCodec.decode_response(InferenceResponse(**infer("plain", request)))
error = infer("size", PandasCodec.encode_request(frame.drop(columns="price")))["error"]
json.dump([result["prediction"].tolist(), probabilities, plain.tolist(), error], sys.stdout)
