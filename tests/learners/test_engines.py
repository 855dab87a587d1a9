"""What the overlap engine and the ODE promise alike."""

import tracemalloc

import numpy as np
import pytest

import hermfast as hf
from tests.learners.committee import FORM, committee, labelled, student

TASK = labelled(np.random.default_rng(0).normal(size=(2, 40)) / 6, noise=0.1)
OPTIONS = {"lr": 0.01, "rng": 0, "test_size": 100}


@pytest.fixture(params=["overlap", "ode"])
def engine(request):
    return request.param


def test_order_parameters_are_products_of_the_weights():
    net = student(40)
    measured = hf.measure.order_parameters(TASK)(net)
    np.testing.assert_allclose(measured["R"], net.W @ TASK.teacher.W.T)
    np.testing.assert_allclose(measured["Q"], net.W @ net.W.T)
    clusters = hf.Mixture([hf.Gaussian(mean=np.eye(40)[k] * 2) for k in (3, 5)], [0, 1])
    np.testing.assert_allclose(
        hf.measure.order_parameters(clusters)(net)["R"], 2 * net.W[:, [3, 5]]
    )


def test_the_network_is_left_as_it_was_last_measured(engine, dtype):
    net = hf.TwoLayerNet(40, 3, dtype=dtype, rng=0, **FORM)
    measure = hf.measure.order_parameters(TASK)
    before = measure(net)
    result = hf.train(net, TASK, steps=500, engine=engine, callback=measure, **OPTIONS)
    for time, expected in ((0, before), (-1, measure(net))):
        for name, values in expected.items():
            np.testing.assert_allclose(result.measured[name][0, time], values, atol=1e-6)
    cosines = hf.measure.overlaps(TASK)(net)["overlaps"]
    np.testing.assert_allclose(np.abs(result.overlap[0, -1]), np.abs(cosines).max(0), atol=1e-6)
    assert net.dtype == dtype
    assert result.settings["engine"] == engine
    assert result.loss["test"][0, -1] < result.loss["test"][0, 0] / 3


def test_a_frozen_layer_keeps_its_weights(engine):
    net = student(40)
    hf.train(net, TASK, steps=50, lr={"a": 0.01}, engine=engine, rng=0)
    np.testing.assert_array_equal(net.W, student(40).W)
    assert (net.a != 1).all()


def test_equal_units_never_part(engine):
    net = student(20, 2, W=student(20, 1).W)  # on a plateau that rounding would let it leave
    hf.train(net, committee(20), steps=200_000, lr=0.02, engine=engine, at=[], rng=0)
    np.testing.assert_array_equal(net.W[0], net.W[1])


@pytest.mark.parametrize("make", [student, lambda dim: hf.OverlapNet(dim, 3, rng=0, **FORM)])
def test_a_checkpoint_goes_on_bit_for_bit(engine, make, tmp_path):
    options = OPTIONS | {"engine": engine, "optimizer": hf.SGD(spherical=True)}
    whole = hf.train(make(40), TASK, steps=900, at=[333, 900], **options)
    options["checkpoint"] = tmp_path / "run.npz"
    net = make(40)
    hf.train(net, TASK, steps=333, at=[333], **options)
    for start in (net, make(40)):
        resumed = hf.train(start, TASK, steps=900, at=[900], **options)
        np.testing.assert_allclose(resumed.loss["test"], whole.loss["test"], rtol=0, atol=0)
    with pytest.raises(ValueError, match=f"engine was '{engine}', and is now 'full'"):
        hf.train(student(40), TASK, steps=900, **options | {"engine": "full"})


def test_a_checkpoint_keeps_the_velocity(tmp_path):
    task = hf.Padded(hf.Mixture([hf.Gaussian(mean=[k]) for k in range(3)], range(3)), 30)
    options = OPTIONS | {"optimizer": hf.SGD(0.9), "loss": "cross-entropy", "engine": "overlap"}
    whole, *broken = (hf.OverlapNet(30, 3, outputs=3, rng=0) for _ in range(3))
    hf.train(whole, task, steps=99, **options)
    for net, steps in zip(broken, (45, 99), strict=True):
        hf.train(net, task, steps=steps, checkpoint=tmp_path / "run.npz", **options)
    np.testing.assert_array_equal(broken[1].Q, whole.Q)


def test_a_second_phase_starts_where_the_first_ended(engine):
    net = hf.OverlapNet(10**5, 2, rng=0, **FORM)
    first, second = (hf.Padded(labelled([row]), 10**5) for row in ([1, 0], [0, 0, 1]))
    options = {"steps": 10**6, "lr": {"W": 3e-6}, "engine": engine, "rng": 0}
    tests = {"first": first, "second": second}
    result = hf.train(net, first, tests={"first": first}, at=[0, 10**6], **options)
    result = hf.train(net, second, after=result, tests=tests, at=[1_000_001, 2_000_000], **options)
    start, learned, kept, forgotten = result.loss["first"][0]
    assert learned < start / 10
    assert kept == pytest.approx(learned, rel=0.1)
    assert forgotten > 5 * learned > result.loss["second"][0, -1]


def test_nothing_grows_with_the_dimension(engine, tmp_path):
    def run(dim):
        task, net = committee(dim), hf.OverlapNet(dim, 3, rng=0, **FORM)
        options = {"callback": hf.measure.order_parameters(task), "checkpoint": tmp_path / f"{dim}"}
        hf.train(net, task, steps=1000, lr=0.1 / dim, engine=engine, at=[1000], **options)
        hf.save(tmp_path / "both.npz", [net, task])
        return net

    run(100)
    tracemalloc.start()
    net = run(10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    loaded, task = hf.load(tmp_path / "both.npz")
    measure = hf.measure.order_parameters(task)
    np.testing.assert_array_equal(measure(loaded)["R"], measure(net)["R"])
    assert 1e-6 < np.abs(measure(net)["R"]).max() < 2e-4
    np.testing.assert_allclose(loaded.Q, np.eye(3), atol=1e-3)


def test_divergence_is_reported_and_spares_the_others(engine):
    nets = [student(40, W=0.1) for _ in range(2)]
    lr = 50
    if engine == "ode":  # which refuses steps that are not small, so here noise feeds on itself
        nets[1].activation = "linear"
        lr = {"W": 0.02}
    with pytest.warns(RuntimeWarning) as caught:
        result = hf.train(nets, TASK, steps=5000, lr=[0.001, lr], engine=engine, rng=0)
    assert any("replica 1 diverged" in str(warning.message) for warning in caught)
    assert result.diverged.tolist() == [False, True]
    assert np.isfinite(nets[0].W).all()
    assert np.isnan(nets[1].W).all()


class Shifted(hf.Teacher):
    def fill(self, x, y, key, start):
        super().fill(x, y, key, start)
        x += 1


WHITE = hf.Gaussian(dim=40)
REFUSED = {
    "Adam": {"optimizer": hf.Adam()},
    "Dataset shows the same rows": {"task": hf.Dataset(*TASK.sample(9, rng=0))},
    "Repeated shows the same rows": {"task": hf.Repeated(TASK, times=2)},
    "NLGP is not known": {"task": hf.Labelled(hf.NLGP(40, 2, 1), TASK.teacher)},
    "Shifted is not known": {"task": Shifted(40, [[0, 1]], rng=0)},
    "test 'other': a NLGP": {"tests": {"other": hf.Classification(WHITE, hf.NLGP(40, 2, 1))}},
    "bounds": {"task": hf.Mixture([WHITE], [1], bounds=np.outer([-1, 1], np.ones(40)))},
    "need the weights": {"callback": hf.measure.ipr},
    "add that task to tests": {
        "callback": hf.measure.order_parameters(hf.Teacher(40, [[0, 1]], rng=1))
    },
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_gives_its_reason(engine, reason):
    net = student(40)
    with pytest.raises((TypeError, ValueError), match=reason):
        hf.train(net, **{"task": TASK, "steps": 9, "engine": engine} | OPTIONS | REFUSED[reason])
    np.testing.assert_array_equal(net.W, student(40).W)


def test_the_overlap_engine_needs_isotropic_inputs():
    task = hf.Classification(WHITE, hf.Gaussian(cov=np.arange(40)))
    with pytest.raises(TypeError, match="not a multiple of the identity"):
        hf.train(student(40), task, steps=9, engine="overlap", **OPTIONS)


def test_a_callback_has_no_w_to_read(engine):
    net = student(40)
    with pytest.raises(AttributeError, match="keep only overlaps"):
        hf.train(net, TASK, steps=9, engine=engine, callback=lambda net, *_: net.W, **OPTIONS)
    np.testing.assert_array_equal(net.W, student(40).W)


def test_what_only_one_engine_refuses():
    def refused(reason, net, task, **options):
        with pytest.raises((TypeError, ValueError), match=reason):
            hf.train(net, task, steps=9, **OPTIONS, **options)

    refused("no momentum", student(40), TASK, engine="ode", optimizer=hf.SGD(0.5))
    refused('does not run on device="cuda"', student(40), TASK, engine="ode", device="cuda")
    refused("far above the width", student(40, 39), TASK, engine="ode")
    refused("holds only overlaps", hf.OverlapNet(40, 2), TASK)
    refused("did you mean 'ode'", student(40), TASK, engine="ODE")
    signs = hf.Padded(hf.Labelled(hf.HiddenManifold("sign", dim=2), student(2)), 40)
    refused("no rule to average over a HiddenManifold", student(40), signs, engine="ode")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"Q": [[1, 2], [2, 1]]}, "Q has the eigenvalue -1"),
        ({"Q": 0.5, "leading": np.eye(2)}, "no W has these overlaps"),
        ({"Q": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"leading": np.ones((3, 1))}, "leading must be"),
    ],
)
def test_an_impossible_start_is_refused(options, reason):
    with pytest.raises(ValueError, match=reason):
        hf.OverlapNet(100, 2, **options)


def test_padding_has_each_class_s_variance():
    inner = hf.Classification(hf.Gaussian(mean=[3]), hf.Gaussian(mean=[-3]))
    x, y = hf.Padded(inner, 200, variance=[4, 0.25]).sample(500, rng=0)
    np.testing.assert_array_equal(x[:, :1], inner.sample(500, rng=0)[0])
    np.testing.assert_allclose([x[y < 0, 1:].var(), x[y > 0, 1:].var()], [4, 0.25], rtol=0.03)
    with pytest.raises(ValueError, match="one for each of the task's 2 classes"):
        hf.Padded(inner, 200, variance=[1, 2, 3])
