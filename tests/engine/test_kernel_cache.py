"""The compile cache: cold starts that race, upgrades, and nowhere to write."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import bitsieve

DOT = """
import numpy as np
from bitsieve.codes.transform import Transform
print(Transform.identity("cosine", 2, 2).apply(np.array([[3, 4]], np.float32)).round(1)[0, 0])
"""


def start(script=DOT, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, env=os.environ | environment, stdout=-1, stderr=-1, text=True)


def test_two_cold_processes_then_a_warm_one(tmp_path):
    cold = [start(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    results = [process.communicate() for process in cold]
    assert [out for out, _ in results] == ["0.6\n", "0.6\n"]
    assert any("compiling" in err for _, err in results)
    assert start(NUMBA_CACHE_DIR=str(tmp_path)).communicate() == ("0.6\n", "")


def test_an_edit_to_a_callee_in_another_file_is_noticed(tmp_path):
    copy = shutil.copytree(
        Path(bitsieve.__file__).parent, tmp_path / "bitsieve", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert start(PYTHONPATH=str(tmp_path)).communicate()[0] == "0.6\n"
    vector = copy / "simd" / "vector.py"
    vector.write_text(vector.read_text().replace('"mul", "fmul"', '"mul", "fdiv"'))
    assert start(PYTHONPATH=str(tmp_path)).communicate()[0] == "15.0\n"


def test_nowhere_to_write():
    refuse = "import tempfile\ndef refuse(*a, **k): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    out, err = start(refuse + DOT).communicate()
    assert (out, "compiling" in err) == ("0.6\n", True)
