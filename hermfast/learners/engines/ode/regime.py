"""Whether SGD's steps are small enough for the ODE to describe them."""

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.flow import Flow
from hermfast.learners.engines.ode.kinks import smoothed_errors
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.nets.reduced_layer import root_of
from hermfast_kernels.types import Array

MAX_WIDTH = 256
# The ODE is wrong by about half a step's size. That may be 1%, or the 1/√dim by which SGD deviates
# anyway. At 1 a step fits its own rows, and at 2 SGD diverges.
_LARGEST_STEPS = 0.02, 0.5
_MOST_STIFFNESS = 1e6  # steps × gain, of which an explicit solver covers about 3 at a time
_NUDGE = 1e-6  # of an output, for the curvature of a formula


def check_width(width: int) -> None:
    if width > MAX_WIDTH:
        raise ValueError(
            f'engine="ode" follows each pair of units, and takes a width of at most {MAX_WIDTH}, '
            f'got {width:,}; use engine="overlap" or "full"'
        )


def check_dim(width: int, rank: int, dim: int) -> None:
    if dim < rank + width:
        raise ValueError(
            f'engine="ode" needs a dim far above the width plus the number of directions, '
            f'{width} + {rank}, got {dim}; use engine="overlap" or "full"'
        )


def check_steps(flow: Flow, p: int, overlaps: Overlaps, factors: Array, when: str) -> None:
    """On part p. ``factors`` are the schedule's, on the five rates."""
    rates = flow.rates * factors
    part = flow.shells.parts[p]
    rule = flow.coarse[p]
    limit = float(np.clip(2 / np.sqrt(flow.dim), *_LARGEST_STEPS))
    # The inputs' strongest direction counts too, unless it is among the task's.
    known = part.lengths[: part.varying].max(initial=0)
    strongest = np.sqrt(max(flow.shells.largest_eigenvalue(part) - known**2, 0))
    x = rule.points.x
    inputs = np.vstack(
        [part.lengths[:, None] * x[: len(part.lengths)], np.full_like(x[0], strongest)]
    )
    gain = _gain(rule, overlaps, inputs, rates, flow.training.batch_size, limit)
    lengths = np.vecdot(overlaps.R, overlaps.R) + overlaps.P.diagonal()
    noise = (
        rates[-1] * part.noise.sum() * rule.squares(overlaps).diagonal() / np.maximum(lengths, 1)
    )
    sizes = {
        "changes the output by {:.2g} times the error": gain,
        "adds {:.2g} times its own square to a row of W": noise.max(),
        "decays a weight by {:.2g} times itself": (rates[:-1] * flow.training.decays).max(),
    }
    for text, size in sizes.items():
        if size > limit:
            raise CannotTrainError(
                f'engine="ode" holds for small steps, and {when} one step {text.format(size)}, '
                f"where the limit at this dim is {limit:.2g}, so SGD does not follow it; use a "
                'smaller lr, or engine="overlap" or "full", which are exact at any rate'
            )
    stiffness = gain * flow.table.steps
    if flow.packing.shells > 1 and not flow.is_implicit and stiffness > _MOST_STIFFNESS:
        raise CannotTrainError(
            f'engine="ode" would take hours for so wide a network on {flow.packing.shells} shells '
            f"of eigenvalues: at this rate it takes at most {_MOST_STIFFNESS / gain:.1g} steps; "
            'use fewer units or steps, or engine="full"'
        )


def _gain(
    rule: PointRule, overlaps: Overlaps, x: Array, rates: Array, batch_size: int, limit: float
) -> float:
    """The rate times the loss's curvature, in b, a, c and W along the few directions of x.

    The ODE keeps the square of the rate only along all other directions. One row's curvature is
    the trace of the Gauss–Newton matrix, and a long batch's is its largest eigenvalue. Rows are
    judged by the worst class, since a rare one with large inputs is enough to make SGD diverge.
    """
    rule = rule.with_window(overlaps)
    points = rule.points
    network = rule.evaluate(points, overlaps, root_of(overlaps.P))
    root_w, root_b, root_a, root_c = np.sqrt(rates[:-1])
    inputs = np.vstack([root_w * x, np.full_like(points.y, root_b)])
    hidden = np.vstack([root_a * rule.scale * network.values, np.full_like(points.y, root_c)])
    slopes = rule.scale * np.linalg.norm(overlaps.a, axis=0)[:, None] * network.slopes.total
    curvatures = _curvatures(rule, overlaps)
    squares = (inputs**2).sum(axis=0) * (slopes**2).sum(axis=0) + (hidden**2).sum(axis=0)
    squares *= np.abs(network.factors)
    shares = np.maximum(np.bincount(points.models, points.weights), 1e-300)
    weights = curvatures * points.weights
    trace = float((np.bincount(points.models, weights * squares) / shares).max())
    share = 1 / batch_size
    if share == 1 or not limit < trace < np.inf:  # the trace is a bound for any batch
        return trace
    gradients = np.vstack([*(slopes * row for row in inputs), hidden]) * np.sqrt(weights)
    return share * trace + (1 - share) * float(np.linalg.norm(gradients, 2)) ** 2


def _curvatures(rule: PointRule, overlaps: Overlaps) -> Array | float:
    """The loss's, at each point. Where a formula is straight, its slope must still be small."""
    loss = rule.loss
    if not loss.is_formula:
        return 2 if loss.name == "squared" else 1
    _, y, weights, *_ = rule.points
    f = rule.predict(overlaps)
    errors, sizes = smoothed_errors(loss, f, y, rule.window)
    nudges = _NUDGE * np.eye(loss.outputs or 1)
    moved = (smoothed_errors(loss, f + nudge, y, rule.window)[0] for nudge in nudges)
    local = np.max([np.linalg.norm(each - errors, axis=0) for each in moved], axis=0) / _NUDGE
    targets = y if loss.outputs is None else np.ones(len(y))
    slope, output, target = (
        np.linalg.norm(each * np.sqrt(weights)) for each in (sizes, f.T, targets)
    )
    return np.maximum(local, slope / (output + target + 1e-300))
