import dataclasses
import re
import tracemalloc

import numpy as np
import pytest

import hermfast as hf
from tests.reference.network import Network


def networks(count, **options):
    return [hf.TwoLayerNet(6, 20, rng=seed, **options) for seed in range(count)]


@dataclasses.dataclass
class Teacher:
    """Fits the seam without subclassing anything."""

    direction: np.ndarray
    dim: int = 6
    bad_row: int = -1

    def fill(self, x, y, key, start):
        key.fill_normal(x, start)
        y[:] = np.tanh(x @ self.direction)
        x[np.arange(start, start + len(x)) == self.bad_row] = np.nan


@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_curves_match_the_reference_on_the_same_rows(task, batch_size):
    nets, key, at = networks(2, dtype=np.float64), hf.Key(9), [0, 1, 31, 70]
    references = [Network(net) for net in nets]
    tests = {"real": task, "gaussian": task.gaussian_equivalent()}
    result = hf.train(
        nets,
        task,
        steps=77,
        lr=0.1,
        batch_size=batch_size,
        tests=tests,
        test_size=50,
        at=at,
        rng=key,
    )
    assert result.samples.tolist() == [batch_size * step for step in at]
    for r, reference in enumerate(references):
        x, y = task.sample(77 * batch_size, rng=result.key.for_replica(r), dtype=np.float64)
        done = 0
        for t, rows in enumerate(result.samples):
            reference.fit(x[done:rows], y[done:rows], 0.1, batch_size)
            done, losses = rows, {}
            for name, test in tests.items():
                classes = ((test.negative, 0x120000), (test.positive, 0x130000))
                f = np.array(
                    [
                        reference.predict(m.sample(50, rng=hf.Key(9, r, p), dtype=float))
                        for m, p in classes
                    ]
                )
                losses[name] = (f - [[-1], [1]]) ** 2
                assert result.loss[name][r, t] == pytest.approx(losses[name].mean(), 1e-12)
                assert result.error[name][r, t] == pytest.approx((f * [[-1], [1]] < 0).mean())
            difference = losses["gaussian"] - losses["real"]
            gap = result.gap("real", "gaussian")
            assert gap.value[r, t] == pytest.approx(difference.mean())
            assert gap.se[r, t] == pytest.approx(
                np.sqrt(difference.var(axis=1, ddof=1).sum() / 50) / 2
            )
        reference.fit(x[done:], y[done:], 0.1, batch_size).assert_matches(nets[r], 1e-12)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_schedule_threads_and_neighbours_change_no_bit(task, batch_size):
    common = {"steps": 50_003, "lr": 0.1, "batch_size": batch_size, "test_size": 30}
    together, alone = networks(3), networks(3)[2]
    first = hf.train(together, task, rng=0, threads=2, **common)
    second = hf.train(
        alone, task, rng=first.key.for_replica(2), at=[5, 50_003], threads=1, **common
    )
    Network(together[2]).assert_matches(alone, 0)
    assert (first.loss["test"][2, -1], 2) == (second.loss["test"][0, -1], second.replica[0])
    assert len(set(first.loss["test"][:, -1])) == 3
    x, y = task.sample(50_003 * batch_size, rng=second.key)
    Network(alone).assert_matches(
        networks(3)[2].partial_fit(x, y, lr=0.1, batch_size=batch_size), 0
    )


def test_tasks_and_rates_broadcast(task):
    tasks, lrs = [task, Teacher(np.ones(6) / 3)], [0.1, {"W": 0.3}]
    common = {"steps": 200, "test_size": 20, "rng": 0}
    result = hf.train(networks(2), tasks, lr=lrs, replica_ids=[4, 4], **common)
    for r, net in enumerate(networks(2)):
        single = hf.train(net, tasks[r], lr=lrs[r], replica_ids=[4], **common)
        np.testing.assert_array_equal(result.loss["test"][r], single.loss["test"][0])


def test_one_network_is_not_squeezed_and_steps_are_log_spaced(task):
    result = hf.train(networks(1)[0], task, steps=1e4, lr=0.1, test_size=10, rng=0)
    times = len(result.steps)
    assert result.steps[[0, 1, -1]].tolist() == [0, 1, 10_000]
    assert np.ptp(np.diff(np.log(result.steps[-15:]))) < 0.01
    assert result.loss["test"].shape == result.error["test"].shape == (1, times)
    assert (result.overlap.shape, result.diverged_at.tolist()) == ((1, times, 0), [-1])


def test_no_steps_and_no_tests(task):
    assert hf.train(networks(1), task, steps=0, lr=1, test_size=5).steps.tolist() == [0]
    net, start = networks(1)[0], networks(1)[0]
    assert hf.train(net, task, steps=9, lr=0.1, tests={}, at=[]).loss == {}
    assert (net.W != start.W).any()


def test_standard_errors_match_the_spread_over_test_sets(task):
    net = networks(1)[0]
    hf.train(net, task, steps=3000, lr=0.1, tests={}, rng=0)
    tests = {"real": task, "gaussian": task.gaussian_equivalent(), "other": Teacher(np.ones(6))}
    copies = [net.copy() for _ in range(400)]
    result = hf.train(copies, task, steps=0, lr=0, tests=tests, test_size=500, rng=1)
    paired, unpaired = result.gap("real", "gaussian"), result.gap("real", "other")
    for value, se in (paired, unpaired, (result.loss["real"], result.loss_se["real"])):
        assert value.std() == pytest.approx(np.sqrt((se**2).mean()), rel=0.15)
    assert (
        paired.se.mean() < 0.8 * np.hypot(result.loss_se["real"], result.loss_se["gaussian"]).mean()
    )


def test_fixed_data(task):
    (x, y), (x_held, y_held), net = task.sample(40, rng=0), task.sample(70, rng=1), networks(1)[0]
    data, tests = hf.Dataset(x, y), {"held out": hf.Dataset(x_held, y_held)}
    assert list(hf.train(net, data, steps=10, lr=0.1).loss) == ["train"]
    result = hf.train(net, data, steps=500, lr=0.1, tests=tests, test_size=3, rng=0)
    assert result.loss["held out"][0, -1] == pytest.approx(Network(net).loss(x_held, y_held), 1e-5)


def test_a_users_task_is_learned_and_checked():
    tests = {"same": Teacher(np.ones(6) / 3), "opposite": Teacher(-np.ones(6) / 3)}
    result = hf.train(
        networks(1), tests["same"], steps=20_000, lr=0.2, tests=tests, test_size=500, rng=0
    )
    assert result.loss["same"][0, -1] < 0.01 < 0.5 < result.loss["opposite"][0, -1]
    nets = networks(3)
    with pytest.raises(ValueError, match=r"the task's x must be finite .* at row 700"):
        hf.train(nets, Teacher(np.ones(6), bad_row=700), steps=999, lr=0.1, tests={})
    Network(networks(3)[2]).assert_matches(nets[2], 0)


def test_an_interrupt_leaves_the_last_measured_weights():
    class Interrupted(Teacher):
        def fill(self, x, y, key, start):
            if start == 992:
                raise KeyboardInterrupt
            super().fill(x, y, key, start)

    stopped, expected, common = networks(1)[0], networks(1)[0], {"lr": 0.1, "tests": {}, "rng": 0}
    with pytest.raises(KeyboardInterrupt):
        hf.train(stopped, Interrupted(np.ones(6)), steps=1000, at=[500], **common)
    hf.train(expected, Teacher(np.ones(6)), steps=500, **common)
    Network(expected).assert_matches(stopped, 0)


def test_an_overflowing_test_warns_and_spares_the_network(task):
    net, tests = networks(1, dtype=np.float64)[0], {"huge": hf.Dataset(np.ones((2, 6)), [1e200, 1])}
    with pytest.warns(hf.DivergenceWarning, match="test loss of replica 0 is not finite at step 0"):
        result = hf.train(net, task, steps=9, lr=0.1, tests=tests, rng=0)
    assert np.isfinite(net.W).all()
    assert not result.diverged.any()


def test_callbacks_see_each_measurement(task):
    seen, nets = [], networks(2)
    callbacks = [
        lambda net, step, row: seen.append((step, row)),
        lambda net, *_: {"a": net.a, "c": net.c},
    ]
    result = hf.train(nets, task, steps=50, lr=0.1, at=[50, 7], callback=callbacks, rng=0, tests={})
    assert seen == [(7, 0), (7, 1), (50, 0), (50, 1)]
    assert (result.measured["a"].shape, result.measured["c"].shape) == ((2, 2, 20), (2, 2))
    np.testing.assert_array_equal(result.measured["a"][1, 1], nets[1].a)
    earlier = networks(1)[0]
    hf.train(earlier, task, steps=7, lr=0.1, rng=0, tests={})
    np.testing.assert_array_equal(result.measured["a"][0, 0], earlier.a)


def test_one_replica_diverges_and_the_others_go_on(task):
    nets, common = networks(3, parametrization="ntk"), {"steps": 2000, "test_size": 50, "rng": 0}
    with pytest.warns(hf.DivergenceWarning, match="replica 1 diverged at step") as caught:
        result = hf.train(nets, task, lr=[0.01, 10, 0.01], callback=lambda *_: {"one": 1}, **common)
    step = result.diverged_at[1]
    assert [(f"step {step};" in str(w.message), w.filename) for w in caught] == [(True, __file__)]
    assert result.diverged.tolist() == [False, True, False]
    for curves in (result.loss["test"], result.error["test"], result.measured["one"]):
        np.testing.assert_array_equal(np.isnan(curves[1]), result.steps >= step)
    assert np.isnan(nets[1].W).all()
    calm = hf.train(networks(3, parametrization="ntk"), task, lr=0.01, **common)
    np.testing.assert_array_equal(result.loss["test"][::2], calm.loss["test"][::2])


def test_memory_does_not_grow_with_steps(task):
    def peak(steps):
        tracemalloc.start()
        hf.train(networks(1), task, steps=steps, lr=0.1, at=[steps], test_size=10, rng=0)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # compiles
    assert peak(4_000_000) < 1.05 * peak(200_000)


def test_progress_bar(task, capsys):
    hf.train(networks(1), task, steps=100, lr=0.1, test_size=5)
    assert capsys.readouterr().err == ""
    hf.train(networks(1), task, steps=100, lr=0.1, test_size=5, progress=True)
    assert re.search(r"100%.* 00:00 left", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nets": []}, "at least one network"),
        ({"nets": networks(1) * 2}, "same network twice"),
        ({"nets": "net"}, "nets must be a network"),
        ({"nets": hf.TwoLayerNet(5, 2)}, "6 from task, 5 from the network"),
        ({"task": hf.Gaussian(dim=6)}, "task must give labels"),
        ({"task": (np.ones((2, 6)), np.ones(2))}, "task must be a task"),
        ({"lr": [0.1] * 3}, r"one per replica \(2\), got 3"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"steps": 10.5}, "steps must be a whole number"),
        ({"at": [11]}, "each step in at must be at most 10"),
        ({"tests": [Teacher(np.ones(6))]}, "tests must be a mapping"),
        ({"tests": {"t": Teacher(np.ones(2), dim=2)}}, r"2 from tests\['t'\]"),
        ({"replica_ids": [1]}, "2 from nets, 1 from replica_ids"),
        ({"callback": 3}, "callback must be a function"),
        ({"callback": lambda *_: 3}, "callback must return None or a mapping"),
        ({"callback": lambda net, step, row: {"v": [0] * (1 + step)}}, "must keep its shape"),
    ],
)
def test_bad_input(task, change, message):
    arguments = {"nets": networks(2), "task": task, "steps": 10, "lr": 0.1, "test_size": 5}
    with pytest.raises((TypeError, ValueError), match=message):
        hf.train(**arguments | change)
