"""Theory in a figure, in the one form that every kind of it is brought to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import real_array
from hermfast.plotting.metrics import curves_of, known_metrics, mean_of, positions
from hermfast.plotting.names import joined, setting_groups
from hermfast.plotting.phases import loss_name, row_settings, with_row_settings
from hermfast.result import Result
from hermfast.theory.ridge_regression import Ridge
from hermfast_kernels.types import Array

Theory: TypeAlias = Result | Ridge | tuple[ArrayLike, ArrayLike]

_SETTING = "theory"  # a list of predictions, as dicts


class Prediction(NamedTuple):
    name: str
    metric: str
    samples: Array  # (time,)
    lines: Array  # (line, time)

    @classmethod
    def of(cls, name: str, rows: Result, metric: str) -> "Prediction":
        """The means over the replicas of one setting."""
        curves = curves_of(rows, metric)
        lines = [mean_of(line) for _, values in curves.by_name for line in curves.lines(values)]
        return cls(name, metric, positions(rows)[curves.is_shown], np.array(lines))

    def plain(self) -> dict[str, Any]:
        """As a Result's settings can hold it."""
        lines = np.where(np.isfinite(self.lines), self.lines, np.array(None))
        return self._asdict() | {"samples": self.samples.tolist(), "lines": lines.tolist()}


def kept_predictions(result: Result) -> list[Prediction]:
    """Those that its rows carry, each once."""
    kept = {repr(each): each for own in row_settings(result) for each in own.get(_SETTING, [])}
    return [
        Prediction(**each | {name: np.array(each[name], float) for name in ("samples", "lines")})
        for each in kept.values()
    ]


def with_predictions(result: Result, predictions: Sequence[Sequence[Prediction]]) -> Result:
    """With a list for each row to carry."""
    entries = [{_SETTING: [each.plain() for each in listed]} for listed in predictions]
    return with_row_settings(result, entries)


def checked_predictions(theory: Any, result: Result, metrics: list[str]) -> list[Prediction]:
    """From ``plot``'s argument."""
    named = theory if isinstance(theory, Mapping) else {} if theory is None else {"": theory}
    predictions: list[Prediction] = []
    for name, given in named.items():
        if isinstance(given, Result):
            predictions += _of_result(str(name), given, result, metrics)
        elif isinstance(given, Ridge):
            _check_loss("squared", result)
            predictions += of_ridge(str(name), given, metrics)
        else:
            predictions.append(_of_pair(str(name), given, metrics[0]))
    return predictions


def _of_result(
    name: str, theory: Result, result: Result, metrics: list[str]
) -> Iterator[Prediction]:
    for metric in metrics:
        if metric not in known_metrics(theory):
            raise ValueError(f"theory has no {metric!r} to draw; measure the same in both runs")
        if metric == "loss":
            _check_loss(loss_name(theory), result)
        for setting, rows in setting_groups(theory):
            yield Prediction.of(joined(name, setting), rows, metric)


def of_ridge(name: str, theory: Ridge, metrics: list[str]) -> list[Prediction]:
    if not (shared := [metric for metric in metrics if metric in ("loss", "train_loss")]):
        raise ValueError('this theory is drawn over "loss" or "train_loss", and metric has neither')
    n = np.ravel(theory.n)
    order = np.argsort(n)
    curves = {metric: np.ravel(getattr(theory, metric))[order] for metric in shared}
    return [_of_pair(name, (n[order], values), metric) for metric, values in curves.items()]


def _of_pair(name: str, pair: Any, metric: str) -> Prediction:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or np.isscalar(pair[0]):
        raise TypeError(
            "theory must be a Result, what hermfast.theory.ridge returns, a pair of arrays "
            f"(samples, values), or a mapping from names to those, got {type(pair).__name__}"
        )
    samples, values = (real_array("theory", part).astype(float) for part in pair)
    if samples.ndim != 1 or values.shape != samples.shape:
        raise ValueError(
            "theory's samples and values must both have shape (points,), got shapes "
            f"{samples.shape} and {values.shape}"
        )
    is_shown = samples > 0  # as for a result, on a logarithmic axis
    return Prediction(name, metric, samples[is_shown], values[None, is_shown])


def _check_loss(name: str, result: Result) -> None:
    if name != loss_name(result):
        raise ValueError(f"theory's loss is {name}, and the result's is {loss_name(result)}")
