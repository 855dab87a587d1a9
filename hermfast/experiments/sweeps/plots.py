"""``plot_sweep``: choose the figure that a request asks for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from hermfast._core.checks import as_list, flag
from hermfast.experiments.sweeps import scaling
from hermfast.experiments.sweeps.dataset import read_cube
from hermfast.experiments.sweeps.heat_maps import heat_map
from hermfast.experiments.sweeps.line_plots import against_key, curves
from hermfast.experiments.sweeps.selection import Selection, default_metric
from hermfast.io.files import PathLike


class Drawing(NamedTuple):
    figure: Figure
    name: str  # for its file
    fits: list[str]  # a line of text for each curve that was to be fitted


def plot_sweep(
    path: PathLike,
    metric: str | None = None,
    *,
    against: str | None = None,
    where: Mapping[str, Any] | None = None,
    fit: bool = False,
    logx: bool | None = None,
    logy: bool | None = None,
    heatmap: bool | Sequence[str] = False,
    level: float | None = None,
    reference: str | None = None,
) -> Figure:
    """A figure of a sweep's folder, as ``hermfast plot`` draws it.

    Times are medians between quartiles, and other numbers are means with their standard error.
    Runs that never got there, diverged or failed are counted at the top of the panel.

    Args:
        metric: any variable of ``load_sweep`` but an array, or a prefix such as "onset_time".
        against: the key along x, for a curve's last value. By default the step, or the first key.
        where: axis → a value, or a list of them.
        fit: draw each curve's power law, as from ``sweep_exponent``.
        logx, logy: force or forbid a log axis. By default one is used for a wide range.
        heatmap: instead, last values over two keys; True for the first two.
        level, reference: as in ``load_sweep``.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as out:
    ...     report = hf.sweep(lambda rng, d: {"time": d**3}, {"d": [2, 4]}, out=out, workers=1)
    ...     plot_sweep(out, "time", fit=True).axes[0].get_yscale()
    'log'
    """
    return draw(path, metric, against, where, fit, logx, logy, heatmap, level, reference).figure


def draw(
    path: PathLike,
    metric: str | None,
    against: str | None,
    where: Mapping[str, Any] | None,
    fit: bool,
    logx: bool | None,
    logy: bool | None,
    heatmap: bool | Sequence[str],
    level: float | None,
    reference: str | None,
) -> Drawing:
    cube = read_cube(path, level, reference)
    if metric is None:
        wants_time = flag("fit", fit) or level is not None
        metric = scaling.default_time(cube) if wants_time else default_metric(cube)
    data = Selection(cube, metric, where or {})
    if heatmap:
        if fit or against or logx is not None or logy is not None:
            raise ValueError("a heat map takes no --fit, --against, --logx or --logy")
        keys = None if heatmap is True else as_list(heatmap)
        return Drawing(heat_map(data, keys), f"{metric}-heatmap", [])
    if len(data.steps) > 1 and against in (None, cube.step_axis) and not fit:
        return Drawing(curves(data, logx, logy), f"{metric}-curves", [])
    key = scaling.key_across(data, against)
    figure, fits = against_key(data, key, fit, logx, logy)
    name = f"{metric}-curves" if against is None else f"{metric}-against-{key}"
    return Drawing(figure, f"{name}-fit" if fit else name, fits)
