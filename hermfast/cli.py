"""The ``hermfast`` command. Slow imports wait until a command needs them."""

import io
import json
import platform
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm
from typer import Argument, Option

from hermfast import _gpu, cli_data, cumulants
from hermfast._backends import backend
from hermfast._checks import float_dtype, integer, number
from hermfast._files import refuse_to_replace
from hermfast._threads import thread_count
from hermfast._version import __version__
from hermfast.experiments import toml_files
from hermfast.experiments.sample_files import write_samples
from hermfast.key import Key
from hermfast.models.base import Model, Task
from hermfast.models.from_moments import cumulants_from_moments
from hermfast.models.hermite_model import HermiteModel
from hermfast.result import Result
from hermfast.store import FORMAT_VERSION, library_versions, load
from hermfast_kernels.cpu.simd import PANEL_BYTES

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Fast online learning from non-Gaussian data."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


@app.command()
def run(
    experiment: Annotated[str, Argument(metavar="NAME_OR_TOML", help="A preset, or a TOML file.")],
    out: Annotated[
        Path | None, Option(help="Output folder. Default: a new one in results/.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key, as in network.width=64."),
    ] = None,
    device: Annotated[str | None, Option(help="cpu or cuda. Default: the device key.")] = None,
    threads: Annotated[int | None, Option(help="Default: every core.")] = None,
    progress: Annotated[bool | None, Option(help="Default: only in a terminal.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run an experiment; write its result, networks, CSV and figure.

    Exits with 1 if a replica diverged, after writing everything.
    """
    from hermfast.experiments import folders, kinds
    from hermfast.experiments.experiment import Context, any_diverged

    path = toml_files.locate(experiment)
    changes = (overrides or []) + ([] if device is None else [f"device={device}"])
    settings = kinds.parse(toml_files.read(path, changes))
    with folders.claimed(out, path.stem, overwrite) as claimed:
        outcome = settings.run(Context(progress, threads))
        folder = folders.write(claimed, settings, outcome, overwrite)
    print(settings.summary(outcome.result))
    print(f"Wrote {', '.join(folders.files_in(folder))} to {folder}")
    raise typer.Exit(int(any_diverged(outcome.result)))


@app.command("list")
def list_presets(
    name: Annotated[str | None, Argument(help="Print this preset's TOML, to edit.")] = None,
) -> None:
    """List the presets, or print one."""
    if name is not None:
        sys.stdout.buffer.write(toml_files.locate(name).read_bytes())
        return
    for preset, path in toml_files.presets().items():
        print(f"{preset:<22} {toml_files.read(path)['title']}")


@app.command()
def sample(
    file: Annotated[Path | None, Argument(help="A saved model or task.")] = None,
    coef: Annotated[
        str | None, Option(help="Instead of FILE: Hermite coefficients, as 0,1,0.2.")
    ] = None,
    dim: Annotated[int | None, Option(help="Columns, with --coef. Default: 1.")] = None,
    n: Annotated[float, Option("-n", "--rows", metavar="<int>", help="How many rows.")] = 10,
    seed: Annotated[int, Option()] = 0,
    start: Annotated[int, Option(help="The first row of the stream to write.")] = 0,
    dtype: Annotated[str, Option(help="float32 or float64.")] = "float32",
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
    out: Annotated[Path | None, Option(help="A .npy or .csv file. Default: print CSV.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw samples. A task's label is the last column."""
    refuse_to_replace(out, overwrite)
    source, key = _source(file, coef, dim), Key.from_rng(integer("--seed", seed))
    rows = range(integer("--start", start), start + integer("-n", n))
    write_samples(out, source, rows, key, float_dtype(dtype), backend(device).name)


@app.command()
def solve(
    skewness: Annotated[float, Option()] = 0,
    kurtosis: Annotated[float, Option(help="Excess kurtosis: 0 for a Gaussian.")] = 0,
    mean: Annotated[float, Option()] = 0,
    variance: Annotated[float, Option()] = 1,
    degree: Annotated[int, Option(help="From 3 to 9.")] = 3,
    all_roots: Annotated[bool, Option("--all", help="Every root, not only the nearest.")] = False,
    region: Annotated[
        Path | None, Option("--plot", help="Draw what each degree reaches: .png, .pdf or .svg.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find Hermite coefficients with these moments, nearest to Gaussian first."""
    skewness, kurtosis = number("--skewness", skewness), number("--kurtosis", kurtosis)
    targets = cumulants_from_moments(
        number("--mean", mean), number("--variance", variance), skewness, kurtosis
    )
    if region is not None:  # first, since it also shows why a target fails
        from hermfast.experiments import figures
        from hermfast.experiments.region import draw

        refuse_to_replace(region, overwrite)
        figures.write(draw(skewness, kurtosis), region)
        print(f"# Wrote {region}")
    solutions = (
        cumulants.roots(targets, degree=degree)
        if all_roots
        else [cumulants.solve(targets, degree=degree)]
    )
    for solution in solutions:
        print(f"coef = {solution.coef.tolist()}  # {'' if solution.monotone else 'not '}monotone")


app.command()(cli_data.cumulants)
app.command()(cli_data.fit)


@app.command()
def plot(
    result: Annotated[Path, Argument(help="A saved Result, or a run's folder.")],
    out: Annotated[
        Path | None, Option(help="A .png, .pdf or .svg file. Default: a .png beside the result.")
    ] = None,
    metric: Annotated[
        str | None, Option(help="loss, error or overlap. Default: its own figure.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a saved result."""
    from hermfast.experiments import curves, figures, folders, kinds
    from hermfast.experiments.experiment import document_of

    path = folders.result_file(result)
    document = document_of(loaded := load(path))
    if metric is None and document is not None:
        figure = kinds.parse(document).draw(loaded)
    elif isinstance(loaded, Result):
        metric = metric or ("loss" if loaded.loss or not loaded.directions else "overlap")
        figure = curves.draw(loaded, metric)
    elif document is not None:
        raise ValueError(f"--metric needs learning curves, which {document['kind']} does not save")
    else:
        raise ValueError(f"{path} must hold a Result, got a {type(loaded).__name__}")
    out = out or path.with_name(f"{path.stem}-{metric or 'figure'}.png")
    refuse_to_replace(out, overwrite)
    figures.write(figure, out)
    print(f"Wrote {out}")


@app.command()
def info(
    file: Annotated[Path | None, Argument(help="Describe this saved file instead.")] = None,
) -> None:
    """Show versions and hardware, or what a saved file holds."""
    if file is not None:
        from hermfast.experiments.experiment import document_of
        from hermfast.experiments.folders import result_file

        document = document_of(loaded := load(result_file(file)))
        if isinstance(loaded, Result):
            print(f"{loaded}\n{loaded.key}\n{json.dumps(document or loaded.settings, default=str)}")
        else:
            print(loaded if document is None else json.dumps(document))
        return
    facts = library_versions() | {
        "file format": str(FORMAT_VERSION),
        "cpu": f"{platform.machine()}, {thread_count()} threads, {PANEL_BYTES}-byte panels",
        "gpu": _gpu.describe(),
    }
    for name, value in facts.items():
        print(f"{name:<12} {value}")


def _source(file: Path | None, coef: str | None, dim: int | None) -> Model | Task:
    if file is not None and coef is None and dim is None:
        loaded = load(file)
        if not isinstance(loaded, Model | Task):
            raise ValueError(f"{file} must hold a model or a task, got a {type(loaded).__name__}")
        return loaded
    if file is not None or coef is None:
        raise ValueError("sample takes either a saved FILE, or --coef with an optional --dim")
    try:
        numbers = [float(text) for text in coef.strip("[] ").split(",")]
    except ValueError:
        raise ValueError(f"--coef must be numbers with commas between, got {coef!r}") from None
    return HermiteModel(numbers, dim=1 if dim is None else dim)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tqdm.write(f"warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input is one line, and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a panel's name may not fit the locale
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return app(arguments, prog_name="hermfast", standalone_mode=False) or 0
    except typer.TyperException as error:
        problem = error.format_message()
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, MemoryError, _gpu.DeviceError) as error:
        problem = str(error)
    print(f"error: {' '.join(problem.split())}", file=sys.stderr)
    return 2
