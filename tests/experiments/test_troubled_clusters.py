"""A sweep on a cluster that lacks something, or loses it, ends or says what it waits for."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

import hermfast as hf
from hermfast._core import progress as _progress
from hermfast.experiments.sweeps import cluster as dask_cluster
from hermfast.experiments.sweeps.folder import SweepFolder
from tests.experiments.processes import NO_HERMFAST, Cluster, until

TINY = {
    "steps": 9,
    "lr": 0.1,
    "replicas": 1,
    "network": {"width": 2},
    "data": {"dim": 2, "kurtosis": 4.0},
}
HOST = re.escape(socket.gethostname())


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def on_waiting(monkeypatch):
    """Have a sweep say at once what it waits for, and hand each such line to a function."""
    monkeypatch.setattr(dask_cluster, "_NO_WORKERS_SECONDS", 0)
    return lambda react: monkeypatch.setattr(_progress, "say", react)


@pytest.mark.parametrize(
    ("hermfast", "problem"),
    [
        (NO_HERMFAST, r"cannot load hermfast \(No module named 'hermfast'\)"),
        ("__version__ = '0.0.1'", r"has hermfast 0\.0\.1"),
    ],
    ids=["none", "another version"],
)
def test_a_worker_without_our_hermfast_is_refused(cluster, on_waiting, hermfast, problem):
    late = []

    def join(line):
        if "a worker to join" in line and not late:
            late.append(cluster.add_worker(hermfast=hermfast))

    on_waiting(join)
    refusal = f"worker on {HOST} {problem}"
    for out in ("joined later", "there already"):
        with pytest.raises(ValueError, match=refusal):
            hf.sweep(TINY, {}, out=out, scheduler=cluster.address)
    assert not Path("there already").exists()
    assert late[0].poll() is None


@pytest.mark.release
def test_a_sweep_says_again_and_again_that_it_has_no_workers(cluster, on_waiting, monkeypatch):
    """Before the first comes, and after the last has gone."""
    monkeypatch.setattr(_progress, "LINE_SECONDS", 0)
    lines, workers = [], []

    def listen(line):
        if "a worker to join" in line:
            lines.append((line, len(list(Path("out").glob("cells/*.npz")))))
            if len(lines) == 3:
                workers.append(cluster.add_worker("--nthreads", "2"))
            if lines[-1][1]:
                raise KeyboardInterrupt

    def write_then_lose_the_worker(*arguments):
        write(*arguments)
        workers[0].kill()

    write = SweepFolder.write
    monkeypatch.setattr(SweepFolder, "write", write_then_lose_the_worker)
    on_waiting(listen)
    with pytest.raises(KeyboardInterrupt):
        hf.sweep(TINY, {"steps": [9, 10**12]}, out="out", scheduler=cluster.address)
    assert cluster.address in lines[0][0]
    assert [cells for _, cells in lines[:3] + lines[-1:]] == [0, 0, 0, 1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.slow
@pytest.mark.release
def test_a_lost_scheduler_is_one_line(cluster, number):
    cluster.add_worker("--nthreads", "2")
    Path("tiny.toml").write_text("steps = 9\nlr = 0.1\nreplicas = 1\ndata = {dim=2, kurtosis=4.0}")
    words = f"sweep tiny.toml --grid steps=9,1e12 --out out --scheduler {cluster.address}"
    command = [sys.executable, "-m", "hermfast", *words.split(), "--no-progress"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        try:
            until(lambda: list(Path("out").glob("cells/[!.]*.npz")))
            cluster.scheduler.send_signal(number)
            lines = driver.communicate(timeout=60)[1].splitlines()
        finally:
            driver.kill()
    assert driver.returncode == 2
    (line,) = [line for line in lines if not line.startswith("hermfast: waiting for")]
    assert line.startswith(f"error: the Dask scheduler at {cluster.address} was lost")
    assert hf.sweep("tiny.toml", {"steps": [9]}, out="out", workers=1).ran == 0


def test_a_scheduler_that_stops_answering_is_given_up(cluster, on_waiting, monkeypatch):
    def freeze(line):
        if "a worker to join" in line:
            cluster.scheduler.send_signal(signal.SIGSTOP)
            monkeypatch.setattr(dask_cluster, "_SILENCE_SECONDS", 1.2)
            monkeypatch.setattr(distributed.Client, "nthreads", counted)

    def counted(client, ask=distributed.Client.nthreads, **options):
        unanswered.append(options)
        return ask(client, **options)

    unanswered = []
    on_waiting(freeze)
    with pytest.raises(OSError, match="was lost"):
        hf.sweep(TINY, {}, out="out", scheduler=cluster.address)
    assert len(unanswered) == 1


def test_a_worker_imports_hermfast_off_the_thread_that_sends_its_heartbeat(cluster):
    source = "import threading\n__version__ = threading.current_thread() is threading.main_thread()"
    cluster.add_worker(hermfast=source)
    with distributed.Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(1)
        with pytest.raises(ValueError, match="has hermfast False"):
            hf.sweep(TINY, {}, out="out", scheduler=client)


DEADLY = """
import os, time, warnings
from hermfast.experiments.sweeps import work

def outcomes(experiments, context, run=work._outcomes):
    if experiments[0].steps == 13:
        time.sleep(0.3)  # for the other cells to queue behind this one
        os._exit(1)
    warnings.warn("use float64", RuntimeWarning)
    return run(experiments, context)

work._outcomes = outcomes
"""


@pytest.mark.parametrize("retries", ["0", "1"])  # with one, Dask waits for a dead worker
@pytest.mark.slow
@pytest.mark.release
def test_only_the_cell_that_kills_workers_is_blamed_and_the_others_warn(tmp_path, retries):
    (tmp_path / "deadly.py").write_text(DEADLY)
    with Cluster(
        tmp_path / "cluster", allowed_failures=retries, worker_saturation="inf"
    ) as cluster:
        cluster.add_worker("--preload", str(tmp_path / "deadly.py"), restarts=True)
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(1)
            with pytest.warns(RuntimeWarning, match="use float64") as caught:
                report = hf.sweep(
                    TINY, {"steps": [13, 1, 2, 3]}, out=tmp_path / "out", scheduler=client
                )
    assert list(report.status.values()) == ["failed", "done", "done", "done"]
    assert "killed" in report.problems["steps=13 replica=0"]
    assert len(caught) == 1
