"""The real CUDA libraries, as far as they go with no GPU and no simulator."""

import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gpu.test_embed import KERNEL

ROOT = Path(__file__).parents[1]
PATHS = os.pathsep.join(map(str, [ROOT, ROOT / "kernels"]))
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA libraries are for Linux")

ASK_FOR_CUDA = """
import contextlib, io
import hermfast as hf
from hermfast.cli import main
errors = set()
for call in (
    lambda: hf.Gaussian(dim=1).sample(1, device="cuda"),
    lambda: hf.TwoLayerNet(1, 1, device="cuda"),
    lambda: hf.TwoLayerNet(1, 1).to("cuda"),
    lambda: hf.hermite.evaluate(1, [1], device="cuda"),
):
    try:
        errors.add(repr(call()))
    except hf.DeviceError as error:
        errors.add(str(error))
(error,) = errors
out, err = io.StringIO(), io.StringIO()
with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
    assert main(["run", "hermite-synthetic", "--device", "cuda"]) == 2
    assert main(["info"]) == 0
assert err.getvalue() == f"error: {error}\\n" and error in out.getvalue()
print(error)
"""
DRIVER = """
import cupy
api = cupy.cuda.runtime
def fail():
    raise api.CUDARuntimeError({status})
api.getDeviceCount, api.driverGetVersion = fail, lambda: {version}
"""
NO_NUMBA_CUDA = """
import importlib.metadata as metadata
metadata.version = lambda name, real=metadata.version: real(name.replace("numba-cuda", "absent"))
"""


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (NO_NUMBA_CUDA, r"numba-cuda is not installed; .*cuda13"),
        ("import sys; sys.modules['cupy'] = None", r"CuPy is not installed; .*cuda13"),
        (DRIVER.format(status=35, version=0), "no NVIDIA driver was found"),
        (DRIVER.format(status=35, version=12040), "driver supports only CUDA 12"),
        (DRIVER.format(status=100, version=13000), "sees no GPU"),
        ("", "no NVIDIA driver|sees no GPU|driver supports only"),
    ],
    ids=["no extra", "no cupy", "no driver", "old driver", "no gpu", "this machine"],
)
@pytest.mark.release
def test_one_clear_error_and_no_fallback(python, machine, message):
    printed = python(machine + ASK_FOR_CUDA, NUMBA_ENABLE_CUDASIM=0, CUDA_VISIBLE_DEVICES="")
    assert re.search(message, printed)


@pytest.mark.slow
@pytest.mark.release
def test_every_kernel_links_and_its_hot_loops_are_lean():
    from scripts import gpu_compile

    command, variables = [ROOT / "scripts/check-gpu", "--compile-only"], {"PYTHON": sys.executable}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {tuple(line.split()[:3]) for line in done.stdout.splitlines()}
    for name, kernel in gpu_compile.kernels().items():
        for target in ("sm_80", "sm_90"):
            assert all((name, real or "-", target) in rows for real in kernel.precisions)


@pytest.mark.slow
def test_the_benchmarks_kernels_and_those_with_formulas_link_and_are_lean(python):
    code = """
from scripts.gpu_compile import findings, inspect, variants
for variant in variants():
    if variant.has_target or "formula" in variant.title:
        for cubin in inspect(variant):
            print(variant.kernel, *findings(variant, cubin))
"""
    printed = python(code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=PATHS)
    assert "descend inner loop" in printed
    assert "FAILED" not in printed


def test_the_compile_check_sees_float64_local_memory_and_narrow_loads(python):
    code = """
from __future__ import annotations
import numpy as np
from hermfast_kernels.cuda.runtime import Kernel, cuda
from scripts.gpu_compile import Variant, findings, linked, without_device
@Kernel
def careless(x: Reals, count: Int):
    values = cuda.local.array(500, np.float32)
    staged = cuda.shared.array(64, np.float32)
    staged[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    cuda.syncthreads()
    for i in range(count):
        values[i] = x[i] * 0.1 + staged[i]
    x[0] = values[count // 2]
with without_device((9, 0)):
    cubin = linked(careless.compile("float32", {}), (9, 0))
print(*findings(Variant("descend", "float32", has_target=True), cubin), sep="\\n")
"""
    printed = python(code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=PATHS)
    assert re.findall("FAILED: (.*)", printed) == [
        "uses local memory",
        "does float64 arithmetic",
        "it has narrow ones too",
        "below 70%",
    ]


def test_a_users_kernel_compiles_for_a_real_gpu_in_float32(python):
    code = """
from scripts.gpu_compile import linked, without_device
signature = "void(float32[:, ::1], UniTuple(int64, 4), float32[::1])"
with without_device((9, 0)):
    used = linked(cuda.jit(signature, lto=False)(skewed), (9, 0))
print(used.registers > 0, used.local, used.code.float64)
"""
    assert python(KERNEL + code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=PATHS) == "True 0 0"


LAUNCHING = """
import re
from contextlib import ExitStack
from types import SimpleNamespace as Stub
from unittest.mock import patch
import numpy as np
from hermfast_kernels.cuda import runtime
from numba.cuda.cudadrv.driver import Stream, binding
from scripts.gpu_compile import without_device

def array(dtype, address):
    return Stub(dtype=np.dtype(dtype), flags=Stub(c_contiguous=True), data=Stub(ptr=address))

stack = ExitStack()
enter = stack.enter_context
enter(without_device((9, 0)))
enter(patch("cupy.cuda.runtime.getDevice", return_value=0))
enter(patch("cupy.cuda.get_current_stream", return_value=Stub(ptr=77)))
wrapped = enter(patch.object(runtime.cuda, "external_stream"))
wrapped.side_effect = lambda pointer: Stream(binding.CUstream(pointer), external=True)
enter(patch("numba.cuda.codegen.CUDACodeLibrary.get_cufunc"))
enter(patch("numba.cuda.dispatcher.LaunchConfig", Stub))
launch = enter(patch("numba.cuda.dispatcher.launch"))
"""


def test_a_launch_reaches_the_driver_with_the_callers_pointers_and_stream(python):
    code = """
from hermfast_kernels.cuda import shuffle
for _ in range(2):
    shuffle.shuffle.over(600, array("int64", 2**40), 600, (1, 2**32 - 1, 3, 4), 5, 6)
stream, config, _, *arguments = launch.call_args.args
print(int(stream.handle), config.grid, config.block, [getattr(a, "value", a) for a in arguments])
print(launch.call_count, wrapped.call_count, launch.call_args_list[0].args[0] is stream)
"""
    variables = {"NUMBA_ENABLE_CUDASIM": 0, "PYTHONPATH": PATHS, "PYTHONWARNINGS": "error"}
    assert python(LAUNCHING + code, **variables).splitlines() == [
        f"77 (3, 1, 1) (256, 1, 1) {[2**40, 600, 1, 2**32 - 1, 3, 4, 5, 6]}",
        "2 1 True",
    ]


def test_compiled_in_arguments_are_passed_as_the_kernel_declares_them(python):
    code = """
import ctypes
from hermfast_kernels.cuda.heads import Form
from hermfast_kernels.cuda.network import rounded
from hermfast_kernels.scalar import activations, losses, optimisers
@runtime.Kernel
def probe(out: "Reals", form: "Kind", size: "Fixed", last: "Int"):
    out[last] = activations.activate(form.activation, out[size])[0]

relu, tanh = activations.Relu(), activations.Tanh()  # equal, as tuples
one, other = (rounded(activations.Series.of(c), np.float32) for c in [(0.5, 2.0), (1.5, 3.0)])
for kind, size in [(relu, 3), (tanh, 3), (tanh, 4), (one, 4), (other, 4)]:
    form = Form(kind, losses.Hinge(), optimisers.Momentum(0.5, True), (np.float32(0),))
    probe(1, 1, array("float32", 2**40), form, size, 9)
(compiled,) = list(probe._compiled.values())[-1].overloads.values()
entry = compiled.library.get_asm_str().split(".entry")[1]
declared = re.findall(r"[.]param [.][a-z]([0-9]+)", entry)
passed = launch.call_args.args[3:]
bits = [{int: 64, bool: 8}.get(type(a)) or 8 * ctypes.sizeof(a) for a in passed]
values = [getattr(a, "value", a) for a in passed]
print(len(probe._compiled), bits == list(map(int, declared)), values)
"""
    printed = python(LAUNCHING + code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=PATHS)
    assert printed == f"4 True {[2**40, 1.5, 3.0, 3.0, 0.5, True, 0.0, 4, 9]}"


@pytest.mark.release
def test_the_check_keeps_a_log_of_each_stage_and_stops_in_time(tmp_path):
    def check(*arguments):
        command = [ROOT / "scripts/check-gpu", "--simulate", "--out", tmp_path, *arguments]
        variables = os.environ | {"PYTHON": sys.executable}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    done = check("sampling")
    assert done.returncode == 0, done.stdout + done.stderr
    log = (tmp_path / "sampling.log").read_text("utf-8")
    assert re.search(r"simulator.*write bandwidth \| rehearsed.*sampling: passed", log, re.DOTALL)
    late = check("wide", "--minutes", "0.001")
    assert (late.returncode, "wide: NOT RUN: out of time" in late.stdout) == (1, True)
    assert check("benchmarks").returncode == 2


def test_the_check_first_runs_a_kernel_and_names_what_is_missing(python):
    code = """
from unittest import mock
from hermfast._core import gpu
from scripts.gpu_check import PREFLIGHT
with mock.patch.object(gpu.runtime().Kernel, "__call__", side_effect=OSError("no libnvvm")):
    try:
        exec(PREFLIGHT)
    except SystemExit as refusal:
        print(refusal)
"""
    assert re.search("first kernel.*numba-cuda.*NVVM.*no libnvvm", python(code, PYTHONPATH=PATHS))


def test_a_stage_that_hangs_is_stopped_and_its_output_kept(tmp_path):
    from scripts.gpu_check import run_logged

    log = tmp_path / "stage.log"
    outcome = run_logged(["sh", "-c", "echo begun; sleep 600"], dict(os.environ), log, 1)
    assert outcome.startswith("FAILED: out of time")
    assert log.read_text("utf-8") == "begun\n"


def test_cupy_has_everything_that_the_stand_in_is_asked_for():
    import cupy

    sources = [*ROOT.glob("hermfast/**/*.py"), *ROOT.glob("kernels/**/*.py")]
    used = {
        name for path in sources for name in re.findall(r"\bxp\.([\w.]+)", path.read_text("utf-8"))
    }
    assert len(used) > 10
    for name in used:
        assert operator.attrgetter(name)(cupy) is not None
