"""The host's part of the three GPU benchmarks, with no GPU: ``python -m bench.gpu_host``.

It runs them at full size through the real launch path, against a driver that runs nothing. NumPy
stands in for CuPy. A real driver and CuPy add their own time, which is allowed for by estimates.
"""

import os
import time
from unittest import mock

os.environ["NUMBA_ENABLE_CUDASIM"] = "0"

import numpy as np

import hermfast as hf
from bench.workload import COEF, LR, task
from hermfast_kernels.cuda import simulated
from tests.gpu import idle_gpu

# Estimates for an H100, in seconds. The device's are the least that are plausible.
DRIVER_CALL, CUPY_CALL, WAIT = 5e-6, 15e-6, 20e-6
VALUE = 4 / 3.0e12  # at the whole write bandwidth
REPLICA_STEP = 4 * 128 * 512 / (0.5 * 67e12)  # at half of the float32 peak
WIDE_STEP = 4e-6  # five passes over W for 32 steps, and the walk at 2.5 µs a step
_LARGEST_COMPUTED = 4096  # values; CuPy's host time does not depend on the size


class Host:
    """Counts array operations, and spares the host all work on large arrays."""

    def __init__(self):
        self.calls = 0
        self._on_device = simulated._on_device

    def on_device(self, function):
        name = getattr(function, "__name__", "")
        if name in ("reshape", "transpose"):  # views
            return self._on_device(function)

        def call(*arguments, **options):
            self.calls += 1
            owner = getattr(function, "__self__", None)
            arrays = [getattr(each, "_host", each) for each in (owner, *arguments)]
            large = [a for a in arrays if isinstance(a, np.ndarray) and a.size > _LARGEST_COMPUTED]
            if large and name in ("__setitem__", "fill"):
                return None
            if large and name == "__call__":  # a ufunc
                dtype = function(*(a.flat[0] if np.ndim(a) else a for a in arrays[1:])).dtype
                return simulated.DeviceArray(np.zeros(large[0].shape, dtype))
            return self._on_device(function)(*arguments, **options)

        return call


def report(gpu, work, run, device_seconds):
    run()  # compiles
    host = Host()
    with mock.patch.object(simulated, "_on_device", host.on_device):
        seconds = min(_timed(run) for _ in range(3))
        host.calls = gpu.graph_launches = 0
        with idle_gpu.counting() as counts:
            run()
    driver_calls = counts["launch"] + 3 * counts["product"] + gpu.graph_launches
    added = DRIVER_CALL * driver_calls + CUPY_CALL * host.calls + WAIT * counts["wait"]
    numbers = counts["launch"] + counts["product"], gpu.graph_launches, host.calls, counts["wait"]
    times = (f"{1e3 * each:.3g} ms" for each in (seconds, added, device_seconds))
    share = f"{(seconds + added) / device_seconds:.1%}"
    print("|", " | ".join([work, *(f"{n:,}" for n in numbers), *times, share]), "|", flush=True)


def _timed(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def training(dim, width, count, steps):
    nets = [hf.TwoLayerNet(dim, width, device="cuda", rng=r) for r in range(count)]
    options = {"steps": steps, "lr": LR, "tests": {}, "at": [], "rng": 0, "progress": False}
    return lambda: hf.train(nets, task(dim), **options)


def main():
    gpu = idle_gpu.install()
    from hermfast._core.backends import CUDA

    print("| work | launches | graphs | array calls | waits | timed | allowed | device | share |")
    print("|---" * 9 + "|")
    model = hf.HermiteModel(COEF, dim=128)
    out = CUDA.xp.empty((1 << 23, model.dim), np.float32)
    report(gpu, "sampling", lambda: model.sample(len(out), rng=0, out=out), VALUE * out.size)
    report(gpu, "256 replicas", training(128, 512, 256, 1 << 20), REPLICA_STEP * 2**28)
    report(gpu, "one wide network", training(784, 8192, 1, 1 << 18), WIDE_STEP * 2**18)


if __name__ == "__main__":
    main()
