"""Tensors of the Open Inference Protocol, as JSON lists or in the binary extension's form."""

import itertools
import math
import struct
from typing import Annotated, Any

import msgspec
import numpy as np

from rimba.runtime.arrays import Array
from rimba.runtime.errors import quoted
from rimba.service.refusals import MalformedError

BYTES = "BYTES"
DTYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_LENGTH = struct.Struct("<I")

Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class InputParameters(msgspec.Struct):
    binary_data_size: Size | None = None
    content_type: str | None = None


class Input(msgspec.Struct):
    name: str
    shape: Annotated[list[Size], msgspec.Meta(max_length=8)]
    datatype: str
    data: list[Any] | None = None
    parameters: InputParameters | None = None

    @property
    def n_bytes(self) -> int | None:
        """Its share of the binary part; None if its data is JSON."""
        return self.parameters.binary_data_size if self.parameters else None

    def error(self, problem: str) -> MalformedError:
        return MalformedError(f"input {quoted(self.name)} {problem}")


def split_binary(inputs: list[Input], binary: memoryview) -> list[memoryview]:
    """Each input's bytes, in order."""
    ends = list(itertools.accumulate((tensor.n_bytes or 0 for tensor in inputs), initial=0))
    if ends[-1] != len(binary):
        raise MalformedError(
            f"binary_data_size adds up to {ends[-1]:,} bytes, and {len(binary):,} follow the JSON; "
            "check them and Inference-Header-Content-Length"
        )
    return [binary[start:stop] for start, stop in itertools.pairwise(ends)]


def values_of(tensor: Input, binary: memoryview) -> Array | list[Any]:
    """An input's values in row-major order."""
    n_values = math.prod(tensor.shape)
    if tensor.datatype != BYTES and tensor.datatype not in DTYPES:
        raise tensor.error(f"has datatype {quoted(tensor.datatype)}; use one of {BYTES}, {', '.join(DTYPES)}")
    if tensor.parameters and tensor.parameters.content_type == "base64":
        raise tensor.error("is in base64; send its text as it is")
    if (tensor.data is None) == (tensor.n_bytes is None):
        raise tensor.error("needs either data or the parameter binary_data_size, and not both")
    if tensor.data is not None:
        return _flatten(tensor, tensor.data, n_values)
    if tensor.datatype == BYTES:
        return _unpack_text(tensor, bytes(binary), n_values)
    dtype = np.dtype(DTYPES[tensor.datatype])
    if n_values * dtype.itemsize != len(binary):
        raise tensor.error(f"has {len(binary):,} bytes, and its shape needs {n_values * dtype.itemsize:,}")
    if tensor.datatype == "BOOL":
        return np.not_equal(np.frombuffer(binary, np.uint8), 0)
    return np.frombuffer(binary, dtype).copy()  # the body leaves it unaligned


def pack(values: Array, datatype: str) -> bytes:
    if datatype != BYTES:
        return values.astype(DTYPES[datatype], copy=False).tobytes()
    texts = values.tolist()
    packed = {text: _LENGTH.pack(len(text.encode())) + text.encode() for text in set(texts)}
    return b"".join(map(packed.__getitem__, texts))


def _flatten(tensor: Input, data: list[Any], n_values: int) -> list[Any]:
    """Data may be flat, or nested as its shape is."""
    if len(tensor.shape) == 2 and data and type(data[0]) is list:
        if any(type(row) is not list or len(row) != tensor.shape[1] for row in data):
            raise tensor.error(f"has shape {tensor.shape}, and a row of another length")
        data = list(itertools.chain.from_iterable(data))
    if len(data) != n_values:
        raise tensor.error(f"has shape {tensor.shape}, which needs {n_values:,} values, and {len(data):,}")
    return data


def _unpack_text(tensor: Input, binary: bytes, n_values: int) -> list[Any]:
    """Each element is its length, as a little-endian uint32, and its bytes."""
    texts, end = [], 0
    try:
        for _ in range(n_values):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(binary, end)[0]
            texts.append(binary[start:end].decode())
    except struct.error:
        end = -1
    except UnicodeDecodeError:
        raise tensor.error(f"is not UTF-8 at element {len(texts)}; encode its text as UTF-8") from None
    if end != len(binary):
        raise tensor.error(f"doesn't hold {n_values:,} elements, each a 4-byte length and that many bytes")
    return texts
