"""The operations that LLVM cannot derive for every target: table lookups, byte dot products, halves.

A *line* is 64 bytes: four consecutive code bytes of each of 16 rows.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bitsieve.simd.ir import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Value,
    call,
    constant,
    filled,
    join,
    piecewise,
    reinterpret,
    shuffle,
    split,
)
from bitsieve.simd.target import DOT_PRODUCT, REGISTER_BYTES, TARGET, VBMI, VNNI
from bitsieve.simd.vector import Vec, lowered

# VNNI multiplies unsigned by signed bytes, so `add_dots` adds this to every byte of its second argument.
BYTE_BIAS = 128 if VNNI else 0

_LOOKUP = {
    "avx512": "llvm.x86.avx512.pshuf.b.512",
    "avx2": "llvm.x86.avx2.pshuf.b",
    "neon": "llvm.aarch64.neon.tbl1.v16i8",
}
_PAIR_PRODUCTS = {"avx512": "llvm.x86.avx512.pmaddw.d.512", "avx2": "llvm.x86.avx2.pmadd.wd"}
_REGISTERS_A_LINE = 64 // REGISTER_BYTES


def _vnni(builder: Builder, sums: Value, unsigned: Value, signed: Value) -> Value:
    factors = (reinterpret(builder, vector, I32) for vector in (unsigned, signed))
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, sums, *factors)


def _nibbles(builder: Builder, line: Value) -> list[Value]:
    words = reinterpret(builder, line, I16)
    high = reinterpret(builder, builder.lshr(words, filled(words, 4)), I8)
    return [builder.and_(half, filled(line, 15)) for half in (line, high)]


def _lane_by_lane(builder: Builder, table: Value, indexes: Value) -> Value:
    found = table
    for lane in range(16):
        entry = builder.extract_element(table, builder.extract_element(indexes, I32(lane)))
        found = builder.insert_element(found, entry, I32(lane))
    return found


def _lookup(builder: Builder, tables: Value, indexes: Value) -> Value:
    """Look each run of 16 indexes up in its own 16-entry table."""

    def in_register(table: Value, index: Value) -> Value:
        if TARGET in _LOOKUP:
            return call(builder, _LOOKUP[TARGET], table.type, table, index)
        return _lane_by_lane(builder, table, index)

    return piecewise(builder, _REGISTERS_A_LINE, in_register, tables, indexes)


@intrinsic
def no_lookups(typing: Any, group: Any) -> Any:
    """Empty running sums for `add_lookups`, one set for each lane of `group`."""
    vec = Vec(types.int32, 16 * group.lanes) if VBMI else Vec(types.uint16, 64 * group.lanes)
    return vec(group), lambda context, *_: ir.Constant(context.get_value_type(vec), None)


@intrinsic
def add_lookups(typing: Any, sums: Any, tables: Any, line: Any) -> Any:
    """Add each row's eight table entries. A query has 128 bytes of tables, with entries below 128.

    They are the tables of the four low nibbles, then those of the four high ones.
    """

    def emit(builder: Builder, sums: Value, tables: Value, line: Value) -> Value:
        if VBMI:
            position = constant(I8, [16 * (lane % 4) for lane in range(64)])
            indexes = [builder.or_(half, position) for half in _nibbles(builder, line)]
        else:
            indexes = _nibbles(builder, shuffle(builder, line, [i % 16 * 4 + i // 16 for i in range(64)]))

        def one_query(sums: Value, tables: Value) -> Value:
            pairs = list(zip(split(builder, tables, 2), indexes))
            if VBMI:
                found = [call(builder, "llvm.x86.avx512.permvar.qi.512", line.type, *pair) for pair in pairs]
                return _vnni(builder, sums, builder.add(*found), filled(line, 1))
            # Sum byte pairs as words, and the odd bytes apart; `lookup_totals` separates them.
            words = reinterpret(builder, builder.add(*(_lookup(builder, *pair) for pair in pairs)), I16)
            return builder.add(sums, join(builder, [words, builder.lshr(words, filled(words, 8))]))

        return piecewise(builder, tables.type.count // 128, one_query, sums, tables)

    return lowered(sums, (sums, tables, line), emit)


@intrinsic
def lookup_totals(typing: Any, sums: Any) -> Any:
    """Sixteen row totals for each query."""
    if VBMI:
        return lowered(sums, (sums,), lambda builder, value: value)

    def emit(builder: Builder, value: Value) -> Value:
        def one_query(words: Value) -> Value:
            both, odd = split(builder, words, 2)
            even = builder.sub(both, builder.shl(odd, filled(odd, 8)))
            wide = (builder.zext(half, ir.VectorType(I32, 32)) for half in (even, odd))
            even, odd = (reduce(builder.add, split(builder, half, 4)) for half in wide)
            return shuffle(builder, even, [row // 2 + row % 2 * 8 for row in range(16)], odd)

        return piecewise(builder, sums.lanes // 64, one_query, value)

    return lowered(Vec(types.int32, sums.lanes // 4), (sums,), emit)


@intrinsic
def add_dots(typing: Any, sums: Any, queries: Any, line: Any) -> Any:
    """Add to each lane the dot product of its four signed bytes in `queries` and in `line`."""

    def emit(builder: Builder, sums: Value, queries: Value, line: Value) -> Value:
        def in_register(sums: Value, a: Value, b: Value) -> Value:
            if VNNI:
                return _vnni(builder, sums, builder.xor(b, filled(b, BYTE_BIAS)), a)
            if DOT_PRODUCT:
                return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, a, b)
            # Widen first: the instructions that multiply bytes directly saturate.
            element = I16 if TARGET in _PAIR_PRODUCTS else I32
            for shift in range(0, element.width, 8):
                x, y = (reinterpret(builder, vector, element) for vector in (a, b))
                x, y = (
                    builder.ashr(builder.shl(v, filled(v, shift)), filled(v, element.width - 8))
                    for v in (x, y)
                )
                product = (
                    call(builder, _PAIR_PRODUCTS[TARGET], sums.type, x, y)
                    if element is I16
                    else builder.mul(x, y)
                )
                sums = builder.add(sums, product)
            return sums

        group = sums.type.count // 16
        lines = join(builder, [reinterpret(builder, line, I8)] * group)
        queries = reinterpret(builder, queries, I8)
        return piecewise(builder, group * _REGISTERS_A_LINE, in_register, sums, queries, lines)

    return lowered(sums, (sums, queries, line), emit)


@intrinsic
def from_halves(typing: Any, vec: Any) -> Any:
    """Finite float16 values, given as uint16, as float32."""

    def emit(builder: Builder, bits: Value) -> Value:
        floats = ir.VectorType(F32, vec.lanes)
        if TARGET != "portable":
            return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), vec.lanes)), floats)
        # Without hardware support LLVM calls a runtime library that is not linked here.
        wide = builder.sext(bits, ir.VectorType(I32, vec.lanes))
        moved = builder.and_(builder.shl(wide, filled(wide, 13)), filled(wide, 0x8FFFE000))
        return builder.fmul(builder.bitcast(moved, floats), constant(F32, [2.0**112] * vec.lanes))

    return lowered(Vec(types.float32, vec.lanes), (vec,), emit)


@intrinsic
def permute(typing: Any, table: Any, indexes: Any) -> Any:
    """Look sixteen 32-bit indexes up in a table of sixteen floats."""

    def emit(builder: Builder, table: Value, indexes: Value) -> Value:
        if TARGET == "avx512":
            return call(builder, "llvm.x86.avx512.permvar.sf.512", table.type, table, indexes)
        if TARGET != "avx2":
            return _lane_by_lane(builder, table, indexes)

        def in_register(index: Value) -> Value:
            halves = split(builder, table, 2)
            low, high = (call(builder, "llvm.x86.avx2.permps", half.type, half, index) for half in halves)
            return builder.select(builder.icmp_signed(">", index, filled(index, 7)), high, low)

        return piecewise(builder, 2, in_register, indexes)

    return lowered(table, (table, indexes), emit)


@intrinsic
def append(typing: Any, pointer: Any, vec: Any, mask: Any) -> Any:
    """Store the 64-bit lanes whose bits are set, side by side, and return how many they are.

    It may overwrite as many places as `vec` has lanes.
    """

    def emit(builder: Builder, at: Value, value: Value, bits: Value) -> Value:
        count, step = I64(0), 8 if TARGET == "avx512" else 1
        for i, piece in enumerate(split(builder, value, vec.lanes // step)):
            wanted = builder.trunc(builder.lshr(bits, I64(i * step)), ir.IntType(step))
            if step > 1:
                lanes = builder.bitcast(wanted, ir.VectorType(ir.IntType(1), step))
                piece = call(builder, "llvm.x86.avx512.mask.compress.v8i64", piece.type, piece, piece, lanes)
            builder.store(piece, builder.bitcast(builder.gep(at, [count]), piece.type.as_pointer()), align=1)
            count = builder.add(count, builder.ctpop(builder.zext(wanted, I64)))
        return count

    return lowered(types.int64, (pointer, vec, types.int64), emit)
