"""A reduced task's inputs as a mixture of Gaussians, by a Gauss rule for its latent."""

from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hermfast._core.quadrature import split_rule
from hermfast.models.base import Model, NoMomentError
from hermfast.models.inputs.latents import Latent
from hermfast.models.inputs.planted import Law, is_planted
from hermfast.models.reductions.task import (
    NoReductionError,
    ReducedTask,
    is_gaussian,
    models_of,
    plain_form,
    sees_inputs,
)
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.noise import UnknownNoiseError
from hermfast.nets.reduced_layer import root_of
from hermfast_kernels.types import Array

_NODE_COUNTS = 1, 8, 12, 16, 24, 32, 48  # on each side of 0, where a latent may jump
_EXACT_ORDER = 8  # the moments up to it decide the plateaus, and must be right to rounding
_MOMENT_ERROR = 1e-11
_EDGE_ERROR = 1e-4  # in the share of the inputs beyond a plane, which is the sharpest unit


class Component(NamedTuple):
    """One model of the inputs: y = means[node] + factor · normals, along the task's directions."""

    weights: Array  # (nodes,), whose sum is the model's share of the rows
    means: Array  # (nodes, rank)
    factor: Array  # (rank, normals)
    spread: float  # of the inputs along all other directions
    label: float  # of its class, or 0 where a teacher gives the labels


def laws_of(reduced: ReducedTask) -> list[Law]:
    """One for each model of its inputs. Raises NoReductionError where there is none."""
    try:
        task = plain_form(reduced.task)
    except NoReductionError:  # it is within a Padded task
        _refuse(reduced.task)
    if isinstance(task, Labelled):
        if not sees_inputs(task):
            raise NoReductionError("its teacher sees latents that the Padded inputs do not show")
        _check_noise(task)
    return list(map(_law, models_of(task)))


def components_of(reduced: ReducedTask) -> list[Component]:
    """Not for a teacher whose labels decide the spread."""
    task = plain_form(reduced.task)
    if isinstance(task, Labelled):
        shares, spreads, labels = np.ones(1), reduced.spreads, np.zeros(1)
    else:
        shares = task.weights / task.weights.sum()
        spreads, labels = reduced.decoded(np.asarray(task.labels, float))
    components = []
    for law, share, spread, label in zip(laws_of(reduced), shares, spreads, labels, strict=True):
        factor = law.conditional_factor
        weights, shifts = _latent_nodes(law, factor)
        components.append(Component(share * weights, law.mean + shifts, factor, spread, label))
    return components


def _latent_nodes(law: Law, factor: Array) -> tuple[Array, Array]:
    """The fewest weights, and shifts of the mean, that stand for the first latent."""
    from scipy.special import ndtr

    axes = np.array([law.loadings[:, 0], law.strength])
    if not axes.any():
        return np.ones(1), np.zeros((1, len(law.mean)))
    used = axes.any(axis=1)
    # How far a unit of each term moves the inputs, in standard deviations of their noise.
    sharpness = np.linalg.norm(axes @ np.linalg.pinv(factor).T, axis=1)

    def terms(z: Array) -> Array:
        return np.column_stack([z, law.latent(z)])

    def averages(z: Array, weights: Array) -> tuple[Array, Array]:
        first, second = (terms(z) * used).T
        orders = [(i, j) for i in range(_EXACT_ORDER + 1) for j in range(_EXACT_ORDER + 1 - i)]
        moments = [weights @ (first**i * second**j) for i, j in orders if (i + j) % 2 == 0]
        beyond = ndtr(sharpness[:, None] * (terms(z)[..., None] - [0.3, 0.7, 1.3, 2]))
        return np.array(moments), np.tensordot(weights, beyond, 1)

    z, weights = split_rule()
    moments, shares = averages(z, weights)
    for rule in map(_half_normal_rule, _NODE_COUNTS):
        found_moments, found_shares = averages(*rule)
        is_exact = np.allclose(found_moments, moments, rtol=_MOMENT_ERROR, atol=0)
        if is_exact and np.abs(found_shares - shares).max() < _EDGE_ERROR:
            z, weights = rule
            break
    return weights, terms(z) @ axes


@cache
def _half_normal_rule(count: int) -> tuple[Array, Array]:
    """Gauss's rule on each side of 0, from the Jacobi matrix that Lanczos's method gives."""
    z, weights = (values[len(values) // 2 :] for values in split_rule())
    basis = np.sqrt(2 * weights)[None]
    for _ in range(count - 1):
        row = z * basis[-1]
        for _ in range(2):  # the second pass removes the first one's rounding
            row -= basis @ row @ basis
        basis = np.vstack([basis, row / np.linalg.norm(row)])
    nodes, vectors = np.linalg.eigh(basis * z @ basis.T)
    return np.append(-nodes, nodes), np.tile(vectors[0] ** 2 / 2, 2)


def _check_noise(task: Labelled) -> None:
    """Points need its quantiles, and without a variance the loss on real labels is infinite."""
    try:
        task._noise.from_normals(np.zeros(1))
        if task._class_labels is None:
            _ = task._noise.moments
    except (UnknownNoiseError, NoMomentError) as reason:
        raise NoReductionError(
            f'it cannot average over the noise, though engine="overlap" can sample it: {reason}'
        ) from None


def _law(model: Model) -> Law:
    if is_planted(model):
        return model._law.embedded(model._basis)
    if not is_gaussian(model):
        _refuse(model)
    zeros = np.zeros(model.dim)
    return Law(model.mean(), zeros, root_of(model.cov()), zeros[:, None], Latent("sign"))


def _refuse(source: Any) -> NoReturn:
    raise NoReductionError(
        f"there is no rule to average over a {type(source).__name__}, though "
        'engine="overlap" can sample it. For the Gaussian theory, give it '
        "task.gaussian_equivalent()"
    )
