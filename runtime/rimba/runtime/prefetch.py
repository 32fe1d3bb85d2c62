"""`prefetch(array, index)`, for kernels: start bringing an element of a flat array into the cache."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LINE_BYTES = 64


def _typed(_: Any, array: Any, index: Any) -> Any:
    return types.none(array, index), _emit


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, word = context.make_array(signature.args[0])(context, builder, arguments[0]).data, ir.IntType(32)
    address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, as data
    return context.get_dummy_value()


prefetch: Any = intrinsic(_typed)
"""The index is 64 bits wide. It may lie beyond the array: a prefetch never faults."""
