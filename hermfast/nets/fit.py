"""Whether a network fits the shapes of its data."""

from typing import Any

from hermfast._core.backends import Backend
from hermfast._core.checks import agreed_size
from hermfast.formulas.losses import NamedLoss, checked_loss, shape_text
from hermfast.models.base import Task
from hermfast.models.queries import input_tokens
from hermfast.nets.network import Network
from hermfast.nets.weights import row_length


def check_inputs(net: Network, task: Task, owner: str) -> None:
    """A network that has no ``tokens`` reads a sequence as one long vector."""
    if not hasattr(net, "tokens"):
        agreed_size("the dimension", {owner: task.dim, "the network": net.dim})
        return
    tokens = input_tokens(task)
    is_cut_alike = 1 in (tokens, net.tokens) or tokens == net.tokens
    if task.dim != row_length(net) or not is_cut_alike:
        raise ValueError(
            f"{owner} has rows of shape (tokens, dim) = {tokens, task.dim // tokens}, and the "
            f"network reads {net.tokens, net.dim}"
        )


def loss_for(
    net: Network, loss: Any, label_dim: int | None, owner: str, backend: Backend | None = None
) -> NamedLoss:
    """The checked loss, for the labels of ``owner``."""
    if label_dim is None and net._head.along_inputs():
        raise ValueError(
            f"{owner} has labels of shape (rows,), and the network has outputs of shape "
            f"{shape_text(net.outputs)}; to recover the inputs, use Denoising"
        )
    if label_dim is not None and backend is not None and not backend.uses_host_memory:
        raise ValueError('labels that are vectors have no CUDA kernels; use device="cpu"')
    return checked_loss(loss, net.outputs, label_dim, owner)
