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

from hermfast._core import gpu
from hermfast._core.text import printable
from hermfast._core.threads import thread_count
from hermfast._version import __version__
from hermfast.cli import clones, cumulants, experiments, fit, models, plot
from hermfast.cli.options import Imports
from hermfast.io.archive import FORMAT_VERSION, library_versions
from hermfast.result import Result
from hermfast.store import load
from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Fast online learning from non-Gaussian data."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


app.command()(experiments.run)
app.command()(experiments.sweep)
app.command("list")(experiments.list_presets)
for _command in models.sample, models.solve, cumulants.cumulants, fit.fit, clones.clones, plot.plot:
    app.command()(_command)


@app.command()
def info(
    file: Annotated[Path | None, Argument(help="A saved file, or a folder of results.")] = None,
    level: experiments.Level = None,
    reference: experiments.Reference = None,
    imports: Imports = None,
) -> None:
    """Show versions and hardware, what a saved file holds, or a sweep's means and times."""
    if file is not None:
        print(_described(file, level, reference))
        return
    facts = library_versions() | {
        "file format": str(FORMAT_VERSION),
        "cpu": f"{platform.machine()}, {thread_count()} threads, {PANEL_BYTES}-byte panels",
        "gpu": gpu.describe(),
    }
    for name, value in facts.items():
        print(f"{name:<12} {value}")


def _described(path: Path, level: float | None, reference: str | None) -> str:
    from hermfast.experiments.experiment import document_of
    from hermfast.experiments.runs.folders import result_file
    from hermfast.experiments.sweeps import folder, overview

    if folder.is_sweep(path):
        return overview.overview(path, level, reference)
    if level is not None or reference is not None:
        raise ValueError(f"--level and --reference need a sweep's folder, which {path} is not")
    loaded = load(result_file(path))
    document = document_of(loaded)
    if isinstance(loaded, Result):
        return f"{loaded}\n{loaded.key}\n{json.dumps(document or loaded.settings, default=str)}"
    return str(loaded) if document is None else json.dumps(document)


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
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except typer.TyperException as error:
        problem = error.format_message()
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, gpu.DeviceError) as error:
        problem = str(error)
    except MemoryError as error:
        problem = f"memory ran out; ask for smaller sizes, or for more memory. {error}"
    print(f"error: {printable(' '.join(problem.split()))}", file=sys.stderr)
    return 2
