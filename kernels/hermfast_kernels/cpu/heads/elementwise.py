"""The networks' activations and losses on whole arrays, which must be contiguous."""

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.jit import kernel
from hermfast_kernels.scalar.activations import Activation, activate
from hermfast_kernels.scalar.losses import Loss, negative_gradient, to_negative_gradients
from hermfast_kernels.types import Array


@kernel
def activate_all(h: Array, slopes: Array, activation: Activation) -> None:
    """Replace h, (size,), by σ(h), and put σ′(h) in ``slopes``."""
    for i in range(len(h)):
        h[i], slopes[i] = activate(activation, h[i])


@kernel
def negative_gradients_of_one_output(f: Array, y: Array, loss: Loss) -> None:
    """Replace f, (rows,), by −∂loss/∂f."""
    for i in range(len(y)):
        f[i] = negative_gradient(loss, f[i], y[i])


@kernel
def negative_gradients_of_several_outputs(f: Array, y: Array, loss: Loss) -> None:
    """Replace f, (rows, outputs), by −∂loss/∂f. y is (rows,) or (rows, any)."""
    rows, outputs = f.shape
    for i in range(rows):
        to_negative_gradients(loss, shifted(address(f), i * outputs), outputs, y[i])
