"""The host's part of the three GPU benchmarks, with no GPU: ``python -m bench.gpu_host``.

It runs them at full size through the real launch path, against a driver that runs nothing. NumPy
stands in for CuPy. Each call to either takes an estimated time, and so does the work that is
queued, so that the host waits and pauses as it would for an H100.
"""

import functools
import os
import sys
import time
from unittest import mock

os.environ["NUMBA_ENABLE_CUDASIM"] = "0"

import numpy as np

import hermfast as hf
from bench.workload import COEF, LR, task
from hermfast_kernels.cuda import simulated
from tests.gpu import idle_gpu

# Estimates for an H100, in seconds. The device's are the least that are plausible.
CUPY_CALL, CUPY_ATTRIBUTE = 15e-6, 0.2e-6
ADDED = {"launch": 5e-6, "graph": 20e-6, "product": 15e-6, "upload": 15e-6, "wait": 20e-6}
VALUE = 4 / 3.0e12  # at the whole write bandwidth
REPLICA_STEP = 4 * 128 * 512 / (0.5 * 67e12)  # at half of the float32 peak
WIDE_STEP = 4e-6  # five passes over W for 32 steps, and the walk at 2.5 µs a step
_LARGEST_COMPUTED = 4096  # values; CuPy's host time does not depend on the size
_ones = functools.cache(np.ones)


class Timeline:
    """The host's clock, with estimates for the stand-ins' time, and the device's queue."""

    def __init__(self):
        self._offset = -time.perf_counter()
        self.done_at = self.device = self.waited = 0.0
        self.first_at = None

    def now(self):
        return time.perf_counter() + self._offset

    def taking(self, seconds, function):
        def call(*arguments, **options):
            end = self.now() + seconds
            result = function(*arguments, **options)
            self._offset += end - self.now()
            return result

        return call

    def queueing(self, seconds, function):
        """``function`` queues work on its first array of rows; ``seconds`` is for each row."""

        def call(*arguments):
            function(*arguments)
            x = next(each for each in arguments if isinstance(each, simulated.DeviceArray))
            work = seconds * x.size / x.shape[-1]
            self.device += work
            self.first_at = self.first_at or self.now()
            self.done_at = max(self.done_at, self.now()) + work

        return call

    def on_call(self, kinds):
        self._offset += sum(ADDED.get(kind, 0) for kind in kinds)
        if "wait" in kinds:
            waited = max(0, self.done_at - self.now())
            self.waited += waited
            self._offset += waited

    def on_device(self, function, original=simulated._on_device):
        """An array operation, which skips all work on large arrays."""
        name = getattr(function, "__name__", "")
        if name in ("reshape", "transpose"):  # views
            return original(function)

        def call(*arguments, **options):
            owner = getattr(function, "__self__", None)
            arrays = [getattr(each, "_host", each) for each in (owner, *arguments)]
            large = [a for a in arrays if isinstance(a, np.ndarray) and a.size > _LARGEST_COMPUTED]
            if large and name == "__call__":  # a ufunc
                dtype = function(*(a.flat[0] if np.ndim(a) else a for a in arrays[1:])).dtype
                return simulated.DeviceArray(_ones(large[0].shape, dtype))
            if large and name in ("__setitem__", "fill"):
                return None
            return original(function)(*arguments, **options)

        return self.taking(CUPY_CALL, call)


def timed(run, module, name, row_seconds):
    """The seconds until the device has work; then its own, the host's, and the device's idle."""
    line = Timeline()
    cupy = sys.modules["cupy"]
    pointer = line.taking(CUPY_ATTRIBUTE, simulated.DeviceArray.data.fget)
    with (
        mock.patch.object(simulated, "_on_device", line.on_device),
        mock.patch.object(cupy, "empty", line.taking(CUPY_CALL, cupy.empty)),
        mock.patch.object(simulated.DeviceArray, "data", property(pointer)),
        mock.patch.object(module, name, line.queueing(row_seconds, getattr(module, name))),
        mock.patch("time.monotonic", line.now),
        idle_gpu.observing(line.on_call),
    ):
        start = line.now()
        run()
        end = line.now()
    host = end - line.first_at - line.waited
    idle = max(line.done_at, end) - line.first_at - line.device
    return line.first_at - start, line.device, host, idle


def report(work, *how):
    rounds = [timed(*how) for _ in range(6)]
    before, device, host, idle = np.median(rounds[1:], axis=0)  # the first one compiles
    times = f"{1e3 * before:.3g} ms | {1e3 * device:,.0f} ms"
    print(f"| {work} | {times} | {host / device:.1%} | {idle / device:.1%} |", flush=True)


def training(dim, width, count, steps):
    nets = [hf.TwoLayerNet(dim, width, device="cuda", rng=r) for r in range(count)]
    options = {"steps": steps, "lr": LR, "tests": {}, "at": [], "rng": 0, "progress": False}
    return lambda: hf.train(nets, task(dim), **options)


def main():
    idle_gpu.install()
    from hermfast_kernels.cuda import runtime, sampling, sgd

    model = hf.HermiteModel(COEF, dim=128)
    out = runtime.xp.empty((1 << 23, model.dim), np.float32)

    def sample():
        for _ in range(20):
            model.sample(len(out), rng=0, out=out)

    print("| work | set-up | device | host busy | device idle |\n|---|---|---|---|---|")
    report("sampling", sample, sampling, "sample_units", VALUE * model.dim)
    replicas, wide = training(128, 512, 256, 1 << 20), training(784, 8192, 1, 1 << 18)
    report("256 replicas", replicas, sgd, "sgd_replicas", REPLICA_STEP)
    report("one wide network", wide, sgd, "sgd_replicas", WIDE_STEP)


if __name__ == "__main__":
    main()
