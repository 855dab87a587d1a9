"""The real CUDA libraries, as far as they go with no GPU and no simulator."""

import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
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
def test_one_clear_error_and_no_fallback(python, machine, message):
    printed = python(machine + ASK_FOR_CUDA, NUMBA_ENABLE_CUDASIM=0, CUDA_VISIBLE_DEVICES="")
    assert re.search(message, printed)


def test_every_kernel_compiles_and_assembles():
    from scripts import gpu_compile

    command, variables = [ROOT / "scripts/check-gpu", "--compile-only"], {"PYTHON": sys.executable}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {tuple(line.split()[:3]) for line in done.stdout.splitlines()}
    for name, kernel in gpu_compile.kernels().items():
        for target in ("sm_80", "sm_90"):
            assert all((name, real or "-", target) in rows for real in kernel.precisions)


def test_the_compile_check_sees_float64_and_local_memory(python):
    code = """
from __future__ import annotations
import numpy as np
from hermfast_kernels.cuda.runtime import Kernel, cuda
from scripts.gpu_compile import problems, ptx_of, usage
@Kernel
def careless(x: Reals, count: Int):
    values = cuda.local.array(500, np.float32)
    for i in range(count):
        values[i] = x[i] * 0.1
    x[0] = values[count // 2]
print(*problems("careless", "float32", usage(ptx_of(careless, "float32", (9, 0)), (9, 0))))
"""
    printed = python(code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=ROOT)
    assert printed == "uses local memory does float64 arithmetic"


def test_a_launch_reaches_the_driver_with_the_callers_pointers_and_stream(python):
    code = """
from types import SimpleNamespace as Stub
from unittest.mock import patch
import numpy as np
from numba.cuda.cudadrv.driver import Stream, binding
from hermfast_kernels.cuda import runtime, shuffle
from scripts.gpu_compile import without_device

wrap = lambda pointer: Stream(binding.CUstream(pointer), external=True)
out = Stub(dtype=np.dtype("int64"), flags=Stub(c_contiguous=True), data=Stub(ptr=2**40))
with (
    without_device((9, 0)),
    patch("cupy.cuda.runtime.getDevice", return_value=0),
    patch("cupy.cuda.get_current_stream", return_value=Stub(ptr=77)),
    patch.object(runtime.cuda, "external_stream", wrap),
    patch("numba.cuda.codegen.CUDACodeLibrary.get_cufunc"),
    patch("numba.cuda.dispatcher.LaunchConfig", Stub),
    patch("numba.cuda.dispatcher.launch") as launch,
):
    shuffle.shuffle.over(600, out, 600, (1, 2**32 - 1, 3, 4), 5, 6)
stream, config, _, *arguments = launch.call_args.args
print(int(stream.handle), config.grid, config.block, [getattr(a, "value", a) for a in arguments])
"""
    printed = python(code, NUMBA_ENABLE_CUDASIM=0, PYTHONPATH=ROOT, PYTHONWARNINGS="error")
    assert printed == f"77 (3, 1, 1) (256, 1, 1) {[2**40, 600, 1, 2**32 - 1, 3, 4, 5, 6]}"


def test_cupy_has_everything_that_the_stand_in_is_asked_for():
    import cupy

    sources = [*ROOT.glob("hermfast/**/*.py"), *ROOT.glob("kernels/**/*.py")]
    used = {
        name for path in sources for name in re.findall(r"\bxp\.([\w.]+)", path.read_text("utf-8"))
    }
    assert len(used) > 10
    for name in used:
        assert operator.attrgetter(name)(cupy) is not None
