"""The command that draws what runs and sweeps have saved."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hermfast._core.text import file_name, printable
from hermfast.cli.experiments import Level, Reference
from hermfast.cli.options import Imports, Overwrite, refuse_to_replace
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
        str | None,
        Option(help="loss, error, overlap or a measurement; for a sweep, any column or time."),
    ] = None,
    against: Annotated[
        str | None, Option(metavar="KEY", help="For a sweep: final values against this key.")
    ] = None,
    fit: Annotated[
        bool, Option("--fit", help="For a sweep: fit a power law, and print its exponent.")
    ] = False,
    logx: Annotated[bool | None, Option(help="For a sweep: force or forbid a log x axis.")] = None,
    logy: Annotated[bool | None, Option(help="Likewise for y.")] = None,
    level: Level = None,
    reference: Reference = None,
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
            help="For a sweep: fix a key, test or step, or keep a [list] of its values.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    imports: Imports = None,
) -> None:
    """Draw a saved result, or a sweep's curves, times, power laws or heat map."""
    from hermfast.experiments.runs import folders
    from hermfast.experiments.sweeps import folder, plots
    from hermfast.plotting import figures

    sweep_options: dict[str, Any] = {
        "against": against,
        "where": dict(toml_files.pair("--where", text) for text in where or []) or None,
        "fit": fit,
        "logx": logx,
        "logy": logy,
        "heatmap": heatmap if axes is None else axes.split(","),
        "level": level,
        "reference": reference,
    }
    only_for_sweeps = against, where, logx, logy, axes, level, reference
    fits: list[str] = []
    if folder.is_sweep(result):
        figure, name, fits = plots.draw(result, metric, **sweep_options)
        default = result / f"{file_name(name)}.png"
    elif fit or heatmap or any(value is not None for value in only_for_sweeps):
        raise ValueError(
            "--against, --fit, --logx, --logy, --level, --reference, --heatmap, --axes and "
            f"--where need a sweep's folder, which {result} is not"
        )
    else:
        path = folders.result_file(result)
        figure, name = _of_result(path, metric)
        default = path.with_name(f"{path.stem}-{file_name(name)}.png")
    out = out or default
    refuse_to_replace(out, overwrite)
    figures.write(figure, out)
    for line in fits:
        print(printable(line))
    print(f"Wrote {out}")


def _of_result(path: Path, metric: str | None) -> tuple["Figure", str]:
    from hermfast.experiments import kinds
    from hermfast.experiments.experiment import document_of
    from hermfast.plotting import curves
    from hermfast.plotting.metrics import default_metrics

    loaded = load(path)
    document = document_of(loaded)
    if isinstance(loaded, dict) and "status" in loaded:
        raise ValueError(f"{path} is one cell of a sweep; plot the sweep's folder, with --where")
    if metric is None and document is not None:
        return kinds.recorded(document).draw(loaded), "figure"
    if isinstance(loaded, Result):
        figure = curves.figure_of(loaded, metric)
        return figure, metric or default_metrics(loaded)[0]
    if document is not None:
        raise ValueError(f"--metric needs learning curves, which {document['kind']} does not save")
    raise ValueError(f"{path} must hold a Result, got a {type(loaded).__name__}")
