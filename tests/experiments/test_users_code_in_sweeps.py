"""A user's sources and functions on workers that lack their module, and checkpoints on Dask."""

import importlib
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.io import registry
from tests.experiments.processes import Cluster, until

distributed = pytest.importorskip("distributed")

MODULE = """
import threading
import hermfast as hf
from sweep_helpers import scaled

@hf.register
class Stretched(hf.Model):
    def __init__(self, dim, spread=2.0):
        self.dim = dim
        self.spread = spread

    def fill(self, x, key, start):
        key.fill_normal(x, start)
        x[:] = scaled(x, self.spread)

def spread_of(rng, spread):
    return {"std": Stretched(2, spread).sample(50, rng=rng).std()}
"""
EXPERIMENT = {
    "kind": "custom",
    "task": {
        "type": "Classification",
        "negative": {"type": "Gaussian", "dim": 2},
        "positive": {"type": "Stretched", "dim": 2},
    },
    "network": {"width": 2},
    "learner": {"type": "train", "steps": 20, "lr": 0.01, "test_size": 10},
}
NETWORK = {
    "lr": 0.01,
    "network": {"width": 2},
    "measure": {"test_size": 10, "points": 2},
    "data": {"dim": 2, "kurtosis": 1.0},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.worker = cluster.add_worker()
        yield cluster


@pytest.fixture
def module(tmp_path, monkeypatch):
    """It is in a folder that only this process and its local workers have on their path."""
    (tmp_path / "sweep_sources.py").write_text(MODULE)
    (tmp_path / "sweep_helpers.py").write_text("def scaled(x, factor):\n    return x * factor\n")
    monkeypatch.syspath_prepend(tmp_path)
    before = dict(registry._users_classes)

    @hf.register
    class Unrelated(hf.Model):
        lock = threading.Lock()

    yield importlib.import_module("sweep_sources")
    del sys.modules["sweep_sources"], sys.modules["sweep_helpers"]
    registry._users_classes.clear()
    registry._users_classes.update(before)


def test_a_source_and_a_function_reach_the_workers(module, cluster, tmp_path):
    sweeps = [
        (EXPERIMENT, {"task.positive.spread": [1, 3]}, {"workers": 2}),
        (EXPERIMENT, {"task.positive.spread": [1, 3]}, {"scheduler": cluster.address}),
        (module.spread_of, {"spread": [1, 3]}, {"scheduler": cluster.address}),
    ]
    for number, (experiment, grid, options) in enumerate(sweeps):
        here = tmp_path / f"here{number}"
        there = tmp_path / f"there{number}"
        hf.sweep(experiment, grid, out=here, workers=1)
        assert hf.sweep(experiment, grid, out=there, **options).problems == {}
        assert hf.load_sweep(there).equals(hf.load_sweep(here))


def test_a_worker_that_cannot_see_the_folder_keeps_no_checkpoint(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(SweepFolder, "token", lambda _: nullcontext(tmp_path / "on another disk"))
    options = {"out": tmp_path, "scheduler": cluster.address, "keep_checkpoints": True}
    with pytest.warns(UserWarning, match="cannot write to the sweep's folder"):
        assert hf.sweep(NETWORK | {"steps": 9}, {}, **options).ok
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.release
def test_a_cell_resumes_after_its_worker_is_killed(cluster, tmp_path):
    """The first worker stalls after a checkpoint. The second measures only what is left."""
    (tmp_path / "second.py").write_text(SECOND_WORKER.format(log=tmp_path / "measured"))

    def stall():
        import time

        from hermfast.learners.loop.checkpoint import CheckpointWriter

        def update(writer, state, *rest, real=CheckpointWriter.update):
            real(writer, state, *rest)
            if state["step"] >= 100:
                (tmp_path / "stalled").touch()
                time.sleep(100)

        CheckpointWriter.update = update

    def replace_the_worker():
        until((tmp_path / "stalled").exists)
        cluster.worker.kill()
        cluster.worker = cluster.add_worker("--preload", str(tmp_path / "second.py"))

    experiment = NETWORK | {"steps": 5000}
    with distributed.Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(1)
        client.run(stall)
        replacing = threading.Thread(target=replace_the_worker)
        replacing.start()
        report = hf.sweep(
            experiment, {}, out=tmp_path / "out", scheduler=client, checkpoint_every=0
        )
        replacing.join()
    assert report.ok
    assert set(Path(tmp_path, "measured").read_text().split()) == {"5000"}
    assert not list(tmp_path.glob("out/checkpoints/*"))
    hf.sweep(experiment, {}, out=tmp_path / "unbroken", workers=1)
    np.testing.assert_array_equal(*(hf.load_sweep(tmp_path / f).loss for f in ("out", "unbroken")))


SECOND_WORKER = """
from hermfast.learners.loop.recording import Measurements

def measure(curves, engine, *rest, real=Measurements.measure):
    with open("{log}", "a") as log:
        print(engine.step, file=log)
    real(curves, engine, *rest)

Measurements.measure = measure
"""
