"""Each instruction set that this machine can run, and NEON as far as it can be compiled here."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from bitsieve.simd.target import AVAILABLE, TARGET

# Narrowing LLVM's features too means that no wider instruction can slip in.
OLDER_CPUS = {
    "avx512": ("skylake-avx512", "+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx2,+fma,+f16c"),
    "avx2": ("haswell", "+avx2,+fma,+f16c"),
    "portable": ("x86-64", "+sse2"),
}

COMPILE_FOR_NEON = """
import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from bitsieve.simd import target
target.TARGET, target.REGISTER_BYTES, target.DOT_PRODUCT = "neon", 16, {dot_product}
target.VNNI = target.VBMI = False
from bitsieve.simd import native
from bitsieve.simd.vector import Vec

module, line, sums = ir.Module(), Vec(types.uint8, 64), Vec(types.uint16, 128)
def lowered(vec):
    element = ir.FloatType() if vec.dtype == types.float32 else ir.IntType(vec.dtype.bitwidth)
    return ir.VectorType(element, vec.lanes)
for name, kinds in dict(
    add_lookups=(sums, Vec(types.uint8, 256), line),
    lookup_totals=(sums,),
    add_dots=(Vec(types.int32, 64), Vec(types.int32, 64), line),
    permute=(Vec(types.float32, 16), Vec(types.int32, 16)),
    from_halves=(Vec(types.uint16, 16),),
).items():
    signature, generate = getattr(native, name)._defn(None, *kinds)
    function = ir.Function(module, ir.FunctionType(lowered(signature.return_type), map(lowered, kinds)), name)
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(generate(None, builder, signature, function.args))
llvm.initialize_all_targets(); llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+neon,+dotprod")
print(machine.emit_assembly(llvm.parse_assembly(str(module))))
"""


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("target", AVAILABLE)
def test_scans_on_each_target(target):
    environment = {"BITSIEVE_SIMD": target}
    if platform.machine() == "x86_64":
        environment |= dict(zip(("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"), OLDER_CPUS[target]))
    elif target == TARGET:
        pytest.skip("test_scans.py runs on this target directly")
    result = python("-m", "pytest", "-q", "-x", str(Path(__file__).with_name("test_scans.py")), **environment)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("dot_product", [False, True])
def test_neon_operations_compile(dot_product):
    result = python("-c", COMPILE_FOR_NEON.format(dot_product=dot_product))
    assert result.returncode == 0, result.stderr
    assert "tbl" in result.stdout
    assert "fcvtl" in result.stdout
    assert ("sdot" in result.stdout) == dot_product


def test_a_target_that_the_cpu_lacks_is_refused():
    result = python("-c", "import bitsieve; bitsieve.open", BITSIEVE_SIMD="altivec")
    assert "BITSIEVE_SIMD is 'altivec', but this CPU runs only" in result.stderr
