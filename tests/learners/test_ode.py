"""The ODE against quadrature, and against SGD."""

import numpy as np
import pytest

import hermfast as hf
from hermfast._core.losses import SQUARED
from hermfast._core.progress import _Tally
from hermfast.learners.network.reduced.averages import Overlaps
from hermfast.learners.network.reduced.closed_forms import erf_rule
from hermfast.learners.network.reduced.quadrature import PointRule, points_of
from hermfast.models.reduced_task import reduced_task
from tests.learners.committee import FORM, committee, student
from tests.reference import order_parameters as reference

GAINS = {"erf": 1, "scaled-erf": 0.5**0.5}
START = {"leading": [[0.3, 0.1], [0.0, 0.2]], "Q": [[0.6, 0.1], [0.1, 0.4]]}


@pytest.mark.parametrize(("ours", "theirs"), [("erf", "scaled-erf"), ("scaled-erf", "erf")])
def test_both_rules_agree_with_quadrature(ours, theirs):
    random = np.random.default_rng(0)
    teacher = hf.TwoLayerNet(2, 3, activation=theirs, parametrization="ntk", dtype=float, rng=1)
    teacher.W /= 2
    reduced = reduced_task(hf.Padded(hf.Labelled(hf.Gaussian(dim=2), teacher, noise=0.3), 4))
    net = hf.TwoLayerNet(4, 3, activation=ours, dtype=float, rng=2)
    W = random.normal(size=(3, 4)) / 3

    def target(x):
        return (
            teacher.scale * reference.erf_unit(GAINS[theirs])(x[:, :2] @ teacher.W.T)[0] @ teacher.a
        )

    unit = reference.erf_unit(GAINS[ours])
    loss, step, squares, readout = reference.averages(W, net.a, net.scale, unit, target, 0.3)
    overlaps = Overlaps(W[:, :2], W[:, 2:] @ W[:, 2:].T, net.b, net.a[None], np.zeros(1))
    closed = erf_rule(reduced, net, SQUARED, 2)
    general = PointRule(points_of(reduced, 2, 3), ours, net.scale, SQUARED)
    assert closed.loss(overlaps) == pytest.approx(loss, rel=1e-6)
    for rule, tolerance in ((closed, 1e-5), (general, 5e-3)):
        mean = rule.averages(overlaps)
        expected = step[:, :2], step[:, 2:] @ W[:, 2:].T, squares, readout[None]
        for found, wanted in zip((*mean[:3], mean.a), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())


def order_parameters(nets, task, engine, span, lr, **options):
    """(replica, time, quantity), over ``span`` times dim steps."""
    dim = task.dim
    rates = {name: rate / dim for name, rate in lr.items()}
    options |= {"at": np.arange(5) * span * dim // 4, "callback": hf.measure.order_parameters(task)}
    result = hf.train(nets, task, steps=span * dim, lr=rates, engine=engine, rng=0, **options)
    curves = [*result.measured.values(), *result.loss.values(), *result.error.values()]
    return np.concatenate([values.reshape(*values.shape[:2], -1) for values in curves], axis=2)


def test_full_simulation_comes_closer_as_the_dimension_grows():
    errors = []
    for dim in (25, 100, 400, 1600):
        W = np.zeros((2, dim))
        W[:, :4] = [[0.3, 0.1, 0.7, 0], [0, 0.2, 0.1, 0.6]]
        options = {"span": 8, "lr": {"W": 0.5, "a": 0.2}, "tests": {}}
        task = committee(dim, noise=0.3)
        theory = order_parameters(student(dim, 2, W=W), task, "ode", **options)
        nets = [student(dim, 2, W=W) for _ in range(8)]
        errors.append(
            np.sqrt(np.mean((order_parameters(nets, task, "full", **options) - theory) ** 2))
        )
    assert (np.divide(errors[1:], errors[:-1]) < 0.7).all()  # about a half, as 1/√dim
    assert errors[-1] < 0.015


DIM = 50_000
SPIKED = hf.MixedCumulant(3, mean_norm=1, cov_snr=1, cumulant_snr=5, correlated=True, rng=0)
CLUSTERS = hf.Mixture(
    [hf.Gaussian(mean=m, cov=0.5) for m in ([2, 0], [0, 2], [-1, -1])], range(3), weights=[1, 2, 1]
)
GENERAL = {
    "biases, decay and a jump": (
        FORM,
        hf.Padded(hf.Teacher(2, [[0.5, 1], [0, 0, 0.5]], noise=0.3, rng=0), DIM),
        {"optimizer": hf.SGD(weight_decay=0.1), "schedule": {"W": lambda t: 1 - 0.8 * (t > DIM)}},
    ),
    "planted, on the sphere": (
        FORM,
        hf.Padded(hf.Classification(hf.Gaussian(dim=3), SPIKED), DIM),
        {"optimizer": hf.SGD(spherical=True), "batch_size": 2},
    ),
    "clusters": (
        {"outputs": 3, "parametrization": "torch"},
        hf.Padded(CLUSTERS, DIM, variance=[0.2, 1, 4]),
        {"loss": "cross-entropy"},
    ),
}


@pytest.mark.parametrize("case", GENERAL)
@pytest.mark.slow
def test_the_general_rule_follows_sgd(case):
    form, task, options = GENERAL[case]
    options = options | {"span": 4, "lr": dict.fromkeys("Wba", 0.4), "test_size": 100_000}
    net = hf.OverlapNet(DIM, 2, rng=0, **form, **START)
    theory = order_parameters(net.copy(), task, "ode", **options)
    if case == "clusters":  # the kernel that the other tests compile
        options["optimizer"] = hf.SGD(momentum=1e-9)
    simulated = order_parameters([net.copy() for _ in range(4)], task, "overlap", **options)
    assert np.abs(theory[0, -1] - theory[0, 0]).max() > 0.2
    np.testing.assert_allclose(simulated.mean(axis=0), theory[0], atol=0.015)


def test_a_loss_is_an_expectation_even_with_heavy_tails():
    task = hf.Teacher(50, [[0, 1], [0, 0, 0, 0, 1]], noise=2, rng=0)
    result = hf.train(student(50, W=0), task, steps=0, lr=0, engine="ode", test_size=1)
    assert result.loss["test"][0, 0] == pytest.approx(1 + 24 + 4, rel=0.01)
    assert not result.loss_se["test"].any()


def test_the_plateau_lengthens_with_the_logarithm_of_the_dimension():
    def escape(dim):
        overlaps = np.array([[1, 0], [0, 1]]) / np.sqrt(dim)
        net = hf.OverlapNet(dim, 2, leading=overlaps, Q=[[0.5, 0], [0, 0.5]], **FORM)
        options = {"at": np.arange(0, 1500, 5) * dim, "engine": "ode", "tests": {}}
        result = hf.train(net, committee(dim), steps=1500 * dim, lr={"W": 0.25 / dim}, **options)
        return 5 * np.argmax(result.overlap[0, :, 0] > 0.9)

    first, second = np.diff([escape(dim) for dim in (10**4, 10**8, 10**12)])
    assert first > 100
    assert second == pytest.approx(first, abs=10)


def test_a_short_pulse_of_the_schedule_is_not_stepped_over():
    def final(steps, **options):
        net = hf.OverlapNet(10**6, 2, **FORM, **START)
        hf.train(net, committee(10**6), steps=steps, lr=5e-7, engine="ode", at=[], **options)
        return net.Q

    def pulse(steps):
        return 1.0 * ((steps >= 777_777_777) & (steps < 778_777_777))

    np.testing.assert_allclose(final(10**9, schedule=pulse), final(10**6), atol=1e-7)


@pytest.mark.parametrize(("lr", "batch_size"), [(0.05, 1), (0.5, 1000)])
def test_a_rate_far_from_its_regime_warns(lr, batch_size):
    with pytest.warns(RuntimeWarning, match="the ODE holds for rates of order 1/dim"):
        hf.train(
            student(1000), committee(1000), steps=2, lr=lr, batch_size=batch_size, engine="ode"
        )


def test_a_start_that_the_general_rule_cannot_resolve_warns():
    net = hf.OverlapNet(10**9, 2, rng=0, **FORM)
    net.b = 0.1
    with pytest.warns(RuntimeWarning, match="a plateau may end too early"):
        hf.train(net, committee(10**9), steps=2, lr=1e-10, engine="ode", tests={})


def test_progress_follows_the_solver_past_the_next_measurement(monkeypatch):
    shares = []
    monkeypatch.setattr(_Tally, "update", lambda bar, n: shares.append(n / bar.total))
    task = committee(1000)
    at_first_step = []

    def note(*_):
        at_first_step.append(sum(shares))

    options = {"steps": 100_000, "at": [1, 100_000], "callback": note, "engine": "ode"}
    hf.train(student(1000), task, lr={"W": 0.001}, rng=0, **options)
    solved = shares[:-1]  # the loop's last update fills whatever is left
    assert at_first_step[0] > 0.5
    assert min(solved) >= 0
    assert max(solved) < 0.25
    assert sum(solved) == pytest.approx(1)
