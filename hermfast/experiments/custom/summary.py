"""What ``hermfast run`` prints of a custom experiment: whatever was measured, by variant."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hermfast import ladder
from hermfast._core.text import aligned, step_text
from hermfast.experiments.custom.power_laws import Fit, by_variant
from hermfast.plotting.floors import floors_of
from hermfast.result import Result, has_errors, training_tests
from hermfast.theory.edgeworth import CUMULANTS


def summary(result: Result, fits: Mapping[str | None, Fit]) -> str:
    if not len(result.steps) and result.settings.get("stop_at") is None:
        return "Nothing was measured, since learner.at is empty"
    groups = by_variant(result)
    columns = [dict(_findings(rows, fits.get(name))) for name, rows in groups.items()]
    quantities = dict.fromkeys(quantity for column in columns for quantity in column)
    lines = [[name, *(column.get(name, "-") for column in columns)] for name in quantities]
    header = [] if None in groups else [["", *groups]]
    unit = "n =" if result.settings.get("learner") == "minimise" else "step"
    when = f" at {unit} {result.steps[-1]:,}" if len(result.steps) else ""
    note = f"Means{when}, over {len(result.replica) // len(groups)} replica(s)"
    if ladder.rungs(result):
        note += f"\n{ladder.CAVEAT}"
    return f"{aligned(header + lines)}\n{note}"


def _findings(rows: Result, fit: Fit | None) -> Iterator[tuple[str, Any]]:
    if len(rows.steps):
        yield from _final_means(rows)
        yield from _partings(rows)
    if fit is not None:
        yield from fit.findings(rows)
    if rows.settings.get("stop_at") is not None:
        times = rows.recovery_time()
        yield "median step of recovery", _median_text(times)
        yield "not recovered", f"{np.isinf(times).sum()} of {len(times)}"
    yield "diverged", f"{rows.diverged.sum()} of {len(rows.replica)}"


def _final_means(rows: Result) -> Iterator[tuple[str, float]]:
    for name in rows.loss:
        place = f"{name} (training rows)" if name in training_tests(rows) else name
        yield f"loss on {place}", float(rows.loss[name][:, -1].mean())
        if has_errors(rows):
            yield f"error on {place}", float(rows.error[name][:, -1].mean())
    for i, name in enumerate(rows.directions):
        yield f"|overlap| with {name}", float(np.abs(rows.overlap[:, -1, i]).mean())
    for name, values in rows.measured.items():
        if values.ndim == 2:
            yield name, float(values[:, -1].mean())
        elif name.endswith("cumulant_use"):
            for cumulant, use in zip(CUMULANTS, values[:, -1].mean(axis=0), strict=True):
                yield f"{name}: {cumulant}", float(use)
    # A later phase's replaces an earlier one's.
    for floor in floors_of(rows):
        yield f"{floor.kind} loss on {floor.test}", floor.loss
        if floor.error is not None:
            yield f"{floor.kind} error on {floor.test}", floor.error


def _partings(rows: Result) -> Iterator[tuple[str, str]]:
    if ladder.rungs(rows):
        steps = {f"onset of {rung}": step for rung, step in ladder.onsets(rows)}
    else:
        tests = list(rows.loss)
        steps = {}
        for other in tests[1:]:
            (step,) = rows.parting_step(tests[0], other, pooled=True)
            steps[f"{other} above {tests[0]} from step"] = step
    for quantity, step in steps.items():
        yield quantity, "unknown" if rows.diverged.any() else step_text(step)


def _median_text(times: Any) -> str:
    median = float(np.median(times))
    if np.isnan(median):
        return "unknown"
    return step_text(median) if np.isfinite(median) else "not reached"
