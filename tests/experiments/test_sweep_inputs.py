"""What a cell is given, and what it cannot do to the sweep around it."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(function, values, **options):
    return hf.sweep(function, {"x": values}, **{"out": "out", "workers": 1} | options)


def constant(rng, x, **fixed):
    return {"y": 1}


def test_values_arrive_as_given():
    def kinds(rng, x, array, path, number):
        assert (x, (2 * array).tolist(), path, type(number)) == ((1, 2), [2, 4], Path("a"), int)
        return {"y": 1}

    fixed = {"array": np.array([1, 2]), "path": Path("a"), "number": np.int8(3)}
    assert sweep(kinds, [(1, 2)], overrides=fixed).problems == {}


@pytest.mark.parametrize(
    ("values", "overrides"), [([1], {"weights": {0: 0.5, 1: 5.0}}), ([[{0: 0.5}]], {})]
)
def test_keys_that_are_not_text_are_refused(values, overrides):
    with pytest.raises(TypeError, match="must be text, got 0"):
        sweep(constant, values, overrides=overrides)
    assert not os.listdir()


@pytest.mark.parametrize("status", [0, 143])
def test_a_cell_that_exits_fails_alone(status):
    report = sweep(lambda rng, x: sys.exit(status) if x == 2 else {"y": x}, [1, 2, 3])
    assert list(report.status.values()) == ["done", "failed", "done"]
    assert f"sys.exit({status})" in report.problems["x=2 replica=0"]


@pytest.mark.parametrize("handler", [signal.SIG_DFL, lambda *_: sys.exit(1)])
def test_sigterm_still_ends_the_sweep(handler):
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(SystemExit):
            sweep(lambda rng, x: signal.raise_signal(signal.SIGTERM), [1, 2])
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert not os.listdir("out/cells")


def test_a_cell_that_changes_folder_moves_nothing(tmp_path):
    def wander(rng, x):
        os.chdir("elsewhere")
        return {"y": x}

    os.mkdir("elsewhere")
    assert sweep(wander, [1, 2]).ok
    assert Path.cwd() == tmp_path
    assert hf.load_sweep("out").y.values.tolist() == [[1], [2]]


def test_numbers_that_differ_by_rounding_are_one_point():
    def echo(rng, x):
        return {"y": x}

    sweep(echo, np.arange(1, 5) * 0.1)
    assert sweep(echo, [0.3, 0.3000001]).ran == 1
    assert hf.load_sweep("out").sizes["x"] == 5
    (line,) = hf.plot_sweep("out", "y", against="x", where={"x": [0.1, 0.3]}).axes[0].lines[:1]
    assert line.get_ydata().tolist() == [0.1, 3 * 0.1]
    with pytest.raises(ValueError, match="one setting twice"):
        sweep(echo, [0.7, 7 * 0.1])


def test_so_are_an_experiments():
    small = {"steps": 2, "network": {"width": 2}, "data": {"dim": 2, "kurtosis": 1.0}}
    small["measure"] = {"test_size": 2}
    assert hf.sweep(small | {"lr": 0.03}, {}, out="out", workers=1).ran == 1
    assert hf.sweep(small, {"lr": [0.1 * 0.3 + 4e-18]}, out="out", workers=1).ran == 0


@pytest.mark.parametrize(("first", "second"), [(1, True), (False, 0.0), (None, "null")])
def test_values_that_a_table_would_merge_are_refused(first, second):
    with pytest.raises(ValueError, match="cannot take both"):
        sweep(constant, [first, second])
    assert not os.listdir()
    sweep(constant, [first])
    with pytest.raises(ValueError, match="cannot take both"):
        sweep(constant, [second])


def test_a_blas_that_a_cell_loads_has_one_thread(python, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    python(
        "import hermfast as hf, threadpoolctl\n"
        "def threads(rng):\n"
        "    import scipy.linalg\n"
        "    pools = threadpoolctl.ThreadpoolController().select(user_api='blas').info()\n"
        "    assert {pool['num_threads'] for pool in pools} == {1}\n"
        "    return {'y': 1}\n"
        "assert hf.sweep(threads, {}, out='out', workers=1).ok"
    )
