"""The ODE on Gaussian inputs of any covariance: against SGD, and against plain recursions."""

import tracemalloc

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import erf
from scipy.stats import ortho_group

import hermfast as hf
from hermfast.learners.engines.ode import flow
from hermfast.learners.engines.ode.closed_forms import ErfRule
from tests.learners.committee import FORM

D = 200
SPECTRUM = hf.power_law(D, 0.7, total=D)
ROTATION = ortho_group.rvs(D, random_state=0)
DENSE = ROTATION * SPECTRUM @ ROTATION.T
MEAN = np.random.default_rng(0).normal(size=D) / D**0.5
LINEAR = {"activation": "linear", "parametrization": "committee"}


def committee(dim=D, width=2, rng=0, **changes):
    return hf.TwoLayerNet(dim, width, dtype=float, rng=rng, **FORM | changes)


def taught(inputs, **options):
    return hf.Labelled(inputs, committee(inputs.dim, rng=1), **{"noise": 0.1} | options)


def on_latents(inputs, latents):
    return hf.Labelled(inputs, committee(latents, rng=1), on="latents")


def ode(net, task, **options):
    return hf.train(net, task, engine="ode", **options)


def plain_committee(S, teacher, W, lr, steps):
    """Saad and Solla's mean step for every weight, and a noise for every eigenvalue."""

    def joint(W, noise):
        rows = np.vstack([W, teacher])
        C = rows * S @ rows.T
        C[:2, :2] += noise @ S
        return rows, C

    weights = np.array([-1, -1, 1, 1])
    nodes, masses = np.polynomial.hermite_e.hermegauss(10)
    z = np.stack(np.meshgrid(*[nodes] * 4)).reshape(4, -1)
    w = np.prod(np.meshgrid(*[masses / masses.sum()] * 4), axis=0).ravel()

    def velocity(_, state):
        W, noise = state[: 2 * len(S)].reshape(2, -1), state[2 * len(S) :].reshape(2, 2, -1)
        rows, C = joint(W, noise)
        h = np.linalg.cholesky(C) @ z
        delta = 2 * np.sqrt(2 / np.pi) * np.exp(-(h[:2] ** 2) / 2) * (weights @ erf(h / 2**0.5))
        mixing = np.linalg.solve(C, h * w @ delta.T).T
        half = lr * np.einsum("ik,kjs->ijs", mixing[:, :2], noise) * S
        added = lr**2 * (delta * w @ delta.T)[..., None] * S
        return np.append(lr * mixing @ rows * S, half + half.transpose(1, 0, 2) + added)

    start = np.append(W, np.zeros(4 * len(S)))
    end = solve_ivp(velocity, (0, steps), start, t_eval=[steps], rtol=1e-6, atol=1e-11).y[:, -1]
    return joint(end[: 2 * len(S)].reshape(2, -1), end[2 * len(S) :].reshape(2, 2, -1))[1]


def test_shells_give_what_every_eigenvalue_alone_would():
    dim = 3000  # so that a shell holds up to a hundred
    spectrum = hf.power_law(dim, 0.7, total=dim / 2)
    task = taught(hf.Gaussian(cov=spectrum), noise=0)
    net = committee(dim)
    expected = plain_committee(spectrum, task.teacher.W, net.W, 0.3 / dim, 20 * dim)
    fields = hf.measure.order_parameters(task, fields=True)
    found = ode(net, task, steps=20 * dim, lr={"W": 0.3 / dim}, callback=fields, tests={}).measured
    np.testing.assert_allclose(found["Q"][0, -1], expected[:2, :2], atol=3e-4)
    np.testing.assert_allclose(found["R"][0, -1], expected[:2, 2:], atol=3e-4)


def measured_generator():
    z = np.random.default_rng(0).normal(size=(4000, 20))
    F = np.random.default_rng(1).normal(size=(20, D)) / 20**0.5
    return hf.JointGaussian.fit(np.tanh(np.tanh(z @ F) @ ROTATION), z)


def generator():
    return hf.TanhGenerator(np.random.default_rng(1).normal(size=(D, 20)) / 20**0.5)


def classes():
    narrow = ROTATION * hf.power_law(D, 0.2, total=D / 2)[::-1] @ ROTATION.T
    return hf.Classification(hf.Gaussian(cov=DENSE, mean=MEAN), hf.Gaussian(cov=narrow, mean=-MEAN))


POWER_LAW = taught(hf.Gaussian(cov=SPECTRUM))
BOTH_LAYERS = {"lr": {"W": 0.1 / D, "a": 0.1 / D}}
RUNS = {
    "dense, with a mean": (lambda: taught(hf.Gaussian(cov=DENSE, mean=MEAN)), BOTH_LAYERS),
    "singular": (lambda: taught(hf.Gaussian(cov=SPECTRUM * (np.arange(D) < 120), mean=MEAN)), {}),
    "hidden manifold": (
        lambda: on_latents(hf.HiddenManifold.random("sign", dim=D, latents=20, rng=0), 20),
        {},
    ),
    "generator": (lambda: on_latents(generator(), 20), {}),
    "NLGP": (lambda: on_latents(hf.NLGP(D, 2, 3), D), {}),
    "Hermite model": (lambda: on_latents(hf.HermiteModel([0, 0.8, 0.3], dim=D), D), {}),
    "measured moments": (lambda: on_latents(measured_generator(), 20), {}),
    "classes": (classes, BOTH_LAYERS),
    "classes, logistic": (classes, {"loss": "logistic"}),
    "decay": (lambda: POWER_LAW, {"optimizer": hf.SGD(weight_decay=0.2)}),
    "spherical": (lambda: POWER_LAW, {"optimizer": hf.SGD(spherical=True)}),
    "clip": (
        lambda: taught(hf.Gaussian(cov=hf.power_law(D, 0.2, total=2 * D))),
        {"optimizer": hf.SGD(clip=8)},
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_follows_the_mean_of_sgd(name):
    build, options = RUNS[name]
    task = build().gaussian_equivalent()
    fields = hf.measure.order_parameters(task, fields=True)
    weights = hf.measure.order_parameters(task)

    def both(net, step, row):
        return {f"fields {name}": value for name, value in fields(net).items()} | weights(net)

    options = {"lr": {"W": 0.1 / D}, "steps": 20 * D, "at": [2 * D, 20 * D]} | options
    theory = ode(committee(), task, callback=both, **options)
    nets = [committee() for _ in range(12)]
    sgd = hf.train(nets, task, callback=both, test_size=1500, rng=0, **options)
    for run, expected in zip(*(curves(each) for each in (sgd, theory)), strict=True):
        allowed = 3.5 * run.std(axis=0) / len(run) ** 0.5 + 0.02 * np.abs(expected).max()
        assert (np.abs(run.mean(axis=0) - expected[0]) / (allowed + 1e-12)).max() < 1
    assert theory.loss["test"][0, -1] < 0.9 * theory.loss["test"][0, 0]


def curves(result):
    overlaps = [result.overlap] if result.directions else []
    return [result.loss["test"], result.error["test"], *result.measured.values(), *overlaps]


def test_a_test_may_have_any_other_covariance():
    tests = {
        "rotated": taught(hf.Gaussian(cov=DENSE)),
        "white": hf.Teacher(D, [[0, 1]], rng=0),
        "classes": hf.Classification(hf.Gaussian(cov=SPECTRUM), hf.Gaussian(cov=DENSE, mean=MEAN)),
    }
    for task in (POWER_LAW, taught(hf.Gaussian(dim=D))):
        options = {"steps": 10 * D, "lr": {"W": 0.2 / D}, "at": [10 * D], "tests": tests}
        theory = ode(committee(), task, **options)
        sgd = hf.train([committee() for _ in range(12)], task, rng=0, **options)
        for name in tests:
            np.testing.assert_allclose(sgd.loss[name].mean(), theory.loss[name][0], rtol=0.03)


def plain_linear(spectrum, gaps, floor, rates, batch_size=1, decay=0, target=0):
    """The loss before each step and after the last, from E gap and E gap² of every weight."""
    mean, square = gaps, gaps**2
    losses = [spectrum @ square + floor]
    for lr in rates:
        step = 2 * lr * spectrum
        kept, pull = 1 - step - lr * decay, lr * decay * target
        noise = (step**2 * square + 4 * lr**2 * spectrum * losses[-1]) / batch_size
        square = kept**2 * square - 2 * kept * pull * mean + pull**2 + noise
        mean = kept * mean - pull
        losses.append(spectrum @ square + floor)
    return np.array(losses)


STEEP = hf.power_law(D, 1.5)
TARGET = hf.power_law(D, 0.3)
REGRESSION = hf.Labelled(hf.Gaussian(cov=STEEP), hf.MultiIndex(TARGET, "linear"), noise=0.1)


@pytest.mark.parametrize(
    ("lr", "options"),
    [
        (0.26, {}),  # SGD diverges from 0.267
        (0.01, {"optimizer": hf.SGD(weight_decay=0.05)}),
        (0.9, {"batch_size": 64}),  # where the mean overshoots
        (0.95, {"batch_size": 256, "optimizer": hf.SGD(weight_decay=0.05)}),
        (0.2, {"schedule": hf.schedules.piecewise([30, 1000], [1, 0.1, 0.5])}),
        (0.2, {"schedule": hf.schedules.cosine(3000)}),
    ],
)
def test_a_linear_unit_is_exact_at_any_stable_rate(lr, options):
    net = committee(width=1, **LINEAR)
    steps = np.arange(3000)
    factors = options.get("schedule", np.ones_like)(steps)
    decay = getattr(options.get("optimizer"), "weight_decay", 0)
    batch_size = options.get("batch_size", 1)
    expected = plain_linear(STEEP, net.W[0] - TARGET, 0.01, lr * factors, batch_size, decay, TARGET)
    result = ode(net, REGRESSION, steps=3000, lr={"W": lr}, **options)
    is_smooth = len(set(factors)) > 9
    found = result.loss["test"][0]
    np.testing.assert_allclose(found, expected[result.steps], rtol=2e-3 if is_smooth else 1e-9)


def test_a_linear_unit_feels_no_weight_on_a_constant_input():
    spectrum = STEEP * (np.arange(D) < 50)
    task = hf.Labelled(hf.Gaussian(cov=spectrum), REGRESSION.teacher)
    net = committee(width=1, **LINEAR)
    expected = plain_linear(spectrum, net.W[0] - TARGET, 0, [0.2] * 2000)
    result = ode(net, task, steps=2000, lr={"W": 0.2})
    np.testing.assert_allclose(result.loss["test"][0], expected[result.steps], rtol=1e-8)


@pytest.mark.parametrize("warmup", [1000, 10**8])
def test_a_linear_unit_follows_the_start_of_a_long_run(warmup):
    net = committee(width=1, **LINEAR)
    schedule = hf.schedules.warmup(warmup)
    expected = plain_linear(STEEP, net.W[0] - TARGET, 0.01, 0.1 * schedule(np.arange(30_000)))
    at = [100, 10_000, 30_000]
    result = ode(net, REGRESSION, steps=10**12, lr={"W": 0.1}, schedule=schedule, at=at)
    np.testing.assert_allclose(result.loss["test"][0], expected[at], rtol=2e-3)


def test_the_plain_recursion_is_that_of_sgd():
    nets = [committee(width=1, **LINEAR) for _ in range(400)]
    expected = plain_linear(STEEP, nets[0].W[0] - TARGET, 0.01, [0.1] * 30, 2, 0.5, TARGET)[-1]
    optimizer = hf.SGD(weight_decay=0.5)
    options = {"batch_size": 2, "optimizer": optimizer, "tests": {}, "at": [], "rng": 0}
    hf.train(nets, REGRESSION, steps=30, lr={"W": 0.1}, **options)
    losses = np.array([STEEP @ (net.W[0] - TARGET) ** 2 + 0.01 for net in nets])
    assert abs(losses.mean() - expected) < 3 * losses.std() / 20 < 0.1 * expected


def test_a_linear_unit_is_exact_on_random_features_and_in_phases():
    latents = 300
    spectrum = hf.power_law(latents, 1.4)
    features = hf.HiddenManifold.random("linear", dim=50, latents=latents, spectrum=spectrum, rng=0)
    teacher = hf.power_law(latents, 1.4)
    task = hf.Labelled(features, hf.MultiIndex(teacher, "linear"), on="latents")
    eigenvalues, vectors = np.linalg.eigh(features.F @ features.F.T)
    best = np.linalg.lstsq(features.F.T, teacher)[0]
    floor = ((features.F.T @ best - teacher) ** 2).sum()
    net = committee(50, 1, **LINEAR)
    lr = 0.25 / eigenvalues.sum()
    expected = plain_linear(eigenvalues, (net.W[0] - best) @ vectors, floor, [lr] * 2000)
    first = ode(net, task, steps=100, lr={"W": lr})
    result = ode(net, task, steps=1900, lr={"W": lr}, after=first)
    np.testing.assert_allclose(result.loss["test"][0], expected[result.steps], rtol=1e-8)


def test_a_linear_unit_is_exact_on_white_inputs():
    task = hf.Labelled(hf.Gaussian(dim=5, cov=3), hf.MultiIndex(np.ones(5), "linear"), noise=0.5)
    net = committee(5, 1, **LINEAR)
    expected = plain_linear(np.full(5, 3.0), net.W[0] - 1, 0.25, [0.04] * 100)
    result = ode(net, task, steps=100, lr={"W": 0.04})
    np.testing.assert_allclose(result.loss["test"][0], expected[result.steps], rtol=1e-9)


def test_an_unstable_linear_unit_diverges():
    with pytest.warns(hf.DivergenceWarning):
        result = ode(committee(width=1, **LINEAR), REGRESSION, steps=10**9, lr={"W": 0.28})
    gaps = committee(width=1, **LINEAR).W[0] - TARGET
    assert 1e10 < plain_linear(STEEP, gaps, 0.01, [0.28] * result.diverged_at[0])[-1] < 1e14


def test_a_long_spectrum_needs_no_square_matrix():
    dim = 10**5
    spectrum = hf.power_law(dim, 1.5)
    target = hf.power_law(dim, 0.25)
    task = hf.Labelled(hf.Gaussian(cov=spectrum), hf.MultiIndex(target, "linear"))
    net = committee(dim, 1, **LINEAR)
    net.W = 0
    tracemalloc.start()
    result = ode(net, task, steps=10**9, lr={"W": 1e-5}, at=[10**6, 10**9])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    flow_of_gradient = np.exp(-4e-5 * np.outer(result.steps, spectrum)) @ (spectrum * target**2)
    np.testing.assert_allclose(result.loss["test"][0], flow_of_gradient, rtol=1e-4)
    assert peak < 2000 * dim


def test_a_stiff_spectrum_takes_few_averages_and_agrees_with_an_explicit_solver(monkeypatch):
    calls = []
    averages = ErfRule.averages
    monkeypatch.setattr(ErfRule, "averages", lambda *both: calls.append(0) or averages(*both))
    task = taught(hf.Gaussian(cov=hf.power_law(D, 3)))
    options = {"lr": {"W": 0.01}, "at": [10**3, 10**4]}
    implicit = ode(committee(), task, steps=10**9, **options)
    assert len(calls) < 5000  # an explicit solver would take millions
    monkeypatch.setattr(flow, "_LARGEST_COUPLING", 0)
    with pytest.raises(ValueError, match="would take hours"):
        ode(committee(), task, steps=10**9, **options)
    explicit = ode(committee(), task, steps=10**4, **options)
    np.testing.assert_allclose(implicit.loss["test"], explicit.loss["test"], rtol=1e-3)


@pytest.mark.parametrize("build", [committee, lambda: hf.OverlapNet(D, 2, rng=0, **FORM)])
def test_the_network_is_left_with_the_odes_loss_and_can_go_on(build):
    options = {"lr": {"W": 0.2 / D}, "rng": 0}
    whole = ode(build(), POWER_LAW, steps=40 * D, at=[10 * D, 40 * D], **options)
    net = build()
    first = ode(net, POWER_LAW, steps=10 * D, at=[10 * D], **options)
    np.testing.assert_allclose(ode(net, POWER_LAW, steps=0, lr=0).loss["test"], first.loss["test"])
    both = ode(net, POWER_LAW, steps=30 * D, at=[40 * D], after=first, **options)
    np.testing.assert_allclose(both.loss["test"], whole.loss["test"], rtol=0.02)


@pytest.mark.parametrize("spectrum", [hf.power_law(D, 6), np.where(np.arange(D) < 5, 1, 1e-12)])
def test_no_noise_is_left_along_weak_directions(spectrum):
    task = taught(hf.Gaussian(cov=spectrum))
    net = committee()
    callback = hf.measure.order_parameters(task)
    result = ode(net, task, steps=4000, lr={"W": 0.01}, callback=callback, rng=0)
    np.testing.assert_allclose(net.W @ net.W.T, result.measured["Q"][0, -1], atol=0.01)


def test_directions_without_variance_keep_their_weights():
    net = committee()
    ode(net, taught(hf.Gaussian(cov=SPECTRUM * (np.arange(D) < 120))), steps=D, lr={"W": 0.2 / D})
    np.testing.assert_allclose(net.W[:, 120:], committee().W[:, 120:], atol=1e-12)


def test_equal_units_stay_equal():
    net = committee()
    net.W[1] = net.W[0]
    ode(net, POWER_LAW, steps=2000 * D, lr={"W": 0.2 / D})
    np.testing.assert_array_equal(net.W[0], net.W[1])


@pytest.mark.parametrize("changes", [{}, {"width": 1} | LINEAR])
@pytest.mark.parametrize("keeps_network", [False, True])
def test_a_run_resumes_to_the_same_values(changes, keeps_network, tmp_path):
    task = hf.Labelled(hf.Gaussian(cov=DENSE), hf.MultiIndex(MEAN, "linear"), noise=0.1)
    options = {"lr": {"W": 0.1 / D}, "at": [D, 9 * D], "rng": 0}
    unbroken = committee(**changes)
    expected = ode(unbroken, task, steps=9 * D, **options)
    net = committee(**changes)
    ode(net, task, steps=D, checkpoint=tmp_path / "run.npz", **options | {"at": [D]})
    net = net if keeps_network else committee(**changes)
    found = ode(net, task, steps=9 * D, checkpoint=tmp_path / "run.npz", **options)
    np.testing.assert_array_equal(found.loss["test"], expected.loss["test"])
    np.testing.assert_array_equal(net.W, unbroken.W)


def unrelated_classes():
    variances = np.exp(np.random.default_rng(0).uniform(-6, 0, size=(3, 10**4)))
    return hf.Mixture([hf.Gaussian(cov=each) for each in variances], range(3))


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (lambda: taught(hf.NLGP(D, 2, 3)), {}, r"NLGP .* task.gaussian_equivalent\(\)"),
        (lambda: taught(hf.StudentT(D, 5)), {}, r"StudentT.* task.gaussian_equivalent\(\)"),
        (
            lambda: hf.Classification(hf.Gaussian(cov=SPECTRUM), hf.Gaussian(cov=DENSE)),
            {},
            "do not commute",
        ),
        (unrelated_classes, {}, "the limit is 4,096"),
        (lambda: taught(hf.Gaussian(cov=D * STEEP)), {}, "holds for small steps"),
        (lambda: taught(hf.Gaussian(cov=STEEP)), {"optimizer": hf.SGD(clip=1)}, "hardly varies"),
    ],
)
def test_refusals(build, options, cause):
    task = build()
    net = committee(task.dim)
    with pytest.raises((TypeError, ValueError), match=cause):
        ode(net, task, steps=D, lr={"W": 0.5 / D}, **options)
    np.testing.assert_array_equal(net.W, committee(task.dim).W)


def random_features():
    spectrum = hf.power_law(2000, 1.4)
    features = hf.HiddenManifold.random("linear", dim=1000, latents=2000, spectrum=spectrum, rng=0)
    return hf.Labelled(features, hf.MultiIndex(spectrum, "linear"), on="latents")


def manifold(latents):
    return on_latents(hf.HiddenManifold.random("sign", dim=1000, latents=latents, rng=0), latents)


AT_FULL_SIZE = {
    "committee": (lambda: taught(hf.Gaussian(cov=hf.power_law(1000, 0.7, total=1000))), {}, 2e-4),
    # With 100 latents or fewer, the true inputs themselves depart from their equivalent.
    "manifold": (lambda: manifold(250), {}, 2e-4),
    "its equivalent": (lambda: manifold(100).gaussian_equivalent(), {}, 2e-4),
    "random features": (random_features, {"width": 1} | LINEAR, 0.1),
}


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("name", AT_FULL_SIZE)
def test_it_is_within_three_percent_at_dim_1000(name):
    build, changes, lr = AT_FULL_SIZE[name]
    task = build()
    steps = 10**4 if changes else 10**5
    options = {"steps": steps, "lr": {"W": lr}, "at": steps // np.array([1000, 100, 10, 1])}
    (theory,) = ode(committee(1000, **changes), task.gaussian_equivalent(), **options).loss["test"]
    nets = [committee(1000, **changes) for _ in range(16)]
    ratios = hf.train(nets, task, rng=0, **options).loss["test"] / theory
    errors = ratios.std(axis=0, ddof=1) / 4
    assert (np.abs(ratios.mean(axis=0) - 1) < np.maximum(0.03, 3 * errors)).all()
