"""The losses in PyTorch's terms, so that it can differentiate them; and a user's own."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hermfast._core.checks import CannotTrainError
from hermfast.formulas.losses import LOSSES, NamedLoss, checked_loss
from hermfast.learners.loop.scores import judge_of, mistakes
from hermfast.pytorch.engine import on_host
from hermfast_kernels.types import Array

RowLosses: TypeAlias = Callable[[Tensor, Tensor], Tensor]  # (f, y) → (rows,)

_OF_ONE_OUTPUT: dict[str, RowLosses] = {
    "squared": lambda f, y: (f - y) ** 2,
    "logistic": lambda f, y: functional.softplus(-y * f, threshold=40),
    "hinge": lambda f, y: functional.relu(1 - y * f),
    "correlation": lambda f, y: 1 - y * f,
}
_OF_SEVERAL_OUTPUTS: dict[str, RowLosses] = {
    "squared": lambda f, y: ((f - functional.one_hot(y, f.shape[1])) ** 2).sum(dim=1),
    "cross-entropy": lambda f, y: functional.cross_entropy(f, y, reduction="none"),
}
_OF_VECTORS: dict[str, RowLosses] = {
    "squared": lambda f, y: ((f - y) ** 2).sum(dim=1),
    # Without the terms of probability 0, where −inf may mask a class.
    "cross-entropy": lambda f, y: -(y * f.log_softmax(dim=1).masked_fill(y == 0, 0)).sum(dim=1),
    "masked": lambda f, y: (y[:, f.shape[1] :] * (f - y[:, : f.shape[1]]) ** 2).sum(dim=1),
}


class _Formula(torch.autograd.Function):
    """On the host, with the values and the slopes that ``hermfast.train`` takes."""

    @staticmethod
    def forward(context: Any, f: Tensor, y: Tensor, loss: NamedLoss) -> Tensor:
        context.loss = loss
        context.rows = on_host(f).copy(), on_host(y)
        return f.new_tensor(loss.values(*context.rows))

    @staticmethod
    def backward(context: Any, of_losses: Tensor) -> tuple[Tensor, None, None]:
        slopes = of_losses.new_tensor(-context.loss.negative_gradients(*context.rows))
        return (of_losses if slopes.ndim == 1 else of_losses[:, None]) * slopes, None, None


class _BinaryCrossEntropy(TorchFunctionMode):
    """Detects a call to PyTorch's binary cross-entropy, however a user's loss wraps it."""

    wrong: "Tensor | None" = None  # for each logit, whether its sign misses its target

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        of_logits = func is functional.binary_cross_entropy_with_logits
        if of_logits or func is functional.binary_cross_entropy:
            f, targets = args[:2]
            if len(unfit := targets[(targets < 0) | (targets > 1)]):
                raise CannotTrainError(
                    f"a binary cross-entropy needs labels from 0 to 1, but got {unfit[0]:g}; for "
                    'labels ±1 use loss="logistic", or number the classes 0 and 1, as in '
                    "Mixture([negative, positive], [0, 1])"
                )
            if of_logits:
                self.wrong = (f > 0) != (targets > 0.5)
        return func(*args, **kwargs or {})


class ModuleLoss:
    """``named`` says which labels fit. A user's function takes those of "squared"."""

    def __init__(
        self, loss: Any, outputs: int | None, label_dim: int | None, device: torch.device
    ) -> None:
        self._device = device
        self.is_own = callable(loss)
        if self.is_own:
            self.named = NamedLoss("squared", outputs, label_dim)
            if 1 in (outputs, label_dim):  # broadcasting would hide a mismatch
                checked_loss("squared", outputs, label_dim, "task")
            self.name = getattr(loss, "__name__", type(loss).__name__)
            self.of_rows = partial(_of_vectors, loss) if label_dim else loss
            return
        if loss in LOSSES:
            self.of_rows = _by_name(loss, outputs, label_dim)
        else:
            self.of_rows = lambda f, y: _Formula.apply(f, y, self.named)
        self.named = checked_loss(loss, outputs, label_dim, "task")
        self.name = self.named.name

    @property
    def _has_class_numbers(self) -> bool:
        return self.named.outputs is not None and self.named.label_dim is None

    def labels(self, y: Array) -> Tensor:
        """On the module's device; class numbers as integers."""
        dtype = torch.int64 if self._has_class_numbers else None
        return torch.tensor(y, dtype=dtype, device=self._device)

    def check_labels(self, owner: str, y: Array) -> None:
        self.named.check_labels(owner, y)
        if self.is_own and not self._has_class_numbers:
            with _BinaryCrossEntropy():
                self.probe(y)

    def values(self, f: Array, y: Array) -> Array:
        """Each test row's loss, in float64."""
        if self.is_own:
            losses = self.of_rows(torch.tensor(f, device=self._device), self.labels(y))
        else:  # on the host, since not every device has float64
            losses = self.of_rows(torch.tensor(f).double(), self.labels(y).cpu())
        if not isinstance(losses, Tensor) or losses.shape != (len(y),):
            got = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else repr(losses)
            raise ValueError(
                f'loss must give a tensor with one value for each row, as with reduction="none", '
                f"got {got} for {len(y)} rows"
            )
        return on_host(losses).astype(np.float64)

    def error(self, pieces: list[tuple[Array, Array]], classes: tuple[float, ...] | None) -> float:
        """Of one test, from (f, y) on each of its pieces."""
        by_logits = [self._mistakes_of_logits(f, y) for f, y in pieces]
        wrong = [rows for rows in by_logits if rows is not None]
        if len(wrong) < len(pieces):
            wrong = mistakes(pieces, classes, self.values if self.is_own else judge_of(self.named))
        return float(np.mean([rows.mean() for rows in wrong]))

    def _mistakes_of_logits(self, f: Array, y: Array) -> Array | None:
        """None unless the loss is PyTorch's binary cross-entropy of them."""
        if not self.is_own or self.named.outputs is not None:
            return None
        with _BinaryCrossEntropy() as seen:
            self.values(f, y)
        if seen.wrong is None or seen.wrong.numel() != len(y):
            return None
        return seen.wrong.cpu().numpy().reshape(-1)

    def probe(self, y: Array) -> Array:
        """Its values at fixed outputs between 0 and 1, which show whether it takes these labels."""
        shape = y.shape if self.named.outputs is None else (len(y), self.named.outputs)
        f = np.linspace(0.1, 0.9, np.prod(shape), dtype=y.dtype).reshape(shape)
        try:
            return self.values(f, y)
        except (RuntimeError, ValueError) as error:
            if self.named.label_dim in (None, self.named.outputs):
                raise
            raise ValueError(
                f"loss fails on labels of shape (rows, {self.named.label_dim}) and outputs of "
                f"shape (rows, {self.named.outputs}): {error}"
            ) from error


def _by_name(name: str, outputs: int | None, label_dim: int | None) -> RowLosses:
    if label_dim or name == "masked":
        is_idle = (name, label_dim) == ("cross-entropy", 1)  # a softmax of one output is always 1
        if name not in _OF_VECTORS or is_idle:
            advice = "y[:, 0]" if label_dim == 1 else f"one of {list(_OF_VECTORS)}"
            raise ValueError(
                f"task has labels of shape (rows, {label_dim}), and loss={name!r} needs (rows,); "
                f"use {advice}"
            )
        return _OF_VECTORS[name]
    table = _OF_ONE_OUTPUT if outputs is None else _OF_SEVERAL_OUTPUTS
    if name not in table:
        raise ValueError(
            f"loss={name!r} does not fit a module with {outputs or 'one'} output"
            f"{'s' if outputs else ''}; change its last layer, or use one of {list(table)}"
        )
    return table[name]


def _of_vectors(loss: RowLosses, f: Tensor, y: Tensor) -> Tensor:
    """A user's loss may give a value for each output, as PyTorch's do. These are summed."""
    losses = loss(f, y)
    return losses.sum(dim=1) if isinstance(losses, Tensor) and losses.shape == f.shape else losses
