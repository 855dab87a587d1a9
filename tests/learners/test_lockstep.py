"""Tiny networks in lockstep get the bits that they would alone."""

import numpy as np
import pytest

import hermfast as hf
from hermfast.learners.engines import lockstep
from hermfast_kernels.cpu.first_layer import lockstep as kernels
from hermfast_kernels.cpu.first_layer.lane_feeds import Tiles, TwoCubics
from tests.reference.network import Network

STEPS = 333
QUIET = {"tests": {}, "at": [], "rng": 0, "threads": 1}


@pytest.fixture
def feeds(monkeypatch):
    """The classes of feed that lockstep is called with. Any two may join, and tiles are short."""
    used = set()
    sgd = kernels.sgd

    def noted(stack, feed, *rest):
        used.add(type(feed))
        sgd(stack, feed, *rest)

    monkeypatch.setattr(kernels, "sgd", noted)
    monkeypatch.setattr(lockstep, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(lockstep, "_TILE_ROWS", 101)
    monkeypatch.setattr(lockstep, "_fewest_lanes", lambda _: 2)
    return used


def classes(dim, skew=0.3):
    positive = hf.HermiteModel([0.4, 0.5, skew, 0.3], dim=dim)
    return hf.Classification(hf.Gaussian(dim=dim), positive)


def networks(count, dim, width, **form):
    nets = [
        hf.TwoLayerNet(dim, width, parametrization="torch", rng=r, **form) for r in range(count)
    ]
    for r, net in enumerate(nets):
        net.scale = 1 / (1 + r / 7)
    return nets


def assert_same_weights(nets, others):
    for net, other in zip(nets, others, strict=True):
        for name in "Wbac":
            np.testing.assert_array_equal(getattr(net, name), getattr(other, name))


def assert_as_alone(nets, tasks, lrs, **options):
    options = QUIET | {"steps": STEPS} | options
    alone = [net.copy() for net in nets]
    result = hf.train(nets, tasks, lr=lrs, **options)
    for r, net in enumerate(alone):
        own = hf.train(net, tasks[r], lr=lrs[r], replica_ids=[r], **options)
        assert own.diverged_at[0] == result.diverged_at[r]
    assert_same_weights(nets, alone)
    return result


def rates(count):
    return [{"W": 0.01, "b": 0.003 * (r % 3), "a": 0.002, "c": 0.001 * r / 7} for r in range(count)]


@pytest.mark.parametrize(("dim", "width"), [(1, 1), (3, 2), (7, 8), (16, 4), (18, 3), (31, 5)])
def test_two_classes_are_drawn_in_the_lanes(feeds, dim, width):
    tasks = [classes(dim, r / 50) for r in range(13)]
    schedule = {"W": hf.schedules.cosine(STEPS, warmup=9), "a": lambda t: 1.0 * (t % 3 > 0)}
    assert_as_alone(networks(13, dim, width), tasks, rates(13), schedule=schedule)
    assert TwoCubics in feeds


@pytest.mark.parametrize(("dim", "width"), [(1, 3), (5, 7), (16, 4), (33, 1), (70, 2)])
def test_any_task(feeds, dim, width):
    tasks = [hf.Teacher(dim, [[0, 1, 0.5]], rng=r) for r in range(3)]
    assert_as_alone(networks(3, dim, width), tasks, rates(3))
    assert feeds == {Tiles}


@pytest.mark.parametrize(
    ("activation", "loss", "dtype", "count"),
    [("erf", "squared", "float32", 3), ("gelu", "logistic", "float64", 7)],
)
def test_other_activations_and_losses(feeds, activation, loss, dtype, count):
    nets = networks(count, 9, 3, activation=activation, dtype=dtype)
    assert_as_alone(nets, [classes(9)] * count, rates(count), loss=loss)
    assert feeds


@pytest.mark.parametrize(
    "positive",
    [
        hf.HermiteModel([0, 1, 0, 0, 0.01], dim=4),
        hf.Gaussian(mean=[1, 2, 0, 0]),
        hf.NLGP(4, 0.5, 3),
    ],
)
def test_one_class_that_is_no_cubic(feeds, positive):
    tasks = [classes(4)] * 11 + [hf.Classification(hf.Gaussian(dim=4), positive)]
    assert_as_alone(networks(12, 4, 2), tasks, rates(12))
    assert Tiles in feeds


def test_against_the_reference(feeds):
    nets = networks(12, 6, 3)
    x, y = classes(6).sample(STEPS, rng=hf.Key.from_rng(0).for_replica(11))
    reference = Network(nets[11])
    reference.scale = nets[11].scale
    reference.fit(x, y, lr=0.01)
    hf.train(nets, classes(6), steps=STEPS, lr=0.01, **QUIET)
    reference.assert_matches(nets[11], 1e-4)
    assert feeds


@pytest.mark.parametrize("count", [4, 12])
def test_a_divergence_stays_in_its_lane(feeds, count):
    lrs = [0.01, 5.0, 0.01, 0.4] + [0.01] * (count - 4)
    with pytest.warns(hf.DivergenceWarning):
        result = assert_as_alone(networks(count, 8, 4), [classes(8)] * count, lrs)
    assert np.flatnonzero(result.diverged).tolist() == [1, 3]
    assert feeds


def test_unlike_networks_in_one_call(feeds):
    nets = [*networks(3, 5, 2), *networks(2, 5, 3), *networks(2, 5, 2, activation="erf")]
    nets += networks(1, 5, 20)
    assert_as_alone(nets, [classes(5)] * 8, rates(8))
    assert feeds


def test_each_keeps_its_own_schedule(feeds):
    together = networks(4, 5, 2)
    alone = [net.copy() for net in together]
    schedules = [None, hf.schedules.warmup(99)] * 2
    options = QUIET | {"steps": STEPS, "lr": 0.01}
    hf.train(together, classes(5), schedule=schedules, **options)
    for r, net in enumerate(alone):
        hf.train(net, classes(5), schedule=schedules[r], replica_ids=[r], **options)
    assert_same_weights(together, alone)
    assert feeds


def test_threads_measurements_and_checkpoints_change_nothing(tmp_path):
    """At sizes that train in lockstep unaided, until there are too many threads."""

    def trained(steps=10_000, **options):
        nets = networks(40, 8, 2)
        hf.train(nets, classes(8), steps=steps, lr=0.01, **QUIET | options)
        return nets

    plain = trained()
    assert_same_weights(plain, trained(threads=3, at=[5, 4500, 4600]))
    assert_same_weights(plain, trained(threads=40))
    trained(5001, checkpoint=tmp_path / "run")
    assert_same_weights(plain, trained(checkpoint=tmp_path / "run"))


@pytest.mark.parametrize("coef", [[0, 1, 0, 5e37], [3e38, 3e38]])
def test_rows_that_overflow_are_refused(feeds, coef):
    task = hf.Classification(hf.Gaussian(dim=4), hf.HermiteModel(coef, dim=4))
    with pytest.raises(ValueError, match="x must be finite"):
        hf.train(networks(12, 4, 2), task, steps=STEPS, lr=0.01, **QUIET)
