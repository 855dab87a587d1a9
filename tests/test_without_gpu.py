"""The real CUDA libraries, as far as they go with no GPU and no simulator."""

import operator
import os
import re
import shutil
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


@pytest.fixture
def on_idle_gpu(python, tmp_path):
    """Runs code in a new process, where ``gpu`` runs nothing. The test has a cache of its own."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    start = "import numpy as np\nfrom tests.gpu import idle_gpu\ngpu = idle_gpu.install()\n"
    start += "from hermfast_kernels.cuda import runtime\nxp = runtime.xp\n"
    variables = {"NUMBA_ENABLE_CUDASIM": 0, "PYTHONPATH": PATHS, "NUMBA_CACHE_DIR": tmp_path}
    return lambda code: python(start + code, PYTHONWARNINGS="error", **variables).splitlines()


def test_the_driver_gets_each_argument_as_the_kernel_declares_it(on_idle_gpu):
    code = """
import re
from hermfast_kernels.cuda.heads import Form
from hermfast_kernels.cuda.network import rounded
from hermfast_kernels.scalar import activations, losses, optimisers
@runtime.Kernel
def probe(out: "Reals", form: "Kind", size: "Fixed", stream: "Stream", last: "Int"):
    out[last] = activations.activate(form.activation, out[size])[0]

seen = []
gpu.watch(lambda *launch: seen.append((*launch[:4], launch[4](kinds))))
out = xp.empty(1, np.float32)
relu, tanh = activations.Relu(), activations.Tanh()  # equal, as tuples
one, other = (rounded(activations.Series.of(c), np.float32) for c in [(0.5, 2.0), (1.5, 3.0)])
kinds = "Q"
for kind, size in [(relu, 3), (tanh, 3), (tanh, 4), (one, 4), (other, 4)]:
    form = Form(kind, losses.Hinge(), optimisers.Momentum(0.5, True), (np.float32(0),))
    if kind is other:
        (compiled,) = probe.compile("float32", {"form": form, "size": 4}).overloads.values()
        entry = compiled.library.get_asm_str().split(".entry")[1]
        declared = re.findall(r"[.]param [.][a-z]([0-9]+)", entry)
        kinds = "Qfffd?fqqqqqq"
        print([8 * np.dtype(kind).itemsize for kind in kinds] == list(map(int, declared)))
    probe.over(600, out, form, size, (1, 2**32 - 1, 3, 4), -9)
name, *launch, (pointer, *numbers) = seen[-1]
print(len(probe._loaded), "probe" in name, pointer == out.data.ptr, launch, numbers)
"""
    numbers = [1.5, 3.0, 3.0, 0.5, True, 0.0, 4, 1, 2**32 - 1, 3, 4, -9]
    assert on_idle_gpu(code) == ["True", f"4 True True [3, 256, 77] {numbers}"]


def test_cublas_gets_the_right_products(on_idle_gpu):
    code = """
import ctypes
from hermfast_kernels.cuda import blas
ctypes.c_int.in_dll(gpu.library, "multiplies").value = 1
rng = np.random.default_rng(0)
for dtype in (np.float32, np.float64):
    for transposes in ("NN", "TN", "NT"):
        left, right = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 4, 5))
        pairs = zip((left, right), transposes)
        given = [xp.asarray((a.mT if t == "T" else a).copy(), dtype) for a, t in pairs]
        out = xp.full((2, 3, 5), np.nan, dtype)
        blas.multiply(out, *given, transposes, xp.empty(8, np.uint8))
        print(np.abs(out.get() - left @ right).max() < 20 * np.finfo(dtype).eps)
"""
    assert on_idle_gpu(code) == ["True"] * 6


def test_without_its_own_cublas_a_product_is_cupys_and_says_why(on_idle_gpu):
    code = """
import logging, sys
from unittest import mock
from hermfast_kernels.cuda import blas
logging.basicConfig(stream=sys.stdout)
blas._library = mock.Mock(side_effect=OSError("no libcublas"))
out, left = xp.zeros((1, 1, 1)), xp.asarray([[[2.0], [3.0]]])
blas.multiply(out, left, left, "TN", xp.empty(8, np.uint8))
print(out.get().item())
"""
    reason, product = on_idle_gpu(code)
    assert ("no libcublas" in reason, product) == (True, "13.0")


COMPILING = """
from unittest import mock
from hermfast.formulas.activations import activation_kind
from hermfast_kernels.cuda import elementwise
entries = []
gpu.watch(lambda entry, *_: entries.append(entry))
with mock.patch.object(runtime.cuda, "jit", wraps=runtime.cuda.jit) as jit:
    for formula in {}:
        elementwise.activate_all(*xp.empty((2, 3), np.float32), activation_kind(formula))
print(sum("launch_bounds" in call.kwargs for call in jit.call_args_list), len(set(entries)))
"""


def test_a_second_process_compiles_only_what_is_new_or_damaged(on_idle_gpu, tmp_path):
    known = ["relu", "h * tanh(h)"]
    assert on_idle_gpu(COMPILING.format(known)) == ["2 2"]
    assert on_idle_gpu(COMPILING.format(known)) == ["0 2"]
    damaged, _ = tmp_path.glob("*/elementwise.activate_each*.nbc")
    damaged.write_bytes(damaged.read_bytes().replace(b"ELF", b"elf"))
    assert on_idle_gpu(COMPILING.format([*known, "h * erf(h)"])) == ["2 3"]
    edited = "from hermfast_kernels import cache\ncache._STAMP = b'other source'\n"
    assert on_idle_gpu(edited + COMPILING.format(known[:1])) == ["1 1"]


def test_a_kernel_with_outside_code_is_not_kept():
    from hermfast_kernels import cache
    from hermfast_kernels.scalar.activations import Relu

    class Own(Relu):
        pass

    assert cache._names_in((cache.attach, ("float32", (Relu, float), None))) is not None
    assert cache._names_in((cache.attach, ("float32", (Own, float), None))) is None


@pytest.mark.release
def test_the_check_keeps_a_log_of_each_stage_and_stops_in_time(tmp_path):
    def check(*arguments):
        command = [ROOT / "scripts/check-gpu", "--simulate", "--out", tmp_path, *arguments]
        variables = os.environ | {"PYTHON": sys.executable}
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    done = check("sampling")
    assert done.returncode == 0, done.stdout + done.stderr
    log = (tmp_path / "sampling.log").read_text("utf-8")
    assert re.search(r"^numba-cuda \d", log, re.MULTILINE)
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


def test_the_check_goes_on_after_a_failure(tmp_path, monkeypatch):
    from scripts import gpu_check

    commands = {"tests": ["false"], "memcheck": None, "wide": ["echo", "timed"]}
    monkeypatch.setattr(gpu_check, "PREFLIGHT", "print('a GPU')")
    monkeypatch.setattr(gpu_check, "command_of", lambda stage, *_: commands[stage])
    assert gpu_check.check(list(commands), tmp_path, 1, simulate=True) == 1
    assert (tmp_path / "tests.log").read_text("utf-8").endswith("a GPU\ntests: FAILED\n")
    log = (tmp_path / "wide.log").read_text("utf-8")
    assert re.search(r"\nnumpy \d.*a GPU\ntimed\nwide: passed", log, re.DOTALL)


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
