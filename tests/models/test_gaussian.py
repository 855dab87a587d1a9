import numpy as np
import pytest
from scipy.linalg import sqrtm

import hermfast as hf
from tests.reference import stream


def test_samples_use_the_symmetric_root(dtype):
    rng, key = np.random.default_rng(0), hf.Key(3)
    factor, mean = rng.normal(size=(19, 25)) / 5, rng.normal(size=19)
    model = hf.Gaussian(mean=mean, cov=factor @ factor.T)
    expected = mean + stream.normals(key, 53, 19) @ sqrtm(factor @ factor.T)
    got = model.sample(53, rng=key, dtype=dtype)
    np.testing.assert_allclose(got, expected, atol=200 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(model.mean(), mean)
    np.testing.assert_array_equal(model.cov(), factor @ factor.T)


def test_singular_covariance(dtype):
    x = hf.Gaussian(cov=[[1, 1], [1, 1]]).sample(10_000, rng=0, dtype=dtype)
    np.testing.assert_allclose(x[:, 0], x[:, 1], rtol=0, atol=1e-14)
    assert x.var() == pytest.approx(1, abs=0.06)


def test_low_rank_covariance_stays_in_its_span():
    factor = np.random.default_rng(0).normal(size=(40, 3))
    x = hf.Gaussian(cov=factor @ factor.T).sample(100, rng=0, dtype=np.float64)
    assert np.linalg.svd(x, compute_uv=False)[3] < 1e-11
    single = factor.astype(np.float32)
    assert np.isfinite(hf.Gaussian(cov=single @ single.T).sample(5, rng=0)).all()


def test_columns_of_very_different_scales():
    x = hf.Gaussian(cov=[[1e8, 0.5], [0.5, 1e-8]]).sample(100_000, rng=0)
    np.testing.assert_allclose(np.cov(x.T), [[1e8, 0.5], [0.5, 1e-8]], rtol=0.03)


def test_one_variance_changes_one_column():
    plain, wide = (hf.Gaussian(cov=np.diag([1, v])).sample(50, rng=0) for v in (1, 4))
    np.testing.assert_array_equal(wide, plain * [1, 2])


def test_a_large_identity_needs_no_matrix():
    assert hf.Gaussian(dim=1_000_000).sample(2, rng=0).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": [[1, 2], [2, 1]]}, "cov .* semidefinite.* -1$"),
        ({"cov": [[1e6, 0, 0], [0, 1, 2], [0, 2, 1]]}, "eigenvalue -1$"),
        ({"cov": [[1e6, 0, 0], [0, 1, 5], [0, 0, 1]]}, "symmetric"),
        ({"cov": [[0, 1], [1, 0]]}, "eigenvalue -1$"),
        ({"cov": [1, -2]}, "eigenvalue -2"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"cov": np.ones((2, 3))}, "square"),
        ({"mean": [0, 0], "dim": 3}, "3 from dim, 2 from mean"),
        ({"mean": [0, np.inf]}, "mean must be finite"),
        ({"dim": 0}, "dim must be at least 1"),
        ({}, "needs dim"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        hf.Gaussian(**arguments)


def test_the_repr_tells_two_gaussians_apart():
    assert repr(hf.Gaussian(dim=3)) == "Gaussian(dim=3)"
    assert repr(hf.Gaussian(mean=[1, 0], cov=2)) == "Gaussian(dim=2, mean=[1, 0], cov=2)"
    wide = [hf.Gaussian(mean=size * np.eye(100)[0]) for size in (1, 2)]
    assert repr(wide[0]) != repr(wide[1])
