"""The measured times as Markdown, and their place in docs/performance.md."""

import platform
import re
from importlib import metadata
from itertools import groupby, product
from pathlib import Path
from statistics import median

import numpy  # noqa: F401  so that its OpenBLAS is loaded
from threadpoolctl import threadpool_info

from bench.ratios import COMPARISONS, GRID, GRID_BATCHES, START_UP

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_SECTION = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)
_PACKAGES = (
    *("numba", "numpy", "scipy", "jax", "torch", "mkl_random"),
    *("scikit-learn", "python-picard", "distributed", "pandas"),
)


def report(seconds, notes, cores):
    """From benchmark name → seconds per unit of work. What was not measured is left out."""
    remarks = [*_grid_summaries(seconds, cores), *notes]
    sections = (
        _machine(seconds, cores),
        _table(["work", "time", "floor", "speed against peers"], _comparisons(seconds)),
        "\n".join(f"- {remark}" for remark in remarks),
        _table(["wait", "time"], _start_up(seconds)),
    )
    return "\n\n".join(filter(None, sections))


def grids(seconds, cores):
    """Each shape's time and its ratio to JAX, of which the manual has only a summary."""
    batches = [f"batch {size}" for size in GRID_BATCHES]
    tables = (
        _table([f"{name}: dim", "width", *batches], _grid(seconds, run))
        for run, name in _grid_runs(cores).items()
    )
    return "\n\n".join(filter(None, tables))


def missed(seconds):
    """Our own targets, which are no part of the manual."""
    lines = [
        f"{row.work} against {row.peer}: {ratio:.3g}×, for a target of {row.target:.3g}×"
        for row, ratio in _measured(seconds)
        if ratio < (row.target or 0)
    ]
    for name, (what, limit) in START_UP.items():
        if limit is not None and seconds.get(name, 0) > limit:
            lines.append(f"{what}: {_time(seconds[name])}, for a target of {limit} s")
    for run, shape in product(("grid", "cores"), GRID):
        if (times := _grid_times(seconds, run, shape)) and times[1] < times[0]:
            lines.append(f"{run} at {shape}: {times[1] / times[0]:.3g}× JAX")
    return "\n".join(f"missed: {line}" for line in lines)


def write(text):
    page = PAGE.read_text("utf-8")
    if not _SECTION.search(page):
        raise ValueError(f"{PAGE} has lost the comments that mark its measured section")
    PAGE.write_text(_SECTION.sub(lambda _: f"\n{text}\n\n", page), "utf-8")


def _machine(seconds, cores):
    about = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    vectors = "AVX-512" if "avx512f" in about.get("flags", "") else "no AVX-512"
    name, family = about.get("model name", platform.machine()), about.get("cpu family", "unknown")
    versions = ", ".join(f"{package} {_version(package)}" for package in _PACKAGES)
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    lines = [
        f"- Hardware: {name} (family {family}, {vectors}), {cores} cores.",
        f"- Versions: Python {platform.python_version()}, {versions}.",
        f"- OpenBLAS's kernel: {', '.join(sorted(kernels)) or 'not in use'}.",
    ]
    limits = "multiply-add-float32", "multiply-add-float64", "read", "write"
    if all(limit in seconds for limit in limits):
        single, double, read, written = (1e-9 / seconds[limit] for limit in limits)
        lines.append(
            f"- One core's limits: {2 * single:.0f} GFLOP/s in float32 and {2 * double:.0f} in "
            f"float64; memory reads at {read:.1f} GB/s and writes at {written:.1f}."
        )
    return "\n".join(lines)


def _version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "absent"


def _measured(seconds):
    """Each comparison that has its times, with its ratio to the best peer."""
    for row in COMPARISONS:
        if all(name in seconds for name in (row.ours, *row.peers)):
            best = min(seconds[name] for name in row.peers)
            yield row, best / seconds[row.ours]


def _comparisons(seconds):
    for work, group in groupby(_measured(seconds), lambda measured: measured[0].work):
        rows, ratios = zip(*group, strict=True)
        peers = (f"{ratio:.3g}× {row.peer}" for row, ratio in zip(rows, ratios, strict=True))
        yield work, _time(seconds[rows[0].ours]), _floor(rows[0].needs, seconds), "; ".join(peers)


def _start_up(seconds):
    for name, (what, _) in START_UP.items():
        if name in seconds:
            yield what, _time(seconds[name])


def _grid_times(seconds, run, shape):
    """Ours and JAX's, if both were measured."""
    times = [seconds.get("{}-{}-{}-{}-{}".format(run, who, *shape)) for who in ("us", "jax")]
    return None if None in times else times


def _grid_runs(cores):
    return {"grid": "one core", "cores": f"{cores} cores"}


def _grid_summaries(seconds, cores):
    for run, name in _grid_runs(cores).items():
        pairs = filter(None, (_grid_times(seconds, run, shape) for shape in GRID))
        if ratios := [theirs / ours for ours, theirs in pairs]:
            yield (
                f"On {name}, a grid of {len(ratios)} shapes runs at {min(ratios):.3g}× to "
                f"{max(ratios):.3g}× JAX, with a median of {median(ratios):.3g}×."
            )


def _grid(seconds, run):
    def cell(shape):
        times = _grid_times(seconds, run, shape)
        return f"{_time(times[0])}, {times[1] / times[0]:.3g}×" if times else ""

    for dim, width in dict.fromkeys(shape[:2] for shape in GRID):
        if any(cells := [cell((dim, width, batch)) for batch in GRID_BATCHES]):
            yield str(dim), str(width), *cells


def _floor(needs, seconds):
    if not needs or not needs.keys() <= seconds.keys():
        return "–"
    return _time(max(amount * seconds[limit] for limit, amount in needs.items()))


def _table(header, rows):
    top, *lines = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([top, "|---" * len(header) + "|", *lines]) if lines else ""


def _time(seconds):
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next((name for name, size in units.items() if seconds >= 0.9995 * size), "ns")
    return f"{seconds / units[unit]:.3g} {unit}"
