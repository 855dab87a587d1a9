"""Power-law spectra, and fitting a power law to a curve."""

import tomllib

import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context


def test_a_spectrum_is_its_formula():
    plain = [j**-1.5 for j in range(1, 6)]
    np.testing.assert_allclose(hf.power_law(5, 1.5), plain)
    np.testing.assert_allclose(hf.power_law(5, 1.5, total=2), [2 * v / sum(plain) for v in plain])
    assert hf.Gaussian(cov=hf.power_law(10**6, 1.5)).dim == 10**6
    with pytest.raises(ValueError, match="overflows"):
        hf.power_law(1000, -200)
    with pytest.raises(ValueError, match="total must be at least 0"):
        hf.power_law(3, 1, total=-1)


def test_a_spectrum_scales_the_columns_of_a_random_manifold():
    def manifold(**spectrum):
        return hf.HiddenManifold.random("linear", dim=4, latents=3, rng=0, **spectrum)

    np.testing.assert_allclose(manifold(spectrum=[4, 1, 0]).F, manifold().F * [2, 1, 0])
    with pytest.raises(ValueError, match="3 from latents, 2 from spectrum"):
        manifold(spectrum=[1, 1])
    with pytest.raises(ValueError, match="spectrum must be at least 0"):
        manifold(spectrum=[1, -1, 1])


def test_a_file_names_a_power_law_where_an_array_goes():
    text = """
    kind = "custom"
    replicas = 1
    let = { d = 6 }
    network = { width = 4 }
    learner = { type = "train", steps = 20, lr = 0.1, test_size = 9 }
    [task]
    type = "Labelled"
    inputs = { type = "Gaussian", cov = { type = "power_law", dim = "= d", exponent = 1.5 } }
    teacher.type = "MultiIndex"
    teacher.basis = { type = "power_law", dim = "= d", exponent = 0.7, total = 2 }
    teacher.link = "linear"
    """
    found = kinds.parse(tomllib.loads(text)).run(Context()).result
    teacher = hf.MultiIndex(hf.power_law(6, 0.7, total=2), "linear")
    task = hf.Labelled(hf.Gaussian(cov=hf.power_law(6, 1.5)), teacher)
    expected = hf.train(hf.TwoLayerNet(6, 4, rng=0), task, steps=20, lr=0.1, test_size=9, rng=0)
    np.testing.assert_equal(found.loss, expected.loss)
