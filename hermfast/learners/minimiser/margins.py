"""Minimising the logistic and the hinge loss, with a check that the minimum was reached."""

from typing import NamedTuple

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast_kernels.scalar.losses import Hinge, Logistic
from hermfast_kernels.types import Array

_MAX_ITERATIONS = 300
_GRADIENT = 1e-11  # relative to the objective at the start
_POLISHING_STEPS = 3
_DECREMENT = 1e-12  # Newton's estimate of what is left to gain, relative to the logistic objective
_DUALITY_GAP = 1e-6  # relative to the hinge objective
_SHRINK = 0.2  # of the hinge's smoothing, from one stage to the next
_STAGES = 16
_INFEASIBLE = 2  # a status of linprog


class _Objective(NamedTuple):
    """mean softness · logistic((z·v − margin) / softness) + Σ penalties v², for rows z = y x.

    With a margin of 1 it tends to the hinge's as the softness falls.
    """

    z: Array
    penalties: Array
    margin: float = 0
    softness: float = 1

    def fields(self, v: Array) -> Array:
        return (self.z @ v - self.margin) / self.softness

    def forces(self, v: Array) -> Array:
        """Minus the slope of each row's loss. They are the variables of the dual problem."""
        from scipy.special import expit

        return expit(-self.fields(v))

    def value(self, v: Array) -> float:
        losses = self.softness * Logistic().values(self.fields(v), np.ones(1))
        return losses.mean() + self.penalties @ v**2

    def gradient(self, v: Array) -> Array:
        return 2 * self.penalties * v - self.forces(v) @ self.z / len(self.z)

    def hessian(self, v: Array) -> Array:
        forces = self.forces(v)
        curvatures = forces * (1 - forces) / (self.softness * len(self.z))
        # Nearly all rows of a sharp hinge are flat, and tiny numbers are slow to multiply.
        is_curved = curvatures > 1e-30 * curvatures.max()
        rows = self.z[is_curved] * np.sqrt(curvatures[is_curved, None])
        return rows.T @ rows + np.diag(2 * self.penalties)

    def minimum(self, start: Array) -> tuple[Array, float]:
        """The minimiser, and Newton's decrement there."""
        from scipy.linalg import LinAlgError, cho_factor, cho_solve
        from scipy.optimize import minimize

        options = {"gtol": _GRADIENT * self.value(start), "maxiter": _MAX_ITERATIONS}
        v = minimize(
            self.value, start, (), "trust-exact", self.gradient, self.hessian, options=options
        ).x
        # SciPy judges a step by the objective, whose rounding hides the last few.
        try:
            factor = cho_factor(self.hessian(v))
        except LinAlgError:
            return v, np.inf
        for _ in range(_POLISHING_STEPS):
            stepped = v - cho_solve(factor, self.gradient(v))
            v = min(v, stepped, key=lambda v: np.linalg.norm(self.gradient(v)))
        return v, self.gradient(v) @ cho_solve(factor, self.gradient(v))


def classify(x: Array, y: Array, loss: str, ridge: float, intercept: bool) -> tuple[Array, float]:
    """The weights, (width,), and the intercept, for the labels ±1."""
    if intercept and np.ptp(y) == 0:
        raise CannotTrainError(
            f"the {len(y)} rows are all of one class, so no intercept is best; use a larger n"
        )
    # In white coordinates within the rows' span: there are at most n, and their scale is known.
    mean = x.mean(axis=0) * intercept
    left, sizes, right = np.linalg.svd((x - mean) / np.sqrt(len(x)), full_matrices=False)
    kept = sizes > np.finfo(float).eps * max(x.shape) * max(sizes[0], np.linalg.norm(mean))
    z = y[:, None] * left[:, kept] * np.sqrt(len(x))
    penalties = ridge / sizes[kept] ** 2
    if intercept:
        z = np.column_stack([z, y])
        penalties = np.append(penalties, 0)
    solver = _logistic if loss == "logistic" else _hinge
    v = solver(_Objective(z, penalties)) if z.size else penalties
    if v is None:
        raise CannotTrainError(
            f"the solver for loss={loss!r} did not converge at n = {len(x)}; use a larger ridge"
        )
    w = v[: kept.sum()] / sizes[kept] @ right[kept]
    return w, v[-1] - mean @ w if intercept else 0.0


def _logistic(objective: _Objective) -> Array | None:
    from scipy.optimize import linprog

    z = objective.z
    # A minimiser exists just if positive forces on the rows can balance.
    if not objective.penalties.any():
        balance = linprog(np.zeros(len(z)), A_eq=z.T, b_eq=np.zeros(z.shape[1]), bounds=(1, None))
        if balance.status == _INFEASIBLE:
            raise CannotTrainError(
                f"the n = {len(z)} rows are separable, so with ridge=0 the logistic loss has no "
                "minimiser; use a ridge above 0"
            )
        if not balance.success:
            return None
    v = np.zeros(z.shape[1])
    for _ in range(_STAGES):  # each is to a tolerance that suits the size of the objective
        v, decrement = objective.minimum(v)
        if decrement <= _DECREMENT * objective.value(v):
            return v
    return None


def _hinge(objective: _Objective) -> Array | None:
    v = earlier = np.zeros(objective.z.shape[1])
    for stage in range(_STAGES):
        smooth = objective._replace(margin=1, softness=_SHRINK**stage)
        # The minimiser is nearly linear in the softness.
        start = min(v, v + _SHRINK * (v - earlier), key=smooth.value)
        earlier, (v, _) = v, smooth.minimum(start)
        upper = Hinge().values(objective.z @ v, np.ones(1)).mean() + objective.penalties @ v**2
        if upper - _hinge_dual(objective, smooth.forces(v)) <= _DUALITY_GAP * upper:
            return v
    return None


def _hinge_dual(objective: _Objective, forces: Array) -> float:
    """A lower bound on the least hinge objective, from any forces between 0 and 1."""
    z, penalties, *_ = objective
    is_penalised = penalties > 0
    if not is_penalised[-1]:  # with an intercept, the two classes must pull equally
        classes = (z[:, -1] > 0).astype(int)
        pulls = np.bincount(classes, forces)
        forces = forces * (pulls.min() / np.maximum(pulls, np.finfo(float).tiny))[classes]
    pull = (forces @ z / len(z))[is_penalised]
    return forces.mean() - pull @ (pull / penalties[is_penalised]) / 4
