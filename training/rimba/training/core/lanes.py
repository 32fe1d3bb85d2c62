"""A vector of eight numbers for kernels. The split search puts one feature in each lane.

Lanes take `+ - * /`, `& | >>` and comparisons, with each other or with a scalar, which is repeated.
LLVM turns them into whatever vector instructions the machine has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

N_LANES = 8
N_NEAR = 32
type Lanes = Any


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), N_LANES))


_FLOATS, _INTS, _MASK = _LanesType(types.float64), _LanesType(types.int32), _LanesType(types.boolean)


class _Emitter:
    """Writes the instructions of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.arguments = context, builder, arguments
        self.types, self.result = signature.args, signature.return_type

    def lanes(self, position: int, kind: _LanesType) -> Any:
        """An argument as lanes: a scalar is repeated."""
        if isinstance(self.types[position], _LanesType):
            return self.arguments[position]
        scalar = self.context.cast(self.builder, self.arguments[position], self.types[position], kind.dtype)
        return self.pack([scalar] * N_LANES)

    def pack(self, scalars: list[Any]) -> Any:
        vector = ir.VectorType(scalars[0].type, N_LANES)(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, ir.IntType(32)(lane))
        return vector

    def address(self) -> Any:
        """Of the element that the first two arguments, a flat array and an index, name."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, self.arguments[0])
        index = self.context.cast(self.builder, self.arguments[1], self.types[1], types.intp)
        return self.builder.gep(array.data, [index])

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def compare(self, symbol: str) -> Any:
        kind = _common(*self.types)
        compare = self.builder.fcmp_ordered if kind == _FLOATS else self.builder.icmp_signed
        return compare(symbol, self.lanes(0, kind), self.lanes(1, kind))


def _common(*kinds: Any) -> Any:
    """The one type of lanes among some arguments, if there is one."""
    found = {kind for kind in kinds if isinstance(kind, _LanesType)}
    return found.pop() if len(found) == 1 else None


def _define(
    function: Any, typer: Callable[..., Any], emit: Callable[[_Emitter], Any], *patterns: Any
) -> None:
    type_callable(function)(lambda context: typer)
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lambda *call: emit(_Emitter(*call)))


def _primitive(typer: Callable[..., Any]) -> Callable[[Callable[[_Emitter], Any]], Callable[..., Lanes]]:
    """Make a function that kernels can call, from its result's type and its instructions."""

    def define(emit: Callable[[_Emitter], Any]) -> Callable[..., Lanes]:
        _define(emit, typer, emit)
        return emit

    return define


@_primitive(lambda array, index: _LanesType(array.dtype))
def load(call: _Emitter) -> Any:
    """`load(array, index)`: eight neighbours of a flat array."""
    pointer = call.context.get_value_type(call.result).as_pointer()
    return call.builder.load(call.builder.bitcast(call.address(), pointer), align=4)


@_primitive(lambda array, index, value: types.none)
def store(call: _Emitter) -> Any:
    """`store(array, index, lanes or scalar)`."""
    value = call.lanes(2, _LanesType(call.types[0].dtype))
    call.builder.store(value, call.builder.bitcast(call.address(), value.type.as_pointer()), align=4)
    return call.context.get_dummy_value()


@_primitive(lambda array, index, offsets: _INTS)
def gather(call: _Emitter) -> Any:
    """`gather(array, index, offsets)`: `array[index + offset]` for each lane, from unsigned 16-bit codes."""
    builder, start = call.builder, call.address()
    offsets = [builder.extract_element(call.arguments[2], ir.IntType(32)(lane)) for lane in range(N_LANES)]
    codes = call.pack([builder.load(builder.gep(start, [offset])) for offset in offsets])
    return builder.zext(codes, call.context.get_value_type(_INTS))


@_primitive(lambda array, index, offsets: _INTS)
def gather_near(call: _Emitter) -> Any:
    """As `gather`, for offsets below `N_NEAR`, which x86 does by shuffling whole vectors."""
    features = call.context.codegen().magic_tuple()[2]
    if "+avx2" not in features:
        return gather(call)
    builder, kind = call.builder, ir.VectorType(ir.IntType(16), N_NEAR)
    near = builder.load(builder.bitcast(call.address(), kind.as_pointer()), align=2)
    offsets = builder.trunc(call.arguments[2], ir.VectorType(ir.IntType(16), N_LANES))
    offsets = builder.shuffle_vector(offsets, offsets, _indices([i % N_LANES for i in range(N_NEAR)]))
    if "+avx512bw" in features:
        codes = call.intrinsic("llvm.x86.avx512.permvar.hi.512", kind, near, offsets)
    else:
        codes = _shuffle_by_quarters(call, near, offsets)
    codes = builder.shuffle_vector(codes, codes, _indices(list(range(N_LANES))))
    return builder.zext(codes, call.context.get_value_type(_INTS))


def _shuffle_by_quarters(call: _Emitter, near: Any, offsets: Any) -> Any:
    """AVX2 shuffles only the bytes within eight codes. Each eight give those that they hold, and else 0."""
    builder, kind = call.builder, near.type
    own = builder.sub(offsets, kind([i - i % N_LANES for i in range(N_NEAR)]))
    pairs = builder.add(builder.mul(own, kind([0x0202] * N_NEAR)), kind([0x0100] * N_NEAR))
    is_held = builder.icmp_unsigned("<", own, kind([N_LANES] * N_NEAR))
    pairs, as_bytes = builder.select(is_held, pairs, kind([-1] * N_NEAR)), ir.VectorType(ir.IntType(8), 32)
    halves = []
    for half in (_indices(list(range(start, start + 16))) for start in (0, 16)):
        parts = [
            builder.bitcast(builder.shuffle_vector(each, each, half), as_bytes) for each in (near, pairs)
        ]
        halves.append(call.intrinsic("llvm.x86.avx2.pshuf.b", as_bytes, *parts))
    found = builder.bitcast(builder.or_(*halves), ir.VectorType(ir.IntType(16), 16))
    return builder.or_(
        found, builder.shuffle_vector(found, found, _indices([i ^ N_LANES for i in range(16)]))
    )


@_primitive(lambda array, index, mask, first: types.intp)
def append_places(call: _Emitter) -> Any:
    """`append_places(array, index, mask, first)`: write `first + lane` for each true lane; return the end.

    It may write over all eight elements from `index`.
    """
    builder, row = call.builder, ir.VectorType(ir.IntType(8), N_LANES)
    bits = builder.zext(builder.bitcast(call.arguments[2], ir.IntType(N_LANES)), ir.IntType(64))
    # For each mask, its true lanes first. Only AVX-512 has an instruction for this.
    orders = [row(sorted(range(N_LANES), key=lambda lane: ~mask >> lane & 1)) for mask in range(1 << N_LANES)]
    table = call.context.insert_unique_const(builder.module, "true_lanes", ir.Constant.literal_array(orders))
    lanes = builder.load(builder.gep(table, [ir.IntType(64)(0), bits]))
    places = builder.add(call.lanes(3, _INTS), builder.zext(lanes, call.context.get_value_type(_INTS)))
    builder.store(places, builder.bitcast(call.address(), places.type.as_pointer()), align=4)
    count = builder.ctpop(bits)
    return builder.add(call.arguments[1], count)


def _indices(numbers: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(numbers))(numbers)


@_primitive(lambda array, index: types.none)
def prefetch(call: _Emitter) -> Any:
    """`prefetch(array, index)`: start bringing an element into the cache."""
    address, word = call.builder.bitcast(call.address(), ir.IntType(8).as_pointer()), ir.IntType(32)
    call.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, word(0), word(3), word(1))  # to read, as data
    return call.context.get_dummy_value()


@_primitive(lambda lanes, lane: lanes.dtype)
def pick(call: _Emitter) -> Any:
    """`pick(lanes, lane)`: one lane's number."""
    return call.builder.extract_element(*call.arguments)


@_primitive(lambda lanes: lanes.dtype)
def highest(call: _Emitter) -> Any:
    """`highest(lanes)`: the largest of the eight."""
    builder, found = call.builder, call.arguments[0]
    compare = builder.fcmp_ordered if call.types[0] == _FLOATS else builder.icmp_signed
    for step in (4, 2, 1):
        others = builder.shuffle_vector(found, found, _indices([lane ^ step for lane in range(N_LANES)]))
        found = builder.select(compare(">", found, others), found, others)
    return builder.extract_element(found, ir.IntType(32)(0))


@_primitive(lambda: _INTS)
def lane_numbers(call: _Emitter) -> Any:
    return _indices(list(range(N_LANES)))


@_primitive(lambda mask: types.intp)
def first_lane(call: _Emitter) -> Any:
    """`first_lane(mask)`: the lowest that is true, or `N_LANES` if none is."""
    bits = call.builder.bitcast(call.arguments[0], ir.IntType(N_LANES))
    return call.builder.zext(call.builder.cttz(bits, cgutils.false_bit), ir.IntType(64))


@_primitive(lambda value: _FLOATS)
def floats(call: _Emitter) -> Any:
    """A scalar, or lanes of int32, as lanes of float64."""
    value = call.lanes(0, _FLOATS)
    return (
        call.builder.sitofp(value, call.context.get_value_type(_FLOATS)) if call.types[0] == _INTS else value
    )


@_primitive(lambda value: _INTS)
def ints(call: _Emitter) -> Any:
    """A scalar, or lanes of float64 cut toward zero, as lanes of int32."""
    value = call.lanes(0, _INTS)
    return (
        call.builder.fptosi(value, call.context.get_value_type(_INTS)) if call.types[0] == _FLOATS else value
    )


@_primitive(lambda mask, yes, no: _common(yes, no))
def where(call: _Emitter) -> Any:
    """`where(mask, yes, no)`."""
    return call.builder.select(call.arguments[0], call.lanes(1, call.result), call.lanes(2, call.result))


@_primitive(lambda a, b: _common(a, b))
def least(call: _Emitter) -> Any:
    """`least(a, b)`, lane by lane."""
    return call.builder.select(call.compare("<"), call.lanes(0, call.result), call.lanes(1, call.result))


@_primitive(lambda a, b: _common(a, b))
def most(call: _Emitter) -> Any:
    """`most(a, b)`, lane by lane."""
    return call.builder.select(call.compare(">"), call.lanes(0, call.result), call.lanes(1, call.result))


@_primitive(lambda value: types.UniTuple(_FLOATS, 2))
def frexp(call: _Emitter) -> Any:
    """For normal, positive x: (m, e) with x = m × 2^e and √½ ≤ m < √2."""
    builder, wide = call.builder, ir.VectorType(ir.IntType(64), N_LANES)
    bits, floating = builder.bitcast(call.arguments[0], wide), call.arguments[0].type
    root_half, shift = wide([0x3FE6A09E667F3BCD] * N_LANES), wide([52] * N_LANES)
    exponent = builder.ashr(builder.sub(bits, root_half), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), floating)
    return call.context.make_tuple(builder, call.result, [mantissa, builder.sitofp(exponent, floating)])


_WITH_LANES = [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]


def _define_arithmetic(name: str, instruction: str) -> None:
    def emit(call: _Emitter) -> Any:
        prefix = "f" if call.result == _FLOATS else ""
        return getattr(call.builder, prefix + instruction)(
            call.lanes(0, call.result), call.lanes(1, call.result)
        )

    for function in (getattr(operator, name), getattr(operator, f"i{name.rstrip('_')}")):
        _define(function, lambda a, b: _common(a, b), emit, *_WITH_LANES)


def _define_comparison(name: str, symbol: str) -> None:
    function = getattr(operator, name)
    _define(function, lambda a, b: _common(a, b) and _MASK, lambda call: call.compare(symbol), *_WITH_LANES)


for _name in ("add", "sub", "mul", "truediv", "and_", "or_"):
    _define_arithmetic(_name, _name.removeprefix("true"))
_define_arithmetic("rshift", "ashr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_comparison(_name, _symbol)
