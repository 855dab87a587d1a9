"""``clip`` and ``rescale`` in the ODE, for batches of one.

At a large dimension a sample's length outside the task's directions hardly varies. The gradient's
norm is then a function of the fields and the label, and so is its factor.
"""

from typing import NamedTuple

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas import evaluate
from hermfast.learners.engines.ode.shells import Part, Shells
from hermfast.learners.engines.request import Replica
from hermfast_kernels.types import Array, Rates

_LEAST_DIRECTIONS = 50  # the factor is then off by about 2%


class PointRescaling(NamedTuple):
    formula: str  # in norm and total
    rates: Rates
    dim: int
    lengths: Array  # of the task's rows
    outside: float  # the mean square of the rest of x, before any spread

    def squared_norms(
        self, inside: Array, variances: Array, delta: Array, errors: Array, values: Array
    ) -> Array:
        """Of each point's gradient. ``inside`` is x along the task's directions.

        ``values`` are the units', times the network's scale. Points run along the last axis.
        """
        of_input = _squares(self.lengths[:, None] * inside) + self.outside * variances
        of_fields = _squares(delta)
        of_outputs = _squares(errors)
        by_parameter = of_fields * of_input, of_fields, of_outputs * _squares(values), of_outputs
        return np.greater(self.rates, 0) @ np.array(by_parameter)

    @np.errstate(all="ignore")
    def factors(self, squared_norms: Array, log_total: Array) -> Array:
        """A gradient of zero is left alone, as in the kernels."""
        factors = evaluate(self.formula, norm=np.sqrt(squared_norms), total=np.exp(log_total))
        return np.where(squared_norms > 0, factors, 1)

    def bounds_steps(self, typical_square: float) -> bool:
        """Whether gradients far above the typical one all give steps of about one size."""
        squares = typical_square * np.array([1e2, 1e8])
        log_total = np.log(self.dim * typical_square or 1)
        large, huge = np.sqrt(squares) * np.abs(self.factors(squares, log_total))
        return bool(huge <= 2 * large)


def point_rescaling(replica: Replica, shells: Shells, part: Part) -> PointRescaling | None:
    """None if the optimiser has no factor."""
    if not (formula := replica.optimizer._factor()):
        return None
    dim = replica.net.dim
    trace = shells.trace(part)
    directions = trace**2 / (part.noise @ part.variances) if trace else dim
    if directions < min(_LEAST_DIRECTIONS, dim / 2):
        raise CannotTrainError(
            'engine="ode" takes clip and rescale only if the length of x hardly varies, and this '
            f"covariance has (Σ eigenvalue)² / Σ eigenvalue² = {directions:.3g}, where it needs "
            f'{_LEAST_DIRECTIONS}; use engine="full"'
        )
    outside = trace - (part.lengths[: part.varying] ** 2).sum()
    return PointRescaling(formula, replica.training.rates, dim, part.lengths, outside)


def _squares(columns: Array) -> Array:
    return np.vecdot(columns.T, columns.T)
