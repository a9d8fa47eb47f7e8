"""Vectors of any length as Numba values. LLVM spreads them over the target's registers.

Arithmetic takes two vectors or a vector and a scalar. A shorter vector is repeated to fit, which is
how one loop serves a single query and a group of them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, models, register_model

from bitsieve.simd.ir import F32, I32, I64, Builder, Value, call, constant, join, shuffle, splat, split
from bitsieve.simd.memory import Int

Vector = Any  # for annotations in kernels


class Vec(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vec({dtype}x{lanes})")


@register_model(Vec)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, ir.VectorType(manager.lookup(vec.dtype).get_value_type(), vec.lanes))


def lowered(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Value]) -> Any:
    """What an intrinsic returns, for IR that needs only the builder and the arguments."""
    return result(*parameters), lambda context, builder, signature, values: emit(builder, *values)


def _read(builder: Builder, pointer: Value, lanes: int) -> Value:
    kind = ir.VectorType(pointer.type.pointee, lanes)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def _fit(context: Any, builder: Builder, value: Value, kind: Any, to: Vec) -> Value:
    if isinstance(kind, Vec):
        return shuffle(builder, value, [lane % kind.lanes for lane in range(to.lanes)])
    return splat(builder, context.cast(builder, value, kind, to.dtype), to.lanes)


def _widest(kinds: Any) -> Vec:
    return max((kind for kind in kinds if isinstance(kind, Vec)), key=lambda vec: vec.lanes)


def _elementwise(emit: Callable[..., Value]) -> Callable[..., Value]:
    def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        to = _widest(signature.args)
        return emit(builder, to, *(_fit(context, builder, *pair, to) for pair in zip(values, signature.args)))

    return generate


def _define(operation: Any, on_integers: str, on_floats: str = "") -> None:
    def generic(self: Any, kinds: Any, keywords: Any) -> Any:
        return _widest(kinds)(*kinds) if isinstance(kinds[0], Vec) else None

    def emit(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
        name = on_floats if isinstance(vec.dtype, types.Float) else on_integers
        return getattr(builder, "ashr" if name == "lshr" and vec.dtype.signed else name)(a, b)

    infer_global(operation)(type("Arithmetic", (AbstractTemplate,), {"generic": generic}))
    lower_builtin(operation, Vec, types.Any)(_elementwise(emit))


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.and_, "and_")
_define(operator.xor, "xor")
_define(operator.lshift, "shl")
_define(operator.rshift, "lshr")


def _greater(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
    compare = builder.fcmp_ordered if isinstance(vec.dtype, types.Float) else builder.icmp_signed
    return compare(">", a, b)


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    return lowered(Vec(pointer.dtype, count), (pointer, lanes), lambda b, at, _: _read(b, at, count))


@intrinsic
def load_first(typing: Any, pointer: Any, count: Any) -> Any:
    """Sixteen floats, of which only the first `count` are read. The others are zero."""

    def emit(builder: Builder, at: Value, count: Value) -> Value:
        wanted = splat(builder, builder.trunc(count, I32), 16)
        mask, zero = builder.icmp_signed("<", constant(I32, range(16)), wanted), constant(F32, [0] * 16)
        return call(builder, "llvm.masked.load.v16f32.p0", zero.type, at, I32(4), mask, zero)

    return lowered(Vec(types.float32, 16), (pointer, Int), emit)


@intrinsic(prefer_literal=True)
def load_each(typing: Any, pointer: Any, offsets: Any, lanes: Any) -> Any:
    """Load `lanes` elements at each offset and join them."""

    def emit(builder: Builder, at: Value, steps: Value, _: Value) -> Value:
        places = [builder.gep(at, [builder.extract_element(steps, I32(i))]) for i in range(offsets.lanes)]
        return join(builder, [_read(builder, place, lanes.literal_value) for place in places])

    return lowered(Vec(pointer.dtype, offsets.lanes * lanes.literal_value), (pointer, offsets, lanes), emit)


@intrinsic
def store(typing: Any, pointer: Any, vec: Any) -> Any:
    def emit(builder: Builder, at: Value, value: Value) -> None:
        builder.store(value, builder.bitcast(at, value.type.as_pointer()), align=1)

    return lowered(types.void, (pointer, vec), emit)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, dtype: Any, lanes: Any) -> Any:
    vec = Vec(dtype.instance_type, lanes.literal_value)
    return vec(dtype, lanes), lambda context, *_: ir.Constant(context.get_value_type(vec), None)


@intrinsic
def zeros_each(typing: Any, dtype: Any, group: Any) -> Any:
    """Sixteen zeros for each lane of `group`."""
    vec = Vec(dtype.instance_type, 16 * group.lanes)
    return vec(dtype, group), lambda context, *_: ir.Constant(context.get_value_type(vec), None)


@intrinsic
def spread(typing: Any, vec: Any) -> Any:
    """Repeat each lane sixteen times."""

    def emit(builder: Builder, value: Value) -> Value:
        lanes = [builder.extract_element(value, I32(i)) for i in range(vec.lanes)]
        return join(builder, [splat(builder, lane, 16) for lane in lanes])

    return lowered(Vec(vec.dtype, 16 * vec.lanes), (vec,), emit)


@intrinsic(prefer_literal=True)
def swap(typing: Any, vec: Any, distance: Any) -> Any:
    """Exchange lane i with lane i ^ distance."""
    order = [lane ^ distance.literal_value for lane in range(vec.lanes)]
    return lowered(vec, (vec, distance), lambda builder, value, _: shuffle(builder, value, order))


@intrinsic(prefer_literal=True)
def alternating(typing: Any, run: Any) -> Any:
    """Sixteen floats in runs of +1 and -1."""
    signs = [-1.0 if lane & run.literal_value else 1.0 for lane in range(16)]
    return lowered(Vec(types.float32, 16), (run,), lambda *_: constant(F32, signs))


@intrinsic
def view(typing: Any, value: Any, dtype: Any) -> Any:
    """The same bits as another type, for a vector or a scalar."""
    to = dtype.instance_type
    if isinstance(value, Vec):
        to = Vec(to, value.lanes * value.dtype.bitwidth // to.bitwidth)
    return to(value, dtype), lambda context, builder, _, a: builder.bitcast(a[0], context.get_value_type(to))


@intrinsic
def convert(typing: Any, vec: Any, dtype: Any) -> Any:
    """The same values as another type. Floats are rounded toward zero."""
    source, to = vec.dtype, Vec(dtype.instance_type, vec.lanes)
    if isinstance(source, types.Float):
        name = "fptosi"
    elif isinstance(to.dtype, types.Float):
        name = "sitofp"
    elif to.dtype.bitwidth < source.bitwidth:
        name = "trunc"
    else:
        name = "sext" if source.signed else "zext"
    return to(vec, dtype), lambda context, b, _, a: getattr(b, name)(a[0], context.get_value_type(to))


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(builder: Builder, vec: Vec, *values: Value) -> Value:
        return call(builder, f"llvm.fmuladd.v{vec.lanes}f32", values[0].type, *values)

    return _widest((a, b, c))(a, b, c), _elementwise(emit)


def _larger(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
    return builder.select(_greater(builder, vec, a, b), a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _widest((a, b))(a, b), _elementwise(_larger)


@intrinsic
def above(typing: Any, a: Any, b: Any) -> Any:
    """Bit i is set where lane i of `a` exceeds that of `b`. Beyond 64 lanes, the bits are folded by OR."""

    def emit(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
        mask = _greater(builder, vec, a, b)
        if vec.lanes > 64:
            mask = builder.or_(*split(builder, mask, 2))
        return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)

    return Int(a, b), _elementwise(emit)


def _reduce(vec: Vec, combine: Callable[[Builder, Value, Value], Value]) -> Any:
    def emit(builder: Builder, value: Value) -> Value:
        while value.type.count > 1:
            value = combine(builder, *split(builder, value, 2))
        return builder.extract_element(value, I32(0))

    return lowered(vec.dtype, (vec,), emit)


@intrinsic
def total(typing: Any, vec: Any) -> Any:
    name = "fadd" if isinstance(vec.dtype, types.Float) else "add"
    return _reduce(vec, lambda builder, a, b: getattr(builder, name)(a, b))


@intrinsic
def largest(typing: Any, vec: Any) -> Any:
    return _reduce(vec, lambda builder, a, b: _larger(builder, vec, a, b))


@intrinsic
def popcount(typing: Any, value: Any) -> Any:
    """Set bits in each lane of a 32-bit vector, or in one integer."""
    name = f"llvm.ctpop.v{value.lanes}i32" if isinstance(value, Vec) else "llvm.ctpop.i64"
    return lowered(value, (value,), lambda builder, bits: call(builder, name, bits.type, bits))


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    return lowered(Int, (Int,), lambda builder, bits: builder.cttz(bits, ir.IntType(1)(1)))


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    def emit(builder: Builder, vec: Vec, a: Value, b: Value) -> Value:
        return builder.select(_greater(builder, vec, b, a), a, b)

    return _widest((a, b))(a, b), _elementwise(emit)


@intrinsic
def choose(typing: Any, selector: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where `selector` is not zero, and `b` in the others."""

    def emit(builder: Builder, selector: Value, a: Value, b: Value) -> Value:
        return builder.select(builder.icmp_signed("!=", selector, ir.Constant(selector.type, None)), a, b)

    return lowered(a, (selector, a, b), emit)


@intrinsic(prefer_literal=True)
def counting(typing: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on."""
    return lowered(
        Vec(types.int64, lanes.literal_value), (lanes,), lambda *_: constant(I64, range(lanes.literal_value))
    )
