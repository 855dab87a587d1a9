"""Living inside other people's programs."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hermfast as hf

SETUP = """
import hermfast as hf
task = hf.Classification(hf.Gaussian(dim=64), hf.HermiteModel([0.4, 0.5, 0.3], dim=64))
def run(seed, steps=2000, **options):
    nets = [hf.TwoLayerNet(64, 256, rng=r) for r in range(2)]
    result = hf.train(nets, task, steps=steps, lr=0.1, test_size=50, rng=seed, **options)
    return result.loss["test"].tolist()
"""
FIRST_WORD = """
import numpy as np, hermfast as hf
from hermfast_kernels.cpu.sampling.fused import random_words
out = np.empty(1, np.uint32)
hf.Key(0).fill_words(out)
print(f"{out[0]:x}", len(random_words.stats.cache_hits), random_words.stats.cache_path is not None)
"""


def test_import_loads_no_extras_and_compiles_nothing(python):
    code = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    import hermfast
slow = {"matplotlib", "cupy", "torch", "jax", "pydantic", "typer", "scipy.special", "numba.cuda"}
print(len(compiled.buffer), sorted(slow & set(sys.modules)))
"""
    assert python(code) == "0 []"


def test_callers_threads(task):
    def run(seed):
        nets = [hf.TwoLayerNet(6, 40, rng=r) for r in range(3)]
        return hf.train(nets, task, steps=100_000, lr=0.1, test_size=99, rng=seed).loss["test"]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(4))), list(map(run, range(4))))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_pool_after_a_call(python):
    code = """
import multiprocessing
expected = [run(0), run(1)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(run, [0, 1]) == expected)
"""
    assert python(SETUP + code) == "True"


def test_editing_a_helper_in_another_file_runs_the_new_code(python, own_kernels):
    assert python(FIRST_WORD, NUMBA_CACHE_DIR="") == "6627e8d5 0 True"
    assert python(FIRST_WORD, NUMBA_CACHE_DIR="") == "6627e8d5 1 True"
    helper = own_kernels / "scalar" / "philox.py"
    helper.write_text(helper.read_text().replace("ROUNDS = 10", "ROUNDS = 0"))
    assert python(FIRST_WORD, NUMBA_CACHE_DIR="") == "0 0 True"


def test_compiling_is_announced_once_and_reading_the_cache_is_not(python, tmp_path):
    code = "import sys; sys.stderr = sys.stdout" + FIRST_WORD + "hf.hermite.evaluate(1, [1])"
    cold, warm = (python(code, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert (cold.count("hermfast: compiling"), warm.count("hermfast: compiling")) == (1, 0)


def test_nothing_writable(python, own_kernels, tmp_path):
    # Files where the cache folders would go stop even root, which ignores permissions.
    home = tmp_path / "home"
    for blocked in (home, own_kernels / "cpu" / "sampling" / "__pycache__"):
        blocked.touch()
    printed = python(FIRST_WORD, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
    assert printed == "6627e8d5 0 False"


def test_ctrl_c_stops_a_long_run_within_a_second():
    code = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
run(0)
before = threading.enumerate()
try:
    run(0, steps=10**12, at=[0], threads=2, callback=lambda *_: print("started", flush=True))
except KeyboardInterrupt:
    print("stopped with threads:", threading.active_count() - len(before), flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", SETUP + code], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert [child.stdout.readline() for _ in range(2)] == ["started\n"] * 2
            time.sleep(0.5)
            sent = time.monotonic()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "stopped with threads: 0\n"
            assert time.monotonic() - sent < 1
        finally:
            child.kill()


def test_bad_thread_setting(monkeypatch):
    monkeypatch.setenv("HERMFAST_THREADS", "many")
    with pytest.raises(ValueError, match="HERMFAST_THREADS must be a positive integer"):
        hf.Gaussian(dim=1).sample(1)
