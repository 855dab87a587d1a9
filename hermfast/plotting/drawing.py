"""Drawing one metric on one pair of axes: means over replicas, their ranges, and events."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from hermfast import ladder
from hermfast.plotting import figures
from hermfast.plotting.metrics import Metric, Score
from hermfast.plotting.names import Group, joined, setting_groups
from hermfast.result import Result, varying_labels
from hermfast_kernels.types import Array

_LINE_STYLES = ("-", "--", "-.", ":")
_RAMPS = ("viridis", "plasma", "copper", "cool", "autumn")  # for more curves than colours
_WIDEST_GAP = 0.53  # decades between 0.6 and 2, in which Matplotlib would label only 1


class _PlainLog(LogFormatter):
    """Labels the same minor ticks as Matplotlib, as 0.4 and not 4 × 10⁻¹."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def draw(axes: Axes, metric: Metric, panels: list[Group], label: str = "") -> list[Line2D]:
    """Overlay the panels, in colours that the axes do not hold yet. Returns the new lines."""
    old_lines = list(axes.get_lines())
    settings = [
        Group(joined(label, panel.name, setting.name), setting.rows)
        for panel in panels
        for setting in setting_groups(panel.rows)
    ]
    curve_count = len(metric.curves(panels[0].rows))
    # Line styles are few, so they go to whichever there are few of.
    is_coloured_by_setting = curve_count == 1 or len(settings) > len(_LINE_STYLES)
    palette = _palette(old_lines, len(settings) if is_coloured_by_setting else curve_count)
    for s, (setting, rows) in enumerate(settings):
        shown = metric.shown_times(rows)
        for c, (name, values) in enumerate(metric.curves(rows)):
            colour_index, style_index = (s, c) if is_coloured_by_setting else (c, s)
            is_implied = setting and name == metric.implied_name(rows)
            _mean_and_range(
                axes,
                _positions(rows)[shown],
                values[:, shown],
                color=palette[colour_index],
                linestyle=_LINE_STYLES[style_index % len(_LINE_STYLES)],
                linewidth=2.2 if c == 0 else 1.2,  # so that equal curves both show
                label=figures.entry(joined(setting, "" if is_implied else name) or " "),
            )
    results = [panel.rows for panel in panels]
    if any(result.diverged.any() for result in results):
        _note_divergence(axes, results)
    elif is_loss(metric) and len(results) == 1:
        # Beside another result's mark, only colour can say whose this one is.
        look = {"color": palette[0] if old_lines else "0.4", "label": joined(label, "curves part")}
        _mark_partings(axes, results[0], palette, look)
    axes.set(xscale="log", xlabel="training samples" if results[0].samples.any() else "steps")
    return [line for line in axes.get_lines() if line not in old_lines]


def is_loss(metric: Metric) -> bool:
    return isinstance(metric, Score) and metric.name == "loss"


def use_log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(_PlainLog(minor_thresholds=(1, _WIDEST_GAP)))


def limit_blow_up(axes: Axes, result: Result) -> None:
    """Let a diverging loss leave the frame instead of flattening every other curve."""
    losses = np.array(list(result.loss.values()))
    finite = losses[np.isfinite(losses) & (losses > 0)]
    if result.diverged.any() and len(finite):
        top = min(1.5 * finite.max(), 100 * np.median(finite))
        axes.set_ylim(finite.min() / 1.5, top, auto=None)


def _positions(result: Result) -> Array:
    """A learner that takes no new samples is drawn against its steps."""
    return result.samples if result.samples.any() else result.steps


def _palette(old_lines: list[Line2D], count: int) -> list[str]:
    taken = {to_hex(line.get_color()) for line in old_lines}
    unused = [shade for shade in figures.COLOURS if to_hex(shade) not in taken]
    if count <= len(unused):
        return unused
    ramps = [[to_hex(colormaps[name](0.85 * i / count)) for i in range(count)] for name in _RAMPS]
    return min(ramps, key=lambda ramp: len(taken.intersection(ramp)))


def _mean_and_range(axes: Axes, x: Array, curves: Array, *, color: str, **look: Any) -> None:
    with np.errstate(invalid="ignore"):  # infinities of both signs
        mean = curves.mean(axis=0)
    axes.plot(x, mean, color=color, marker="o" if len(x) == 1 else None, **look)
    axes.update_datalim(np.column_stack([x, x]), updatey=False)  # even if every run diverged
    low, high = curves.min(axis=0), curves.max(axis=0)
    axes.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)


def _note_divergence(axes: Axes, results: list[Result]) -> None:
    diverged_at = np.concatenate([result.diverged_at for result in results])
    steps = diverged_at[diverged_at >= 0]
    note = f"{len(steps)} of {len(diverged_at)} runs diverged,\nthe first at step {steps.min():,}"
    height = 0.08 + 0.16 * len(axes.texts)  # above the note of an earlier call
    look: dict[str, Any] = {"color": "firebrick", "fontsize": 9, "backgroundcolor": "white"}
    axes.text(0.06, height, note, transform=axes.transAxes, **look)


def _mark_partings(axes: Axes, panel: Result, palette: list[str], look: dict[str, str]) -> None:
    # A mark must belong to one setting: the only one, or the one beside its control.
    main = setting_groups(panel)[0].rows
    if set(varying_labels(panel)) - {"trained_on"} or len(set(main.replica)) < len(main.replica):
        return
    tests = list(main.loss)
    if ladder.rungs(main):
        for rung, step in ladder.onsets(main):
            _mark(axes, main, step, color=palette[tests.index(rung)], label="_onset")
    elif len(tests) == 2:
        _mark(axes, main, main.parting_step(tests[0], tests[1], pooled=True)[0], **look)


def _mark(axes: Axes, result: Result, step: float, **look: Any) -> None:
    left_edge = result.samples[result.samples > 0].min()  # step 0 has no place on a log axis
    for samples in result.samples[result.steps == step]:  # none if the step is NaN
        axes.axvline(max(samples, left_edge), linestyle=":", linewidth=1.2, **look)
