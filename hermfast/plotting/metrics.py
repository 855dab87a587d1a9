"""What can be drawn of a result: its losses, its overlaps, and whatever was measured."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hermfast._core.checks import as_list, one_of
from hermfast.plotting.names import name_of_test
from hermfast.result import Result, training_tests
from hermfast_kernels.types import Array

_MAX_COMPONENTS = 7  # as many as there are colours
_LOG_SPAN = 30  # a positive measurement that spans this factor gets a logarithmic axis


class Metric(ABC):
    """One quantity on a vertical axis."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def axis_label(self, result: Result) -> str: ...

    @abstractmethod
    def curves(self, result: Result) -> list[tuple[str, Array]]:
        """Each curve's name, and its values (replica, time)."""

    def implied_name(self, result: Result) -> str | None:
        """The name of a lone curve that the axis label already gives."""
        return None

    def shown_times(self, result: Result) -> Array:
        """(time,) flags. A logarithmic axis has no place for step 0."""
        return result.steps > 0

    def shown_values(self, result: Result) -> Array:
        """All the finite values that are drawn, flat."""
        values = np.array([curve[:, self.shown_times(result)] for _, curve in self.curves(result)])
        return values[np.isfinite(values)]

    def is_logarithmic(self, result: Result) -> bool:
        return bool((self.shown_values(result) > 0).any())


class Score(Metric):
    """The loss or the error: a curve for each test."""

    def axis_label(self, result: Result) -> str:
        # Version 0.1.0 recorded no training tests, but named the default one "train".
        seen = {*training_tests(result), "train"} & set(result.loss)
        if not seen:
            return f"test {self.name}"
        return f"training {self.name}" if len(seen) == len(result.loss) else self.name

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


def _metric(result: Result, name: Any) -> Metric:
    known: dict[str, Metric] = {}
    if result.loss:
        known |= {"loss": Score("loss"), "error": Score("error")}
    if result.directions:
        known["overlap"] = Overlap("overlap")
    for measured, values in result.measured.items():
        if values.size:
            known[f"measured.{measured}" if measured in known else measured] = Measurement(measured)
    if name in ("loss", "error", "overlap") and name not in known:
        lacking = "overlaps" if name == "overlap" else "test"
        others = f"; try metric={next(iter(known))!r}" if known else ""
        raise ValueError(f"the result has no {lacking}, so nothing to plot{others}")
    return known[one_of("metric", name, known)]
