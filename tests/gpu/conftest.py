"""These tests run under the simulator, or on a GPU if NUMBA_ENABLE_CUDASIM is 0."""

import importlib.util
import sys

import pytest

from hermfast._core import gpu


@pytest.fixture(autouse=True)
def runtime():
    if sys.platform != "linux" and not importlib.util.find_spec("numba_cuda"):
        pytest.skip("needs numba-cuda")
    return gpu.runtime()


@pytest.fixture
def xp(runtime):
    return runtime.xp


@pytest.fixture
def launches(runtime, monkeypatch):
    """The names of the kernels launched so far."""
    names, launch = [], runtime.Kernel.__call__

    def recorded(kernel, blocks, *arguments):
        names.append(kernel.name)
        launch(kernel, blocks, *arguments)

    monkeypatch.setattr(runtime.Kernel, "__call__", recorded)
    return names


@pytest.fixture(params=["descend", "walk"])
def trainer(request, monkeypatch):
    """Train small networks in each way: a thread block for each, or as if they were too wide."""
    if request.param == "walk":
        monkeypatch.setattr("hermfast_kernels.cuda.resident._MAX_WEIGHTS", 0)
    return request.param


@pytest.fixture
def on_hardware(runtime):
    if runtime.SIMULATED:
        pytest.skip("needs a GPU")


@pytest.fixture
def simulator(runtime):
    if not runtime.SIMULATED:
        pytest.skip("looks inside the simulator")
    return runtime.simulated
