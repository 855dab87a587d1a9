"""What can be drawn of a result: its losses, its overlaps, and whatever was measured."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hermfast._core.checks import as_list, one_of
from hermfast.plotting.names import name_of_test
from hermfast.plotting.phases import loss_name
from hermfast.result import Result, training_tests
from hermfast.theory.edgeworth import CUMULANTS
from hermfast_kernels.types import Array

_MAX_COMPONENTS = 7  # as many as there are colours
_MAX_UNITS = 8  # whose order parameters each get a line
_LOG_SPAN = 30  # a positive measurement that spans this factor gets a logarithmic axis


class Metric(ABC):
    """One quantity on a vertical axis."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def axis_label(self, result: Result) -> str: ...

    @abstractmethod
    def curves(self, result: Result) -> list[tuple[str, Array]]:
        """Each curve's name, and its values: (replica, time), or (replica, time, line)."""

    def is_in(self, result: Result) -> bool:
        """Whether another result has this to draw too."""
        return any(m.name == self.name and type(m) is type(self) for m in _known(result).values())

    def implied_name(self, result: Result) -> str | None:
        """The name of a lone curve that the axis label already gives."""
        return None

    def shown_times(self, result: Result) -> Array:
        """(time,) flags. A logarithmic axis has no place for step 0."""
        return result.steps > 0

    def shown_values(self, result: Result) -> Array:
        """All the finite values that are drawn, flat."""
        shown = self.shown_times(result)
        values = np.concatenate([curve[:, shown].ravel() for _, curve in self.curves(result)])
        return values[np.isfinite(values)]

    def is_logarithmic(self, result: Result) -> bool:
        return bool((self.shown_values(result) > 0).any())


class Score(Metric):
    """The loss or the error: a curve for each test."""

    def axis_label(self, result: Result) -> str:
        seen = training_tests(result)
        quantity = self.name
        if self.name == "loss" and loss_name(result) != "squared":
            quantity = f"loss ({loss_name(result)})"
        if not seen:
            return f"test {quantity}"
        return f"training {quantity}" if len(seen) == len(result.loss) else quantity

    def is_logarithmic(self, result: Result) -> bool:
        """The correlation loss goes below 0."""
        return super().is_logarithmic(result) and not (self.shown_values(result) < 0).any()

    def curves(self, result: Result) -> list[tuple[str, Array]]:
        scores = result.error if self.name == "error" else result.loss
        return [(name_of_test(result, test), values) for test, values in scores.items()]

    def implied_name(self, result: Result) -> str | None:
        return name_of_test(result, "test") if list(result.loss) == ["test"] else None


class Overlap(Metric):
    """A curve for each direction."""

    def axis_label(self, result: Result) -> str:
        return "|overlap|"

    def curves(self, result: Result) -> list[tuple[str, Array]]:
        return [(name, np.abs(result.overlap[:, :, i])) for i, name in enumerate(result.directions)]


class Measurement(Metric):
    """What a callback returned: a curve for each component, or a summary of many."""

    def axis_label(self, result: Result) -> str:
        return self.name

    def curves(self, result: Result) -> list[tuple[str, Array]]:
        values = result.measured[self.name]
        flat = values.reshape(*values.shape[:2], -1)
        count = flat.shape[2]
        if count == 1:
            return [(self.name, flat[:, :, 0])]
        if count <= _MAX_COMPONENTS:
            indices = enumerate(np.ndindex(values.shape[2:]))
            return [(f"{self.name}{list(index)}", flat[:, :, i]) for i, index in indices]
        return [
            (f"median of {count:,}", np.median(flat, axis=2)),
            ("largest", flat.max(axis=2)),
            ("smallest", flat.min(axis=2)),
        ]

    def implied_name(self, result: Result) -> str | None:
        return self.name

    def shown_times(self, result: Result) -> Array:
        """A callback may measure at only some of the steps."""
        is_missing = np.isnan(result.measured[self.name]).reshape(*result.overlap.shape[:2], -1)
        is_skipped = is_missing.all(axis=(0, 2))
        return super().shown_times(result) & ~is_skipped

    def is_logarithmic(self, result: Result) -> bool:
        values = self.shown_values(result)
        return len(values) > 0 and bool(0 < values.min() <= values.max() / _LOG_SPAN)


class CumulantUse(Measurement):
    """A curve for each cumulant, and one for the margin that was measured with them."""

    def curves(self, result: Result) -> list[tuple[str, Array]]:
        uses = np.moveaxis(result.measured[self.name], 2, 0)
        margin = result.measured[self.name.removesuffix("cumulant_use") + "margin"]
        return [*zip(CUMULANTS, uses, strict=True), ("measured margin", margin)]

    def is_logarithmic(self, result: Result) -> bool:
        return False


class OrderParameter(Measurement):
    """R or Q, with a line for each entry. Its colour says which kind of entry that is."""

    def curves(self, result: Result) -> list[tuple[str, Array]]:
        R, Q = _with_matched_units(*(result.measured[self.name[:-1] + name] for name in "RQ"))
        if self.name.endswith("R"):
            return [(f"{self.name}[:, {k}]", R[..., k]) for k in range(R.shape[-1])]
        diagonal = [(f"{self.name}, diagonal", np.diagonal(Q, axis1=2, axis2=3))]
        rows, columns = np.triu_indices(Q.shape[-1], 1)
        if not len(rows):
            return diagonal
        return [*diagonal, (f"{self.name}, off the diagonal", Q[:, :, rows, columns])]

    def is_logarithmic(self, result: Result) -> bool:
        return False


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


def _measurement(result: Result, name: str) -> Measurement:
    """Ours are known by their names and shapes, after any prefix from an experiment's file."""
    prefix, dot, quantity = name.rpartition(".")
    shapes = {other: values.shape[2:] for other, values in result.measured.items()}
    R, Q, margin = (shapes.get(prefix + dot + other) for other in ("R", "Q", "margin"))
    if quantity == "cumulant_use" and shapes[name] == (len(CUMULANTS),) and margin == ():
        return CumulantUse(name)
    if quantity in ("R", "Q") and R and len(R) == 2 and (R[0], R[0]) == Q:
        width, rank = R
        if width <= _MAX_UNITS and 0 < rank <= _MAX_COMPONENTS:
            return OrderParameter(name)
    return Measurement(name)


def default_metrics(result: Result) -> list[str]:
    """The loss if there are tests, or else the overlaps, or else all that was measured."""
    if result.loss:
        return ["loss"]
    if result.directions:
        return ["overlap"]
    return list(result.measured)


def chosen_metrics(result: Result, metric: Any) -> list[Metric]:
    """From ``plot``'s argument."""
    names = default_metrics(result) if metric is None else as_list(metric)
    if not names and metric is None:
        raise ValueError("the result has no tests, overlaps or measurements, so nothing to plot")
    if not names:
        raise ValueError("metric must name at least one quantity, got none")
    metrics = [_metric(result, name) for name in names]
    if not (result.steps > 0).any():
        raise ValueError("the result has no test measured after step 0, so nothing to plot")
    return metrics


def _known(result: Result) -> dict[str, Metric]:
    known: dict[str, Metric] = {}
    if result.loss:
        known |= {"loss": Score("loss"), "error": Score("error")}
    if result.directions:
        known["overlap"] = Overlap("overlap")
    for measured, values in result.measured.items():
        if values.size:
            key = f"measured.{measured}" if measured in known else measured
            known[key] = _measurement(result, measured)
    return known


def _metric(result: Result, name: Any) -> Metric:
    known = _known(result)
    if name in ("loss", "error", "overlap") and name not in known:
        lacking = "overlaps" if name == "overlap" else "test"
        others = f"; try metric={next(iter(known))!r}" if known else ""
        raise ValueError(f"the result has no {lacking}, so nothing to plot{others}")
    return known[one_of("metric", name, known)]
