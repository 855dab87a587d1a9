"""A contrast's derivatives at many points at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hermfast_kernels.cpu.intrinsics.pointers import Typed, address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, splat, store, wide_loop
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar import contrasts
from hermfast_kernels.scalar.contrasts import ERF, GAUSS, LOGCOSH, RELU, SERIES, TANH
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.scalar.sphere import PackedContrast
from hermfast_kernels.types import Pointer, Real, Vector

GRAIN = 32  # arrays need room for a whole number of these
_WIDTH = 16


@intrinsic
def call_compiled(_: Any, function: Any, values: Any, curvatures: Any, count: Any) -> Typed:
    """Call a C function through its address, so that kernels stay cached whatever it is."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.none(types.intp, values, curvatures, types.intp), generate


@inline
def vector_series(s: Vector, coef: Pointer, terms: int) -> Vector:
    real = type(coef[0])
    b1, b2, k = splat(coef[terms - 1]), splat(real(0)), terms - 1
    while k > 0:
        b1, b2, k = clenshaw_step(s, splat(coef[k - 1]), splat(real(k)), b1, b2), b1, k - 1
    return b1


@inline
def _logcosh(i: int, values: Pointer, curvatures: Pointer, alpha: Real) -> None:
    values[i], curvatures[i] = contrasts.of_logcosh(values[i], alpha)


@inline
def _gauss(i: int, values: Pointer, curvatures: Pointer) -> None:
    values[i], curvatures[i] = contrasts.of_gauss(values[i])


@inline
def _relu(i: int, values: Pointer, curvatures: Pointer) -> None:
    values[i], curvatures[i] = contrasts.of_relu(values[i])


@inline
def _erf(i: int, values: Pointer, curvatures: Pointer) -> None:
    values[i], curvatures[i] = contrasts.of_erf(values[i])


@inline
def _tanh(i: int, values: Pointer, curvatures: Pointer) -> None:
    values[i], curvatures[i] = contrasts.of_tanh(values[i])


@routine
def differentiate(
    kind: int, coef: Pointer, terms: int, function: int,
    values: Pointer, curvatures: Pointer, count: int,
) -> None:  # fmt: skip
    """Replace s by G′(s) in ``values``, and put G″(s) in ``curvatures``.

    The first four arguments are those of ``unpacked``.
    """
    whole = count + -count % _WIDTH  # so that no value falls to a remainder loop
    if kind == SERIES:
        for i in range(0, count, lanes(values)):
            s = load(values, i)
            store(values, i, vector_series(s, coef, terms))
            store(curvatures, i, vector_series(s, shifted(coef, terms), max(1, terms - 1)))
    elif kind == LOGCOSH and count > GRAIN:  # FastICA's loop, where a wider one hides more latency
        wide_loop(GRAIN, _logcosh, count + -count % GRAIN, (values, curvatures, coef[0]))
    elif kind == LOGCOSH:
        wide_loop(_WIDTH, _logcosh, whole, (values, curvatures, coef[0]))
    elif kind == GAUSS:
        wide_loop(_WIDTH, _gauss, whole, (values, curvatures))
    elif kind == RELU:
        wide_loop(_WIDTH, _relu, whole, (values, curvatures))
    elif kind == ERF:
        wide_loop(_WIDTH, _erf, whole, (values, curvatures))
    elif kind == TANH:
        wide_loop(_WIDTH, _tanh, whole, (values, curvatures))
    else:
        call_compiled(function, values, curvatures, count)


@inline
def unpacked(contrast: PackedContrast) -> tuple[int, Pointer, int, int]:
    """With a pointer for the array, whose reference count would cost more than a step."""
    return contrast.kind, address(contrast.coef), contrast.coef.shape[1], contrast.function
