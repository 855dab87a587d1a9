"""The least loss that an affine map can have on a task."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hermfast._core.checks import integer
from hermfast.formulas.losses import checked_loss
from hermfast.io.registry import declare
from hermfast.models.base import Task, label_dim_of
from hermfast.models.queries import checked_task, population_of, unwrapped
from hermfast.models.reductions.pooled import in_few_coordinates, pool_of
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.mixture import as_mixture
from hermfast.models.tasks.repeated import unrepeated
from hermfast.theory.denoisers import Frame, LinearDenoiser, denoising_in


@declare("loss", "loss_name", "along")
@dataclass(frozen=True, kw_only=True)
class BestLinear:
    """The least ``loss`` of an affine map, of the kind ``loss_name``.

    For a denoiser, ``along`` maps each of the task's directions to the squared error along it.
    """

    loss: float
    loss_name: str
    along: dict[str, float] = field(default_factory=dict, hash=False)


def best_linear(task: Any, *, outputs: int | None = None) -> BestLinear:
    """The least squared loss of a map f = A x + c, from the exact mean and covariance.

    A network whose loss is lower uses more than those two. For ``target="hidden"`` the loss is
    "masked". A ``Dataset`` counts with the moments of its own rows.

    Args:
        task: a ``Denoising`` of any rows whose covariance is known; or a ``Classification``, a
            ``Mixture`` or a ``Dataset``. Any of them may be ``Padded``.
        outputs: that of the network, if it has an output for each class.

    >>> import hermfast as hf
    >>> task = hf.Denoising(hf.SpikedCumulant(100, snr=15, rng=0), signal=0.8, noise=0.6)
    >>> floor = best_linear(task)
    >>> round(floor.loss, 6), round(floor.along["spike"], 6)
    (36.0, 0.36)
    """
    task = population_of(checked_task("task", task))
    outputs = None if outputs is None else integer("outputs", outputs, 1)
    if not (denoising := denoising_in(task)):
        return BestLinear(loss=_least_squares(unrepeated(task), outputs), loss_name="squared")
    name = "masked" if denoising.target == "hidden" else "squared"
    checked_loss(name, outputs or task.dim, denoising.label_dim, "the task")
    frame = Frame.of(denoising)
    best = LinearDenoiser(frame, pool_of(frame.reduced))
    return BestLinear(loss=best.loss, loss_name=name, along=best.along)


def _least_squares(task: Task, outputs: int | None) -> float:
    inner = unwrapped(task)
    if not (isinstance(inner, Dataset) or as_mixture(inner)):
        raise TypeError(
            f"the best linear map is not known for this {type(inner).__name__}; it is for "
            "Denoising, Classification, Mixture and Dataset. Use a Dataset of its samples"
        )
    pool = pool_of(in_few_coordinates(task))
    label_dim = label_dim_of(task)
    loss = checked_loss("squared", outputs or label_dim, label_dim, "the task")
    loss.check_labels("the task", pool.labels)
    y = pool.labels.reshape(len(pool.labels), -1)
    if outputs and not label_dim:
        y = y == np.arange(outputs)
    y = y - pool.shares @ y
    spreads = np.sqrt(np.diagonal(pool.cov))
    spreads[spreads == 0] = 1
    # As correlations, so that a column of small numbers does not pass for rounding.
    cross = (pool.offsets.T * pool.shares) @ y / spreads[:, None]
    weights = np.linalg.lstsq(pool.cov / np.outer(spreads, spreads), cross, rcond=None)[0]
    return max(float((pool.shares @ y**2).sum() - (weights * cross).sum()), 0.0)
