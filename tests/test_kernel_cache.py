"""The disk cache of kernels, on a kernel so small that it compiles in a moment."""

import os
import runpy
from pathlib import Path

import numba
import numpy as np
import pytest

from hermfast_kernels import notice

KERNEL = """
from hermfast_kernels.jit import kernel

@kernel
def doubled(x):
    return 2 * x
"""


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Call the kernel as a new process would, and say whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "small.py").write_text(KERNEL)

    def from_cache(x=21):
        doubled = runpy.run_path(str(tmp_path / "small.py"), run_name=__name__)["doubled"]
        assert doubled(x) == 2 * x
        return bool(doubled.stats.cache_hits)

    return from_cache


def rewritten(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def zeroed(data):
    start = len(data) // 3
    return data[:start] + bytes(len(data[start : start + 4096])) + data[start + 4096 :]


def unreadable(path):
    """A link to itself stops even root, which ignores permissions."""
    path.unlink()
    path.symlink_to(path.name)


DAMAGE = {
    "empty": rewritten(lambda data: b""),
    "cut": rewritten(lambda data: data[: len(data) // 2]),
    "zeroed block": rewritten(zeroed),
    "one bit": rewritten(lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]),
    "garbage": rewritten(lambda data: np.random.default_rng(0).bytes(len(data))),
    "unreadable": unreadable,
    "missing": Path.unlink,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(call, tmp_path, suffix, damage):
    assert [call(), call()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    DAMAGE[damage](path)
    assert [call(), call()] == [False, True]


def test_the_code_of_another_signature_is_not_run(call, tmp_path):
    assert [call(21), call(0.25)] == [False, False]
    first, second = tmp_path.rglob("*.nbc")
    contents = first.read_bytes()
    os.replace(second, first)
    second.write_bytes(contents)
    assert [call(21), call(0.25), call(21), call(0.25)] == [False, False, True, True]


def test_an_edit_to_a_class_from_outside_the_kernels_is_never_missed(python, tmp_path):
    module = """
from typing import NamedTuple
class Leaky(NamedTuple):
    def activate(self, h):
        return (h, type(h)(1)) if h > 0 else (type(h)(SLOPE) * h, type(h)(SLOPE))
"""
    code = """
import numpy as np, own
from hermfast_kernels.cpu.heads.elementwise import activate_all
activate_all(h := np.array([-1.0]), np.empty(1), own.Leaky())
print(h)
"""
    for slope in ("0.1", "0.25"):
        (tmp_path / "own.py").write_text(module.replace("SLOPE", slope))
        assert python(code, NUMBA_CACHE_DIR=tmp_path / "cache") == f"[-{slope}]"


def test_each_formula_keeps_its_own_kernel_from_process_to_process(python, tmp_path):
    code = """
import numba.core.event
from hermfast.formulas.activations import values_and_slopes
with numba.core.event.install_recorder("numba:compile") as compilations:
    print(values_and_slopes({!r}, [-1.0])[0], bool(compilations.buffer))
"""
    texts = "max(h, 0.1 * h)", "min(h, 0.1 * h)", "max(h, 0.25 * h)", "min(h, 0.1 * h)"
    printed = [python(code.format(text), NUMBA_CACHE_DIR=tmp_path / "cache") for text in texts]
    assert printed == ["[-0.1] True", "[-1.] True", "[-0.25] False", "[-1.] False"]


def test_a_file_that_cannot_be_replaced_costs_only_the_cache(call, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(notice, "_cache_errors", [])
    call()
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert [call(), call()] == [False, False]
    assert caplog.text.count("IsADirectoryError") == 1
    assert not list(tmp_path.rglob("*.tmp.*"))


@pytest.mark.parametrize("name", ["FunctionCache", "_impl", "_cache_file", "load|save"])
@pytest.mark.release
def test_a_numba_with_other_private_names_runs_without_the_cache(python, tmp_path, name):
    (tmp_path / "small.py").write_text(KERNEL)
    code = rf"""
import inspect, re
from numba.core import caching, ccallback  # which uses the old name
source = re.sub(r"\b({name})\b", r"\1_renamed", inspect.getsource(caching))
del caching.FunctionCache
exec(source, vars(caching))
import logging, sys, hermfast, small
logging.basicConfig(stream=sys.stdout)
print(small.doubled(21))
"""
    printed = python(code, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert printed.endswith("\n42")
    assert printed.count("cannot be kept on disk") == 1
    assert not list(tmp_path.rglob("*.nb?"))


def test_a_numba_that_finishes_libraries_otherwise_links_helpers_itself(python, tmp_path):
    code = """
from numba.core.codegen import CPUCodeLibrary as Library
import inspect, textwrap, numba.core.codegen as codegen
source = textwrap.dedent(inspect.getsource(Library.finalize))
exec(source.replace("_get_module_for_linking", "_renamed"), vars(codegen))
Library.finalize = codegen.finalize
Library._renamed = Library._get_module_for_linking
del Library._get_module_for_linking

import sys, numpy as np, hermfast as hf
words = np.empty(1, np.uint32)
hf.Key(0).fill_words(words)
print(f"{words[0]:x}", "hermfast_kernels.linking" in sys.modules)
"""
    assert python(code, NUMBA_CACHE_DIR=tmp_path / "cache") == "6627e8d5 False"
