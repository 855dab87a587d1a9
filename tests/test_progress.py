"""What a long job writes to a log, and to a terminal."""

import io
import re
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import hermfast as hf
from hermfast._core import progress as _progress
from hermfast._core.progress import progress_bar, whole_job
from hermfast.experiments.sweeps import work
from tests.experiments.processes import until


class Log(io.StringIO):
    def lines(self):
        assert not re.search("[\r\x1b]", self.getvalue())
        return self.getvalue().splitlines()

    def await_line(self, pattern):
        until(lambda: any(re.fullmatch(f"hermfast: {pattern}", line) for line in self.lines()))


@pytest.fixture
def log(monkeypatch):
    """Stands in for the stderr of progress, which must leave no thread behind."""
    log = Log()
    monkeypatch.setattr(_progress, "sys", SimpleNamespace(stderr=log))
    before = set(threading.enumerate())
    yield log
    assert set(threading.enumerate()) <= before


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(_progress, "LINE_SECONDS", 0.005)


@pytest.mark.parametrize("progress", [None, True])
def test_lines_come_without_updates_and_count_only_this_call_s_pace(
    log, often, monkeypatch, progress
):
    now = [0]
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with progress_bar(progress, total=10, initial=2, unit="cell", smoothing=0.02) as bar:
        log.await_line(r"20% done \(2 of 10 cells\), 00:00 gone, \? left")
        bar.update(2)
        now[0] = 100
        log.await_line(r"40% done \(4 of 10 cells\), 01:40 gone, 05:00 left")
        bar.update(10 - bar.n)
    assert log.lines()[-1] == "hermfast: 100% done (10 of 10 cells), 01:40 gone, 00:00 left"


@pytest.mark.parametrize(("progress", "lines"), [(None, 0), (False, 0), (True, 1)])
def test_short_jobs(log, task, progress, lines):
    hf.train(hf.TwoLayerNet(6, 3, rng=0), task, steps=99, lr=0.1, test_size=5, progress=progress)
    x = np.random.default_rng(0).normal(size=(20, 3))
    hf.fit_gan(x, latents=2, width=3, epochs=2, rng=0, progress=progress)
    assert len(log.lines()) == 2 * lines
    assert all(re.search(r"100% done, \S+ gone, 00:00 left$", line) for line in log.lines())


@pytest.mark.parametrize(("algorithm", "done"), [("parallel", 10), ("deflation", 5)])
def test_fastica_writes_lines_while_it_iterates(log, often, algorithm, done):
    calls = []

    def cube(s):
        if len(calls) == 1:
            log.await_line(f"FastICA {done}% done, .* left")
        calls.append(s)
        return s**3, (3 * s**2).mean(axis=-1)

    x = np.random.default_rng(0).uniform(size=(200, 2))
    hf.FastICA(algorithm=algorithm, fun=cube, max_iter=10, random_state=0).fit(x)
    assert "FastICA 100% done" in log.lines()[-1]


def test_a_short_fastica_draws_no_bar_unless_asked(log, monkeypatch):
    log.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", log)
    monkeypatch.setattr("hermfast.learners.ica.estimator._QUIET_SECONDS", 3600)
    x = np.random.default_rng(0).uniform(size=(200, 2))
    hf.FastICA(random_state=0).fit(x)
    assert "FastICA" not in log.getvalue()
    hf.FastICA(random_state=0, progress=True).fit(x)
    assert "FastICA: 100%" in log.getvalue()


def test_false_is_silent_however_long(log, often):
    threads = threading.active_count()
    with whole_job(False), progress_bar(False, total=1):
        assert threading.active_count() == threads
    assert not log.lines()


def test_a_loop_that_fails_stops_its_lines_and_claims_no_end(log, often):
    def loop():
        for epoch in progress_bar(True, range(3, 8), "GAN", 8, initial=3):
            if epoch == 4:
                log.await_line("GAN 50% done, .*")
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop()
    assert "100%" not in log.getvalue()


def test_a_sweep_writes_lines_while_no_cell_finishes(log, often, monkeypatch, tmp_path):
    def slow(*arguments, run=work._outcomes):
        log.await_line(r"0% done \(0 of 2 cells\), .*")
        return run(*arguments)

    monkeypatch.setattr(work, "_outcomes", slow)
    tiny = {"steps": 9, "lr": 0.1, "replicas": 2, "data": {"dim": 2, "kurtosis": 4.0}}
    assert hf.sweep(tiny, {}, out=tmp_path, workers=1).ok
    assert all("of 2 cells" in line for line in log.lines())


def test_a_whole_job_writes_the_lines_of_its_parts(log, often):
    with whole_job(None):
        log.await_line(r"running for \S+")
        with progress_bar(None, total=1) as bar:
            bar.update()
        log.await_line(r"running for \S+; part 1: 100% done, .*")
        with progress_bar(False, total=4) as bar:
            bar.update(1)
            log.await_line(r"running for \S+; part 2: 25% done, .* left")
    assert all("running for" in line for line in log.lines()[:-1])


@pytest.mark.parametrize(("progress", "lines"), [(None, 0), (True, 1)])
def test_a_short_job_of_many_parts(log, progress, lines):
    with whole_job(progress):
        for _ in range(5):
            assert list(progress_bar(progress, range(2))) == [0, 1]
    assert len(log.lines()) == lines


def test_a_closed_log_stops_no_job(log):
    with progress_bar(True, total=1) as bar:
        log.close()
        bar.update()
    assert bar.n == 1


def test_a_terminal_gets_a_bar(log, monkeypatch):
    log.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", log)
    with whole_job(None):
        assert list(progress_bar(None, range(3), "GAN")) == [0, 1, 2]
    assert re.search(r"\rGAN: 100%\|.*3/3", log.getvalue())
