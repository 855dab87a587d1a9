"""The table that sums up learning curves on a task and its equivalents."""

from collections.abc import Callable
from itertools import product

from hermfast import ladder
from hermfast._core.text import aligned, step_text
from hermfast.ladder import EQUIVALENT, NON_GAUSSIAN
from hermfast.result import Result


def summary(result: Result) -> str:
    """A line for each panel and kind of training data, averaged over replicas."""
    if ladder.rungs(result):
        header = ["NG loss", *ladder.rungs(result)[1:]]
        note = (
            "Each cumulant: the step from which keeping it lowers the loss (and the final gain).\n"
            f"{ladder.CAVEAT}"
        )
        return f"{_table(result, header, _ladder_cells)}\n{note}"
    header = ["NG loss", "GE loss", "GE/NG", "part at step"]
    note = "NG, GE: mean final test loss on the non-Gaussian task and on its Gaussian equivalent"
    return f"{_table(result, header, _pair_cells)}\n{note}"


def _pair_cells(rows: Result) -> list[str]:
    ng, ge = (rows.loss[name][:, -1].mean() for name in (NON_GAUSSIAN, EQUIVALENT))
    (step,) = rows.parting_step(NON_GAUSSIAN, EQUIVALENT, pooled=True)
    return [f"{ng:.4g}", f"{ge:.4g}", f"{ge / ng:.2f}", step_text(step)]


def _ladder_cells(rows: Result) -> list[str]:
    cells = zip(ladder.onsets(rows), ladder.gains(rows), strict=True)
    final = f"{rows.loss[NON_GAUSSIAN][:, -1].mean():.4g}"
    return [final, *(f"{step_text(step)} ({gain:.3f})" for (_, step), gain in cells)]


def _table(result: Result, header: list[str], cells: Callable[[Result], list[str]]) -> str:
    lines = [["panel", "trained on", *header]]
    for panel, data in product(result.values("panel"), result.values("trained_on")):
        rows = result.select(panel=panel, trained_on=data)
        lines.append([panel, data, *cells(rows)])
        if rows.diverged.any():
            lines[-1][-1] = f"{rows.diverged.sum()} of {len(rows.replica)} diverged"
    return aligned(lines)
