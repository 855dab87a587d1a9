"""Holds every library to one core, and prints the report at the end."""

import os
from functools import partial

import pytest
from threadpoolctl import threadpool_limits

from bench import report

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[:1])  # before JAX and PyTorch size their thread pools
os.environ["JAX_PLATFORMS"] = "cpu"

collect_ignore = ["gpu.py"]  # a script that needs CuPy; scripts/check-gpu runs it

_PASSES = 3
_best_seconds, _notes, _left_out = {}, [], []


def pytest_collection_modifyitems(items):
    """Go through the whole suite several times, so that a slow spell cannot decide a ratio."""

    def its_pass(item):
        return item.callspec.params.get("record", 0) if hasattr(item, "callspec") else 0

    kept = (item for item in items if not (its_pass(item) and "record_once" in item.fixturenames))
    items[:] = sorted(kept, key=its_pass)


@pytest.fixture(params=range(_PASSES))
def record(benchmark):
    """``record(name, run, units)`` times ``run`` and keeps its best time per unit of work."""

    def measure(name, run, units, rounds=5):
        benchmark.group = name
        with threadpool_limits(1):
            benchmark.pedantic(run, rounds=rounds, warmup_rounds=int(rounds > 1))
        if benchmark.stats:
            seconds = benchmark.stats.stats.min / units
            _best_seconds[name] = min(seconds, _best_seconds.get(name, seconds))

    return measure


@pytest.fixture
def record_once(record):
    """For what takes too long to repeat; it runs in the first pass only."""
    return partial(record, rounds=1)


@pytest.fixture
def times():
    """name → seconds per unit of work, for what is timed in another process."""
    return _best_seconds


@pytest.fixture
def note():
    """``note(text)`` prints a line under the table."""
    return _notes.append


@pytest.fixture
def use_cores():
    def pin(count):
        """None for all of them."""
        if count and len(CORES) < count:
            pytest.skip(f"needs {count} cores")
        os.sched_setaffinity(0, CORES[:count])

    yield pin
    pin(1)


def pytest_deselected(items):
    _left_out.extend(items)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, exitstatus, config):
    measured = _best_seconds, _notes, len(CORES)
    terminalreporter.section("best time per unit of work; ratios above 1 favour hermfast")
    terminalreporter.write_line(report.report(*measured))
    terminalreporter.write_line(report.grids(_best_seconds, len(CORES)))
    terminalreporter.write_line(report.missed(_best_seconds))
    whole = config.args == ["bench"] and not _left_out and not config.option.collectonly
    if whole and exitstatus == pytest.ExitCode.OK and _best_seconds:
        report.write(report.report(*measured))
        terminalreporter.write_line(f"\nWrote {report.PAGE}")
