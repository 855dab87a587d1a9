import errno
import json
import os
import signal
from dataclasses import asdict

import numpy as np
import pytest

import hermfast as hf
from hermfast.learners.loop.checkpoint import read_checkpoint

MODEL = hf.SpikedCumulant(6, 15, rng=0)
TASK = hf.Classification(hf.Gaussian(dim=6), MODEL)
TENSOR = hf.MatrixTensor(9, matrix_noise=0.3, tensor_noise=1, rng=0)


def networks(steps, task=TASK, seed=0, **options):
    nets = [hf.TwoLayerNet(6, width, rng=seed) for width in (3, 20)]
    options = {"lr": 0.1, "test_size": 30, "callback": lambda net, *_: {"W": net.W[:3]}} | options
    return hf.train(nets, task, steps=steps, **options)


LEARNERS = {
    "networks": networks,
    "batches": lambda steps, **options: networks(steps, batch_size=5, **options),
    "sphere": lambda **options: hf.spherical_sgd(
        MODEL, contrast="he4", lr=0.01, replicas=9, stop_at=0.7, **options
    ),
    "overlaps": lambda **options: hf.spherical_sgd(
        TASK, contrast="relu", lr=0.1, replicas=9, stop_at=0.7, engine="overlap", **options
    ),
    "one unit": lambda **options: hf.one_unit_ica(MODEL, n=50, fresh=True, whiten=True, **options),
    "descent": lambda **options: hf.spherical_descent(TENSOR, lr=0.1, **options),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_more_steps_equal_an_unbroken_run(learner, path):
    learner(steps=45, at=[0, 7, 45], rng=0, checkpoint=path)
    resumed = learner(steps=150, at=[20, 99, 150], rng=0, checkpoint=hf.Checkpoint(path, every=0))
    again = learner(steps=150, at=[20, 99, 150], rng=0, checkpoint=path)
    unbroken = learner(steps=150, at=[0, 7, 45, 99, 150], rng=0)
    np.testing.assert_equal(asdict(resumed), asdict(unbroken))
    np.testing.assert_equal(asdict(again), asdict(unbroken))


class Watched(hf.Task):
    """Notes the rows it is asked for, and can send a signal on reaching one."""

    dim, directions = 6, TASK.directions

    def __init__(self, row=None, number=None):
        self.starts, self.row, self.number = [], row, number

    def fill(self, x, y, key, start):
        self.starts.append(start)
        if self.row is not None and start > self.row:
            self.row = None
            signal.raise_signal(self.number)
        TASK.fill(x, y, key, start)


def test_no_data_are_replayed_and_the_same_networks_can_resume(path):
    task, net, options = Watched(), hf.TwoLayerNet(6, 20, rng=0), {"lr": 0.1, "tests": {}, "rng": 0}
    hf.train(net, task, steps=6400, checkpoint=path, **options)
    task.starts.clear()
    hf.train(net, task, steps=7000, checkpoint=path, **options)
    assert min(task.starts) == 6400
    hf.train(unbroken := hf.TwoLayerNet(6, 20, rng=0), TASK, steps=7000, **options)
    np.testing.assert_array_equal(net.W, unbroken.W)


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_without_waiting_for_the_timer(number, raised, path, monkeypatch):
    monkeypatch.setattr("hermfast.learners.loop.resuming._SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr("hermfast.learners.loop.resuming._TRAINING_PER_COPY", 0)
    previous = (
        signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.signal(signal.SIGTERM, signal.SIG_DFL),
    )
    net, options = (
        hf.TwoLayerNet(6, 20, rng=0),
        {"steps": 9000, "lr": 0.1, "test_size": 9, "rng": 0, "threads": 1},
    )
    with pytest.raises(raised):
        hf.train(net, Watched(2000, number), checkpoint=hf.Checkpoint(path, every=1e9), **options)
    assert signal.signal(signal.SIGTERM, previous[1]) == signal.SIG_DFL
    signal.signal(signal.SIGINT, previous[0])
    assert 1000 < hf.load(path).settings["steps"] < 9000
    if raised is SystemExit:
        net = hf.TwoLayerNet(6, 20, rng=0)
    unarmed = hf.Checkpoint(path, allow_changed_code=True)
    resumed = hf.train(net, Watched(), checkpoint=unarmed, **options)
    np.testing.assert_equal(
        resumed.loss, hf.train(hf.TwoLayerNet(6, 20, rng=0), Watched(), **options).loss
    )


def test_a_diverged_replica_stays_diverged(path):
    with pytest.warns(hf.DivergenceWarning):
        _, resumed, unbroken = (
            networks(n, lr=[0.1, 1e9], at=[n], rng=0, checkpoint=p)
            for n, p in ((50, path), (90, path), (90, None))
        )
    np.testing.assert_array_equal(resumed.diverged_at, unbroken.diverged_at)
    np.testing.assert_array_equal(resumed.loss["test"][:, -1], unbroken.loss["test"][:, -1])


def test_the_gan_resumes_from_its_epoch(path):
    x, options = MODEL.sample(50, rng=0), {"latents": 3, "width": 4, "rng": 0}
    hf.fit_gan(x, epochs=2, checkpoint=path, **options)
    np.testing.assert_array_equal(
        hf.fit_gan(x, epochs=5, checkpoint=path, **options).F, hf.fit_gan(x, epochs=5, **options).F
    )
    with pytest.raises(ValueError, match="at epoch 5 already"):
        hf.fit_gan(x, epochs=4, checkpoint=path, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lr": 0.2}, "replicas.0.lr.W was 0.1, and is now 0.2"),
        ({"rng": None}, "was rng left as None"),
        ({"seed": 1}, "other initial weights"),
        (
            {"task": hf.Classification(TASK.negative, hf.SpikedCumulant(6, 14.9, rng=0))},
            "positive.snr was 15.0, and is now 14.9",
        ),
        ({"tests": {"test": TASK.gaussian_equivalent()}}, "tests.test.0.positive.type was"),
        ({"steps": 39}, "run.npz is at step 40 already.* at least 40 steps"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(changes, message, path):
    networks(40, rng=0, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        networks(**{"steps": 80, "rng": 0, "checkpoint": path} | changes)
    assert path.read_bytes() == before


def test_damaged_newer_and_foreign_files(path):
    networks(40, rng=0, checkpoint=path)
    whole, content = path.read_bytes(), read_checkpoint(path)
    with np.load(path) as archive:
        members = dict(archive)

    def refused(message):
        with pytest.raises(ValueError, match=message):
            networks(80, rng=0, checkpoint=path)

    path.write_bytes(whole[:-100])
    refused("cannot resume from the checkpoint: .* is damaged")
    np.savez(
        path,
        **members | {"header": json.dumps(json.loads(members["header"].item()) | {"version": 99})},
    )
    refused("format version 99")
    hf.save(path, content | {"checkpoint": 3})
    refused("newer format")
    hf.save(path, [1, 2])
    refused("not a checkpoint")
    hf.save(path, MODEL)
    refused("not a checkpoint")
    with pytest.raises(FileNotFoundError, match="cannot keep a checkpoint"):
        networks(80, checkpoint=path.parent / "absent" / "run.npz")


def test_a_full_disk_leaves_the_last_good_checkpoint(path, monkeypatch):
    networks(40, rng=0, checkpoint=path)
    before = path.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="No space left on device"):
        assert networks(80, rng=0, checkpoint=path).steps[-1] == 80
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
