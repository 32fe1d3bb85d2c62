"""ONNX's protobuf messages, with integer lists packed.

Importing the `onnx` package takes half a second, most of it in dtypes that we never use, so its
generated module is run alone. Every protobuf parser reads packed lists, and they make a forest's
file a fifth smaller.
"""

import importlib.util
import re
import runpy
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor

from rimba.runtime.arrays import Array

_ELEMENT_TYPES = {"u1": 2, "i8": 7, "f8": 11}
_ATTRIBUTE_INT, _ATTRIBUTE_TENSOR, _ATTRIBUTE_INTS = 2, 4, 7
_FIELD_HEADER = re.compile(rb"[\x08-\x7f][\x80-\xff]{0,4}[\x00-\x7f]")
"""A one-byte key, then a varint: the field's value or its length."""
_VARINT, _WITH_LENGTH = 0, 2
_GRAPH_KEY = 7 << 3 | _WITH_LENGTH
_MAX_PIECES = 20_000
_NUMBER_TYPES = {
    FieldDescriptor.CPPTYPE_FLOAT: "<f4",
    FieldDescriptor.CPPTYPE_DOUBLE: "<f8",
    FieldDescriptor.CPPTYPE_UINT64: "<u8",
}


def _model_class() -> Any:
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    generated = runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))
    file = descriptor_pb2.FileDescriptorProto.FromString(generated["DESCRIPTOR"].serialized_pb)
    attribute = next(message for message in file.message_type if message.name == "AttributeProto")
    next(field for field in attribute.field if field.name == "ints").options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


ModelProto = _model_class()


def parse_model(content: bytes) -> Any:
    """`ModelProto.FromString`, an operator at a time.

    The parser holds the GIL, and a server that loads a large model must go on answering meanwhile.
    """
    model = ModelProto()
    for key, field, payload in _fields(memoryview(content)):
        if key == _GRAPH_KEY:
            for _, graph_field, _ in _fields(payload):
                model.graph.MergeFromString(graph_field)
        else:
            model.MergeFromString(field)
    return model


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's key, bytes and payload. From anything unusual on, the rest is one piece with key 0."""
    for _ in range(_MAX_PIECES):
        header = _FIELD_HEADER.match(message)
        if header is None:
            break
        key, number = header[0][0], sum((byte & 0x7F) << (7 * i) for i, byte in enumerate(header[0][1:]))
        end = header.end() + (number if key & 7 == _WITH_LENGTH else 0)
        if key & 7 not in (_VARINT, _WITH_LENGTH) or end > len(message):
            break
        yield key, message[:end], message[header.end() : end]
        message = message[end:]
    yield 0, message, message


def content_crc(message: Any, crc: int) -> int:
    """Continue a CRC-32 over a message's values. Its bytes differ between libraries, and between versions."""
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        crc = zlib.crc32(b"%d:%d:" % (field.number, len(values)), crc)
        if field.cpp_type == FieldDescriptor.CPPTYPE_MESSAGE:
            for each in values:
                crc = content_crc(each, crc)
        elif field.type == FieldDescriptor.TYPE_BYTES:
            crc = zlib.crc32(b"\0".join(values[:]), crc)
        elif field.type == FieldDescriptor.TYPE_STRING:  # text that isn't UTF-8 comes as bytes
            crc = zlib.crc32(b"\0".join(each.encode() if type(each) is str else each for each in values), crc)
        else:
            crc = zlib.crc32(np.asarray(values, _NUMBER_TYPES.get(field.cpp_type, "<i8")).tobytes(), crc)
    return crc


def fill_tensor(tensor: Any, array: Array) -> None:
    tensor.data_type = _ELEMENT_TYPES[array.dtype.str[1:]]
    tensor.dims.extend(array.shape)
    tensor.raw_data = array.tobytes()


def tensor_array(tensor: Any, dtype: str) -> Array:
    if tensor.data_type != _ELEMENT_TYPES[dtype]:
        raise ValueError(f"a tensor is not of type {dtype}")
    return np.frombuffer(tensor.raw_data, dtype).reshape(tuple(tensor.dims))


def declare(values: Any, name: str, dtype: str, *widths: int) -> None:
    """Add an input or output of any number of rows to a graph's list of them."""
    tensor = values.add(name=name).type.tensor_type
    tensor.elem_type = _ELEMENT_TYPES[dtype]
    tensor.shape.dim.add(dim_param="rows")
    for width in widths:
        tensor.shape.dim.add(dim_value=width)


def add_constant(graph: Any, name: str, array: Array) -> str:
    fill_tensor(graph.initializer.add(name=name), array)
    return name


def add_operator(
    graph: Any, kind: str, inputs: list[str], output: str, /, **attributes: int | list[int] | Array
) -> str:
    """Add an operator and return its output's name. A list is an integer list, and an array a tensor."""
    domain = "ai.onnx.ml" if kind == "TreeEnsemble" else ""
    operator = graph.node.add(op_type=kind, domain=domain, name=output, input=inputs, output=[output])
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            fill_tensor(operator.attribute.add(name=name, type=_ATTRIBUTE_TENSOR).t, value)
        elif isinstance(value, list):
            operator.attribute.add(name=name, type=_ATTRIBUTE_INTS, ints=value)
        else:
            operator.attribute.add(name=name, type=_ATTRIBUTE_INT, i=value)
    return output
