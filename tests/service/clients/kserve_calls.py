"""Run in the peers' environment: KServe's client, by both of its protocols. Prints what it got, as JSON."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

url, rows, X = json.load(sys.stdin)


def tensor(name, array, datatype, binary):
    made = InferInput(name, list(array.shape), datatype)
    made.set_data_from_numpy(array, binary_data=binary)
    return made


async def main():
    v1, v2 = (InferenceRESTClient(RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    assert await v2.is_server_live(url) and await v2.is_server_ready(url)
    assert await v1.is_model_ready(url, "size") and await v2.is_model_ready(url, "size")
    first = await v1.infer(url, {"instances": rows}, model_name="size")
    kinds = {
        "price": (float, "FP64"),
        "city": (object, "BYTES"),
        "placed": (object, "BYTES"),
        "items": (int, "INT64"),
    }
    for binary in (False, True):
        inputs = [
            tensor(name, np.array([row[name] for row in rows], dtype), datatype, binary)
            for name, (dtype, datatype) in kinds.items()
        ]
        request = InferRequest("size", inputs, request_id="b2", parameters={"binary_data_output": binary})
        reply = await v2.infer(url, request, model_name="size")
        labels, probabilities = (output.as_numpy().tolist() for output in reply.outputs)
        labels = [label.decode() if isinstance(label, bytes) else label for label in labels]
        assert (reply.id, labels, probabilities) == ("b2", first["predictions"], first["probabilities"])
    request = InferRequest("plain", [tensor("input-0", np.array(X), "FP64", False)])
    plain = (await v2.infer(url, request, model_name="plain")).outputs[0].as_numpy().tolist()
    try:
        await v2.infer(url, InferRequest("size", inputs[1:]), model_name="size")
    except httpx.HTTPStatusError as refusal:
        json.dump([labels, probabilities, plain, str(refusal)], sys.stdout)


asyncio.run(main())
