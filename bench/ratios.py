"""The comparisons that the table reports."""

from typing import NamedTuple


class Comparison(NamedTuple):
    """The speed of ``ours`` as a multiple of the fastest of ``peers``; all name benchmarks."""

    work: str
    peer: str
    ours: str
    peers: tuple[str, ...]
    target: float | None


_JAX = "jax", "jax unrolled"
_TORCH = "optim.SGD", "bare autograd", "no autograd"


def _batch_one(dim, torch_target):
    work, ours = f"batch-1 SGD, d = {dim}", f"hermfast-{dim}-1"
    yield Comparison(work, "JAX jit + scan", ours, tuple(f"{n}-{dim}-1" for n in _JAX), 3.5)
    yield Comparison(work, "SGEMM, same flops", ours, (f"sgemm-{dim}",), 0.85)
    for name in _TORCH:
        yield Comparison(work, f"PyTorch, {name}", ours, (f"{name}-{dim}-1",), torch_target)


_BATCHED = tuple(f"{name}-128-256" for name in _JAX + _TORCH)
COMPARISONS = [
    *_batch_one(128, 100),
    *_batch_one(784, 25),
    Comparison(
        "batch-256 SGD, d = 128", "faster of JAX, PyTorch", "hermfast-128-256", _BATCHED, 1.3
    ),
    Comparison("degree-3 samples", "NumPy + hermeval", "sample-hermfast", ("sample-numpy",), 10),
    Comparison(
        "estimate to order 4", "four kstat calls", "estimate-hermfast", ("estimate-kstat",), 20
    ),
    Comparison(
        "10,000 degree-3 targets", "loop over fsolve", "solve-hermfast", ("solve-fsolve",), 20
    ),
    Comparison("GAN, 100 epochs", "PyTorch", "gan-hermfast", ("gan-torch",), 1.5),
    Comparison("direct fit", "our GAN", "direct-fit", ("gan-hermfast",), 20),
    Comparison("reading 10× IDX, per copy", "1×", "read-idx-10", ("read-idx-1",), 0.9),
    Comparison("reading 10× CSV, per copy", "1×", "read-table-10", ("read-table-1",), 0.9),
    Comparison(
        "spherical SGD, d = 64",
        "JAX jit + scan",
        "sphere-full-64",
        ("sphere-jax-1", "sphere-jax-8"),
        12,
    ),
    Comparison(
        "overlap engine, d = 1024",
        "our full engine",
        "sphere-overlap-1024",
        ("sphere-full-1024",),
        50,
    ),
    Comparison(
        "overlap engine, d = 10⁶",
        "itself at d = 1024",
        "sphere-overlap-1000000",
        ("sphere-overlap-1024",),
        1,
    ),
    Comparison(
        "FastICA iteration",
        "scikit-learn",
        "ica-hermfast-64",
        ("ica-sklearn-64-C", "ica-sklearn-64-F"),
        2,
    ),
    Comparison(
        "one-unit iteration",
        "scikit-learn",
        "ica-hermfast-1",
        ("ica-sklearn-1-C", "ica-sklearn-1-F"),
        3,
    ),
    Comparison(
        "FastICA, whole fit", "scikit-learn", "ica-fit-hermfast", ("ica-fit-sklearn",), None
    ),
    Comparison("FastICA, whole fit", "Picard-O", "ica-fit-hermfast", ("ica-fit-picard",), None),
    Comparison(
        "NLGP, 8 erf units", "JAX jit + scan", "nlgp-hermfast", ("nlgp-jax-1", "nlgp-jax-8"), 5
    ),
    Comparison("its steps alone, 8 units", "16 units, in blocks", "narrow-8", ("narrow-16",), None),
    Comparison("its steps alone, 1 unit", "16 units, in blocks", "narrow-1", ("narrow-16",), None),
    Comparison("embedded SGD step", "hf.train", "embedded-256", ("hermfast-128-1",), 0.9),
    Comparison("embedded, 32 rows a call", "hf.train", "embedded-32", ("hermfast-128-1",), 0.9),
    Comparison("embedded, 1 row a call", "hf.train", "embedded-1", ("hermfast-128-1",), None),
    Comparison("SGD with a checkpoint", "without", "checkpoint-True", ("checkpoint-False",), None),
    Comparison("sweep, two workers", "one worker", "sweep-local-2", ("sweep-local-1",), 1.8),
    Comparison(
        "sweep, two Dask workers", "one Dask worker", "sweep-Dask-2", ("sweep-Dask-1",), 1.8
    ),
    Comparison("1,000 cells, per cell", "100 cells", "cells-1000", ("cells-100",), 0.9),
    Comparison("four replicas, two cores", "one core", "replicas-2", ("replicas-1",), 1.8),
]


def table(seconds):
    """Markdown lines, from benchmark name → seconds per sample or value."""
    yield "| work | peer | hermfast | peer's time | ratio | target |"
    yield "|---|---|---|---|---|---|"
    for work, peer, ours, peers, target in COMPARISONS:
        if all(name in seconds for name in (ours, *peers)):
            best = min(seconds[name] for name in peers)
            ratio = best / seconds[ours]
            goal = "none" if target is None else f"{target:g}×" + " (missed)" * (ratio < target)
            cells = work, peer, _time(seconds[ours]), _time(best), f"{ratio:.3g}×", goal
            yield f"| {' | '.join(cells)} |"


def _time(seconds):
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next((name for name, size in units.items() if seconds >= size), "ns")
    return f"{seconds / units[unit]:.3g} {unit}"
