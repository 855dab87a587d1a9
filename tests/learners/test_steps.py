"""Every loss, activation and optimiser, with each strategy of the kernels, against the reference.

Each combination is compiled by itself, so the cases cover every value and not every pair.
"""

import numpy as np
import pytest

import hermfast as hf
from hermfast_kernels.cpu import sgd
from hermfast_kernels.cpu.first_layer import rounds
from tests.reference.network import ACTIVATIONS, Network, problem

RATES = {"W": 0.02, "b": 0.03, "a": 0.01, "c": 0.04}
DECAY = hf.SGD(weight_decay=0.3)
MOMENTUM = hf.SGD(momentum=0.8, weight_decay=0.1)
NESTEROV = hf.SGD(momentum=0.7, nesterov=True)
SPHERICAL = hf.SGD(spherical=True, weight_decay=0.05)
SPHERICAL_MOMENTUM = hf.SGD(momentum=0.5, spherical=True)
ADAM = hf.Adam(weight_decay=0.1)
ADAMW = hf.Adam(betas=(0.5, 0.9), eps=1e-3, weight_decay=0.2, decoupled=True)
SCHEDULE = {"W": hf.schedules.cosine(50, final=0.2, warmup=5), "a": lambda t: 1.0 * (t % 3 > 0)}


def compare(dim, width, batch_size, steps, *, loss="squared", optimizer=None, lr=RATES, **form):
    form = {"dtype": "float64", "parametrization": "torch"} | form
    net, x, y = problem(dim, width, steps * batch_size, **form)
    if net.outputs:
        y = np.floor(np.abs(y) * 7) % net.outputs
    elif loss in ("logistic", "hinge"):
        y = np.sign(y)
    start = net.copy()
    options = {"lr": lr, "batch_size": batch_size, "optimizer": optimizer, "schedule": SCHEDULE}
    reference = Network(net, loss).fit(x, y, **options)
    data = hf.Dataset(x, y, shuffle=False)
    result = hf.train(net, data, steps=steps, loss=loss, at=[steps // 3, steps], **options)
    tolerance = 1e-9 if net.dtype == np.float64 else 1e-4
    reference.assert_matches(net, tolerance)
    assert np.abs(net.a - start.a).max() > 10 * tolerance
    assert result.loss["train"][0, -1] == pytest.approx(reference.loss(x, y), rel=10 * tolerance)
    return net, result, reference, (x, y)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, [0.2, 0.5, -0.3, 0.1]], ids=str)
def test_activations(activation):
    for batch_size in (1, 5):
        compare(17, 19, batch_size, 70, activation=activation)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "correlation"])
def test_losses_of_one_output(loss):
    for batch_size in (1, 5):
        compare(17, 19, batch_size, 70, loss=loss, lr=0.2)


def test_a_narrow_network_whose_activation_is_not_zero_at_zero():
    for width in (1, 3, 8):
        compare(9, width, 1, 70, loss="hinge", activation="sigmoid", lr=0.2)


@pytest.mark.parametrize(
    ("loss", "activation", "optimizer", "batch_sizes"),
    [
        ("squared", "softplus", None, (6, 9)),
        ("cross-entropy", "relu", None, (1, 32)),
        ("cross-entropy", "relu", ADAM, (3, 70)),
    ],
)
def test_several_outputs(loss, activation, optimizer, batch_sizes):
    for batch_size, outputs, width in zip(batch_sizes, (3, 37), (5, 50), strict=True):
        options = {"loss": loss, "activation": activation, "optimizer": optimizer}
        net, result, reference, (x, y) = compare(
            7, width, batch_size, 40, outputs=outputs, **options
        )
        f = reference.predict(x)
        np.testing.assert_allclose(net.predict(x), f, atol=1e-9)
        assert result.error["train"][0, -1] == np.mean(f.argmax(axis=1) != y)


@pytest.mark.parametrize("batch_size", [1, 3, 16, 17, 75])
@pytest.mark.parametrize(
    "optimizer", [None, DECAY, MOMENTUM, NESTEROV, SPHERICAL, SPHERICAL_MOMENTUM, ADAM, ADAMW]
)
def test_optimisers(optimizer, batch_size):
    for dim, width in ((1, 1), (5, 3), (121, 70)):
        compare(dim, width, batch_size, 67, optimizer=optimizer)


@pytest.mark.parametrize("decay", [{"W": 0.3}, {"a": 0.5}, {"W": 0.1, "b": 0.2, "c": 0.7}], ids=str)
def test_a_decay_for_each_parameter(decay):
    for optimizer in (hf.SGD(weight_decay=decay), hf.Adam(weight_decay=decay, decoupled=True)):
        for dim, width, batch_size in ((5, 3, 1), (40, 20, 1), (40, 20, 5), (5, 20, 5)):
            compare(dim, width, batch_size, 67, optimizer=optimizer)


@pytest.mark.parametrize(("optimizer", "batch_size"), [(MOMENTUM, 1), (ADAMW, 1), (ADAMW, 32)])
@pytest.mark.release
def test_optimisers_in_float32(optimizer, batch_size):
    compare(33, 40, batch_size, 67, optimizer=optimizer, dtype="float32", activation="tanh")


def test_a_layer_wider_than_a_slab():
    compare(400, 200, 40, 4, optimizer=SPHERICAL_MOMENTUM)


@pytest.mark.parametrize("batch_size", [1, 50])
def test_a_frozen_layer_neither_steps_nor_decays(batch_size):
    net, *_ = compare(5, 20, batch_size, 40, optimizer=ADAMW, lr={"a": 0.01})
    assert np.array_equal(net.W, problem(5, 20, 1, dtype="float64", parametrization="torch")[0].W)


def test_a_decay_that_wipes_the_weights_out():
    compare(5, 20, 1, 40, optimizer=hf.SGD(weight_decay=50), lr=0.02)


def test_the_whole_data_set_as_one_batch():
    net, x, y = problem(6, 20, 300, dtype="float64")
    options = {"lr": 0.5, "batch_size": 300, "optimizer": MOMENTUM}
    reference = Network(net).fit(np.tile(x, (9, 1)), np.tile(y, 9), **options)
    hf.train(net, hf.Dataset(x, y), steps=9, tests={}, **options)
    reference.assert_matches(net, 1e-10)


@pytest.mark.parametrize(
    "optimizer", [hf.SGD(0.5, weight_decay=5e-6), hf.Adam(weight_decay=1e-5, decoupled=True)]
)
def test_a_decay_below_the_rounding_of_float32_still_acts(optimizer):
    net = hf.TwoLayerNet(3, 20, activation="tanh", rng=0)
    before = net.W.copy()
    nothing = hf.Dataset(np.zeros((1, 3)), [0.0])
    hf.train(net, nothing, steps=200_000, lr=1e-3, optimizer=optimizer, tests={}, at=[])
    np.testing.assert_allclose(1 - net.W / before, 2e-3, rtol=0.05)


@pytest.mark.parametrize(
    ("optimizer", "batch_size"), [(None, 1), (None, 3), (MOMENTUM, 1), (ADAM, 1), (SPHERICAL, 35)]
)
def test_threads_within_a_network_change_no_bit(optimizer, batch_size, monkeypatch):
    teams = []
    make = rounds.Team.of
    monkeypatch.setattr(rounds.Team, "of", lambda members: teams.append(members) or make(members))
    monkeypatch.setattr(sgd, "_SHARE_PRODUCTS", 1)
    task = hf.Teacher(100, [[0, 1, 0.5]], rng=0)
    options = {"lr": 0.01, "batch_size": batch_size, "optimizer": optimizer, "schedule": SCHEDULE}
    outcomes = []
    for threads in (1, 2, 5):
        net = hf.TwoLayerNet(100, 651, dtype=float, rng=0)
        result = hf.train(net, task, steps=301, at=[37, 301], threads=threads, rng=0, **options)
        outcomes.append(np.concatenate([net.W.ravel(), net.b, net.a, result.loss["test"][0]]))
    assert set(teams) == {2, 5}
    assert np.isfinite(outcomes).all()
    assert (np.array(outcomes) == outcomes[0]).all()


def test_a_team_stops_at_a_divergence():
    task = hf.Teacher(400, [[0, 1]], rng=0)
    steps = []
    for threads in (1, 3):
        net = hf.TwoLayerNet(400, 600, dtype=float, rng=0)
        with pytest.warns(hf.DivergenceWarning):
            result = hf.train(net, task, steps=9999, lr=1e3, at=[], threads=threads, rng=0)
        steps.append(result.diverged_at[0])
    assert steps[0] == steps[1] > 0
