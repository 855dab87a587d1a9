"""The comparisons that the report makes."""

from itertools import product
from typing import NamedTuple

from bench.workload import WIDTH

GRID_DIMS, GRID_WIDTHS = (8, 128, 1024, 4096), (1, 12, 64, 512, 4096)
GRID_BATCHES = 1, 4, 33, 1024
GRID = list(product(GRID_DIMS, GRID_WIDTHS, GRID_BATCHES))
WIDE = [(784, 2048, 1), (784, 2048, 256)]  # one network, on one core and on all
# (kind, dim, width) → what it is, and its target against JAX at batch 1
HEADS = {
    ("denoiser", 128, 128): ("denoiser, 128 × 128", 8),
    ("denoiser", 128, 8): ("denoiser, 128 × 8", 10),
    ("mlp", 128, 128): ("MLP, 128 → 128 → 128", 2.5),
    ("attention", 1000, 1): ("attention, 2 tokens of 1,000", 6),
}
# name → the argument that takes it, and the same function as a formula
FORMULAS = {
    "relu": ("activation", "max(h, 0)"),
    "tanh": ("activation", "tanh(h)"),
    "sigmoid": ("activation", "1 / (1 + exp(-h))"),
    "softplus": ("activation", "log(1 + exp(h))"),
    "gelu": ("activation", "h * (1 + erf(h / sqrt(2))) / 2"),
    "logistic": ("loss", "log(1 + exp(-y * f))"),
}


class Comparison(NamedTuple):
    """The speed of ``ours`` as a multiple of the fastest of ``peers``; all name benchmarks.

    ``needs`` maps a limit of ``test_hardware.py`` to how much of it one unit of the work takes.
    """

    work: str
    peer: str
    ours: str
    peers: tuple[str, ...]
    target: float | None
    needs: dict[str, float]


def training(dim, width=WIDTH, dtype="float32"):
    """A sample's multiply-adds, if the update skips half of the units."""
    return {f"multiply-add-{dtype}": 1.5 * dim * width}


def _against(work, ours, needs, *rivals):
    """Each rival is its name, the target, and its benchmarks."""
    return [
        Comparison(work, name, ours, tuple(peers), goal, needs) for name, goal, *peers in rivals
    ]


def _jax(suffix):
    return f"jax-{suffix}", f"jax unrolled-{suffix}"


def _batch_one(dim, torch_target):
    return _against(
        f"batch-1 SGD, d = {dim}",
        f"hermfast-{dim}-1",
        training(dim),
        ("JAX", 5, *_jax(f"{dim}-1")),
        ("SGEMM", 0.9, f"gemm-float32-{dim}"),
        ("PyTorch's optim.SGD", torch_target, f"optim.SGD-{dim}-1"),
        ("its bare autograd", torch_target, f"bare autograd-{dim}-1"),
        ("it without autograd", torch_target, f"no autograd-{dim}-1"),
    )


def _wide(dim, width, batch):
    name = f"{dim}-{width}-{batch}"
    return _against(
        f"{dim} × {width} on all cores, batch {batch}",
        f"cores-us-{name}",
        {},
        ("one core", 1.6, f"grid-us-{name}"),
        ("JAX on all cores", 1, f"cores-jax-{name}"),
    )


def _head(kind, dim, width, batch):
    work, target = HEADS[kind, dim, width]
    name = f"{kind}-{width}-{batch}"
    rival = "JAX", target if batch == 1 else 1, f"jax-{name}-1", f"jax-{name}-8"
    return _against(f"{work}, batch {batch}", name, {}, rival)


def _prediction(dim):
    return _against(
        f"prediction, d = {dim}",
        f"predict-hermfast-{dim}",
        {"multiply-add-float32": dim * WIDTH},
        ("JAX", None, f"predict-jax-{dim}"),
        ("SGEMM", 0.9, f"predict-gemm-{dim}"),
    )


def _sampling(dtype, size, numpy_target, mkl_target):
    return _against(
        f"degree-3 samples, {dtype}",
        f"sample-hermfast-{dtype}",
        {"write": size},
        ("NumPy + hermeval", numpy_target, f"sample-numpy-{dtype}"),
        ("MKL, normals alone", mkl_target, "mkl-SFMT19937", "mkl-ARS5"),
    )


def _csv(form):
    peers = (f"csv-pandas-{form}",)
    work = f"20,000 × 50 CSV, {form}"
    return Comparison(work, "pandas.read_csv", f"csv-hermfast-{form}", peers, 1 / 3, {})


_BATCHED = (
    *_jax("128-256"),
    *(f"{n}-128-256" for n in ("optim.SGD", "bare autograd", "no autograd")),
)
_ICA_VALUES, _T_SHIRT_VALUES = 200_000 * 64, 6000 * 784
_ICA_ROUND = {"multiply-add-float32": 2 * 64 * _ICA_VALUES}
_GAN = {"multiply-add-float32": 100 * _T_SHIRT_VALUES * (2 * 100 + 6 * 128)}
_CELL = {"multiply-add-float32": 280_000 * 1.5 * 128 * WIDTH / 2}  # on two cores
_STEP = training(128)
_TINY = {"multiply-add-float32": 2 * 16 * 4}
_IN_MEMORY = "a plain loop"
_OPTIONS = {
    **{loss: f"{loss} loss" for loss in ("logistic", "hinge", "correlation")},
    "decay": "weight decay",
    "schedule": "a cosine schedule",
}

# fmt: off
COMPARISONS = [
    *_batch_one(128, 100),
    *_batch_one(784, 25),
    *_against("batch-1 SGD, 512 ReLU units", f"hermfast-width-{WIDTH}", training(128),
              ("a C loop", 1, f"c-width-{WIDTH}")),
    *_against("batch-1 SGD, 4 erf units", "hermfast-width-4", training(128, 4),
              ("a C loop", 1, "c-width-4")),
    *_against("batch-1 SGD, d = 128, float64", "hermfast-double", training(128, dtype="float64"),
              ("JAX", None, *_jax("double")),
              ("DGEMM", None, "gemm-float64-128")),
    *_against("batch-256 SGD, d = 128", "hermfast-128-256", _STEP,
              ("the faster of JAX and PyTorch", 1.3, *_BATCHED)),
    *(Comparison(work, "our plain SGD", f"option-{name}", ("option-plain",), 0.9, _STEP)
      for name, work in _OPTIONS.items()),
    Comparison("clipping", "our plain SGD", "option-clip", ("option-plain",), 0.87, _STEP),
    *(Comparison(f"10 outputs, {loss}, d = 784", "one output", f"outputs-10-{loss}",
                 ("outputs-1-squared",), 0.8, training(784))
      for loss in ("squared", "cross-entropy")),
    *_against("momentum, batch 1", "hermfast-momentum-1", training(128, 2 * WIDTH),
              ("JAX", 2.5, "jax-momentum-1")),
    *_against("Adam, batch 1", "hermfast-adam-1", {}, ("JAX", 2, "jax-adam-1")),
    *_against("Adam, batch 32", "hermfast-adam-32", _STEP, ("JAX", 1.3, "jax-adam-32")),
    *_against("sign-SGD as a `Rule`, batch 1", "hermfast-sign-1", {},
              ("JAX", 2.5, "jax-sign-1")),
    *_against("Adam as a `Rule`, batch 1", "hermfast-adam rule-1", {},
              ("our `Adam`", 1 / 1.15, "hermfast-adam-1")),
    *(Comparison(f"the {argument} `{text}`", f"our {name}", f"formula-{name}",
                 (f"built-in-{name}",), 1 / 1.15, {})
      for name, (argument, text) in FORMULAS.items()),
    *(row for batch in (1, 256) for shape in HEADS for row in _head(*shape, batch)),
    *(row for shape in WIDE for row in _wide(*shape)),
    *_prediction(128),
    *_prediction(784),
    *_sampling("float32", 4, 15, 2.5),
    *_sampling("float64", 8, None, None),
    *_against("estimating cumulants to order 4", "estimate-hermfast", {"read": 8},
              ("four kstat calls", 20, "estimate-kstat")),
    *_against("solving for degree-3 coefficients", "solve-hermfast", {},
              ("loop over fsolve", 20, "solve-fsolve")),
    *_against("logpdf, cubic units", "logpdf-hermfast", {},
              ("SciPy's newton", None, "logpdf-scipy")),
    *_against("cumulant use, d = 128", "cumulant-use", {}, ("a test loss", 1, "test-loss")),
    *_against("GAN, 100 epochs", "gan-hermfast", _GAN, ("PyTorch", 1.5, "gan-torch")),
    *_against("a convnet on a Dataset", "convnet-rows", {}, (_IN_MEMORY, 0.95, "convnet-torch")),
    *_against("on isotropic classes", "convnet-isotropic", {}, (_IN_MEMORY, 0.95, "convnet-torch")),
    *_against("on dense covariances", "convnet-dense", {}, (_IN_MEMORY, 0.95, "convnet-torch")),
    *_against("direct fit", "direct-fit", {"multiply-add-float64": _T_SHIRT_VALUES * 784 / 2},
              ("our GAN", 20, "gan-hermfast")),
    *_against("reading 10× IDX, per copy", "read-idx-10", {"write": 60_000 * 784},
              ("one copy", 0.9, "read-idx-1")),
    *_against("reading 10× CSV, per copy", "read-table-10", {"write": 8 * 1000 * 784},
              ("one copy", 0.9, "read-table-1")),
    *map(_csv, ("17 digits", "6 decimals", "decimal commas", "quoted", "a text column")),
    *_against("spherical SGD, d = 64", "sphere-full-64", {"multiply-add-float64": 3 * 64},
              ("JAX", 12, "sphere-jax-1", "sphere-jax-8")),
    *_against("spherical SGD by overlaps, d = 1024", "sphere-overlap-1024", {},
              ("our full engine", 100, "sphere-full-1024")),
    *_against("spherical SGD by overlaps, d = 10⁶", "sphere-overlap-1000000", {},
              ("itself at d = 1024", 1, "sphere-overlap-1024")),
    *_against("committee by overlaps, d = 10⁴", "committee-overlap-10000", {},
              ("our full engine", 100, "committee-full-10000")),
    *_against("committee by overlaps, d = 10⁹", "committee-overlap-1000000000", {},
              ("itself at d = 10⁴", 1, "committee-overlap-10000")),
    *_against("FastICA iteration", "ica-hermfast-64", _ICA_ROUND,
              ("scikit-learn", 2, "ica-sklearn-64-C", "ica-sklearn-64-F")),
    *_against("one-unit iteration", "ica-hermfast-1", {"read": 4 * _ICA_VALUES},
              ("scikit-learn", 3, "ica-sklearn-1-C", "ica-sklearn-1-F")),
    *_against("FastICA, whole fit", "ica-fit-hermfast", {},
              ("scikit-learn", None, "ica-fit-sklearn"), ("Picard-O", None, "ica-fit-picard")),
    *_against("NLGP, 8 erf units", "nlgp-hermfast", {"multiply-add-float32": 2 * 100 * 8},
              ("JAX", 5, "nlgp-jax-1", "nlgp-jax-8")),
    *_against("SGD alone, 8 units, d = 100", "narrow-8", {"multiply-add-float32": 2 * 100 * 8},
              ("16 units", None, "narrow-16")),
    *_against("SGD alone, 1 unit", "narrow-1", {"multiply-add-float32": 2 * 100},
              ("16 units", None, "narrow-16")),
    *_against("64 tiny networks, d = 16", "tiny-together-classes", _TINY,
              ("one at a time", 4, "tiny-alone-classes")),
    *_against("the same, with a Teacher", "tiny-together-teacher", _TINY,
              ("one at a time", None, "tiny-alone-teacher")),
    *_against("NLGP samples, 64 × 64", "image-nlgp", {"multiply-add-float32": 2 * 64},
              ("our white noise", 1 / 8, "image-white")),
    *_against("embedded SGD step", "embedded-256", _STEP, ("hf.train", 0.9, "hermfast-128-1")),
    *_against("embedded, 32 rows a call", "embedded-32", _STEP,
              ("hf.train", 0.9, "hermfast-128-1")),
    *_against("embedded, 1 row a call", "embedded-1", _STEP,
              ("256 rows a call", 0.5, "embedded-256")),
    *_against("SGD with a checkpoint", "checkpoint-True", _STEP,
              ("without", None, "checkpoint-False")),
    *_against("sweep, two workers", "sweep-local-2", _CELL, ("one worker", 1.8, "sweep-local-1")),
    *_against("sweep, two Dask workers", "sweep-Dask-2", _CELL,
              ("one Dask worker", 1.8, "sweep-Dask-1")),
    *_against("1,000 cells, per cell", "cells-1000", {}, ("100 cells", 0.9, "cells-100")),
    *_against("four replicas, two cores", "replicas-2", training(128, WIDTH / 2),
              ("one core", 1.8, "replicas-1")),
]
# fmt: on

# benchmark → what it is, and the seconds that it should stay under
START_UP = {
    "start-numba": ("`import numba`, which is part of all below", None),
    "start-import": ("`import hermfast`", 1),
    "start-help": ("`hermfast --help`", 1),
    "start-warm": ("a first small result, kernels cached", 2),
    "start-cold": ("the same, compiling them", 6),
    "start-formula": ("then with a new formula as its activation", 2 + 8),
    "start-known-formula": ("that formula in the next process", 2),
    "committee-ode": ("once warm, a committee's ODE through its plateau", 1),
    "spectrum-ode-linear": ("a linear unit's, on 10⁶ eigenvalues for 10⁹ steps", 10),
    "spectrum-ode-erf": ("the same for two erf units", 10),
}
