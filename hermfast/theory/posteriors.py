"""What a task's inputs say about its labels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hermfast._core.checks import real_array
from hermfast.key import Key
from hermfast.models.base import Model, Task, draws_as
from hermfast.models.densities.activation import keeps_latents
from hermfast.models.inputs.hidden_manifold import HiddenManifold
from hermfast.models.inputs.nlgp import NLGP
from hermfast.models.moments.covariance import is_one_to_one
from hermfast.models.queries import class_labels, refuse_vectors
from hermfast.models.reductions.task import NoReductionError, is_gaussian, reduced_task, sees_inputs
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import Component, Mixture, components_of
from hermfast.models.tasks.noise import Noise, NormalNoise
from hermfast.models.tasks.padded import Padded
from hermfast.models.tasks.repeated import unrepeated
from hermfast_kernels.types import Array

_GRID = np.linspace(-6, 6, 31)  # about the largest mean, where the largest noisy output falls
_FAR = 100.0  # an output this far behind never wins


class ClassPosterior(NamedTuple):
    """``probabilities`` gives p(class | x) and the class that was drawn, for rows of a stream."""

    row_size: int  # the numbers that one row takes
    labels: Array  # (class,), increasing
    probabilities: Callable[[Key, range], tuple[Array, Array]]  # (rows, class) and (rows,)


class Regression(NamedTuple):
    """y = signal + noise, where x decides the signal."""

    row_size: int
    noise: Noise
    signal: Callable[[Key, range], Array]

    def sign_flips(self, key: Key, rows: range) -> Array:
        """The chance that each row's y has the sign that is less likely there."""
        if not self.noise.given:
            return np.zeros(len(rows))
        return self.noise.sign_chances(self.signal(key, rows)).min(axis=1)


def _by_densities(
    task: Task, components: list[Component], labels: Array, key: Key, rows: range
) -> tuple[Array, Array]:
    """Bayes' rule, for a task that draws each class from its own models."""
    models, model_labels, shares = zip(*components, strict=True)
    x, y = task.sample(len(rows), rng=key, start=rows.start, dtype=float)
    logs = np.column_stack([_logpdf(model, x) for model in models]) + np.log(shares)
    largest = logs.max(axis=1, keepdims=True)
    if len(faults := largest[~np.isfinite(largest)]):
        raise ValueError(f"logpdf must be finite at a model's own rows, got {faults[0]}")
    joint = np.exp(logs - largest) @ np.equal.outer(model_labels, labels)
    return joint / joint.sum(axis=1, keepdims=True), np.searchsorted(labels, y)


def _logpdf(model: Model, x: Array) -> Array:
    name = f"{type(model).__name__}.logpdf"
    logs = real_array(f"the result of {name}", model.logpdf(x))
    if logs.shape != (len(x),):
        raise ValueError(f"{name} must give one number a row, ({len(x)},), got shape {logs.shape}")
    return logs


def _by_noisy_teacher(task: Labelled, labels: Array, key: Key, rows: range) -> tuple[Array, Array]:
    """For classes that are the sign of a noisy teacher, or its largest output."""
    signal = _signal(task, key, rows)
    drawn = np.searchsorted(labels, task._labels(signal, key, rows.start))
    if not task.noise:
        return np.eye(len(labels))[drawn], drawn
    if signal.ndim == 1:
        return task._noise.sign_chances(signal), drawn
    if not isinstance(task._noise, NormalNoise):
        raise ValueError(
            "for a teacher with several outputs, the best predictor is known only if noise is a "
            f"number, got {task.noise!r}"
        )
    return _chances_of_being_largest(signal / task._noise.given), drawn


def _chances_of_being_largest(means: Array) -> Array:
    """For unit normals about means, (rows, class): ∫ φ(t − m_k) Π_{j≠k} Φ(t − m_j) dt."""
    from scipy.special import log_ndtr

    gaps = means.max(axis=1, keepdims=True) - means
    excess = np.minimum(gaps, _FAR)[..., None] + _GRID
    below = log_ndtr(excess)
    chances = np.exp(below.sum(axis=1, keepdims=True) - below - excess**2 / 2).sum(axis=2)
    return chances / chances.sum(axis=1, keepdims=True)


def _signal(task: Labelled, key: Key, rows: range) -> Array:
    """The teacher's values without noise: (rows,), or (rows, outputs)."""
    seen = (task._latents or task.inputs).sample(len(rows), rng=key, start=rows.start, dtype=float)
    signal = task._teacher._of_tile(seen)
    if not np.isfinite(signal).all():
        raise ValueError("the teacher's values must be finite")
    return signal


def _without_noise_inputs(task: Task) -> Task:
    """Drop the directions that are the same white noise in every class: they carry no label."""
    task = unrepeated(task)
    try:
        reduced = reduced_task(task)
    except NoReductionError:
        return task
    if np.ptp(reduced.spreads):
        return task
    if draws_as(task, Padded):
        return _without_noise_inputs(task.task)
    if isinstance(small := reduced.task, Mixture) and reduced.labels is not None:
        return Mixture(small.models, reduced.labels, weights=small.weights)
    return small


def _unsaturated(components: list[Component]) -> Mixture | None:
    """NLGPs of one gain have the same posterior at gain 1, where erf does not saturate."""
    models, labels, shares = zip(*components, strict=True)
    if not all(draws_as(model, NLGP) for model in models):
        return None
    if len({model.gain for model in models}) > 1 or models[0].gain <= 1:
        return None
    milder = [NLGP(m.shape, m.xi, 1, power=m.power, periodic=m.periodic) for m in models]
    return Mixture(milder, labels, weights=shares)


def _check_visible(task: Labelled) -> None:
    inputs = task.inputs
    if task.on == "inputs":
        return
    if is_gaussian(inputs) and sees_inputs(task) and is_one_to_one(inputs._pipeline.mix):
        return
    if draws_as(inputs, HiddenManifold) and keeps_latents(inputs._activation, inputs._layers):
        return
    raise ValueError(
        'with on="latents" the best predictor is known only if x reveals z, as in a HiddenManifold '
        "whose activation is increasing, and whose F and W have independent columns"
    )


def posterior_of(task: Task) -> ClassPosterior | Regression:
    refuse_vectors("task", task, "bayes")
    task = _without_noise_inputs(task)
    if draws_as(task, Padded):
        raise ValueError("the best predictor is not known if the padding differs by class")
    if components := components_of(task):
        if milder := _unsaturated(components):
            return posterior_of(milder)
        drawn = np.unique([label for _, label, _ in components])
        return ClassPosterior(task.dim, drawn, partial(_by_densities, task, components, drawn))
    if not draws_as(task, Labelled):
        raise TypeError(
            f"the best predictor is not known for this {type(task).__name__}; it is for Teacher, "
            "Labelled, and a Classification or a Mixture without bounds of models that have logpdf"
        )
    _check_visible(task)
    if (labels := class_labels(task)) is not None:
        labels = labels.astype(float)
        row_size = max(task.dim, len(labels) * len(_GRID))
        return ClassPosterior(row_size, labels, partial(_by_noisy_teacher, task, labels))
    return Regression(task.dim, task._noise, partial(_signal, task))
