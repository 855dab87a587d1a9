"""GPU benchmarks, timed with CUDA events. ``scripts/check-gpu`` runs this."""

import os

import cupy
import numpy as np

import hermfast as hf
from bench.workload import COEF, LR, WIDTH, series, task

DIM, REPLICAS = 128, 256
ROWS, STEPS, JAX_STEPS = 1 << 21, 1 << 20, 1 << 11


def best_seconds(run, rounds=5, calls=1):
    """Several calls to a timing keep the queue full, so that Python's share overlaps."""
    run()  # compiles
    times = []
    for _ in range(rounds):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        for _ in range(calls):
            run()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1000)
    return min(times) / calls


def report(work, peer, ours, theirs, target):
    cells = (
        work,
        peer,
        f"{ours * 1e12:,.4g} ps",
        f"{theirs * 1e12:,.4g} ps",
        f"{theirs / ours:.3g}×",
    )
    print(f"| {' | '.join(cells)} | {target:g}× |", flush=True)


def sampling():
    model, out = hf.HermiteModel(COEF, dim=DIM), cupy.empty((ROWS, DIM), np.float32)
    rng, fused = cupy.random.RandomState(0), cupy.fuse(series)
    ours = best_seconds(lambda: model.sample(ROWS, rng=0, out=out), calls=20) / out.size
    peer = (
        best_seconds(lambda: fused(rng.standard_normal(out.shape, np.float32)), calls=20) / out.size
    )
    report("degree-3 samples", "CuPy standard_normal + fused series", ours, peer, 3)
    report(
        "degree-3 samples",
        "write bandwidth",
        ours,
        best_seconds(lambda: out.fill(1), calls=20) / out.size,
        0.7,
    )


def peak_flops():
    device = cupy.cuda.Device()
    lanes = 64 if int(device.compute_capability) <= 80 else 128
    return (
        2 * lanes * device.attributes["MultiProcessorCount"] * device.attributes["ClockRate"] * 1e3
    )


def sgd():
    nets = [hf.TwoLayerNet(DIM, WIDTH, device="cuda", rng=r) for r in range(REPLICAS)]
    options = {"steps": STEPS, "lr": LR, "tests": {}, "at": [], "rng": 0, "progress": False}
    ours = best_seconds(lambda: hf.train(nets, task(DIM), **options), 2) / (STEPS * REPLICAS)
    work = f"batch-1 SGD, {REPLICAS} replicas"
    report(work, "float32 peak", ours, 4 * DIM * WIDTH / peak_flops(), 0.3)
    try:
        import jax

        from bench.peers import jax_sgd

        jax.devices("gpu")
    except (ImportError, RuntimeError):
        print("JAX with GPU support is not installed: its comparison was not run")
        return
    # The runner waits for JAX's own stream, so the events enclose its work.
    run = jax_sgd.replicas_runner(hf.TwoLayerNet(DIM, WIDTH, rng=0), JAX_STEPS, REPLICAS)
    report(work, "JAX vmap + scan", ours, best_seconds(run, 3) / (JAX_STEPS * REPLICAS), 5)


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print("| work | peer | hermfast | peer's time | ratio | target on an H100 |")
    print("|---|---|---|---|---|---|")
    sampling()
    sgd()
