"""A damaged compile cache, and a fork in the middle of compiling."""

import multiprocessing
import threading
import time

import numba
import pytest
from numba.core.compiler_lock import global_compiler_lock

from bitsieve.kernels.jit import compile_kernel


def _double(number):
    return 2 * number


def _compiled():
    return compile_kernel(_double, (numba.int64,))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 60])
def test_a_cache_file_that_was_cut_short_is_replaced(tmp_path, kind, size):
    _compiled()
    [file] = tmp_path.rglob(f"*.{kind}")
    file.write_bytes(file.read_bytes()[:size])
    assert _compiled()(21) == 42
    assert not _compiled().stats.cache_misses


def test_a_child_forked_while_a_thread_compiles_can_compile():
    holding = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            holding.set()
            time.sleep(0.1)

    threading.Thread(target=compile_slowly).start()
    holding.wait()
    child = multiprocessing.get_context("fork").Process(target=_compiled)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
