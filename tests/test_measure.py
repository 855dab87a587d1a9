import numpy as np
import pytest

import hermfast as hf


def test_each_measurement_on_known_weights():
    model, net = hf.SpikedCumulant(4, 15, spike=[1, 0, 0, 0]), hf.TwoLayerNet(4, 3)
    net.W = [[-3, 0, 0, 0], [0, 2, 2, 0], [1, 1, 1, 1]]
    np.testing.assert_allclose(hf.measure.ipr(net)["ipr"], [1, 0.5, 0.25])
    np.testing.assert_allclose(hf.measure.overlaps(model)(net)["overlaps"], [[-1], [0], [0.5]])
    kurtosis = hf.measure.kurtosis(model, n=400_000)(net)["kurtosis"]
    np.testing.assert_allclose(kurtosis, -2 * (15 / 16) ** 2 * np.array([1, 0, 1 / 16]), atol=0.03)


def test_snapshots_are_the_weights_of_their_step(task):
    net, halfway = hf.TwoLayerNet(6, 3, rng=0), hf.TwoLayerNet(6, 3, rng=0)
    result = hf.train(net, task, steps=80, lr=0.1, at=[40, 80], callback=hf.measure.snapshot, rng=0)
    hf.train(halfway, task, steps=40, lr=0.1, rng=0)
    np.testing.assert_array_equal(result.measured["W"][0], [halfway.W, net.W])


def test_bad_input(task):
    with pytest.raises(ValueError, match="has none"):
        hf.measure.overlaps(task)
    with pytest.raises(ValueError, match="disagree on the dimension"):
        hf.measure.kurtosis(task, n=9)(hf.TwoLayerNet(5, 2))


def test_order_parameters_use_the_teachers_own_rows_through_repeats():
    task = hf.Labelled(hf.Gaussian(dim=2), hf.MultiIndex([3, 4], "tanh"))
    net = hf.TwoLayerNet(2, 1)
    net.W = [[1, 2]]
    measured = hf.measure.order_parameters(hf.Repeated(task, times=2))(net)
    np.testing.assert_allclose(measured["R"], [[11]])


SPIKED = hf.SpikedCumulant(6, snr=4, rng=0)
STRETCHED = hf.Gaussian(mean=0.5, cov=[4, 1, 0.5])


@pytest.mark.parametrize(
    "task",
    [
        hf.Labelled(
            hf.HiddenManifold.random("tanh", dim=6, latents=2, rng=0),
            hf.MultiIndex([1, 2], "linear"),
            on="latents",
        ),
        hf.Labelled(hf.Gaussian(cov=np.arange(6)), hf.MultiIndex(np.ones(6), "linear")),
        hf.Labelled(hf.Gaussian(dim=6, cov=2), hf.MultiIndex(np.ones(6), "linear"), on="latents"),
        hf.Labelled(SPIKED, hf.MultiIndex(np.ones(6), "linear")),
        hf.Padded(hf.Labelled(STRETCHED, hf.MultiIndex([1, 2, 3], "linear")), 6, variance=3),
    ],
    ids=repr,
)
def test_order_parameters_of_the_fields_are_their_covariances(task):
    net = hf.TwoLayerNet(6, 2, rng=0)
    x, y = task.sample(200_000, rng=0, dtype=float)
    expected = np.cov(net.W @ x.T, y)
    found = hf.measure.order_parameters(task, fields=True)(net)
    np.testing.assert_allclose(found["Q"], expected[:2, :2], atol=0.04)
    np.testing.assert_allclose(found["R"], expected[:2, 2:], atol=0.1)
    if getattr(task, "on", None) == "latents":
        np.testing.assert_allclose(hf.measure.order_parameters(task)(net)["R"], found["R"])


def test_the_overlap_engine_has_the_fields_of_elliptical_rows():
    task = hf.Labelled(hf.StudentT(6, 4), hf.MultiIndex(np.ones(6), "linear"))
    net = hf.TwoLayerNet(6, 2, dtype=float, rng=0)
    callback = hf.measure.order_parameters(task, fields=True)
    result = hf.train(net, task, steps=0, lr=0, tests={}, engine="overlap", callback=callback)
    np.testing.assert_allclose(result.measured["Q"][0, 0], 2 * net.W @ net.W.T)


def test_each_class_has_the_covariance_of_its_own_fields():
    task = hf.Classification(hf.Gaussian(mean=np.ones(6), cov=2), SPIKED)
    net = hf.TwoLayerNet(6, 2, rng=0)
    expected = [net.W @ model.cov() @ net.W.T for model in (task.negative, task.positive)]
    found = hf.measure.order_parameters(task, fields=True)(net)["Q"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_floors_of_a_fixed_set_are_its_sources():
    task = hf.Denoising(SPIKED, noise=1)
    for fixed in (hf.FixedSet(task, 5), hf.Denoising(hf.FixedSet(SPIKED, 5), noise=1)):
        assert hf.theory.best_linear(fixed) == hf.theory.best_linear(task)
        assert hf.theory.bayes(fixed, rng=0).loss == hf.theory.bayes(task, rng=0).loss


def test_measurements_draw_from_the_source_of_a_fixed_set():
    task = hf.Classification(hf.Gaussian(dim=6), SPIKED)
    net = hf.TwoLayerNet(6, 2, rng=0)
    for measurement in (hf.measure.cumulant_use, hf.measure.kurtosis):
        fixed, fresh = (measurement(each, n=99)(net) for each in (hf.FixedSet(task, 5), task))
        np.testing.assert_equal(fixed, fresh)


@pytest.mark.parametrize("measure", [hf.measure.ipr, hf.measure.snapshot])
@pytest.mark.parametrize("learner", [hf.OverlapNet(6, 2), np.ones((2, 6)), [1, 2]])
def test_a_measurement_of_weights_refuses_what_has_none(measure, learner):
    with pytest.raises(TypeError, match=f"{measure.__name__} needs .* W"):
        measure(learner)
