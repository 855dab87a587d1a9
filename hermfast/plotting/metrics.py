"""What can be drawn of a result: its losses, its overlaps, and whatever was measured."""

import re
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import as_list, one_of
from hermfast.plotting import figures
from hermfast.plotting.names import name_of_test
from hermfast.plotting.phases import loss_name
from hermfast.result import Result, has_errors, training_tests
from hermfast.theory.edgeworth import CUMULANTS
from hermfast_kernels.types import Array

SCORES = ("loss", "error")
_MAX_COMPONENTS = 7  # as many as there are colours
_MAX_UNITS = 8  # whose order parameters each get a line
# Measurements that have a number for each direction or floor, and are drawn together.
_MEMBER = re.compile(r"((?:.*\.)?(?:loss_along|excess_loss))\.(.+)")
_FLOORS = {("over", "linear"): "the linear floor", ("over", "bayes"): "the Bayes floor"}

_LONGEST_LOSS = 32  # characters; a longer formula would not fit beside a panel


class MetricCurves(NamedTuple):
    """One metric of a result, as it is drawn."""

    axis_label: str
    by_name: list[tuple[str, Array]]  # each (replica, time), or (replica, time, line)
    is_shown: Array  # (time,)
    implied_name: str | None = None  # of a lone curve that the axis label already names
    log_ratio: float = 0  # of the largest value to the smallest, from which the axis is logarithmic

    def lines(self, values: Array) -> Array:
        """The shown values of one curve, as (line, replica, time)."""
        return np.moveaxis(np.atleast_3d(values[:, self.is_shown]), 2, 0)

    def shown_values(self) -> Array:
        return np.concatenate([values[:, self.is_shown].ravel() for _, values in self.by_name])

    def is_logarithmic(self) -> bool:
        """A loss or an overlap is, unless it goes below 0, as the correlation loss does."""
        values = figures.finite(self.shown_values())
        return figures.is_wide(values if self.log_ratio else values[values != 0], self.log_ratio)


def positions(result: Result) -> Array:
    """A learner that takes no new samples is drawn against its steps."""
    return result.samples if result.samples.any() else result.steps


def mean_of(replicas: Array) -> Array:
    with np.errstate(invalid="ignore"):  # infinities of both signs
        return replicas.mean(axis=0)


def curves_of(result: Result, metric: str) -> MetricCurves:
    is_shown = result.steps > 0  # a logarithmic axis has no place for step 0
    if metric in SCORES and result.loss:
        scores = getattr(result, metric)
        if metric == "error" and not has_errors(result):
            raise ValueError('labels that are vectors have no error; use metric="loss"')
        curves = [(name_of_test(result, test), values) for test, values in scores.items()]
        implied = name_of_test(result, "test") if list(scores) == ["test"] else None
        return MetricCurves(_score_label(result, metric), curves, is_shown, implied)
    if metric == "overlap" and result.directions:
        sizes = np.moveaxis(np.abs(result.overlap), 2, 0)
        return MetricCurves("|overlap|", list(zip(result.directions, sizes, strict=True)), is_shown)
    if members := _families(result).get(metric):
        label = metric.replace("_", " ") + (" a direction" if is_along(metric) else "")
        word = "along" if is_along(metric) else "over"
        curves = [(f"{word} {_FLOORS.get((word, m), m)}", values) for m, values in members.items()]
        return MetricCurves(label, curves, is_shown, log_ratio=30)
    name = metric if metric in result.measured else metric.removeprefix("measured.")
    values = result.measured[name]
    flat = values.reshape(*values.shape[:2], -1)
    is_shown &= ~np.isnan(flat).all(axis=(0, 2))  # a callback may measure at only some steps
    if known := _known_measurement(result, name):
        return MetricCurves(name, known, is_shown, name, log_ratio=np.inf)
    if flat.shape[2] > _MAX_COMPONENTS:
        median = f"median of {flat.shape[2]:,}", np.median(flat, axis=2)
        curves = [median, ("largest", flat.max(axis=2)), ("smallest", flat.min(axis=2))]
    else:
        indices = [
            list(index) if flat.shape[2] > 1 else "" for index in np.ndindex(values.shape[2:])
        ]
        curves = [(f"{name}{index}", flat[:, :, i]) for i, index in enumerate(indices)]
    return MetricCurves(name, curves, is_shown, name, log_ratio=30)


def _families(result: Result) -> dict[str, dict[str, Array]]:
    """Such as "loss_along" → "v" → what was measured as "loss_along.v"."""
    families: dict[str, dict[str, Array]] = {}
    for name, values in result.measured.items():
        if (match := _MEMBER.fullmatch(name)) and match[1] not in result.measured:
            families.setdefault(match[1], {})[match[2]] = values
    return families


def is_along(metric: str) -> bool:
    return "loss_along" in metric.split(".")


def is_excess(metric: str) -> bool:
    return "excess_loss" in metric.split(".")


def directions_drawn(result: Result, metric: str) -> list[str]:
    """That of each curve of a metric that ``is_along``."""
    match = _MEMBER.fullmatch(metric)
    return [match[2]] if match else list(_families(result).get(metric, ()))


def _score_label(result: Result, score: str) -> str:
    seen = training_tests(result)
    if score == "loss" and loss_name(result) != "squared":
        name = loss_name(result)
        score = f"loss ({name})" if len(name) <= _LONGEST_LOSS else "loss (custom)"
    if not seen:
        return f"test {score}"
    return f"training {score}" if len(seen) == len(result.loss) else score


def _known_measurement(result: Result, name: str) -> list[tuple[str, Array]]:
    """The curves of one of ours, known by its name and shape after any prefix; or else none."""
    prefix, dot, quantity = name.rpartition(".")
    values = result.measured[name]
    absent = np.zeros(0)
    R, Q, margin = (result.measured.get(prefix + dot + key, absent) for key in ("R", "Q", "margin"))
    if quantity == "cumulant_use" and values.shape[2:] == (len(CUMULANTS),) and margin.ndim == 2:
        uses = zip(CUMULANTS, np.moveaxis(values, 2, 0), strict=True)
        return [*uses, ("measured margin", margin)]
    if quantity not in ("R", "Q") or R.ndim != 4:
        return []
    width, rank = R.shape[2:]
    if Q.shape[2:] != (width, width) or width > _MAX_UNITS or not 0 < rank <= _MAX_COMPONENTS:
        return []
    R, Q = _with_matched_units(R, Q)
    if quantity == "R":
        return [(f"{name}[:, {k}]", R[..., k]) for k in range(rank)]
    diagonal = f"{name}, diagonal", np.diagonal(Q, axis1=2, axis2=3)
    off_diagonal = f"{name}, off the diagonal", Q[:, :, *np.triu_indices(width, 1)]
    return [diagonal, off_diagonal] if width > 1 else [diagonal]


def _with_matched_units(R: Array, Q: Array) -> tuple[Array, Array]:
    """Each replica's units, renumbered to follow the same paths; or their mean would blur them."""
    from scipy.optimize import linear_sum_assignment

    known = np.where(np.isfinite(R), np.arcsinh(R), 0)  # so that no blow-up overflows

    def orders_like(model: Array) -> Array:
        likeness = np.einsum("tik,rtjk->rij", model, known)
        orders = [linear_sum_assignment(table, maximize=True)[1] for table in likeness]
        return np.array(orders)[:, None, :, None]

    # The first replica may be unlike the rest, so they are matched again to their own mean.
    orders = orders_like(np.take_along_axis(known, orders_like(known[0]), 2).mean(axis=0))
    by_rows = np.take_along_axis(Q, orders, 2)
    return np.take_along_axis(R, orders, 2), np.take_along_axis(by_rows, orders.swapaxes(2, 3), 3)


def known_metrics(result: Result) -> list[str]:
    own = [*(SCORES if result.loss else ()), *(["overlap"] if result.directions else ())]
    measured = [name for name, values in result.measured.items() if values.size]
    return (
        own
        + [f"measured.{name}" if name in own else name for name in measured]
        + [*_families(result)]
    )


def default_metrics(result: Result) -> list[str]:
    """The loss if there are tests, or else the overlaps, or else all that was measured."""
    known = known_metrics(result)
    return known[:1] if result.loss or result.directions else known


def chosen_metrics(result: Result, metric: Any) -> list[str]:
    """From ``plot``'s argument."""
    known = known_metrics(result)
    if not known:
        raise ValueError("the result has no tests, overlaps or measurements, so nothing to plot")
    names = default_metrics(result) if metric is None else as_list(metric)
    if not names:
        raise ValueError("metric must name at least one quantity, got none")
    for name in names:
        if name in (*SCORES, "overlap") and name not in known:
            lacking = "overlaps" if name == "overlap" else "test"
            raise ValueError(
                f"the result has no {lacking}, so nothing to plot; try metric={known[0]!r}"
            )
        one_of("metric", name, known)
    if not (result.steps > 0).any():
        raise ValueError("the result has no test measured after step 0, so nothing to plot")
    return names
