"""The ODE's averages against quadrature and samples, and the plateaus that they must keep."""

import math

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeder, hermegauss, hermeval
from scipy.integrate import quad
from scipy.special import expit

import hermfast as hf
from hermfast.formulas.losses import SQUARED, NamedLoss
from hermfast.learners.engines.ode import cross_check, rules
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.closed_forms import ErfRule
from hermfast.learners.engines.ode.field_rule import FieldRule
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.models.reductions.task import reduced_task
from tests.reference import order_parameters as reference
from tests.reference.network import ACTIVATIONS, LOSSES

GAINS = {"erf": 1, "scaled-erf": 0.5**0.5}
SPHERE = hf.SGD(spherical=True)
WHITE = hf.Gaussian(dim=2)
ROWS = np.array([[0.9, 0.3], [-0.2, 1.1]])


def averages_of(task, net, loss):
    """The rule that a run would get, its averages, and its loss."""
    reduced = reduced_task(task)
    inside, rest = np.hsplit(net.W, [task.task.dim])
    overlaps = Overlaps(inside, rest @ rest.T, net.b, net.a[None], np.array([float(net.c)]))
    choices = rules.Rules(reduced, loss, net.width, "task")
    rule, _ = choices.for_training(net, overlaps)
    mean = rule.averages(overlaps)
    step = np.hstack([mean.inside, mean.feedback @ rest])
    return rule, step, mean, choices.mean_loss(net, overlaps)


@pytest.mark.parametrize(("bias", "kind"), [(0, ErfRule), (1e-300, PairRule)])
@pytest.mark.parametrize(("ours", "theirs"), [("erf", "scaled-erf"), ("scaled-erf", "erf")])
def test_closed_forms_and_series_agree_with_quadrature(ours, theirs, bias, kind):
    teacher = hf.TwoLayerNet(2, 3, activation=theirs, parametrization="ntk", dtype=float, rng=1)
    teacher.W /= 2
    net = hf.TwoLayerNet(4, 3, activation=ours, dtype=float, rng=2)
    net.W = np.random.default_rng(0).normal(size=(3, 4)) / 3
    net.b = bias

    def target(x):
        values, _ = reference.erf_unit(GAINS[theirs])(x[:, :2] @ teacher.W.T)
        return teacher.scale * values @ teacher.a

    unit = reference.erf_unit(GAINS[ours])
    expected = reference.averages(net.W, net.a, net.scale, unit, target, 0.3, nodes=22)
    task = hf.Padded(hf.Labelled(WHITE, teacher, noise=0.3), 4)
    rule, step, mean, loss = averages_of(task, net, SQUARED)
    assert isinstance(rule, kind)
    tolerances = 1e-6, 1e-5, 5e-3 if bias else 1e-5, 1e-5
    found = loss, step, mean.squares, mean.a[0]
    for one, wanted, tolerance in zip(found, expected, tolerances, strict=True):
        np.testing.assert_allclose(one, wanted, atol=tolerance * np.abs(wanted).max())


def taught(link, inputs=WHITE, rows=ROWS, **options):
    return hf.Labelled(inputs, hf.MultiIndex(rows, link), **options)


def against_white(**options):
    model = hf.MixedCumulant(3, mean_norm=1, cov_snr=2, cumulant_snr=5, rng=0, **options)
    return hf.Classification(hf.Gaussian(dim=3), model)


BIASED = hf.TwoLayerNet(2, 3, parametrization="torch", dtype=float, rng=1)
SKEWED = hf.Gaussian(mean=[0.5, -1], cov=[[1, 0.4], [0.4, 0.6]])
CUBIC = [0.1, 0.5, 0.3, 0.1]
CASES = {
    "relu on relu": ("relu", hf.Labelled(SKEWED, BIASED, noise=0.3), "squared", PairRule),
    "relu on abs": ("relu", taught("abs"), "squared", PairRule),
    "relu on signs": ("relu", taught("sign"), "squared", PairRule),
    "relu on a series": ("relu", taught(CUBIC), "correlation", PairRule),
    "tanh on relu, of latents": ("tanh", taught("relu", SKEWED, on="latents"), "squared", PairRule),
    "products": (CUBIC, taught({(1, 2): 0.5, (1, 0): 1, (0, 0): 1}, noise=1), "squared", PairRule),
    "the sign of a series": ("tanh", taught(CUBIC, WHITE, ROWS[0], sign=True), "squared", PairRule),
    "a user's link": ("tanh", taught(np.sin, WHITE, ROWS[0]), "squared", PairRule),
    "a user's kink": ("tanh", taught(np.abs, WHITE, ROWS[0]), "squared", PointRule),
    "planted inputs": ("gelu", taught("tanh", hf.SpikedCumulant(2, 9, rng=0)), "squared", PairRule),
    "correlated": ("softplus", against_white(correlated=True), "squared", PairRule),
    "laplace": ("square", against_white(correlated=False, latent="laplace"), "squared", PairRule),
    "logistic": ("tanh", against_white(correlated=True, latent="uniform"), "logistic", FieldRule),
    "hinge": ("relu", against_white(correlated=False), "hinge", FieldRule),
    "a vote": ("relu", taught("tanh", sign=True, noise=0.2), "logistic", PointRule),
}


@pytest.mark.parametrize("case", CASES)
def test_the_averages_are_those_of_samples(case):
    activation, inner, loss, kind = CASES[case]
    task = hf.Padded(inner, inner.dim + 2, variance=0.7)
    net = hf.TwoLayerNet(
        task.dim, 2, activation=activation, parametrization="torch", dtype=float, rng=3
    )
    net.W *= 2
    rule, step, mean, mean_loss = averages_of(task, net, NamedLoss(loss))
    assert isinstance(rule, kind)

    x, y = (values.astype(float) for values in task.sample(200_000, rng=0))
    fields = x @ net.W.T + net.b
    if isinstance(activation, str):
        values, slopes = (function(fields) for function in ACTIVATIONS[activation])
    else:
        values, slopes = hermeval(fields, activation), hermeval(fields, hermeder(activation))
    losses, gradients = (function(values @ net.a + net.c, y) for function in LOSSES[loss])
    delta = -gradients[:, None] * net.a * slopes
    pairs = [
        (step, delta[:, :, None] * x[:, None]),
        (mean.squares, 0.7 * delta[:, :, None] * delta[:, None]),
        (mean.b, delta),
        (mean.a[0], -gradients[:, None] * values),
        (mean.c[0], -gradients),
        (mean_loss, losses),
    ]
    for found, rows in pairs:
        assert (np.abs(found - rows.mean(axis=0)) < 5 * rows.std(axis=0) / len(rows) ** 0.5).all()


@pytest.mark.parametrize("activation", ["square", "relu"])
def test_several_outputs_agree_with_points(activation):
    clusters = [hf.Gaussian(mean=mean, cov=0.5) for mean in ([1, 0], [0, 1], [-1, -1])]
    task = hf.Padded(hf.Mixture(clusters, range(3), weights=[1, 2, 1]), 4, variance=[0.5, 1, 2])
    net = hf.TwoLayerNet(4, 2, outputs=3, activation=activation, parametrization="torch", rng=0)
    W, b, a, c = (values.astype(float) for values in (net.W, net.b, net.a, net.c))
    overlaps = Overlaps(W[:, :2], W[:, 2:] @ W[:, 2:].T, b, a, c)
    choices = rules.Rules(reduced_task(task), NamedLoss("squared", 3), 2, "task")
    pairs, _ = choices.for_training(net, overlaps)
    points = choices.on_points(net, rules.FINE)
    assert isinstance(pairs, PairRule)
    assert pairs.mean_loss(overlaps) == pytest.approx(points.mean_loss(overlaps), rel=1e-3)
    for found, wanted in zip(pairs.averages(overlaps), points.averages(overlaps), strict=True):
        np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())


def test_a_loss_that_points_cannot_take_is_refused():
    task = hf.Padded(taught(lambda z: np.exp(z[:, 0] * z[:, 1] / 2)), 10)  # of infinite variance
    with pytest.raises(ValueError, match="mean loss"):
        hf.train(hf.OverlapNet(10, 1, rng=0), task, steps=0, lr=0, engine="ode")


def lateness(net, task, expected, level, **options):
    """−1 or 1 if the first overlap reaches the level over 1% before or after that step; else 0."""
    at = [int(0.99 * expected), int(1.01 * expected)]
    options = {"engine": "ode", "tests": {}, "rng": 0} | options
    result = hf.train(net, task, steps=at[-1], at=at, **options)
    return 1 - (np.abs(result.overlap[0, :, 0]) > level).sum()


def unit_at(overlap, dim, activation, a=1, b=0):
    form = {"activation": activation, "parametrization": "committee"}
    net = hf.OverlapNet(dim, 1, leading=[[overlap]], Q=1, **form)
    net.a = a
    net.b = b
    return net


def time_to(level, start, speed):
    return quad(lambda u: np.exp(u) / speed(np.exp(u)), np.log(start), np.log(level))[0]


def he(k):
    return np.eye(k + 1)[k] / math.sqrt(math.factorial(k))


def hermite_lateness(k, dim):
    """m′ = lr k m^(k−1) (1 − m²) − lr² dim E[δ²] m / 2, at a rate at which both terms count."""
    lr = 0.2 / dim ** max(k / 2, 1) / 3 ** (k - 2)
    z, weights = hermegauss(2 * k)
    weights /= weights.sum()

    def speed(m):
        slopes = hermeval(m * z[:, None] + math.sqrt(1 - m * m) * z, hermeder(he(k)))
        square = weights * hermeval(z, he(k)) ** 2 @ slopes**2 @ weights
        return lr * k * m ** (k - 1) * (1 - m * m) - lr**2 * dim * square * m / 2

    task = hf.Padded(taught(he(k), hf.Gaussian(dim=1), [1]), dim)
    options = {"lr": {"W": lr}, "loss": "correlation", "optimizer": SPHERE}
    start = dim**-0.5
    return lateness(unit_at(start, dim, he(k)), task, time_to(0.2, start, speed), 0.2, **options)


@pytest.mark.parametrize(("k", "dim"), [(1, 1e9), (2, 1e9), (3, 1e8), (4, 1e5), (5, 1e4), (6, 1e3)])
def test_each_information_exponent_escapes_on_time(k, dim):
    assert hermite_lateness(k, int(dim)) == 0


@pytest.fixture
def on_points(monkeypatch):
    """Every task is taken for one that has no better rule."""
    monkeypatch.setattr(rules, "parts_of", lambda *_: None)


@pytest.mark.usefixtures("on_points")
def test_points_would_not_and_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="disagree"):
        hermite_lateness(3, 10**8)
    monkeypatch.setattr(cross_check.CrossCheck, "check", lambda *_: None)
    assert hermite_lateness(3, 10**8) != 0


SPIKED = hf.Classification(hf.Gaussian(dim=1), hf.SpikedCumulant(1, 15, spike=[1]))


@pytest.mark.parametrize(
    ("activation", "a", "b", "loss"),
    [(he(4), -1, 0, "correlation"), ("relu", 1, 0, "correlation"), ("tanh", -2, 0.5, "logistic")],
)
def test_a_spiked_cumulant_is_found_on_time(activation, a, b, loss):
    z = np.linspace(-12, 12, 240_001)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    named = isinstance(activation, str)
    f = a * (ACTIVATIONS[activation][0](z + b) if named else hermeval(z, activation))
    losses = weights * (-f if loss == "correlation" else -np.log(expit(f)))

    def speed(m):
        """The field of the spiked class is ±s + √(1 − s²) N(0, 1), with s = m √(15/16)."""
        s = math.sqrt(15 / 16) * m * (1 + 1e-20j)  # for a derivative with no cancellation
        sides = sum(np.exp(z * z / 2 - (z - t) ** 2 / (2 - 2 * s * s)) for t in (s, -s))
        return -1e20 * (losses @ sides / (4 * np.sqrt(1 - s * s))).imag / m * (1 - m * m)

    lr = 1e-12
    options = {"lr": {"W": lr}, "loss": loss, "optimizer": SPHERE}
    net = unit_at(0.01, 10**4, activation, a, b)
    assert (
        lateness(net, hf.Padded(SPIKED, 10**4), time_to(0.5, 0.01, speed) / lr, 0.5, **options) == 0
    )


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "softplus", "gelu", "square"])
@pytest.mark.release
def test_a_committee_leaves_its_plateau_on_time(activation):
    dim = 10**9
    lr = 1e-4 / dim
    rows = np.diag([1, 0.5]) if activation == "square" else np.eye(2)  # or no unit has a place
    leading = np.random.default_rng(0).normal(size=(2, 2)) / math.sqrt(dim)
    W = np.hstack([leading, np.eye(2)])
    time = reference.committee_escape(
        ACTIVATIONS[activation], W, np.pad(rows, ((0, 0), (0, 2))), 0.8
    )
    form = {"activation": activation, "parametrization": "committee"}
    net = hf.OverlapNet(dim, 2, leading=leading, Q=W @ W.T, **form)
    task = hf.Padded(taught(activation, rows=rows), dim)
    assert lateness(net, task, time / lr, 0.8, lr={"W": lr}) == 0


@pytest.mark.parametrize("rows", [np.eye(2), np.diag([1, 1.3])])
def test_at_a_large_rate_the_series_leaves_it_with_the_closed_forms(rows):
    dim = 10**9
    task = hf.Padded(taught("scaled-erf", rows=rows), dim)
    closed, series = (
        hf.OverlapNet(dim, 2, activation="scaled-erf", parametrization="committee", rng=0)
        for _ in range(2)
    )
    series.b = [1e-300, 0]
    options = {"lr": {"W": 0.75 / dim}, "engine": "ode", "tests": {}}
    at = np.arange(600, 1000) * dim // 4
    overlaps = hf.train(closed, task, steps=at[-1], at=at, **options).overlap[0, :, 0]
    assert overlaps[0] < 0.9 < overlaps[-1]
    assert lateness(series, task, at[np.argmax(overlaps > 0.9)], 0.9, **options) == 0


def test_units_that_differ_by_a_sign_are_not_separated_by_the_points():
    dim = 10**9
    net = hf.OverlapNet(dim, 2, activation="tanh", parametrization="committee", rng=0)
    net.a = [1, -1]
    task = hf.Padded(taught("tanh", rows=np.diag([1, 1.3])), dim)
    with pytest.raises(ValueError, match="disagree"):
        hf.train(net, task, steps=400 * dim, lr={"W": 0.4 / dim}, engine="ode", tests={})


@pytest.mark.slow
@pytest.mark.release
def test_a_plateau_lasts_as_long_as_on_the_overlap_engine():
    def times(engine, replicas, start):
        nets = [unit_at(start, 100, he(3)) for _ in range(replicas)]
        task = hf.Padded(taught(he(3), hf.Gaussian(dim=1), [1]), 100)
        options = {"lr": {"W": 2e-6}, "loss": "correlation", "optimizer": SPHERE, "tests": {}}
        at = np.arange(0, 1_000_001, 2000)
        result = hf.train(nets, task, steps=at[-1], at=at, engine=engine, rng=0, **options)
        return np.array([np.interp(0.4, row, at) for row in result.overlap[:, :, 0]])

    simulated = times("overlap", 32, 0.15)
    margin = 3 * simulated.std() / math.sqrt(len(simulated))
    assert abs(times("ode", 1, 0.15)[0] - simulated.mean()) < margin
    assert abs(times("ode", 1, 0.16)[0] - simulated.mean()) > margin
