import numpy as np
import pytest
from scipy.stats import kstest

import hermfast as hf

SHAPES = [((8, 8), (-2, -1)), ((3, 7, 6), (-2, -1)), ((5, 4, 3), (0, 1)), ((2, 9), (1,))]


@pytest.mark.parametrize(("shape", "axes"), SHAPES)
def test_swap_takes_amplitudes_from_one_and_phases_from_the_other(shape, axes):
    a, b = np.random.default_rng(0).normal(size=(2, *shape))
    A, B, swapped = (np.fft.fftn(x, axes=axes) for x in (a, b, hf.fourier.swap(a, b, axes=axes)))
    np.testing.assert_allclose(swapped, np.abs(A) * np.exp(1j * np.angle(B)), atol=1e-12)


@pytest.mark.parametrize(("shape", "axes"), SHAPES)
def test_surrogates_keep_the_spectrum_and_the_mean_to_rounding(shape, axes, dtype):
    x = (np.random.default_rng(0).exponential(size=shape) - 3).astype(dtype)
    scrambled, tolerance = hf.fourier.surrogate(x, axes=axes, rng=0), 300 * np.finfo(dtype).eps
    assert scrambled.dtype == dtype
    assert np.abs(scrambled - x).max() > 0.5
    np.testing.assert_allclose(
        *(np.abs(np.fft.fftn(v.astype(float), axes=axes)) for v in (scrambled, x)), atol=tolerance
    )
    np.testing.assert_allclose(scrambled.mean(axis=axes), x.mean(axis=axes), atol=tolerance)


def test_each_surrogate_has_its_own_uniform_phases():
    copies = np.broadcast_to(np.random.default_rng(0).normal(size=(4, 5)), (2000, 4, 5))
    angles = np.angle(np.fft.fft2(hf.fourier.surrogate(copies, rng=0))[:, 1, 2])
    assert kstest(angles, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


def test_phases_from_a_blank_image_still_keep_the_amplitudes():
    a = np.random.default_rng(0).normal(size=(7, 9))
    swapped = hf.fourier.swap(a, np.full((7, 9), 0.1))
    np.testing.assert_allclose(np.fft.fft2(swapped), np.abs(np.fft.fft2(a)), atol=1e-12)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.ones((4, 4)), np.ones((4, 1)), "one shape"),
        (np.ones(4), np.ones(4), "axes must be"),
        ([[np.nan]], [[1]], "finite"),
    ],
)
def test_bad_input(a, b, message):
    with pytest.raises(ValueError, match=message):
        hf.fourier.swap(a, b)
