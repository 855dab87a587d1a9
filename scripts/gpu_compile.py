"""Compile and link every CUDA kernel as a launch would, without a GPU, and read its machine code.

Fails if a kernel spills or keeps an array in local memory, if a float32 kernel does float64
arithmetic that is not listed here, or if a hot loop has lost its wide accesses or its lean shape.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import hermfast as hf
import hermfast_kernels.cuda
from hermfast.formulas.activations import activation_kind
from hermfast.formulas.kinds import rescaling_kind
from hermfast.formulas.losses import checked_loss
from hermfast_kernels.cuda import overlap, resident, wide
from hermfast_kernels.cuda.network import rounded
from hermfast_kernels.cuda.runtime import Kernel
from hermfast_kernels.cuda.state import Strategy, form_of
from hermfast_kernels.scalar.activations import ACTIVATIONS, Series
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.scalar.optimisers import Adaptive, Momentum, Plain
from hermfast_kernels.scalar.training import Training
from scripts import machine_code
from scripts.machine_code import Code, Cubin

TARGETS = ((8, 0), (9, 0))
FLOAT64_ON_PURPOSE = {
    "sum_series": "redoes only the values that overflowed",
    "fill_basis": "the recurrence accumulates in float64",
    "fill_constants": "once for each step, not for each weight",
    "restore_lengths": "float32 would lose a small change of length",
    "sum_squares": "a norm's square could overflow float32",
    "step_weights": "a rescaling's factor could overflow float32",
    "descend_sphere": "w is float64, whatever the samples are",
}
PRODUCTS = ("descend", "forward", "multiply")
LEAST_SHARE = 0.7  # of multiply-adds, in the sweep of Figure 1's training
MOST_PER_VALUE = 56  # instructions; with more, an H100 cannot reach 70% of its write bandwidth

EVERY_FUNCTION = (
    "where(h <= 1, expm1(h) + exp(sin(h)), log1p(h) * log(h) + cos(h)) + sigmoid(h) + softplus(h)"
    " + erf(h) * tanh(h) + sqrt(1 + abs(h)) + (2 + h * h) ** sign(h)"
)
ACTIVATION_KINDS = ACTIVATIONS | {
    "series": Series.of((0.1, 1.0, 0.3)),
    "leaky": activation_kind("max(h, 0.1 * h)"),
    "formula": activation_kind(EVERY_FUNCTION),
}
LOSS_FORMULAS = {"formula": "log(sum(exp(f))) - sum(y * f) + mean(log(cosh(f - y)))"}
RULES = {
    "sgd": Plain(),
    "momentum": Momentum(0.9, False),
    "adam": Adaptive(0.9, 0.99, 1e-8, False),
    "formula": hf.Rule(
        "m / (1 - 0.9 ** (t + 1)) / (sqrt(top) + 1e-8)",
        m="0.9 * m + 0.1 * g",
        v="0.99 * v + 0.01 * g ** 2",
        top="max(top, v)",
    )._rule(),
}


RESCALING = rescaling_kind(hf.SGD(clip=1, rescale="1 / sqrt(1 + total)")._factor())
_SHAPE = (0,) * 7


class Variant(NamedTuple):
    kernel: str
    real: str | None
    title: str = "-"
    static: dict[str, Any] = {}  # noqa: RUF012
    has_target: bool = False  # the benchmarks run it


class Run(NamedTuple):
    """The settings that a training kernel is compiled for."""

    real: str
    width: int
    activation: str = "relu"
    loss: str = "squared"
    rule: str = "sgd"
    batch_size: int = 1
    outputs: int = 1
    clips: bool = False

    def variant(self, kernel: str, has_target: bool = False) -> Variant:
        dtype = np.dtype(self.real)
        outputs = None if self.outputs == 1 else self.outputs
        loss = checked_loss(LOSS_FORMULAS.get(self.loss, self.loss), outputs).kind
        training = Training(
            loss,
            RULES[self.rule],
            (1.0,) * 4,
            (0.0,) * 4,
            False,
            self.batch_size,
            0,
            RESCALING if self.clips else None,
        )
        activation = rounded(ACTIVATION_KINDS[self.activation], dtype.type)
        net = SimpleNamespace(W=np.zeros(0, dtype), activation=activation, outputs=self.outputs)
        form = form_of(net, training)
        strategy = Strategy.of(training)
        static = {
            "descend": resident.variant(form, self.width, dtype),
            "walk": wide.variant(strategy, form, self.width, self.outputs),
            "step_weights": {"form": form, "shape": _SHAPE}
            | {"has_rate": strategy.looks_ahead, "rescales": self.clips},
            "descend_overlaps": overlap.variant(
                _LAYOUT, form, self.width, self.outputs, self.batch_size
            ),
        }[kernel]
        title = (
            f"width={self.width},outputs={self.outputs},{self.activation},{self.loss},{self.rule}"
        )
        real = None if kernel == "descend_overlaps" else self.real
        return Variant(kernel, real, f"{title},batch={self.batch_size}", static, has_target)


_LAYOUT = Layout.of(2, 2, 1000, 4, 0, 1)


def kernels() -> dict[str, Kernel]:
    package = hermfast_kernels.cuda
    names = (f"{package.__name__}.{info.name}" for info in pkgutil.iter_modules(package.__path__))
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    return {member.name: member for member in members if isinstance(member, Kernel)}


def _sampler(real: str, classes: int, degree: int) -> Variant:
    static = {"masked": classes > 1, "two_classes": classes > 1, "degree": degree}
    title = f"degree={degree},classes={classes}"
    return Variant("sample_quads", real, title, static, has_target=degree == 3)


def variants() -> list[Variant]:
    """Every kernel in each precision, and every activation, loss and optimiser in some kernel."""
    listed = [
        Run("float32", 512).variant("descend", has_target=True),
        Run("float64", 256, "erf", "logistic").variant("descend"),
        Run("float32", 500, "series", "hinge").variant("descend"),
        Run("float32", 512, "gelu", "cross-entropy", "sgd", 16, 10).variant("walk"),
        Run("float32", 512, "leaky", "formula", "formula", 1, 3).variant("walk"),
        Run("float32", 8192).variant("walk", has_target=True),
        Run("float32", 100, "tanh", "correlation", "adam", 256).variant("walk"),
        Run("float64", 1000, "softplus", "squared", "adam", 64, 3).variant("walk"),
        Run("float32", 1).variant("step_weights", has_target=True),
        Run("float32", 1, rule="adam").variant("step_weights"),
        Run("float32", 1, rule="formula").variant("step_weights"),
        Run("float32", 1, rule="momentum", clips=True).variant("step_weights"),
        Run("float64", 1, rule="momentum").variant("step_weights"),
        Variant("sum_squares", "float32", static={"shape": _SHAPE}),
        Variant("sum_squares", "float64", static={"shape": _SHAPE}),
        Variant("find_factors", None, "formula", {"rescaling": RESCALING}),
        Run("float64", 4, "scaled-erf").variant("descend_overlaps"),
        Run("float64", 4, "relu", "cross-entropy", "momentum", 8, 3).variant("descend_overlaps"),
        Variant("place_samples", None, static={"layout": _LAYOUT}),
        _sampler("float32", 1, 3),
        _sampler("float32", 2, 3),
        _sampler("float64", 1, 7),
    ]
    for rule in RULES:
        real = "float64" if rule == "momentum" else "float32"
        listed.append(Variant("fill_constants", real, rule, {"rule": RULES[rule]}))
    activated = [("forward", "float32", "relu"), ("forward", "float64", "erf")]
    activated += [("activate_each", "float32", name) for name in ACTIVATION_KINDS]
    for kernel, real, name in [*activated, ("activate_each", "float64", "formula")]:
        static = {"activation": rounded(ACTIVATION_KINDS[name], np.dtype(real).type)}
        listed.append(Variant(kernel, real, name, static))
    for name, kernel in kernels().items():
        if not kernel.static:
            listed += [Variant(name, real) for real in kernel.precisions]
    return listed


@contextmanager
def without_device(target: tuple[int, int]) -> Iterator[None]:
    """Stand in for the few questions that compiling and linking ask of the driver."""
    device = SimpleNamespace(compute_capability=target)
    context = SimpleNamespace(device=device)
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        mock.patch("numba.cuda.codegen.devices.get_context", return_value=context),
        mock.patch("numba.cuda.dispatcher._Kernel.bind"),
    ):
        yield


def linked(dispatcher: Any, target: tuple[int, int]) -> Cubin:
    """The cubin that a launch on this GPU would hand to the driver."""
    (compiled,) = dispatcher.overloads.values()
    with without_device(target):
        return machine_code.read(compiled.library.get_cubin().code)


def inspect(variant: Variant) -> list[Cubin]:
    """For each target. Numba's own output is the same for all, and is made once."""
    with without_device(TARGETS[-1]):
        dispatcher = kernels()[variant.kernel].compile(variant.real, variant.static)
    return [linked(dispatcher, target) for target in TARGETS]


def _product_loop(cubin: Cubin) -> Code:
    """The inner loop with the most multiply-adds that are fed from shared memory."""
    fed = [loop for loop in cubin.inner_loops if loop.matching("LDS")]
    return max(fed, key=lambda loop: loop.multiply_adds)


def _per_value(cubin: Cubin, real: str | None) -> float | None:
    """Instructions in the sampler's loop, on all its branches; None without wide stores."""
    for loop in cubin.inner_loops:
        if stores := loop.matching(r"STG\.E\.128"):
            return len(loop.opcodes) / (16 * stores / np.dtype(real).itemsize)
    return None


def findings(variant: Variant, cubin: Cubin) -> Iterator[str]:
    """Those that start with FAILED are problems."""
    if cubin.local:
        yield "FAILED: uses local memory"
    if cubin.code.float64 and variant.real == "float32":
        part = variant.kernel if variant.static.get("rescales", True) else ""
        yield FLOAT64_ON_PURPOSE.get(part, "FAILED: does float64 arithmetic")
    if variant.kernel in PRODUCTS:
        loop = _product_loop(cubin)
        share = loop.multiply_adds / len(loop.opcodes)
        wide_loads = loop.matching(r"LDS\.128")
        yield f"inner loop: {share:.0%} multiply-adds, {wide_loads} wide shared loads"
        if wide_loads < loop.matching("LDS"):
            yield "FAILED: it has narrow ones too"
        if variant.has_target and share < LEAST_SHARE:
            yield f"FAILED: below {LEAST_SHARE:.0%}"
    if variant.kernel == "sample_quads":
        count = _per_value(cubin, variant.real)
        yield f"{count:.1f} instructions a value" if count else "FAILED: no wide stores"
        if count and variant.has_target and count > MOST_PER_VALUE:
            yield f"FAILED: above {MOST_PER_VALUE}"


def main() -> int:
    columns = "{:<17}{:<9}{:<7}{:>9}{:>7}{:>8}  {}"
    print(columns.format("kernel", "dtype", "target", "registers", "local", "shared", "variant"))
    listed = variants()
    failures = 0
    with ProcessPoolExecutor(2) as pool:
        for variant, cubins in zip(listed, pool.map(inspect, listed), strict=True):
            for target, cubin in zip(TARGETS, cubins, strict=True):
                found = list(findings(variant, cubin))
                failures += sum(finding.startswith("FAILED") for finding in found)
                place = variant.kernel, variant.real or "-", "sm_{}{}".format(*target)
                sizes = cubin.registers, cubin.local, cubin.shared
                print(
                    columns.format(*place, *sizes, "; ".join([variant.title, *found])), flush=True
                )
    print(f"Memory is in bytes. {failures} problems.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
