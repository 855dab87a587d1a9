"""The kernels that users call from their own compiled code. Unlike the others, they check shapes.

Arrays must be C-contiguous, and of the dtype that the sampler or the network was made for.
"""

import math
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from hermfast_kernels.cpu import network
from hermfast_kernels.cpu import sgd as steps
from hermfast_kernels.cpu.first_layer.held import Held, predict_ahead, release, step_one
from hermfast_kernels.cpu.heads.protocol import PredictScratch
from hermfast_kernels.cpu.intrinsics.pointers import Typed, address
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.sampling import tiles
from hermfast_kernels.cpu.sampling.ranges import fill_normals
from hermfast_kernels.cpu.state import State
from hermfast_kernels.jit import borrowing_kernel, inline, kernel
from hermfast_kernels.scalar.losses import Labels, accepts
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Stream


class TrainerHandle(NamedTuple):
    dim: int
    outputs: int
    net: PackedNetwork
    state: State
    training: Training
    labels: Labels
    factors: Array  # (1, parameters), on the rates
    work: steps.Workspace
    forward: PredictScratch
    held: Held | None  # the steps that W is owed, where single rows can hold them back


def _first_array(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return next((found for item in kind if (found := _first_array(item)) is not None), None)
    return kind if isinstance(kind, types.Array) else None


@intrinsic
def _require(_: Any, array: Any, axes: Any, handle: Any, written: Any) -> Typed | None:
    """Refuse, while compiling, an array that a raw pointer would misread."""
    if not isinstance(axes, types.IntegerLiteral) or not isinstance(written, types.BooleanLiteral):
        return None
    dtype, ndim = _first_array(handle).dtype, axes.literal_value or getattr(array, "ndim", 0)
    fits = isinstance(array, types.Array) and (array.ndim, array.dtype) == (ndim, dtype)
    if not fits or dtype not in types.real_domain or (written.literal_value and not array.mutable):
        needed = f"{'writable ' * written.literal_value}float array like the handle's ({dtype})"
        raise TypeError(f"hermfast.embed needs a {needed} with {ndim} axes, got {array}")
    return types.none(array, axes, handle, written), lambda context, *_: context.get_dummy_value()


@inline
def in_range(start: int, rows: int, dim: int) -> bool:
    return rows >= 0 and 0 <= start <= 2**62 // max(dim, 1) - rows


@kernel
def _is_contiguous(array: Array) -> bool:
    """A kernel of its own, since a borrowing one cannot read flags."""
    return array.flags.c_contiguous


@inline
def _check_rows(x: Array, dim: int, start: int) -> None:
    if x.shape[1] != dim or not _is_contiguous(x):
        raise ValueError("x must be C-contiguous, with one column for each dimension")
    if not in_range(start, len(x), dim):
        raise ValueError("start must not be negative, nor past the end of the stream")


@inline
def _check_column(y: Array, x: Array) -> None:
    if len(y) != len(x) or not _is_contiguous(y):
        raise ValueError("the vector must be contiguous, with one entry for each row of x")


@inline
def _steps(held: Held | None, trainer: TrainerHandle, x: Array, y: Array) -> int:
    net, state, training = trainer.net, trainer.state, trainer.training
    if held is not None:
        if len(x) == 1:
            return step_one(held, net, state, x, y, training, trainer.factors)
        release(held, net, state, training)
    return steps.sgd(net, state, x, y, training, trainer.factors, trainer.work)


@inline
def _outputs(held: Held | None, trainer: TrainerHandle, out: Array, x: Array) -> None:
    if held is not None:  # noqa: SIM102 (Numba drops the branch only if its test stands alone)
        if held.size[0]:
            predict_ahead(out, x, held, trainer.net, trainer.outputs)
            return
    network.predict(out, x, trainer.net, trainer.forward)


@kernel
def fill_normal(out: Array, stream: Stream, start: int) -> None:
    """As ``Key.fill_normal``: rows ``start``, … of normals into out, (rows,) or (rows, columns)."""
    _require(out, 0, out, True)
    columns = out.size // max(len(out), 1)
    if not _is_contiguous(out) or not in_range(start, len(out), columns):
        raise ValueError("out must be C-contiguous, and start must not be negative")
    fill_normals(address(out), start * columns, out.size, stream)


@kernel
def sample(x: Array, sampler: Any, stream: Stream, start: int) -> None:
    """Write rows ``start``, … of a model into x, (rows, dim), exactly as its ``sample`` would."""
    _require(x, 2, sampler, True)
    _check_rows(x, sampler.dim, start)
    tiles.fill_model(x, sampler, stream, start)


@kernel
def sample_task(x: Array, y: Array, sampler: Any, stream: Stream, start: int) -> None:
    """As ``sample``, for a ``Classification``, with the labels in y, (rows,)."""
    _require(x, 2, sampler, True)
    _require(y, 1, sampler, True)
    _check_rows(x, sampler.dim, start)
    _check_column(y, x)
    tiles.fill_task(x, y, sampler, stream, start)


@borrowing_kernel
def sgd(trainer: TrainerHandle, x: Array, y: Array) -> int:
    """One pass of the trainer's optimiser over x, (rows, dim), and y, (rows,), as ``partial_fit``.

    Returns ``rows``; or else the first row whose label does not fit the loss or whose loss is not
    finite, after which the weights are of no use.
    """
    _require(x, 2, trainer, False)
    _require(y, 1, trainer, False)
    _check_rows(x, trainer.dim, 0)
    _check_column(y, x)
    for row in range(len(y)):
        if not accepts(trainer.labels, y[row], trainer.outputs):
            return row
    return _steps(trainer.held, trainer, x, y)


@kernel
def set_lr_factor(trainer: TrainerHandle, factor: float) -> None:
    """Let later steps use ``factor`` times the trainer's first rates: a schedule of your own."""
    if not 0 <= factor < math.inf:
        raise ValueError("factor must be finite, and not negative")
    for parameter in range(trainer.factors.shape[1]):
        trainer.factors[0, parameter] = factor


@borrowing_kernel
def predict(out: Array, trainer: TrainerHandle, x: Array) -> None:
    """Write f at each row of x, (rows, dim), into out, (rows,) or (rows, outputs)."""
    _require(out, 0, trainer, True)
    _require(x, 2, trainer, False)
    _check_rows(x, trainer.dim, 0)
    _check_column(out, x)
    if out.size != len(x) * trainer.outputs:
        raise ValueError("out must have a column for each of the network's outputs")
    _outputs(trainer.held, trainer, out, x)
