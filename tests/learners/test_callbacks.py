from functools import partial

import numpy as np
import pytest
import scipy.stats

import hermfast as hf

SPIKED = hf.SpikedCumulant(6, 15, rng=0)
TENSOR = hf.MatrixTensor(6, matrix_noise=0.1, tensor_noise=0.5, rng=0)
SGD = partial(hf.spherical_sgd, SPIKED, contrast="he4", lr=0.01)
ICA = partial(hf.one_unit_ica, SPIKED, n=200, fresh=True)
SPHERE_LEARNERS = [SGD, ICA, partial(hf.spherical_descent, TENSOR, lr=0.02)]
OPTIONS = {"steps": 4, "at": [0, 2, 4], "replicas": 2, "rng": 0}


@pytest.mark.parametrize("learner", SPHERE_LEARNERS)
def test_a_callback_sees_the_unit_vector_and_cannot_spoil_it(learner):
    def spoil(w, step, row):
        w *= 0
        return {"place": [step, row]}

    plain = learner(**OPTIONS)
    result = learner(callback=[spoil, hf.measure.snapshot], **OPTIONS)
    np.testing.assert_array_equal(result.overlap, plain.overlap)
    np.testing.assert_array_equal(result.measured["W"][:, -1, 0], plain.weights)
    assert result.measured["place"][1].tolist() == [[0, 1], [2, 1], [4, 1]]


def test_a_callback_cannot_spoil_a_network(task):
    def spoil(net, step, row):
        net.W *= 0
        net.scale = 7
        return {"is_ours": net is watched}

    plain, watched = (hf.TwoLayerNet(6, 3, rng=0) for _ in range(2))
    options = {"steps": 80, "lr": 0.1, "at": [40, 80], "test_size": 20, "rng": 0}
    expected = hf.train(plain, task, callback=hf.measure.ipr, **options)
    result = hf.train(watched, task, callback=[spoil, hf.measure.ipr], **options)
    np.testing.assert_array_equal(result.loss["test"], expected.loss["test"])
    np.testing.assert_array_equal(result.measured["ipr"], expected.measured["ipr"])
    np.testing.assert_array_equal(watched.W, plain.W)
    assert result.measured["is_ours"].all()


def test_measurements_of_a_unit_vector():
    x = SPIKED.sample(500, rng=1)
    callbacks = [hf.measure.ipr, hf.measure.overlaps(SPIKED), hf.measure.kurtosis(x)]
    result = ICA(callback=callbacks, **OPTIONS)
    w = result.weights
    np.testing.assert_allclose(result.measured["mean_ipr"][:, -1], (w**4).sum(axis=1))
    np.testing.assert_allclose(result.measured["overlaps"][:, :, 0], result.overlap)
    kurtosis = scipy.stats.kurtosis(x @ w.T, bias=False)
    np.testing.assert_allclose(result.measured["mean_kurtosis"][:, -1], kurtosis, atol=1e-4)


@pytest.mark.parametrize("learner", [SGD, ICA])
def test_the_overlap_engine_gives_overlaps_and_refuses_what_needs_weights(learner):
    result = learner(engine="overlap", callback=lambda m, *_: {"m": m}, **OPTIONS)
    np.testing.assert_array_equal(result.measured["m"], result.overlap)
    with pytest.raises(ValueError, match="need the weights"):
        learner(engine="overlap", callback=hf.measure.ipr, **OPTIONS)
