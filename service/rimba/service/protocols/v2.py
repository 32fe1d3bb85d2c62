"""The Open Inference Protocol over REST, with the binary tensor extension."""

from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.encoding import Encoded
from rimba.runtime.errors import Problem, SchemaError, quoted
from rimba.service import documents
from rimba.service.intake import Intake, as_array
from rimba.service.protocols import tensors
from rimba.service.protocols.messages import Answer, Protocol, Question, Reply, Request
from rimba.service.refusals import MalformedError

if TYPE_CHECKING:
    from rimba.service.served import Served

PREDICTION, PROBABILITIES = "prediction", "probabilities"
_EXAMPLE = '{"inputs": [{"name": "feature", "shape": [1], "datatype": "FP64", "data": [1.5]}, ...]}'
_LABEL_DATATYPES = {"b": "BOOL", "i": "INT64", "u": "UINT64", "f": "FP64"}
_MAX_ID, _MAX_OUTPUTS = 1024, 64


class _OutputParameters(msgspec.Struct):
    binary_data: bool | None = None
    classification: int | None = None


class _Output(msgspec.Struct):
    name: str
    parameters: _OutputParameters | None = None


class _Parameters(msgspec.Struct):
    binary_data_output: bool | None = None


class _Body(msgspec.Struct):
    inputs: list[tensors.Input]
    id: str | None = None
    outputs: list[_Output] | None = None
    parameters: _Parameters | None = None


class _Wishes(NamedTuple):
    id: str | None
    outputs: dict[str, bool]
    """The outputs asked for, and whether each is to be binary. Empty for all."""
    binary: bool


def describe(served: Served, versions: list[str]) -> dict[str, Any]:
    """The model's metadata."""
    inputs = [
        {"name": feature.name, "datatype": "FP64" if feature.type == "numeric" else "BYTES", "shape": [-1]}
        for feature in served.card.features
    ]
    return {
        "name": served.name,
        "versions": versions,
        "platform": "onnx_onnxv1",
        "inputs": inputs,
        "outputs": [_describe_output(served, name) for name in output_names(served)],
    }


def output_names(served: Served) -> list[str]:
    return [PREDICTION, PROBABILITIES] if served.card.classes else [PREDICTION]


def read(request: Request, intake: Intake) -> Question:
    header, binary = _split_body(request)
    documents.check_outline(header, intake.limits)
    body = documents.decode(header, _Body, _EXAMPLE)
    return Question.of(_read_inputs(body.inputs, binary, intake), _read_wishes(body))


def write(served: Served, question: Question, answer: Answer) -> Reply:
    wishes: _Wishes = question.context
    known = output_names(served)
    outputs, binaries = [], []
    for name, binary in (wishes.outputs or dict.fromkeys(known, wishes.binary)).items():
        if name not in known:
            raise MalformedError(f"there is no output {quoted(name)}; ask for {' or '.join(known)}")
        output = _describe_output(served, name)
        values = _output_values(served, answer, output)
        output["shape"] = values.shape
        if binary:
            binaries.append(tensors.pack(values, output["datatype"]))
            output.setdefault("parameters", {})["binary_data_size"] = len(binaries[-1])
        else:
            output["data"] = values.ravel()
        outputs.append(output)
    document: dict[str, Any] = {
        "model_name": served.name,
        "model_version": served.version,
        "outputs": outputs,
    }
    if wishes.id is not None:
        document["id"] = wishes.id
    if question.warnings:
        document["parameters"] = {"warnings": "\n".join(question.warnings)}  # a parameter is a scalar
    return Reply(document, binaries or None)


def _describe_output(served: Served, name: str) -> dict[str, Any]:
    output: dict[str, Any] = {"name": name, "datatype": "FP64", "shape": [-1]}
    if name == PROBABILITIES:
        output["shape"].append(served.card.n_classes)
        output["parameters"] = {"classes": documents.encode(served.card.classes).decode()}
    elif served.card.classes:
        output["datatype"] = _LABEL_DATATYPES.get(served.model.classes.dtype.kind, tensors.BYTES)
        if output["datatype"] == tensors.BYTES:
            output["parameters"] = {"content_type": "str"}  # MLServer's codecs then give text
    return output


def _output_values(served: Served, answer: Answer, output: dict[str, Any]) -> Array:
    if output["name"] == PROBABILITIES and answer.probabilities is not None:
        return answer.probabilities
    if output["datatype"] == tensors.BYTES:
        texts: Array = np.array([str(label) for label in served.card.classes or ()], object)[
            answer.predictions
        ]
        return texts
    return served.labelled(answer.predictions)


def _split_body(request: Request) -> tuple[bytes, memoryview]:
    """The JSON and the binary part. tritonclient sends no Content-Type, so one header decides."""
    length, body = request.header_length, request.body
    if length is None:
        return body, memoryview(b"")
    if not (length.isascii() and length.isdigit() and len(length) < 19 and int(length) <= len(body)):
        raise MalformedError(
            f"Inference-Header-Content-Length is {quoted(length)}, and the body has {len(body):,} bytes; "
            "give the length of the JSON that begins it"
        )
    return body[: int(length)], memoryview(body)[int(length) :]


def _read_wishes(body: _Body) -> _Wishes:
    if body.id and (len(body.id) > _MAX_ID or body.id.encode(errors="ignore").decode() != body.id):
        raise MalformedError(f"the id must be valid text of at most {_MAX_ID:,} characters")
    if len(body.outputs or ()) > _MAX_OUTPUTS:
        raise MalformedError("the request names more outputs than any model has; name each once")
    binary = bool(body.parameters and body.parameters.binary_data_output)
    outputs = {}
    for output in body.outputs or ():
        asked = output.parameters or _OutputParameters()
        if asked.classification:
            raise MalformedError(f"the classification extension isn't supported; ask for {PROBABILITIES}")
        outputs[output.name] = binary if asked.binary_data is None else asked.binary_data
    return _Wishes(body.id, outputs, binary)


def _read_inputs(inputs: list[tensors.Input], binary: memoryview, intake: Intake) -> Encoded:
    parts = tensors.split_binary(inputs, binary)
    names = intake.encoder.names
    if len(inputs) == 1 and (inputs[0].name not in names or inputs[0].shape[1:] == [len(names)]):
        return _read_matrix(inputs[0], parts[0], intake)
    columns = {}
    for name, place in intake.places_among([tensor.name for tensor in inputs]).items():
        tensor = inputs[place]
        if tensor.shape[1:] not in ([], [1]):
            raise SchemaError([Problem(None, name, f"its shape is {tensor.shape}; give [N] or [N, 1]")])
        intake.check_size(tensor.shape[0] if tensor.shape else 1)
        columns[name] = tensors.values_of(tensor, parts[place])
    return intake.columns(columns)


def _read_matrix(tensor: tensors.Input, binary: memoryview, intake: Intake) -> Encoded:
    n_features = len(intake.encoder.names)
    if len(tensor.shape) != 2 or tensor.shape[1] != n_features:
        problem = f"input {quoted(tensor.name)} has shape {tensor.shape}"
        remedy = f"send one input for each feature, or one of shape [N, {n_features}]"
        raise SchemaError([Problem(None, None, f"{problem}; {remedy}")])
    intake.check_size(tensor.shape[0])
    return intake.table(as_array(tensors.values_of(tensor, binary)).reshape(tensor.shape))


INFER = Protocol("infer", read, write)
