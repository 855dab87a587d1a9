import numba
import numpy as np
import pytest

from hermfast_kernels.cpu.heads import elementwise
from hermfast_kernels.scalar import activations
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.scalar.philox import philox
from tests.reference import stream
from tests.reference.network import ACTIVATIONS

# From the known-answer file of Random123.
KNOWN_ANSWERS = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


@pytest.mark.parametrize("case", KNOWN_ANSWERS)
def test_philox_known_answers(case):
    counter, key, answer = ([int(word, 16) for word in text.split()] for text in case)
    compiled = numba.njit(lambda stream, block: philox(stream, block))
    assert list(compiled((*key, *counter[2:]), np.uint64(counter[0] | counter[1] << 32))) == answer
    assert stream.philox(counter, key) == answer


def test_normal_transform_is_accurate_for_extreme_words(dtype):
    edges = {min(max(2**k + d, 0), 2**32 - 1) for k in range(33) for d in (-2, -1, 0, 1)}
    edges |= {2**32 - 2**k for k in range(32)} | {
        k * 2**29 - d for k in range(1, 8) for d in (0, 1)
    }
    compiled = numba.njit(lambda u, v, like: normal_pair(u, v, like))
    pairs = [(u, v) for u in edges for v in edges]
    got = np.array([compiled(np.uint32(u), np.uint32(v), dtype(0)) for u, v in pairs])
    expected = np.array([stream.box_muller(u, v) for u, v in pairs])
    radius = np.hypot(*expected.T)[:, None]
    assert (np.abs(got - expected) <= 6 * np.finfo(dtype).eps * radius).all()
    assert np.abs(got).max() == pytest.approx(6.7637, abs=1e-4)


@pytest.mark.parametrize("name", list(ACTIVATIONS)[3:])
def test_the_other_activations_and_slopes(name, dtype):
    sizes = np.concatenate([np.geomspace(1e-15, 1e15, 200), np.linspace(0, 40, 3000)])
    h = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    value, slope = h.copy(), h.copy()
    elementwise.activate_all(value, slope, activations.ACTIVATIONS[name])
    eps = np.finfo(dtype).eps
    for got, reference in zip((value, slope), ACTIVATIONS[name], strict=True):
        expected = reference(h[:-1].astype(float))
        np.testing.assert_allclose(got[:-1], expected, rtol=16 * eps, atol=32 * eps)
    assert np.isnan(value[-1])


@pytest.mark.parametrize("name", ["relu", "erf", "tanh"])
def test_activations_and_slopes(name, dtype):
    function = getattr(activations, name)
    compiled = numba.njit(lambda h: function(h))
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 12, 3000)])
    h = np.concatenate([sizes, -sizes, [np.inf, -np.inf]]).astype(dtype)
    value, slope = np.array([compiled(point) for point in h]).T
    expected_value, expected_slope = (f(h.astype(float)) for f in ACTIVATIONS[name])
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(value, expected_value, rtol=16 * eps)
    np.testing.assert_allclose(slope, expected_slope, rtol=0, atol=4 * eps)
    assert np.isnan(compiled(dtype("nan"))[0])
    assert compiled.nopython_signatures[0].return_type.dtype == numba.from_dtype(np.dtype(dtype))
