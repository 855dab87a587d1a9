"""The command that draws what runs and sweeps have saved."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hermfast._core.text import file_name
from hermfast.cli.options import Overwrite, refuse_to_replace
from hermfast.experiments.settings import toml_files
from hermfast.result import Result
from hermfast.store import load

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    result: Annotated[Path, Argument(help="A saved result, or a run's or a sweep's folder.")],
    out: Annotated[
        Path | None, Option(help="A .png, .pdf or .svg file. Default: a .png beside the result.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="loss, error or overlap; for a sweep, any column.")
    ] = None,
    heatmap: Annotated[
        bool, Option("--heatmap", help="For a sweep: final values over two keys.")
    ] = False,
    axes: Annotated[
        str | None, Option(metavar="X,Y", help="The heat map's keys. Default: the first two.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="For a sweep: fix a key or a test; or a step, to plot against a key.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a saved result, or a sweep's curves or heat map."""
    from hermfast.experiments.runs import folders
    from hermfast.experiments.sweeps import dataset, folder, means, plots
    from hermfast.plotting import figures

    if folder.is_sweep(result):
        cube = dataset.read_cube(result)
        fixed = dict(toml_files.pair("--where", text) for text in where or [])
        metric, heatmap = metric or means.default_metric(cube), heatmap or axes is not None
        keys = None if axes is None else axes.split(",")
        figure = (
            plots.heat_map(cube, metric, fixed, keys)
            if heatmap
            else plots.curves(cube, metric, fixed)
        )
        default = result / f"{file_name(metric)}-{'heatmap' if heatmap else 'curves'}.png"
    elif heatmap or axes or where:
        raise ValueError(
            f"--heatmap, --axes and --where need a sweep's folder, which {result} is not"
        )
    else:
        figure, name = _of_result(path := folders.result_file(result), metric)
        default = path.with_name(f"{path.stem}-{name}.png")
    refuse_to_replace(out := out or default, overwrite)
    figures.write(figure, out)
    print(f"Wrote {out}")


def _of_result(path: Path, metric: str | None) -> tuple["Figure", str]:
    from hermfast.experiments import kinds
    from hermfast.experiments.experiment import document_of
    from hermfast.plotting import curves

    document = document_of(loaded := load(path))
    if isinstance(loaded, dict) and "status" in loaded:
        raise ValueError(f"{path} is one cell of a sweep; plot the sweep's folder, with --where")
    if metric is None and document is not None:
        return kinds.recorded(document).draw(loaded), "figure"
    if isinstance(loaded, Result):
        metric = metric or ("loss" if loaded.loss or not loaded.directions else "overlap")
        return curves.plot(loaded, metric=metric), metric
    if document is not None:
        raise ValueError(f"--metric needs learning curves, which {document['kind']} does not save")
    raise ValueError(f"{path} must hold a Result, got a {type(loaded).__name__}")
