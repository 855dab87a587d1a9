import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network, problem

TOLERANCES = {np.float32: 1e-5, np.float64: 1e-13}


def networks(count, device="cuda", width=5, **options):
    return [
        hf.TwoLayerNet(6, width, device=device, dtype=np.float64, rng=r, **options)
        for r in range(count)
    ]


def check_against_reference(xp, dim, width, rows, batch_size, lr, **options):
    net, x, y = problem(dim, width, rows, device="cuda", **options)
    tolerance = TOLERANCES[net.dtype.type]
    reference = Network(net).fit(x, y, lr, batch_size)
    net.partial_fit(xp.asarray(x), xp.asarray(y), lr=lr, batch_size=batch_size)
    reference.assert_matches(net, tolerance)
    np.testing.assert_allclose(
        net.predict(xp.asarray(x)).get(), reference.predict(x), atol=tolerance
    )


@pytest.mark.parametrize(
    ("dim", "width", "rows", "batch_size", "activation", "parametrization"),
    [
        (1, 1, 5, 1, "erf", "torch"),
        (5, 7, 70, 1, "relu", "ntk"),
        (67, 3, 35, 1, "tanh", "mean-field"),
        (3, 14, 43, 5, "relu", "torch"),
        (4, 2, 101, 45, "erf", "torch"),
        (2, 9, 40, 17, "tanh", "ntk"),
    ],
)
def test_kernels_match_the_reference(
    xp, dtype, dim, width, rows, batch_size, activation, parametrization
):
    lr = {"W": 0.02, "b": 0.03, "a": 0.01, "c": 0.04 if parametrization == "torch" else 0}
    options = {"activation": activation, "parametrization": parametrization, "dtype": dtype}
    check_against_reference(xp, dim, width, rows, batch_size, lr, **options)


def test_a_frozen_first_layer(xp, trainer):
    check_against_reference(xp, 3, 4, 37, 1, {"b": 0.1, "a": 0.1})


@pytest.mark.parametrize("dim", [1, 128, 200])
@pytest.mark.parametrize("width", [1, 65, 512, 1301])
@pytest.mark.parametrize("batch_size", [1, 7, 256])
def test_full_sizes(on_hardware, xp, dim, width, batch_size):
    check_against_reference(xp, dim, width, 300, batch_size, 0.1 / dim, dtype=np.float64)
    check_against_reference(xp, dim, width, 300, batch_size, 0.1 / dim, activation="tanh")


def test_replicas_with_their_own_coefficients_and_rates_share_each_launch(launches):
    coefs = [[0.4, 0.5], [0.4, 0.5, 0.3], np.linspace(0, 0.5, 24).reshape(6, 4), [0, 1, 0, 0.1]]
    tasks = [hf.Classification(hf.Gaussian(dim=6), hf.HermiteModel(c, dim=6)) for c in coefs]
    lrs, nets = [0.1, 0.2, {"W": 0.3}, 0.05], networks(4)
    references = [Network(net) for net in nets]
    hf.train(nets, tasks, steps=64, lr=lrs, tests={}, at=[], rng=hf.Key(3, 10))
    assert [launches.count(name) for name in ("descend", "sample", "words")] == [1, 2, 1]
    for r, reference in enumerate(references):
        x, y = tasks[r].sample(64, rng=hf.Key(3, 10 + r), dtype=np.float64)
        reference.fit(x, y, lrs[r]).assert_matches(nets[r], 1e-12)


def test_results_equal_the_cpus_for_mixed_shapes_and_sources(task):
    dense = hf.Classification(task.negative, hf.HermiteModel([0, 1, 0.2], F=np.ones((6, 2)) / 2))
    fixed = hf.Dataset(*task.sample(11, rng=1))
    tests = {"real": task, "gaussian": task.gaussian_equivalent(), "fixed": fixed}
    results = [
        hf.train(
            networks(2, device) + networks(1, device, width=3, activation="erf"),
            [task, dense, fixed],
            steps=13, batch_size=3, lr=0.1, tests=tests, test_size=5, at=[4, 13], rng=0,
            callback=lambda net, *_: {"row": net.W[0]},
        )
        for device in ("cpu", "cuda")
    ]  # fmt: skip
    cpu, gpu = results
    assert (cpu.settings["device"], gpu.settings["device"]) == ("cpu", "cuda")
    for field in ("loss", "loss_se", "error", "measured"):
        for name, expected in getattr(cpu, field).items():
            np.testing.assert_allclose(
                getattr(gpu, field)[name], expected, atol=1e-12, equal_nan=False
            )
    np.testing.assert_allclose(gpu.gap_se, cpu.gap_se, atol=1e-12, equal_nan=False)


def test_schedule_tiles_and_neighbours_change_no_bit(task, monkeypatch):
    together, alone = networks(2), networks(2)[1]
    hf.train(together, task, steps=70, lr=0.1, tests={}, at=[], rng=hf.Key(1))
    monkeypatch.setattr("hermfast.learners.loop.cuda_feed._TILE_ROWS", 32)
    hf.train(alone, task, steps=70, lr=0.1, tests={}, at=[5], rng=hf.Key(1, 1))
    Network(together[1]).assert_matches(alone, 0)


def test_one_replica_diverges_and_the_other_goes_on(task, trainer):
    results = []
    for device in ("cpu", "cuda"):
        nets = networks(2, device, parametrization="torch", activation="tanh")
        with pytest.warns(hf.DivergenceWarning, match="replica 0 diverged"):
            results.append(
                hf.train(
                    nets, task, steps=40, lr=[{"a": 1e9}, 0.01], test_size=3, at=[2, 33, 40], rng=0
                )
            )
    assert results[0].diverged_at.tolist() == results[1].diverged_at.tolist()
    np.testing.assert_allclose(results[1].loss["test"], results[0].loss["test"])
    assert np.isnan(nets[0].W.get()).all()
    with pytest.warns(hf.DivergenceWarning, match="the network diverged at step"):
        nets[1].partial_fit(*task.sample(30, rng=0), lr={"a": 1e20})


def test_a_users_task_fills_device_arrays(xp):
    class Teacher(hf.Task):
        dim, bad_row = 6, -1

        def fill(self, x, y, key, start):
            key.fill_normal(x, start)
            y[:] = np.tanh(x[:, 0])
            if key.replica == 1 and start <= self.bad_row < start + len(x):
                x[self.bad_row - start, 2] = np.inf

    teacher, nets = Teacher(), networks(2)
    reference = Network(nets[1]).fit(*teacher.sample(9, rng=hf.Key(0, 1), dtype=float), 0.1)
    hf.train(nets, teacher, steps=9, lr=0.1, tests={}, at=[], rng=hf.Key(0))
    teacher.bad_row = 7
    with pytest.raises(ValueError, match=r"task's x must be finite .* inf at row 7, column 2"):
        hf.train(nets, teacher, steps=9, lr=0.1, tests={}, at=[3], rng=0)
    reference.assert_matches(nets[1], 1e-13)
    teacher.bad_row = 34  # which a replica that has diverged never reads
    with pytest.warns(hf.DivergenceWarning, match="replica 1"):
        hf.train(nets, teacher, steps=36, lr=[0.1, {"a": 1e60}], tests={}, at=[32], rng=0)


def test_a_bad_test_row_is_refused_in_any_tile(monkeypatch):
    monkeypatch.setattr("hermfast.learners.loop.cuda_feed._TILE_ROWS", 32)

    class Spoilt(hf.Task):
        dim = 6

        def fill(self, x, y, key, start):
            x[:], y[:] = 0, 1
            if start <= 40 < start + len(x):
                x[40 - start, 2] = np.nan

    with pytest.raises(ValueError, match=r"test's x must be finite .* nan at row 40, column 2"):
        hf.train(networks(1), Spoilt(), steps=1, lr=0.1, test_size=48, at=[0])


def test_a_wide_network_in_graphs_follows_the_cpu(on_hardware, launches, caplog):
    task = hf.Classification(hf.Gaussian(dim=784), hf.HermiteModel([0.4, 0.5, 0.3], dim=784))
    cpu, gpu = (
        hf.TwoLayerNet(784, 8192, activation="tanh", dtype=float, device=device, rng=0)
        for device in ("cpu", "cuda")
    )
    for net in (cpu, gpu):
        hf.train(net, task, steps=2**13, lr=0.01, tests={}, at=[], rng=0)
    Network(cpu).assert_matches(gpu, 1e-9)
    assert "graph" not in caplog.text
    assert launches.count("walk") < 2**13 / 32


def test_one_wide_network(on_hardware, xp, launches):
    check_against_reference(xp, 784, 8192, 70, 1, 0.01, activation="tanh")
    assert "walk" in launches


def test_figure_one_panel(on_hardware):
    task = hf.Classification(hf.Gaussian(dim=128), hf.HermiteModel([0.4, 0.5, 0.3, 0.3], dim=128))
    nets = [hf.TwoLayerNet(128, 512, device="cuda", rng=r) for r in range(5)]
    tests = {"real": task, "gaussian": task.gaussian_equivalent()}
    result = hf.train(nets, task, steps=2**21, lr=0.1, tests=tests, at=[2**21], rng=0)
    assert [loss.mean() for loss in result.loss.values()] == pytest.approx(
        [0.0186, 0.095], rel=0.15
    )
