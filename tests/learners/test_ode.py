"""The ODE against SGD, under schedules, and at its limits."""

import signal

import numpy as np
import pytest

import hermfast as hf
from hermfast._core.progress import _Counter
from hermfast.learners.engines.ode.closed_forms import ErfRule
from tests.learners.committee import FORM, committee, student

START = {"leading": [[0.3, 0.1], [0.0, 0.2]], "Q": [[0.6, 0.1], [0.1, 0.4]]}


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
    "a decay by parameter": (
        FORM,
        hf.Padded(hf.Teacher(2, [[0.5, 1], [0, 0, 0.5]], noise=0.3, rng=0), DIM),
        {"optimizer": hf.SGD(weight_decay={"a": 0.5, "b": 0.1})},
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
    assert result.loss["test"][0, 0] == pytest.approx(1 + 24 + 4, rel=1e-9)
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


def final_q(steps, lr, dim=1000, engine="ode", **options):
    net = hf.OverlapNet(dim, 2, **FORM, **START)
    hf.train(net, committee(dim), steps=steps, lr=lr, engine=engine, at=[], rng=0, **options)
    return np.append(net.Q, net.a)


@pytest.mark.parametrize("first", [777_777_777, 7 * 10**17])
def test_a_short_pulse_counts_in_full(first):
    pulse = hf.schedules.piecewise([first, first + 5120], [0, 1, 0])
    alone = final_q(5120, 5e-4)
    assert np.abs(alone - final_q(0, 5e-4)).max() > 0.1
    np.testing.assert_allclose(final_q(2 * first, 5e-4, schedule=pulse), alone, atol=1e-7)


@pytest.mark.parametrize(("first", "length"), [(0, 1), (7_777_777, 3), (7_777_777, 50_000)])
def test_so_does_one_in_a_users_function_however_tall(first, length):
    def pulse(steps):
        return 3e6 / length * ((steps >= first) & (steps < first + length))

    alone = final_q(1, 3e-3)
    assert np.abs(alone - final_q(0, 3e-3)).max() > 1e-4
    pulsed = final_q(10**7, 1e-9, schedule=pulse)
    np.testing.assert_allclose(pulsed, final_q(length, 3e-3 / length), atol=1e-7)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_users_function_is_refused_where_a_pulse_could_be_missed(by_name):
    def pulse(steps):
        return 1 + 3e6 * (steps == 177_777_777)

    schedule = {"W": hf.schedules.warmup(5), "a": pulse} if by_name else pulse
    net = hf.OverlapNet(1000, 2, **FORM, **START)
    before = net.Q
    with pytest.raises(ValueError, match=r"pulse.*piecewise"):
        hf.train(net, committee(1000), steps=2**28 + 1, lr=1e-9, schedule=schedule, engine="ode")
    np.testing.assert_array_equal(net.Q, before)


def test_a_staircase_stands_for_a_smooth_function_at_any_length():
    steps = 10**10
    edges = np.linspace(0, steps, 1001).round()
    middles = (edges[:-1] + edges[1:]) / 2
    staircase = hf.schedules.piecewise(edges[1:-1], 1 / (1 + middles / 1e9))
    options = {"steps": steps, "lr": 1e-9, "dim": 10**9}
    smooth = final_q(schedule=hf.schedules.power(scale=1e9), **options)
    np.testing.assert_allclose(final_q(schedule=staircase, **options), smooth, atol=1e-4)
    assert np.abs(final_q(**options) - smooth).max() > 0.05


SCHEDULES = {
    "one step in 100": (lambda t: t % 100 == 0, 2 * 10**6),
    "in turn": ({"W": lambda t: t % 2, "a": lambda t: 1 - t % 2}, 10**5),
    "in long turns": ({"W": lambda t: t // 9000 % 2, "a": lambda t: 1 - t // 9000 % 2}, 10**5),
    "cosine": (hf.schedules.cosine(10**5, warmup=5000), 10**5),
}


@pytest.mark.parametrize("case", SCHEDULES)
def test_a_schedule_acts_as_on_the_overlap_engine(case):
    schedule, steps = SCHEDULES[case]
    options = {"steps": steps, "lr": {"W": 1 / DIM, "a": 1 / DIM}, "dim": DIM}
    theory = final_q(schedule=schedule, **options)
    simulated = final_q(schedule=schedule, engine="overlap", **options)
    np.testing.assert_allclose(theory, simulated, atol=0.02)
    assert np.abs(final_q(**options) - simulated).max() > 0.05


def test_the_square_of_a_switching_rate_has_its_own_mean():
    switching = final_q(10**4, {"W": 1e-3}, schedule=lambda t: t % 2)
    np.testing.assert_allclose(switching, final_q(5000, {"W": 1e-3}), atol=1e-3)
    assert np.abs(switching - final_q(10**4, {"W": 5e-4})).max() > 0.02


def test_a_schedule_that_switches_slowly_and_often_is_refused():
    with pytest.raises(ValueError, match="switches"):
        final_q(2 * 10**6, 1e-3, schedule=lambda t: t // 200 % 2)


FAR_APART = hf.Classification(*(hf.Gaussian(mean=np.full(300, mean)) for mean in (-2, 2)))
RARE = hf.Mixture(
    [hf.Gaussian(dim=300), hf.Gaussian(mean=np.full(300, 2))], [-1, 1], weights=[99, 1]
)
TOO_FAST = {
    "large inputs in a rare class": ("linear", 1, RARE, {"lr": {"W": 0.4 / 300}}),
    "stable, but far from the limit": ("tanh", 4, committee(10**9), {"lr": {"a": 0.02}}),
    "large inputs": ("relu", 2, FAR_APART, {"lr": 0.3 / 300}),
    "large inputs, once the units wake": ("tanh", 2, FAR_APART, {"lr": 0.3 / 300}),
    "many units": ("tanh", 40, committee(300), {"lr": {"a": 0.09}}),
    "noise": ("tanh", 2, committee(300), {"lr": {"W": 0.05}}),
    "a long batch": ("tanh", 2, committee(300), {"lr": 1, "batch_size": 10**4}),
}


@pytest.mark.parametrize("case", TOO_FAST)
def test_steps_too_large_for_the_limit_are_refused(case):
    activation, width, task, options = TOO_FAST[case]
    net = hf.OverlapNet(task.dim, width, activation=activation, parametrization="committee", rng=0)
    before = net.Q
    with pytest.raises(ValueError, match="small steps"):
        hf.train(net, task, steps=3000, engine="ode", **options)
    np.testing.assert_array_equal(net.Q, before)


def test_a_long_batch_is_judged_by_its_largest_curvature():
    def run(batch_size):
        options = {"lr": {"a": 0.02}, "batch_size": batch_size, "engine": "ode", "tests": {}}
        return hf.train(student(300, 50), committee(300), steps=2, **options)

    assert not run(1000).diverged.any()
    with pytest.raises(ValueError, match="small steps"):
        run(1)


def test_a_wide_network_is_refused():
    with pytest.raises(ValueError, match=r"width.*256"):
        hf.train(student(400, 257), committee(400), steps=1, lr=1e-9, engine="ode")


def test_fields_too_wide_for_the_series_are_refused():
    net = hf.OverlapNet(1000, 2, activation="tanh", Q=1e4, rng=0)
    with pytest.raises(ValueError, match="kink"):
        hf.train(net, committee(1000), steps=1, lr=1e-9, engine="ode")


def test_a_relu_unit_runs_long():
    task = hf.Padded(hf.Labelled(hf.Gaussian(dim=1), hf.MultiIndex([1], "relu"), noise=0.3), 1000)
    net = hf.OverlapNet(1000, 1, parametrization="committee", rng=0)
    result = hf.train(net, task, steps=10**11, lr={"W": 1e-5}, engine="ode", at=[10**11])
    # The noise of SGD adds lr · dim / 2 times the labels', to first order.
    assert result.loss["test"][0, 0] / 0.09 - 1 == pytest.approx(0.005, rel=0.05)


def test_a_solver_that_fails_is_no_divergence(monkeypatch):
    averages = ErfRule.averages

    def with_a_hole(rule, overlaps):
        mean = averages(rule, overlaps)
        return mean._replace(inside=mean.inside * (np.nan if overlaps.R.max() > 0.4 else 1))

    monkeypatch.setattr(ErfRule, "averages", with_a_hole)
    with pytest.raises(RuntimeError, match="solver"):
        final_q(10**5, 1e-4)


@pytest.mark.parametrize("saved", [False, True])
def test_ctrl_c_stops_the_solver_and_the_run_can_resume(saved, monkeypatch, tmp_path):
    averages = ErfRule.averages
    late = []

    def pressing(rule, overlaps):
        if overlaps.R.max() > 0.4:  # only the second replica gets there
            late.append(overlaps)
            if len(late) == 1:
                signal.raise_signal(signal.SIGINT)
        return averages(rule, overlaps)

    nets, whole = ([hf.OverlapNet(1000, 2, **FORM, **START) for _ in range(2)] for _ in range(2))
    task = committee(1000)
    options = {"lr": [1e-9, 1e-4], "engine": "ode", "at": [], "steps": 10**5}
    kept = {"checkpoint": tmp_path / "run.npz"} if saved else {}
    monkeypatch.setattr(ErfRule, "averages", pressing)
    with pytest.raises(KeyboardInterrupt) as caught:
        hf.train(nets, task, rng=0, **options, **kept)
    assert len(late) == 1
    result = caught.value.result
    rest = {"after": result, "steps": 10**5 - result.settings["steps"]}
    hf.train(nets, task, **options | (kept | {"rng": 0} if saved else rest))
    hf.train(whole, task, rng=0, **options)
    np.testing.assert_allclose([net.Q for net in nets], [net.Q for net in whole], atol=1e-7)


def test_progress_follows_the_solver_past_the_next_measurement(monkeypatch):
    shares = []
    monkeypatch.setattr(_Counter, "update", lambda bar, n: shares.append(n / bar.total))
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
