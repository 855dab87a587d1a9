"""The warnings of cells reach the user of the sweep, once each."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import hermfast as hf
from hermfast.experiments.sweeps import driver, isolation, local, work

TINY = {"steps": 99, "lr": 0.1, "replicas": 2, "data": {"dim": 2, "kurtosis": 4.0}}


@pytest.fixture
def warning_cells(monkeypatch):
    def run_launch(launch, *rest, run=work.run_launch):
        """Nested, so that it pickles by value, and patches the worker that it arrives in."""

        class ForeignWarning(RuntimeWarning):
            pass

        def outcomes(experiments, context):
            warnings.warn("use float64", hf.TruncationWarning, stacklevel=1)
            warnings.warn(f"lr is {experiments[0].lr:g}", ForeignWarning, stacklevel=1)
            return real(experiments, context)

        real = work._outcomes
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(work, "_outcomes", outcomes)
            return run(launch, *rest)

    monkeypatch.setattr(driver, "run_launch", run_launch)
    monkeypatch.setattr(local, "run_sent", partial(run_launch, run=work.run_sent))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_message_comes_once_and_divergence_never(warning_cells, tmp_path, workers):
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = hf.sweep(TINY, {"lr": [0.1, 1e9]}, out=tmp_path, workers=workers)
    assert set(report.status.values()) == {"done", "diverged"}
    assert sorted((str(w.message), w.category, w.filename) for w in caught) == [
        ("lr is 0.1", RuntimeWarning, __file__),
        ("lr is 1e+09", RuntimeWarning, __file__),
        ("use float64", hf.TruncationWarning, __file__),
    ]


def test_a_dry_run_warns_once(monkeypatch, tmp_path):
    def outcomes(*arguments, run=work._outcomes):
        warnings.warn("use float64", stacklevel=1)
        return run(*arguments)

    monkeypatch.setattr(work, "_outcomes", outcomes)
    with pytest.warns(UserWarning, match="use float64") as caught:
        hf.sweep(TINY, {"lr": [0.1, 0.2]}, out=tmp_path, dry_run=True)
    assert [w.filename for w in caught] == [__file__]


def test_the_warnings_of_other_threads_are_left_alone():
    with (
        pytest.warns(UserWarning, match="not a cell's"),
        isolation.isolated() as found,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(warnings.warn, "not a cell's").result()
    assert found == []
