"""Raw pointers and C structs, so that a kernel takes one address and counts no references."""

import ctypes
import mmap
import operator
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic, models, register_model, typeof_impl

from bitsieve.simd.ir import I8, I32, I64, call


class Pointer(types.CPointer):
    """`pointer[i]` reads or writes an element, and `pointer + i` moves by elements."""


register_model(Pointer)(models.PointerModel)

U8, I8S, U16, U32, I32S, I64S, F32S = (
    Pointer(from_dtype(np.dtype(name))) for name in ("u1", "i1", "u2", "u4", "i4", "i8", "f4")
)
Int, Float = types.int64, types.float32


class StructPointer(types.Type):
    """`struct.field` reads a field, and `struct + i` moves along an array of structs."""

    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = dict(fields)
        super().__init__(f"Struct({name})")


register_model(StructPointer)(models.OpaqueModel)


class _StructClass(type):
    """Lets a kernel name a struct, as in `cast(address, Job)`."""


typeof_impl.register(_StructClass)(lambda struct, context: types.TypeRef(struct.TYPE))


class Struct(metaclass=_StructClass):
    """A record that Python fills and kernels read. Every field takes eight bytes.

    Subclasses list their fields in `FIELDS`. A pointer field takes an array, a struct or None,
    and keeps it alive.
    """

    FIELDS: ClassVar[dict[str, Any]]
    TYPE: ClassVar[StructPointer]
    _layout: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.TYPE = StructPointer(cls.__name__, tuple(cls.FIELDS.items()))
        kinds = [ctypes.c_double if kind == Float else ctypes.c_int64 for kind in cls.FIELDS.values()]
        cls._layout = type("Layout", (ctypes.Structure,), {"_fields_": list(zip(cls.FIELDS, kinds))})

    def __init__(self, **values: Any) -> None:
        self._memory = self._layout()
        self.address = ctypes.addressof(self._memory)
        self.set(**values)

    def set(self, **values: Any) -> None:
        self.__dict__.update(values)
        for name, value in values.items():
            setattr(self._memory, name, value if type(value) in (int, bool) else self._raw(name, value))

    def _raw(self, name: str, value: Any) -> float:
        if isinstance(value, Struct):
            return value.address
        if isinstance(value, np.ndarray) and value.ndim:
            if not value.flags.c_contiguous:
                raise TypeError(f"{name} must be contiguous")
            return value.ctypes.data
        return (float if self.FIELDS[name] is Float else int)(value or 0)

    @classmethod
    def array(cls, items: "Sequence[Struct]") -> "Struct":
        """Copies of the structs side by side, which a kernel reaches as `first + i`."""
        first = cls()
        first.__dict__["_items"] = items
        first._memory = (cls._layout * len(items))(*(item._memory for item in items))
        first.address = ctypes.addressof(first._memory)
        return first

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructPointer

    def generic_resolve(self, struct: StructPointer, name: str) -> Any:
        return struct.fields.get(name)


@lower_getattr_generic(StructPointer)
def _read_field(context: Any, builder: Any, struct: StructPointer, address: Any, name: str) -> Any:
    kind = struct.fields[name]
    stored = ir.DoubleType() if kind == Float else context.get_value_type(kind)
    field = builder.gep(address, [I64(8 * list(struct.fields).index(name))])
    value = builder.load(builder.bitcast(field, stored.as_pointer()))
    # Kernels never write a struct, so LLVM may keep fields in registers across stores.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.fptrunc(value, ir.FloatType()) if kind == Float else value


@infer_global(operator.add)
class _Move(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        pointer, steps = arguments
        if isinstance(pointer, Pointer | StructPointer) and isinstance(steps, types.Integer):
            return pointer(pointer, Int)
        return None


@lower_builtin(operator.add, Pointer, Int)
def _move_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


@lower_builtin(operator.add, StructPointer, Int)
def _move_struct(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [builder.mul(arguments[1], I64(8 * len(signature.args[0].fields)))])


@intrinsic
def cast(typing: Any, source: Any, to: Any) -> Any:
    """Turn an address, an array or a pointer into a pointer of the given type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, wanted = arguments[0], context.get_value_type(to.instance_type)
        if isinstance(source, types.Integer):
            return builder.inttoptr(value, wanted)
        if isinstance(source, types.Array):
            value = context.make_array(source)(context, builder, value).data
        return builder.bitcast(value, wanted)

    return to.instance_type(source, to), generate


@intrinsic
def present(typing: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda context, builder, _, a: cgutils.is_not_null(builder, a[0])


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Into the second-level cache, which can have more reads in flight than the first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    return types.void(pointer), generate


@intrinsic
def nanoseconds(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not hasattr(time, "CLOCK_MONOTONIC"):
            return I64(0)
        now = cgutils.alloca_once(builder, I64, size=2)
        call(builder, "clock_gettime", I32, I32(time.CLOCK_MONOTONIC), now)
        whole, part = builder.load(now), builder.load(builder.gep(now, [I64(1)]))
        return builder.add(builder.mul(whole, I64(10**9)), part)

    return Int(), generate


@intrinsic
def start_reading(typing: Any, pointer: Any, size: Any) -> Any:
    """Ask the system to read these mapped bytes from disk, and do not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if hasattr(mmap, "MADV_WILLNEED"):
            address = builder.ptrtoint(arguments[0], I64)
            page = builder.and_(address, I64(-mmap.PAGESIZE))
            length = builder.add(builder.sub(address, page), arguments[1])
            call(builder, "madvise", I32, page, length, I32(mmap.MADV_WILLNEED))

    return types.void(pointer, Int), generate


@intrinsic
def read_file(typing: Any, descriptor: Any, pointer: Any, size: Any, offset: Any) -> Any:
    """pread: the number of bytes read, or -1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not hasattr(os, "pread"):  # kernels are then given no descriptor
            return I64(-1)
        return call(builder, "pread", I64, builder.trunc(arguments[0], I32), *arguments[1:])

    return Int(Int, U8, Int, Int), generate
