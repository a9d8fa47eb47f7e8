"""Small helpers for writing LLVM vector IR."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

Builder = Any
Value = Any
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()


def call(builder: Builder, name: str, result: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def constant(element: Any, values: Iterable[Any]) -> Value:
    values = list(values)
    return ir.Constant(ir.VectorType(element, len(values)), values)


def filled(like: Value, value: Any) -> Value:
    return constant(like.type.element, [value] * like.type.count)


def shuffle(builder: Builder, vector: Value, order: Iterable[int], second: Value = None) -> Value:
    return builder.shuffle_vector(vector, vector if second is None else second, constant(I32, order))


def splat(builder: Builder, scalar: Value, lanes: int) -> Value:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, single, [0] * lanes)


def reinterpret(builder: Builder, vector: Value, element: Any) -> Value:
    old, new = (getattr(kind, "width", 32) for kind in (vector.type.element, element))
    return builder.bitcast(vector, ir.VectorType(element, vector.type.count * old // new))


def split(builder: Builder, vector: Value, pieces: int) -> list[Value]:
    lanes = vector.type.count // pieces
    return [shuffle(builder, vector, range(i * lanes, (i + 1) * lanes)) for i in range(pieces)]


def join(builder: Builder, pieces: list[Value]) -> Value:
    """Concatenate a power-of-two number of equal vectors."""
    while len(pieces) > 1:
        order = range(2 * pieces[0].type.count)
        pieces = [shuffle(builder, a, order, b) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def piecewise(builder: Builder, pieces: int, operation: Callable[..., Value], *vectors: Value) -> Value:
    """Apply an operation to matching pieces of the vectors and join the results."""
    parts = zip(*(split(builder, vector, pieces) for vector in vectors))
    return join(builder, [operation(*part) for part in parts])
