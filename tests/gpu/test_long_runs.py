import signal
from dataclasses import asdict

import numpy as np
import pytest

import hermfast as hf
from hermfast.nets.weights import unpack

NETWORKS = {
    "steps": 3,
    "replicas": 2,
    "network": {"width": 2},
    "measure": {"test_size": 2, "points": 1},
    "data": {"dim": 2},
}
SPHERE = {"kind": "correlated-latents", "dim": 4, "steps": 3, "points": 1, "replicas": 4}


@pytest.mark.parametrize(
    ("experiment", "grid", "kernel"),
    [
        (NETWORKS, {"lr": [0.1, 0.2], "data.skewness": [0, 0.5]}, "descend"),
        (SPHERE, {}, "walk_chain"),
    ],
)
def test_compatible_cells_share_their_launches(experiment, grid, kernel, launches, tmp_path):
    experiment = experiment | {"device": "cuda"}
    count = hf.sweep(experiment, grid, out=tmp_path / "together").ran
    together = launches.count(kernel)
    for i in range(count):
        hf.sweep(experiment, grid, out=tmp_path / "alone", shard=(i, count))
    assert launches.count(kernel) - together > 2 * together
    assert hf.load_sweep(tmp_path / "together").equals(hf.load_sweep(tmp_path / "alone"))


def test_a_bad_cell_does_not_take_its_launch_with_it(tmp_path):
    experiment = NETWORKS | {"device": "cuda", "lr": 0.1, "replicas": 1}
    report = hf.sweep(experiment, {"data.kurtosis": [0, -3, 1]}, out=tmp_path)
    assert list(report.status.values()) == ["done", "failed", "done"]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError])
def test_a_stopped_run_leaves_the_weights_of_its_last_pause(stop, monkeypatch):
    class Stopping(hf.Task):
        dim = 4

        def fill(self, x, y, key, start):
            if start >= 64 and key.replica == 1:
                raise stop
            key.fill_normal(x, start)
            y[:] = x[:, 0]

    monkeypatch.setattr("hermfast.learners.loop.cuda_feed._TILE_ROWS", 32)
    monkeypatch.setattr("hermfast.learners.loop.pauses.Pauses.between", lambda *_: [32, 96])
    nets = [hf.TwoLayerNet(4, width, device="cuda", rng=0) for width in (2, 3)]
    expected = [net.copy() for net in nets]
    with pytest.raises(stop):
        hf.train(nets, Stopping(), steps=96, lr=0.1, tests={}, at=[], rng=hf.Key(0))
    for r, (net, other) in enumerate(zip(nets, expected, strict=True)):
        other.partial_fit(*Stopping().sample(32, rng=hf.Key(0, r), device="cuda"), lr=0.1)
        assert net.steps_taken == 32
        np.testing.assert_array_equal(net.W.get(), other.W.get())


def test_ctrl_c_while_the_networks_are_filled_leaves_none_behind(task, monkeypatch, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def trained(nets):
        hf.train(nets, task, steps=3, lr=0.1, tests={}, at=[], rng=0, device="cuda")

    def pressed(*arguments):
        signal.raise_signal(signal.SIGINT)
        unpack(*arguments)

    stopped, whole = ([hf.TwoLayerNet(6, 2, rng=r) for r in range(2)] for _ in range(2))
    trained(whole)
    monkeypatch.setattr("hermfast.learners.engines.cuda.unpack", pressed)
    with pytest.raises(KeyboardInterrupt):
        trained(stopped)
    np.testing.assert_array_equal([net.W for net in stopped], [net.W for net in whole])


def test_networks_on_the_gpu_go_on_from_a_checkpoint(task, tmp_path):
    def run(steps, at, checkpoint):
        nets = [hf.TwoLayerNet(6, width, device="cuda", rng=0) for width in (2, 3, 2)]
        options = {
            "lr": 0.1,
            "batch_size": 8,
            "test_size": 2,
            "callback": lambda net, *_: {"W": net.W[:2]},
            "rng": 0,
        }
        return asdict(hf.train(nets, task, steps=steps, at=at, checkpoint=checkpoint, **options))

    run(5, [5], tmp_path / "run.npz")
    np.testing.assert_equal(run(9, [9], tmp_path / "run.npz"), run(9, [5, 9], None))
