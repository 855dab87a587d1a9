"""Formulas where hermfast integrates: the ODE, the Bayes limit and exact moments."""

import math

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermevander
from scipy import integrate, special, stats

import hermfast as hf
from hermfast.formulas.activations import checked_activation
from hermfast.formulas.losses import SQUARED, checked_loss
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode import rules
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.field_rule import FieldRule
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadratic import quadratic_of
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.models.reductions.task import reduced_task
from hermfast.plotting.floors import floors_of, with_floors
from hermfast.theory import bayes, edgeworth
from tests.learners.test_ode_averages import (
    ROWS,
    SPIKED,
    WHITE,
    against_white,
    averages_of,
    lateness,
    taught,
    unit_at,
)
from tests.reference.order_parameters import committee_escape

LEAKY = "max(h, 0.1 * h)"
HARD_TANH = "clip(h, -1, 1)"
SELU = "where(h > 0, h, 1.7 * expm1(h))"
GATED = "h * (h > 0.5)"
WAVE = "sin(24 * h)"  # which is 0 all over the coarsest grid
PINBALL = "max(0.8 * (y - f), 0.2 * (f - y))"
HUBER = "where(abs(f - y) < 1, (f - y) ** 2, 2 * abs(f - y) - 1)"
PLAIN = {
    LEAKY: lambda h: np.maximum(h, 0.1 * h),
    HARD_TANH: lambda h: np.clip(h, -1, 1),
    SELU: lambda h: np.where(h > 0, h, 1.7 * np.expm1(h)),
    GATED: lambda h: h * (h > 0.5),
    WAVE: lambda h: np.sin(24 * h),
}


@pytest.mark.parametrize(
    ("text", "degree", "kinks", "jumps"),
    [
        (HARD_TANH, 1, [(-1, 1), (1, -1)], []),
        (SELU, None, [(0, -0.7)], []),
        (GATED, 1, [(0.5, 1)], [(0.5, 0.5)]),
        ("1000 * relu(h) ** 2", None, [], []),
        ("h ** 3 - 3 * h", 3, [], []),
        ("abs(h - 1) < 1e-5", 0, [], [(0.99999, 1), (1.00001, -1)]),
        ("sqrt(h * h)", None, [(0, 2)], []),
    ],
)
def test_an_activation_is_split_at_its_breaks(text, degree, kinks, jumps):
    pieces = pieces_of(checked_activation(text))
    assert pieces.degree == degree
    np.testing.assert_allclose(pieces.kinks, kinks, atol=1e-9)
    np.testing.assert_allclose(pieces.jumps, jumps, atol=1e-9)


def network(dim, activation):
    options = {"parametrization": "torch", "dtype": float, "rng": 3}
    net = hf.TwoLayerNet(dim, 2, activation=activation, **options)
    net.W *= 2
    return net


CLASSES = against_white(correlated=False)
CASES = {
    "leaky": (LEAKY, hf.Labelled(WHITE, network(2, LEAKY), noise=0.3), "squared", PairRule),
    "two kinks, on jumps": (HARD_TANH, taught(GATED), "(f - y) ** 2 / 2 + 3", PairRule),
    "curved": (SELU, taught("max(z1, 0.1 * z1)", rows=ROWS[0]), "f * f - y * f", PairRule),
    "curved, on classes": (SELU, CLASSES, "squared", FieldRule),
    "huber": (LEAKY, taught("tanh"), HUBER, PointRule),
    "pinball": (HARD_TANH, taught("tanh", noise=0.3), PINBALL, PointRule),
    "hinge": (LEAKY, CLASSES, "mean(max(0, 1 - y * f))", FieldRule),
}


def slope_of(function, x):
    return (function(x + 1e-7) - function(x - 1e-7)) / 2e-7


@pytest.mark.parametrize("case", CASES)
def test_the_odes_averages_are_those_of_samples(case):
    activation, inner, loss, kind = CASES[case]
    task = hf.Padded(inner, inner.dim + 2, variance=0.7)
    net = network(task.dim, activation)
    loss = checked_loss(loss, None)
    rule, step, mean, mean_loss = averages_of(task, net, loss)
    assert isinstance(rule, kind)

    x, y = (values.astype(float) for values in task.sample(200_000, rng=0))
    fields = x @ net.W.T + net.b
    values = PLAIN[activation](fields)
    f = values @ net.a + net.c
    errors = -slope_of(lambda f: loss.values(f, y), f)[:, None]
    delta = errors * net.a * slope_of(PLAIN[activation], fields)
    pairs = [
        (step, delta[:, :, None] * x[:, None]),
        (mean.squares, 0.7 * delta[:, :, None] * delta[:, None]),
        (mean.b, delta),
        (mean.a[0], errors * values),
        (mean.c, errors),
        (mean_loss, loss.values(f, y)),
    ]
    for found, rows in pairs:
        assert (np.abs(found - rows.mean(axis=0)) < 5 * rows.std(axis=0) / len(rows) ** 0.5).all()


def test_a_loss_that_chooses_by_the_label_is_not_taken_for_a_quadratic():
    assert quadratic_of(checked_loss("where(y, 5 * (f - y) ** 2, (f - y) ** 2)", None)) is None


def one_unit(activation, task, loss, overlap, bias, square=1):
    """The rule of a unit with this squared length, and its averages."""
    R = np.array([[overlap]])
    overlaps = Overlaps(R, square - R * R, np.array([bias]), np.ones((1, 1)), np.zeros(1))
    choices = rules.Rules(reduced_task(hf.Padded(task, 10**9)), loss, 1, "task")
    rule, _ = choices.for_training(unit_at(overlap, 10**9, activation), overlaps)
    return rule, rule.averages(overlaps)


@pytest.mark.parametrize("activation", ["relu", LEAKY, HARD_TANH, SELU])
def test_the_drift_to_a_spiked_cumulant_stays_cubic_at_a_tiny_overlap(activation):
    def drift(m):
        _, mean = one_unit(activation, SPIKED, SQUARED, m, 0.3)
        return (mean.inside - m * mean.feedback).item() / m**3

    assert drift(1e-4) == pytest.approx(drift(1e-2), rel=0.01)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid(2 * h)"])
def test_it_stays_cubic_for_a_long_unit_too(activation):
    def drift(m):
        _, mean = one_unit(activation, SPIKED, SQUARED, m, 0.3, square=4)
        return (mean.inside - m * mean.feedback).item() / m**3

    assert drift(1e-4) == pytest.approx(drift(1e-2), rel=0.01)


@pytest.mark.parametrize("activation", [SELU, WAVE])
def test_a_series_has_no_error_from_its_grid(activation):
    """With the loss −y f and y = z, the step in R at a small overlap is E σ′."""
    task = taught([0, 1], hf.Gaussian(dim=1), [1])
    rule, mean = one_unit(activation, task, checked_loss("-y * f", None), 1e-9, 0.3)
    expected = average(lambda z: z * PLAIN[activation](z + 0.3), -0.3)
    assert isinstance(rule, PairRule)
    assert mean.inside.item() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("activation", [LEAKY, SELU])
def test_a_committee_leaves_its_plateau_on_time(activation):
    dim = 10**9
    lr = 1e-4 / dim
    leading = np.random.default_rng(0).normal(size=(2, 2)) / math.sqrt(dim)
    W = np.hstack([leading, np.eye(2)])
    slopes = {LEAKY: lambda h: 0.1, SELU: lambda h: 1.7 * np.exp(h)}
    unit = PLAIN[activation], lambda h: np.where(h > 0, 1, slopes[activation](h))
    time = committee_escape(unit, W, np.eye(2, 4), 0.8)
    form = {"activation": activation, "parametrization": "committee"}
    net = hf.OverlapNet(dim, 2, leading=leading, Q=W @ W.T, **form)
    task = hf.Padded(taught(activation, rows=np.eye(2)), dim)
    assert lateness(net, task, time / lr, 0.8, lr={"W": lr}) == 0


def test_a_kink_in_the_loss_is_not_blurred_as_the_residuals_shrink():
    """The residual is normal and small, and E sign(y − f) follows from its mean alone."""
    task = taught([0.001, 1], hf.Gaussian(dim=1), [1])
    _, mean = one_unit("linear", task, checked_loss("abs(f - y)", None), math.sqrt(1 - 1e-6), 0)
    assert mean.c.item() == pytest.approx(2 * stats.norm.cdf(1) - 1, rel=0.005)
    assert mean.squares.item() == pytest.approx(1, rel=1e-6)


COMMITTEE = hf.Padded(taught("tanh", rows=np.eye(2)), 1000)
THREE = hf.Mixture([hf.Gaussian(mean=[m]) for m in (-1, 0, 2)], [0, 1, 2])


def solved(activation="tanh", task=COMMITTEE, lr=2e-4, loss="squared", steps=2000, **options):
    form = {"activation": activation, "parametrization": "committee", "rng": 0}
    net = hf.OverlapNet(task.dim, 2, **form, **options)
    return hf.train(net, task, steps=steps, lr={"W": lr}, loss=loss, engine="ode").loss["test"]


@pytest.mark.parametrize(
    ("formulas", "names"),
    [
        (
            {"activation": "max(h, 0)", "loss": "(y - f) ** 2 / 2", "lr": 4e-4},
            {"activation": "relu"},
        ),
        (
            {
                "loss": "mean((f - y) ** 2) * 1.5",
                "lr": 4e-4,
                "task": hf.Padded(THREE, 1000),
                "outputs": 3,
            },
            {"task": hf.Padded(THREE, 1000), "outputs": 3},
        ),
    ],
)
def test_half_a_built_in_loss_at_twice_the_rate_has_its_curve(formulas, names):
    np.testing.assert_allclose(2 * solved(**formulas), solved(**names), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": GATED}, "h > 0.5.*jumps"),
        ({"activation": "sqrt(abs(h))"}, "no finite slope"),
        ({"activation": "abs(sin(h))"}, "more than 16"),
        ({"activation": "abs(h)", "leading": np.zeros((2, 2)), "Q": np.zeros((2, 2))}, "W = 0"),
        ({"activation": "tanh(300 * h - 4)", "lr": 1e-9}, "nearly a kink"),
        ({"loss": "sqrt(abs(f - y))"}, "no finite slope"),
        ({"loss": "where(abs(f - y) < 1, (f - y) ** 2, 0)"}, "kink and a jump"),
        ({"loss": "abs(f - y)", "task": hf.Padded(THREE, 1000), "outputs": 3}, "several outputs"),
        ({"loss": "1000 * (f - y) ** 2"}, "changes the output"),
        ({"loss": "-10000 * y * f"}, "changes the output"),
    ],
)
def test_the_ode_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        solved(**options)


@pytest.mark.parametrize(("activation", "loss"), [(LEAKY, "squared"), ("tanh", PINBALL)])
def test_the_ode_refuses_to_clip_at_a_formulas_kink(activation, loss):
    net = hf.OverlapNet(1000, 2, activation=activation, rng=0)
    options = {"loss": loss, "optimizer": hf.SGD(clip=1), "engine": "ode"}
    with pytest.raises(ValueError, match=r"clip.*kink"):
        hf.train(net, COMMITTEE, steps=1, lr=1e-6, **options)


def average(function, *breaks):
    """Over N(0, 1)."""
    weighted = lambda z: function(z) * stats.norm.pdf(z)  # noqa: E731
    return integrate.quad(weighted, -9, 9, points=breaks, limit=500, epsabs=1e-10)[0]


TWO = hf.Classification(hf.Gaussian(mean=[-1]), hf.Gaussian(mean=[1]))
NOISY = hf.Teacher(2, [[0, 1]], noise=0.5, rng=0)
HEAVY = hf.Teacher(2, [[0, 1]], noise=stats.cauchy(), rng=0)


@pytest.mark.parametrize(
    ("formula", "name", "task", "outputs"),
    [
        ("(f - y) ** 2", "squared", THREE, None),
        (lambda f, y: np.log(1 + np.exp(-y * f)), "logistic", TWO, None),
        ("max(0, 1 - y * f)", "hinge", TWO, None),
        ("4 * mean((f - y) ** 2)", "squared", THREE, 4),
        ("log(sum(exp(f))) - sum(y * f)", "cross-entropy", THREE, 3),
        ("(f - y) ** 2", "squared", NOISY, None),
    ],
)
def test_a_formula_has_the_bayes_loss_of_its_name(formula, name, task, outputs):
    found, wanted = (
        bayes(task, loss=each, outputs=outputs, se=0.1, rng=0) for each in (formula, name)
    )
    assert found.loss == pytest.approx(wanted.loss, abs=1e-7)


def test_bayes_losses_with_closed_forms():
    pinball = 0.5 * stats.norm.pdf(stats.norm.ppf(0.8))
    assert bayes(NOISY, loss=PINBALL, se=0.1, rng=0).loss == pytest.approx(pinball, rel=1e-4)
    cauchy = bayes(HEAVY, loss="log(1 + (f - y) ** 2)", se=0.1, rng=0)
    assert cauchy.loss == pytest.approx(math.log(4), rel=1e-4)
    two_narrow_wells = bayes(TWO, loss="1 - exp(-1e4 * (f - 2.3 * y) ** 2)", se=0.1, rng=0)
    assert two_narrow_wells.loss == pytest.approx(two_narrow_wells.error, abs=1e-7)


@pytest.mark.parametrize(
    ("task", "loss", "outputs", "message"),
    [
        (TWO, "1 - y * f", None, "no least value"),
        (TWO, "log(abs(f - y / 3))", None, "no least value"),
        (THREE, "sum(f * y) ** 2 + sum(f * f)", 3, "each hold one output"),
        (NOISY, "f * f - 2 * f * y", None, "f − y alone"),
        (NOISY, "exp(3 * (f - y) ** 2)", None, "not finite"),
        (HEAVY, "abs(f - y)", None, "not finite"),
    ],
)
def test_bayes_refuses(task, loss, outputs, message):
    with pytest.raises(ValueError, match=message):
        bayes(task, loss=loss, outputs=outputs, se=0.1, rng=0)


def test_a_floor_fits_the_run_of_the_same_formula_in_either_form():
    task = hf.Padded(NOISY, 100)
    net = hf.OverlapNet(100, 1, rng=0)
    result = hf.train(net, task, steps=0, lr=0, loss="(f-y)**2/2", engine="ode")
    best = bayes(task, loss=lambda f, y: (f - y) ** 2 / 2, se=0.1, rng=0)
    assert floors_of(with_floors(result, {"bayes": best}))[0].loss == pytest.approx(0.125)


@pytest.mark.parametrize("activation", [LEAKY, HARD_TANH, SELU, GATED, WAVE])
def test_the_averages_behind_cumulant_use(activation):
    found = edgeworth.averages_of(checked_activation(activation))(np.array([0.3]), np.array([2.0]))
    for order, value in zip([0, 3, 4], found[:, 0], strict=True):

        def term(z, k=order):
            return PLAIN[activation](0.3 + 2 * z) * hermevander(z, 4)[0, k]

        assert value == pytest.approx(average(term, -0.65, -0.15, 0.1, 0.35), abs=1e-7)


def test_a_readout_is_fitted_on_a_formulas_units():
    net = network(3, LEAKY)
    x = np.random.default_rng(0).normal(size=(50, 3))
    net.fit_readout(x, PLAIN[LEAKY](x @ net.W.T + net.b) @ [2, -1], ridge=0)
    np.testing.assert_allclose(net.a, [2, -1])


NEARLY_EQUAL = np.array([[1, 0], [0.99, math.sqrt(1 - 0.99**2)]])


@pytest.mark.parametrize("step", ["h > 0.6", lambda h: h > 0.6], ids=["text", "function"])
def test_a_hidden_manifolds_moments_heed_a_jump_away_from_zero(step):
    model = hf.HiddenManifold(step, F=NEARLY_EQUAL)
    p = stats.norm.sf(0.6)
    both = p - 2 * special.owens_t(0.6, math.sqrt(0.01 / 1.99))
    np.testing.assert_allclose(model.mean(), p, atol=1e-9)
    np.testing.assert_allclose(model.cov()[0], [p - p * p, both - p * p], atol=1e-7)


def test_a_hidden_manifolds_moments_follow_short_waves_or_are_refused():
    model = hf.HiddenManifold(WAVE, F=NEARLY_EQUAL)
    assert model.cov()[0, 1] == pytest.approx(math.exp(-(24**2) * 0.01) / 2, abs=1e-7)
    with pytest.raises(ValueError, match="jumps too often"):
        hf.HiddenManifold(lambda h: np.floor(7 * np.asarray(h, float)) % 2, dim=1).mean()
