"""The commands that build a model, or draw from one."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hermfast as hf
from hermfast import cumulants
from hermfast._core.backends import choose_backend
from hermfast._core.checks import float_dtype, integer, number, one_of
from hermfast.cli.options import Imports, Overwrite, refuse_to_replace
from hermfast.cli.sample_files import standard_units_note, write_samples
from hermfast.cumulants.solver import MAX_SOLVED_DEGREE
from hermfast.io.files import checked_target
from hermfast.models.column_notes import column_notes
from hermfast.models.inputs.from_moments import cumulants_from_moments, in_own_units

_MAX_ROWS = 10**12
_MAX_DIM = 10**7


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
    imports: Imports = None,
) -> None:
    """Draw samples. A task's label is the last column, or the last columns if it is a vector."""
    refuse_to_replace(out, overwrite)
    rows = range(integer("--start", start), start + integer("-n", n, 0, _MAX_ROWS))
    key = hf.Key.from_rng(integer("--seed", seed))
    source = _source(file, coef, dim)
    write_samples(out, source, rows, key, float_dtype(dtype), choose_backend(device).name)
    if file is not None and column_notes(source).standardized:
        print(standard_units_note(file.with_suffix(".json")), file=sys.stderr)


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
    skewness = number("--skewness", skewness)
    kurtosis = number("--kurtosis", kurtosis)
    targets, unit = cumulants_from_moments(
        number("--mean", mean), number("--variance", variance), skewness, kurtosis
    )
    degree = integer("--degree", degree, 3, MAX_SOLVED_DEGREE)
    if region is not None:
        _check_figure(region, overwrite)
    try:
        solutions = (
            cumulants.roots(targets, degree=degree)
            if all_roots
            else [cumulants.solve(targets, degree=degree)]
        )
    except (cumulants.OutOfReachError, cumulants.ImpossibleCumulantsError):
        # The figure shows why the target fails, but a failed command replaces no file.
        if region is not None and not region.exists():
            _write_figure(region, skewness, kurtosis)
        raise
    if region is not None:
        _write_figure(region, skewness, kurtosis)
    for solution in solutions:
        coef = in_own_units(solution.coef, unit)
        print(f"coef = {coef.tolist()}  # {'' if solution.monotone else 'not '}monotone")


def _check_figure(path: Path, overwrite: bool) -> None:
    from hermfast.plotting.figures import FORMATS

    one_of("--plot format", path.suffix[1:].lower(), FORMATS)
    checked_target(path)
    refuse_to_replace(path, overwrite)


def _write_figure(path: Path, skewness: float, kurtosis: float) -> None:
    from hermfast.cli.region import draw
    from hermfast.plotting import figures

    figures.write(draw(skewness, kurtosis), path)
    print(f"# Wrote {path}")


def _source(file: Path | None, coef: str | None, dim: int | None) -> hf.Model | hf.Task:
    if file is not None and coef is None and dim is None:
        loaded = hf.load(file)
        if not isinstance(loaded, hf.Model | hf.Task):
            raise ValueError(f"{file} must hold a model or a task, got a {type(loaded).__name__}")
        return loaded
    if file is not None or coef is None:
        raise ValueError("sample takes either a saved FILE, or --coef with an optional --dim")
    try:
        numbers = [float(text) for text in coef.strip("[] ").split(",")]
    except ValueError:
        raise ValueError(f"--coef must be numbers with commas between, got {coef!r}") from None
    return hf.HermiteModel(numbers, dim=1 if dim is None else integer("--dim", dim, 1, _MAX_DIM))
