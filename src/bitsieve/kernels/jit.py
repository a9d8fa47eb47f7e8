"""Compile kernels on first use and cache them on disk."""

import contextlib
import functools
import hashlib
import pickle
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from bitsieve.errors import InputError
from bitsieve.simd.target import TARGET
from bitsieve.threads import around_fork

if numba.config.DISABLE_JIT:
    raise InputError("NUMBA_DISABLE_JIT is set, but bitsieve's kernels run only when compiled; unset it")

# A child forked while another thread compiles would wait for ever for its own first kernel.
around_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)

Address = Any  # a pointer or struct inside a kernel, for annotations
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _LinkedOnly(JITCodeLibrary):
    """Code that only ever runs as part of an entry point, which optimises and emits its own copy.

    Doing both at every level of calls as well would double the time to compile.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy with the bodies
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _InnerCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


inner: Any = numba.njit(**OPTIONS, no_cpython_wrapper=True, pipeline_class=_InnerCompiler)
inline: Any = numba.njit(**OPTIONS, no_cpython_wrapper=True, pipeline_class=_InnerCompiler, forceinline=True)

_announced = threading.Event()


def array(dtype: Any, dimensions: int) -> Any:
    """The signature of a contiguous array. Read-only, because that also accepts writable ones."""
    return numba.types.Array(dtype, dimensions, "C", readonly=True)


@functools.cache
def _digest() -> str:
    """All that the machine code depends on, so that two processes can only race to write identical files.

    Numba notices edits only to a kernel's own file. It does tell CPUs and its own versions apart, but
    numbers their files without a lock, so one could load another's from a shared folder.
    """
    package = Path(__file__).parent.parent
    files = sorted([*package.glob("simd/*.py"), *package.glob("kernels/*.py")])
    compiler = repr((numba.__version__, cpu_target.target_context.codegen().magic_tuple())).encode()
    return hashlib.sha256(compiler + b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _cached(kernel: Any, signature: tuple[Any, ...]) -> Any:
    load = getattr(kernel._cache, "_load_overload", None)  # absent when caching is off
    try:
        return load and load(signature, kernel.targetctx)
    except (EOFError, pickle.UnpicklingError, PermissionError):  # cut short by a crash, or another user's
        kernel._cache.flush()
        return None


def compile_kernel(function: Any, signature: tuple[Any, ...], variant: str = "") -> Any:
    # One signature a name, for the reason that `_digest` gives.
    named = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    named.__qualname__ = f"{function.__name__}_{variant}_{TARGET}_{_digest()}"
    kernel = numba.njit(**OPTIONS, nogil=True)(named)
    with contextlib.suppress(RuntimeError):  # raised where no cache folder is writable
        kernel.enable_caching()
    with global_compiler_lock, numba.core.event.install_listener("numba:compile", _Announcer()):
        try:
            # Numba's own lookup first imports its whole compiler, which takes longer than all else here.
            if cached := _cached(kernel, signature):
                kernel.add_overload(cached)
            else:
                kernel.compile(signature)
        except OSError:  # the cache could not be written, as on a full disk
            if not kernel.overloads:
                raise
    kernel.disable_compile()
    return kernel


def kernel(*signature: Any) -> Callable[[Any], Callable[..., Any]]:
    """Decorate an entry point, to be compiled for this signature when it is first called."""

    def decorate(function: Any) -> Callable[..., Any]:
        compiled = functools.cache(lambda: compile_kernel(function, signature))
        return functools.wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: Any) -> None:
        if not _announced.is_set():
            _announced.set()
            print(f"bitsieve: compiling kernels for {TARGET}; later runs reuse them", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass
