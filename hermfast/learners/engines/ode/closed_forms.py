"""The ODE's averages in closed form: erf units that learn from erf units on white inputs."""

import math
from typing import NamedTuple

import numpy as np

from hermfast.formulas.losses import SQUARED, NamedLoss
from hermfast.learners.engines.ode.averages import Averages, Overlaps
from hermfast.models.reductions.task import ReducedTask, is_gaussian, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast.nets.network import Network
from hermfast.nets.two_layer import TwoLayerNet
from hermfast_kernels.cpu.statistics import erf_moments
from hermfast_kernels.types import Array

_GAINS = {"scaled-erf": 1.0, "erf": math.sqrt(2)}  # γ, for σ(h) = g(γ h) with g(u) = erf(u/√2)
_MOST_UNITS = 64  # of both networks: the cost grows as the fourth power


class ErfRule(NamedTuple):
    """Without biases, f and the label are odd in x, so that b and c stay at 0."""

    gain: float
    scale: float
    teacher: Array  # (its width, rank), times its own γ
    readout: Array  # the teacher's, times its scale
    noise: float  # its standard deviation

    def averages(self, overlaps: Overlaps) -> Averages:
        width = len(overlaps.b)
        rows, covariance, weights = self._joint_law(overlaps)
        backward = 2 * self.gain * self.scale * overlaps.a.T  # δ = backward · g′(u) (y − f)
        mixing = backward * erf_moments.slope_gradients(covariance, weights, width)
        slopes = erf_moments.slope_products(covariance, weights, self.noise**2, width)
        return Averages(
            inside=mixing @ rows,
            feedback=self.gain * mixing[:, :width],
            squares=backward * backward.T * slopes,
            b=np.zeros(width),
            a=2 * self.scale * erf_moments.value_products(covariance, weights)[None, :width],
            c=np.zeros(1),
        )

    def mean_loss(self, overlaps: Overlaps) -> float:
        _, covariance, weights = self._joint_law(overlaps)
        square = float(weights @ erf_moments.value_products(covariance, weights))
        return max(square, 0) + self.noise**2  # rounding can take it below 0

    def _joint_law(self, overlaps: Overlaps) -> tuple[Array, Array, Array]:
        """For the student's units and then the teacher's, with y − f = Σ weights · g(u) + noise."""
        width = len(overlaps.b)
        rows = np.concatenate([self.gain * overlaps.R, self.teacher])
        covariance = rows @ rows.T
        covariance[:width, :width] += self.gain**2 * overlaps.P
        return rows, covariance, np.concatenate([-self.scale * overlaps.a[0], self.readout])


def erf_rule(
    reduced: ReducedTask, net: Network, loss: NamedLoss, overlaps: Overlaps
) -> ErfRule | None:
    """None where it does not hold."""
    task = plain_form(reduced.task)
    if not isinstance(task, Labelled) or task.sign:
        return None
    if loss != SQUARED or not _is_odd_erf(net, overlaps):
        return None
    inputs = task.inputs
    is_white = is_gaussian(inputs) and inputs._has_identity_cov() and not inputs.mean().any()
    if not is_white or (reduced.spreads != 1).any():
        return None
    teacher = task.teacher
    rows = task._teacher.basis
    if isinstance(teacher, TwoLayerNet):
        if not _is_odd_erf(teacher, teacher):
            return None
        gain = _GAINS[str(teacher.activation)]
        readout = teacher.scale * teacher.a.astype(float)
    elif isinstance(getattr(teacher, "link", None), str) and teacher.link in _GAINS:
        gain = _GAINS[teacher.link]
        readout = np.ones(len(rows))
    else:
        return None
    mean, deviation = task._noise.moments
    if mean or net.width + len(rows) > _MOST_UNITS:
        return None
    return ErfRule(_GAINS[str(net.activation)], net.scale, gain * rows, readout, deviation)


def _is_odd_erf(net: Network, biases: TwoLayerNet | Overlaps) -> bool:
    is_erf = net.activation in _GAINS and net.outputs is None
    return is_erf and not np.any(biases.b) and not np.any(biases.c)
