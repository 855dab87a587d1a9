"""The one training loop: advance, measure, report."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from hermfast._core.progress import progress_bar
from hermfast._core.signals import deferred_interrupt, uninterrupted
from hermfast.io.descriptions import Description
from hermfast.key import Key
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.engine import Engine
from hermfast.learners.loop.interrupted import keep_result
from hermfast.learners.loop.pauses import Pauses
from hermfast.learners.loop.recording import Callback, Measurements
from hermfast.learners.loop.resuming import Checkpointer
from hermfast.result import DivergenceWarning, Result
from hermfast_kernels.types import Array

MID_STEP = "stopped_mid_step"  # a setting: the learners were left at no one step

_BAR = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


def run_loop(
    engine: Engine,
    *,
    steps: int,
    times: Array,
    key: Key,
    settings: Description,
    callbacks: list[Callback],
    progress: bool | None,
    checkpoint: CheckpointLike,
    finish: Callable[[Result], Result] = lambda result: result,
) -> Result:
    """Train from the engine's step to ``steps``, stopping to measure at each of ``times``.

    ``finish`` adds what only the learner knows to a Result. On Ctrl-C, the KeyboardInterrupt has
    the Result so far as its attribute ``result``.
    """

    def result_so_far() -> Callable[[], Result]:
        """A function that builds the Result of this step, even after the run has continued."""
        measured = curves.state()
        fields = _without_curves(engine, key, settings)
        return lambda: finish(_result(engine, measured, fields))

    first_step = engine.step
    reported = engine.diverged_at >= 0  # in an earlier phase
    checkpointer = None
    if checkpoint is not None:
        checkpointer = Checkpointer(checkpoint, engine, key, settings, callbacks, result_so_far)
    curves = checkpointer.resume(steps, times) if checkpointer else Measurements(engine, times)
    pauses = Pauses(engine.brief_steps, checkpointer.every if checkpointer else np.inf)
    count = len(engine.replica_ids)
    step_work = engine.step_work * count
    total = step_work * (steps - first_step) + engine.test_work * len(curves.times)
    done = step_work * (engine.step - first_step) + engine.test_work * curves.count
    is_mid_step = False
    with (
        progress_bar(progress, total=total, initial=done, bar_format=_BAR, smoothing=0.02) as bar,
        checkpointer.saving_on_exit(curves) if checkpointer else nullcontext(),
    ):
        try:
            for goal in np.union1d(curves.times[curves.count :], [steps]).tolist():
                for step in pauses.between(engine.step, goal):
                    if checkpointer:
                        checkpointer.snapshot_if_due(curves)
                    engine.prepare(step, bar.update)
                    with deferred_interrupt():
                        is_mid_step = True
                        engine.advance(step, bar.update)
                        engine.step = step
                        is_mid_step = False
                engine.settle()
                _report_divergence(engine, reported)
                if curves.count < len(curves.times):
                    curves.measure(engine, callbacks, bar.update)
        except KeyboardInterrupt as interrupt:
            with uninterrupted():  # or some learners could be left at another step
                if checkpointer and is_mid_step:
                    checkpointer.roll_back(curves)
                elif checkpointer:
                    checkpointer.snapshot(curves)
                engine.settle()
            result = result_so_far()()
            if is_mid_step and not checkpointer:
                result.settings[MID_STEP] = True
            keep_result(result, interrupt)
            raise
        if checkpointer:
            checkpointer.snapshot(curves)
        bar.update(total - bar.n)
    _report_losses_not_finite(engine, curves, reported)
    return result_so_far()()


def _report_divergence(engine: Engine, reported: Array) -> None:
    for r in np.flatnonzero((engine.diverged_at >= 0) & ~reported).tolist():
        reported[r] = True
        message = f"{_name(engine, r)} diverged at step {engine.diverged_at[r]}"
        warnings.warn(f"{message}; {engine.advice}", DivergenceWarning, stacklevel=4)


def _report_losses_not_finite(engine: Engine, curves: Measurements, reported: Array) -> None:
    for r, t in np.argwhere(~np.isfinite(curves.scores.loss).all(axis=2) & ~reported[:, None]):
        if not reported[r]:
            reported[r] = True
            message = f"a test loss of {_name(engine, r)} is not finite at step {curves.times[t]}"
            warnings.warn(message, DivergenceWarning, stacklevel=4)


def _without_curves(engine: Engine, key: Key, settings: Description) -> dict[str, Any]:
    """The fields of the Result of a run that ends here."""
    return {
        "directions": list(engine.directions),
        "weights": np.where(engine.diverged_at[:, None] < 0, engine.weights(), np.nan),
        "key": key,
        "replica": engine.replica_ids,
        "diverged_at": engine.diverged_at.copy(),
        "stopped_at": engine.stopped_at.copy(),
        "settings": {**settings, "steps": engine.step},
    }


def _result(engine: Engine, curves: dict[str, Any], fields: dict[str, Any]) -> Result:
    """``curves`` is from ``Measurements.state``. A replica has NaN from the step it diverged."""
    scores = curves["scores"]
    diverged_at = fields["diverged_at"][:, None]
    lost = (diverged_at >= 0) & (curves["times"] >= diverged_at)
    for values in (*scores.values(), curves["overlap"], *curves["measured"].values()):
        values[lost] = np.nan

    def by_name(values: Array) -> dict[str, Array]:
        return {name: values[:, :, i].copy() for i, name in enumerate(engine.tests)}

    return Result(
        steps=curves["times"],
        samples=engine.samples_at(curves["times"]),
        loss=by_name(scores["loss"]),
        loss_se=by_name(scores["loss_se"]),
        error=by_name(scores["error"]),
        gap_se=scores["gap_se"],
        overlap=curves["overlap"],
        measured=curves["measured"],
        **fields,
    )


def _name(engine: Engine, row: int) -> str:
    number = engine.replica_ids[row]
    return f"replica {number}" + ("" if number == row else f" (row {row})")
