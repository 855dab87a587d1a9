"""The measured times as Markdown, and their place in docs/performance.md."""

import platform
import re
from importlib import metadata
from pathlib import Path

from bench.ratios import COMPARISONS, GRID, GRID_BATCHES, START_UP, training

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_SECTION = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)
_PACKAGES = (
    *("numba", "numpy", "scipy", "jax", "torch", "mkl_random"),
    *("scikit-learn", "python-picard", "distributed", "pandas"),
)


def report(seconds, notes, cores):
    """From benchmark name → seconds per unit of work. What was not measured is left out."""
    sections = (
        _machine(seconds, cores),
        _table(
            ["work", "hermfast", "floor", "peer", "peer's time", "ratio", "target"],
            _comparisons(seconds),
        ),
        "\n".join(f"- {note}" for note in notes),
        _table(["start-up", "time", "target"], _start_up(seconds)),
        _table(["dim", "width", "floor", *(f"batch {b}" for b in GRID_BATCHES)], _grid(seconds)),
    )
    return "\n\n".join(filter(None, sections))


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
    lines = [
        f"- Hardware: {name} (family {family}, {vectors}), {cores} cores.",
        f"- Versions: Python {platform.python_version()}, {versions}.",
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


def _comparisons(seconds):
    for work, peer, ours, peers, target, needs in COMPARISONS:
        if all(name in seconds for name in (ours, *peers)):
            best = min(seconds[name] for name in peers)
            ratio = best / seconds[ours]
            goal = "none" if target is None else f"{target:.3g}×" + " (missed)" * (ratio < target)
            own = work, _time(seconds[ours]), _floor(needs, seconds)
            yield *own, peer, _time(best), f"{ratio:.3g}×", goal


def _start_up(seconds):
    for name, (what, limit) in START_UP.items():
        if name in seconds:
            goal = "none" if limit is None else f"{limit} s" + " (missed)" * (seconds[name] > limit)
            yield what, _time(seconds[name]), goal


def _grid(seconds):
    def cell(shape):
        ours, theirs = (
            seconds.get("grid-{}-{}-{}-{}".format(who, *shape)) for who in ("us", "jax")
        )
        if ours is None or theirs is None:
            return ""
        return f"{_time(ours)}, {theirs / ours:.3g}×" + " (slower)" * (theirs < ours)

    for dim, width in dict.fromkeys(shape[:2] for shape in GRID):
        if any(cells := [cell((dim, width, batch)) for batch in GRID_BATCHES]):
            yield str(dim), str(width), _floor(training(dim, width), seconds), *cells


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
