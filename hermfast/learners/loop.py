"""The one training loop: advance, measure, report."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from tqdm import tqdm

from hermfast._checks import real_array
from hermfast.learners.engine import Engine, Replica
from hermfast.learners.network import TwoLayerNet, mark_diverged
from hermfast.learners.scores import Scores
from hermfast.result import DivergenceWarning
from hermfast_kernels.types import Array

Callback: TypeAlias = Callable[[TwoLayerNet, int, int], Mapping[str, Any] | None]

_TRAINING_COST = 2  # of a row, in test rows: the update costs as much as the forward pass
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


class Curves(NamedTuple):
    """Everything measured, with leading axes (replica, time)."""

    scores: Scores
    measured: dict[str, Array]


def run_loop(
    engine: Engine,
    replicas: list[Replica],
    steps: int,
    batch_size: int,
    times: Array,
    callbacks: list[Callback],
    progress: bool | None,
) -> Curves:
    """Train to ``steps``, stopping to measure at each of ``times``."""
    shape = len(replicas), len(times)
    curves = Curves(Scores.unknown(shape, len(replicas[0].tests.tests)), {})
    test_rows = sum(rows for replica in replicas for _, rows in replica.tests.pieces)
    total = _TRAINING_COST * steps * batch_size * len(replicas) + test_rows * len(times)
    reported = np.zeros(len(replicas), bool)
    hidden = None if progress is None else not progress
    with tqdm(total=total, disable=hidden, bar_format=_BAR, smoothing=0.02) as bar:
        for t, step in enumerate(np.union1d(times, [steps]).tolist()):
            engine.advance(step, lambda rows: bar.update(_TRAINING_COST * rows))
            if t < len(times):
                curves.scores.put((slice(None), t), engine.test(bar.update))
            for r in np.flatnonzero((engine.diverged_at >= 0) & ~reported).tolist():
                reported[r] = True
                _report_divergence(replicas[r], r, engine.diverged_at[r])
            if t < len(times):
                for r in np.flatnonzero(~reported).tolist():
                    for callback in callbacks:
                        _record(curves.measured, shape, (r, t), callback(replicas[r].net, step, r))
        bar.update(total - bar.n)
    lost = reported[:, None] & (times >= engine.diverged_at[:, None])
    for values in (*curves.scores, *curves.measured.values()):
        values[lost] = np.nan
    for r, t in np.argwhere(~np.isfinite(curves.scores.loss).all(axis=2) & ~lost):
        if not reported[r]:
            reported[r] = True
            message = f"a test loss of {_name(replicas[r], r)} is not finite at step {times[t]}"
            warnings.warn(message, DivergenceWarning, stacklevel=3)
    return curves


def _name(replica: Replica, row: int) -> str:
    number = replica.key.replica
    return f"replica {number}" + ("" if number == row else f" (row {row})")


def _report_divergence(replica: Replica, row: int, step: int) -> None:
    mark_diverged(replica.net)
    message = f"{_name(replica, row)} diverged at step {step}; try a smaller lr"
    warnings.warn(message, DivergenceWarning, stacklevel=4)


def _record(
    measured: dict[str, Array], shape: tuple[int, int], index: tuple[int, int], returned: object
) -> None:
    if returned is None:
        return
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise TypeError(f"callback must return None or a mapping with names, got {returned!r}")
    for name, raw in returned.items():
        value = real_array(f"the callback's {name!r}", raw)
        if name not in measured:
            measured[name] = np.full(shape + value.shape, np.nan)
        if measured[name].shape[2:] != value.shape:
            raise ValueError(
                f"the callback's {name!r} must keep its shape {measured[name].shape[2:]}, "
                f"got shape {value.shape}"
            )
        measured[name][index] = value
