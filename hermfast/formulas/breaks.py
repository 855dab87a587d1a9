"""Where a formula changes branch, and what it does there. Quadrature needs to know both."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from hermfast.formulas.calculus import values_of
from hermfast.formulas.expression import Expression, apply, in_order
from hermfast.formulas.operations import COMPARISONS
from hermfast_kernels.types import Array

Line: TypeAlias = Callable[[Array], Mapping[str, Array]]  # a formula's variables at places t, (n,)

_NEAR = 1e-10  # to a break, relative to its place or 1: the limits on each side are taken there
_ROUNDING = 1e-7  # a smaller change at a break, relative to the limits or 1, is none
_STEEP = 1.001  # a slope that grows by more, ten times nearer to a break, has no limit there
_MOST_SEARCHED = 5000  # breaks; with more, all count as steep, which no quadrature takes
_HALVINGS = 48  # of a step of the scan


class Breaks(NamedTuple):
    """Each is (breaks,)."""

    places: Array
    jumps: Array  # of the value
    kinks: Array  # jumps of the slope
    is_steep: Array  # the slope has no limit


def scan(step: float, reach: float = 1e9) -> Array:
    """Places on both sides of 0, whose steps are this share of their size, or of 0.01."""
    count = int(np.arcsinh(100 * reach) / step)
    return np.sinh(step * np.arange(-count, count + 1)) / 100


def beside(places: Array) -> Array:
    """The distance from each break at which its limits are taken."""
    return _NEAR * np.maximum(np.abs(places), 1)


def switches(root: Expression, name: str) -> Iterator[Expression]:
    """The parts whose signs choose its branches as that variable moves; inner ones first."""
    for node in in_order(root):
        if name in node.variables and node.operation in ("abs", "sign", "sqrt", "power"):
            yield node.operands[0]
        elif name in node.variables and node.operation in ("max", "min", *COMPARISONS):
            yield apply("subtract", *node.operands)


def degree(root: Expression, *names: str) -> int | None:
    """A bound, if each branch of a ``simplified`` expression is a polynomial in these variables."""
    degrees: dict[Expression, float] = {}
    for node in in_order(root):
        own = [degrees[each] for each in node.operands]
        match node.operation:
            case "number" | "sign" | "variable":
                degrees[node] = node.name in names
            case "multiply":
                degrees[node] = sum(own)
            case "divide" if node.operands[1].is_number:
                degrees[node] = own[0]
            case "add" | "subtract" | "negative" | "abs" | "max" | "min" | "sum" | "mean":
                degrees[node] = max(own)
            case "where":
                degrees[node] = max(own[1:])
            case _:
                degrees[node] = np.inf if any(own) and node.operation not in COMPARISONS else 0
    return None if degrees[root] == np.inf else int(degrees[root])


@np.errstate(all="ignore")
def breaks_of(value: Expression, slope: Expression, name: str, line: Line, grid: Array) -> Breaks:
    """Along a line, as far as the grid reaches. Of several outputs, the largest change counts."""

    def along(root: Expression, t: Array) -> Array:
        return values_of(root, line(t)).reshape(len(t), -1)

    found = np.zeros(0)
    for switch in switches(value, name):
        if len(found) > _MOST_SEARCHED:  # their number can double with each switch
            return Breaks(found, 0 * found, 0 * found, np.ones(len(found), bool))
        places = np.union1d(grid, found)  # so that no narrow window around an inner break is missed
        found = np.append(found, _sign_changes(partial(along, switch), places))
    places = np.unique(found.round(13)) + 0.0
    places = places[np.diff(places, prepend=-np.inf) > 4 * beside(places)]
    if not len(places):
        return Breaks(places, places, places, places != 0)
    gap = beside(places)
    left, right = (along(value, places + side * gap) for side in (-1, 1))
    before, after, *nearer = (along(slope, places + side * gap) for side in (-1, 1, -0.1, 0.1))
    drift = gap[:, None] * (before + after)
    growth = np.abs(nearer) - _STEEP * np.abs([before, after])
    is_steep = np.fmax.reduce(growth, axis=(0, 2)) > _ROUNDING
    # Both limits of the slope are taken to the break itself.
    before, after = nearer[0] + (nearer[0] - before) / 9, nearer[1] + (nearer[1] - after) / 9
    return Breaks(places, _change(left + drift, right), _change(before, after), is_steep)


def _change(before: Array, after: Array) -> Array:
    change = after - before
    size = np.maximum(np.abs(before), np.abs(after))
    change = np.where(np.abs(change) > _ROUNDING * (size + 0.1), change, 0)
    return change[np.arange(len(change)), np.abs(change).argmax(axis=1)]


def _sign_changes(function: Callable[[Array], Array], places: Array) -> Array:
    """By bisection, for a function from (n,) to (n, columns)."""
    signs = np.sign(function(places))
    rows, columns = np.nonzero(np.abs(np.diff(signs, axis=0)) > 0)
    low, high = places[rows], places[rows + 1]
    for _ in range(_HALVINGS if len(rows) else 0):
        middle = (low + high) / 2
        is_before = np.sign(function(middle)[np.arange(len(rows)), columns]) == signs[rows, columns]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return low
