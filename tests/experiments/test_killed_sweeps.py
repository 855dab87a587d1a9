"""Against real processes: a Dask scheduler with two workers on loopback, and the local pool."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest

import hermfast as hf
from tests.experiments.processes import Cluster, until

TOML = """
steps = 300_000
lr = 0.1
replicas = 4
network.width = 32
measure = { test_size = 100, points = 3 }
data.file = "model.npz"
"""
GRID = {"lr": [0.1, 0.05, 0.02]}
COMMAND = [
    sys.executable,
    "-m",
    "hermfast",
    "sweep",
    "small.toml",
    "--grid",
    "lr=0.1,0.05,0.02",
    "--out",
    "out",
]


def cells():
    return {path.name: path.stat().st_mtime_ns for path in Path("out/cells").glob("[!.]*.npz")}


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def start():
    started = []

    def popen(command, **options):
        started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield popen
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(TOML)
    hf.save("model.npz", hf.HermiteModel([0.4, 0.5, 0.3], dim=16))
    hf.sweep("small.toml", GRID, out="local", workers=1)
    return Path("local/curves.csv").read_bytes()


@pytest.fixture
def cluster(expected, tmp_path):
    with Cluster(tmp_path / "elsewhere") as cluster:
        workers = [cluster.add_worker() for _ in range(2)]
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client, workers


@pytest.mark.slow
@pytest.mark.release
def test_a_dask_worker_is_killed(cluster, expected, start):
    client, workers = cluster
    driver = start([*COMMAND, "--scheduler", client.scheduler.address])
    until(lambda: len(cells()) >= 2)
    workers[0].kill()
    assert len(cells()) < 12
    assert driver.wait(120) == 0
    assert (len(cells()), Path("out/curves.csv").read_bytes()) == (12, expected)


@pytest.mark.slow
@pytest.mark.release
def test_the_driver_of_a_cluster_is_killed(cluster, expected, start):
    client, _ = cluster
    driver = start([*COMMAND, "--scheduler", client.scheduler.address])
    until(lambda: len(cells()) >= 2)
    driver.kill()
    driver.wait()
    kept = cells()
    assert 0 < hf.sweep("small.toml", GRID, out="out", scheduler=client).ran == 12 - len(kept)
    assert kept.items() < cells().items()
    assert (len(cells()), Path("out/curves.csv").read_bytes()) == (12, expected)


@pytest.mark.parametrize("victim", ["driver", "worker"])
@pytest.mark.slow
@pytest.mark.release
def test_a_local_process_is_killed(victim, expected, start):
    driver = start([*COMMAND, "--workers", "2"])
    until(lambda: len(cells()) >= 2)
    workers = [
        child
        for child in psutil.Process(driver.pid).children()
        if "LokyProcess" in " ".join(child.cmdline())
    ]
    assert len(workers) == 2
    (driver if victim == "driver" else workers[0]).kill()
    assert driver.wait(120) in ((-signal.SIGKILL,) if victim == "driver" else (0, 1))
    until(lambda: all(map(gone, workers)))
    ran = hf.sweep("small.toml", GRID, out="out", workers=1).ran
    assert 0 < ran < 12 if victim == "driver" else ran <= 1
    assert (len(cells()), Path("out/curves.csv").read_bytes()) == (12, expected)


def test_sigterm_leaves_checkpoints_of_the_cells_that_were_running(expected, start):
    def trained():
        paths = Path("out").glob("checkpoints/*/[!.]*.npz")
        return [hf.load(path)["state"]["step"] > 0 for path in paths]

    options = ["--workers", "2", "--set", "steps=1e10", "--checkpoint-every", "0.1"]
    driver = start([*COMMAND, *options])
    until(lambda: trained() == [True, True])  # a slow start is first saved at step 0
    workers = psutil.Process(driver.pid).children()
    os.kill(driver.pid, signal.SIGTERM)
    assert driver.wait(30) == 128 + signal.SIGTERM
    until(lambda: all(map(gone, workers)))
    assert trained() == [True, True]
    assert not cells()


GROWING_WORKER = """
import os, pathlib, signal, time
import hermfast as hf
from hermfast.experiments.sweeps import local, work
from hermfast.learners.loop.checkpoint import CheckpointWriter

def grow_or_run(launch, code):
    def update(writer, state, *rest, real=CheckpointWriter.update):
        real(writer, state, *rest)
        if state["step"] > 2:
            pathlib.Path(f"{os.getpid()}.training").touch()

    CheckpointWriter.update = update
    pathlib.Path(f"{os.getpid()}.started").touch()
    if launch.documents[0]["steps"] == 2:
        work.ballast = b"x" * 320_000_000
        time.sleep(1.1)  # loky looks at most once a second
    return work.run_sent(launch, code)

signal.signal(signal.SIGINT, signal.default_int_handler)
local.run_sent = grow_or_run
tiny = {"steps": 1, "lr": 0.01, "replicas": 1, "data": {"dim": 2, "kurtosis": 4.0}}
# One worker takes the first long cell, so the other takes all the rest.
hf.sweep(tiny, {"steps": [10**11, 1, 2, 10**12]}, out="out", workers=2, checkpoint_every=600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
@pytest.mark.release
def test_a_signal_reaches_the_worker_that_replaced_one_that_grew(number, tmp_path, start):
    driver = start([sys.executable, "-c", GROWING_WORKER], cwd=tmp_path, stderr=subprocess.DEVNULL)
    until(lambda: len(list(tmp_path.glob("*.training"))) == 2)
    assert len(list(tmp_path.glob("*.started"))) == 3
    assert not list(tmp_path.glob("out/checkpoints/*/*.npz"))
    workers = psutil.Process(driver.pid).children()
    driver.send_signal(number)
    assert driver.wait(30) in (-number, 128 + number)
    until(lambda: all(map(gone, workers)))
    saved = [hf.load(path) for path in tmp_path.glob("out/checkpoints/*/*.npz")]
    assert [checkpoint["state"]["step"] > 0 for checkpoint in saved] == [True, True]
