"""Two things that kernels need from LLVM and Numba doesn't offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64
N_REGISTERS = 8


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data, word = context.make_array(signature.args[0])(context, builder, arguments[0]).data, ir.IntType(32)
    address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, word(0), word(2), word(1)])  # to read, into the second level, as data
    return context.get_dummy_value()


def _emit_registers(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.alloca_once(builder, ir.IntType(64), size=N_REGISTERS)


prefetch: Any = intrinsic(lambda _, array, index: (types.none(array, index), _emit_prefetch))
"""`prefetch(array, index)` starts to bring an element of a flat array into the cache.

The index is 64 bits wide. It may lie beyond the array: a prefetch never faults.
"""

registers: Any = intrinsic(lambda _: (types.CPointer(types.uint64)(), _emit_registers))
"""`registers()` gives `N_REGISTERS` uint64 on the stack. Unrolled loops keep them in registers."""
