"""What the host does while the GPU works: launches, uploads and waits; and graphs."""

import numpy as np
import pytest

import hermfast as hf
from tests.gpu.idle_gpu import counting
from tests.reference.network import Network

TASK = hf.Classification(hf.Gaussian(dim=4), hf.HermiteModel([0.4, 0.5, 0.3], dim=4))


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr("hermfast_kernels.cuda.wide._RUN_BLOCKS", 2)
    monkeypatch.setattr("hermfast_kernels.cuda.resident._MAX_WEIGHTS", 0)


@pytest.fixture
def no_kernels(simulator, monkeypatch):
    monkeypatch.setattr(simulator, "launch", lambda *_: None)
    monkeypatch.setattr(simulator, "_poisoned", np.zeros)


def added_by(steps, task=TASK, **options):
    """The counts of a run of twice so many steps, less those of one of so many."""

    def counts(steps):
        nets = [hf.TwoLayerNet(4, 2, device="cuda", rng=r) for r in range(2)]
        with counting() as counted:
            hf.train(nets, task, steps=steps, lr=0.1, tests={}, at=[], rng=0, **options)
        return counted

    counts(1)  # which uploads the task's tables
    return dict(counts(2 * steps) - counts(steps))


def test_a_sample_is_one_launch(xp, no_kernels, monkeypatch):
    monkeypatch.setattr("hermfast._core.tiles._TILE_VALUES", 4)
    out = xp.empty((10_000, 4), np.float32)
    TASK.positive.sample(len(out), rng=0, out=out)
    with counting() as counts:
        TASK.positive.sample(len(out), rng=1, out=out)
    assert counts == {"launch": 1, "sample_quads": 1}


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_tile_is_four_launches_with_no_upload_and_no_wait(no_kernels, monkeypatch, loss):
    monkeypatch.setattr("hermfast.learners.loop.cuda_feed._TILE_ROWS", 32)
    kernels = dict.fromkeys(["words", "sample_quads", "fill_constants", "descend"], 10)
    assert added_by(320, loss=loss) == {"launch": 40, **kernels}
    scheduled = added_by(320, loss=loss, schedule=hf.schedules.power())
    assert scheduled == {"launch": 40, "upload": 10, **kernels}


def test_other_data_are_checked_only_after_the_last_tile(no_kernels, monkeypatch):
    monkeypatch.setattr("hermfast.learners.loop.cuda_feed._TILE_ROWS", 32)
    waits = []

    class Watched(hf.Task):
        dim = 4

        def fill(self, x, y, key, start):
            waits.append(counts["wait"])

    with counting() as counts:
        hf.train(hf.TwoLayerNet(4, 2, device="cuda"), Watched(), steps=320, lr=0.1, tests={}, at=[])
    assert len(waits) == 10
    assert len(set(waits)) == 1


def test_a_wide_networks_blocks_take_no_launches_of_their_own(no_kernels, short_runs):
    assert added_by(640) == {}


@pytest.mark.parametrize(
    ("steps", "options"),
    [(4 * 64 + 40, {}), (7, {"batch_size": 3, "optimizer": hf.SGD(0.5, spherical=True, clip=1)})],
)
def test_a_graph_takes_the_same_steps_as_plain_launches(
    runtime, short_runs, launches, monkeypatch, caplog, steps, options
):
    options = options | {"lr": 0.05, "schedule": hf.schedules.cosine(steps)}

    def trained(at):
        net = hf.TwoLayerNet(4, 2, device="cuda", rng=0)
        hf.train(net, TASK, steps=steps, tests={}, at=at, rng=0, **options)
        return net

    replayed = trained([])
    assert launches.count("walk") < (steps if "batch_size" in options else steps / 32)
    assert "graph" not in caplog.text
    rows = TASK.sample(steps * options.get("batch_size", 1), rng=0, dtype=float)
    Network(hf.TwoLayerNet(4, 2, rng=0)).fit(*rows, **options).assert_matches(replayed, 2e-5)

    def refuse(**_):
        raise RuntimeError(f"no capture in {steps} steps")

    monkeypatch.setattr(runtime.xp.cuda, "Stream", refuse)
    Network(replayed).assert_matches(trained([3]), 0)
    assert f"no capture in {steps} steps" in caplog.text


def test_a_divergence_in_a_graph_is_found_at_its_step(short_runs):
    def diverged_at(device):
        options = {"lr": 0.1, "optimizer": hf.SGD(0.5), "tests": {}, "at": [], "rng": 0}
        net = hf.TwoLayerNet(4, 2, dtype=float, device=device, rng=0)
        with pytest.warns(hf.DivergenceWarning):
            result = hf.train(net, TASK, steps=12, schedule="where(t > 5, 1e200, 1)", **options)
        return result.diverged_at[0]

    assert 6 < diverged_at("cuda") == diverged_at("cpu") < 12
