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


def test_order_parameters_name_a_teacher_on_latents_as_the_cause():
    inputs = hf.HiddenManifold.random("tanh", dim=4, latents=2, rng=0)
    task = hf.Labelled(inputs, hf.MultiIndex([1, 0], "tanh"), on="latents")
    with pytest.raises(ValueError, match='on="latents"'):
        hf.measure.order_parameters(task)


@pytest.mark.parametrize("measure", [hf.measure.ipr, hf.measure.snapshot])
@pytest.mark.parametrize("learner", [hf.OverlapNet(6, 2), np.ones((2, 6)), [1, 2]])
def test_a_measurement_of_weights_refuses_what_has_none(measure, learner):
    with pytest.raises(TypeError, match=f"{measure.__name__} needs .* W"):
        measure(learner)
