import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hermfast as hf
from hermfast.nets.starts import normal_weights
from tests.reference import stream

keys = st.builds(
    hf.Key, st.integers(0, 2**64 - 1), st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1)
)


def normals(key, shape, dtype=np.float64, start=0):
    out = np.empty(shape, dtype)
    key.fill_normal(out, start)
    return out


@given(keys, st.integers(0, 9), st.integers(1, 70), st.integers(0, 2**50))
def test_stream_follows_its_definition(key, rows, columns, start):
    expected = stream.normals(key, rows, columns, start)
    for dtype, tolerance in ((np.float32, 2e-6), (np.float64, 1e-14)):
        got = normals(key, (rows, columns), dtype, start)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)
    words = np.empty(rows, np.uint32)
    key.fill_words(words, start)
    assert words.tolist() == [stream.word(key, start + i) for i in range(rows)]


@given(keys, st.integers(0, 4), st.integers(1, 5), st.integers(0, 2**50))
def test_uniforms_follow_their_definition(key, rows, columns, start):
    places = range(2 * start * columns, 2 * (start + rows) * columns, 2)
    bits = [stream.word(key, i) << 32 | stream.word(key, i + 1) for i in places]
    expected = np.reshape([(2 * k + 1) / 2**65 for k in bits], (rows, columns))
    for dtype in (np.float32, np.float64):
        out = np.empty((rows, columns), dtype)
        key.fill_uniform(out, start)
        np.testing.assert_array_equal(out, expected.astype(dtype))


@pytest.mark.parametrize("word", [0, 2**32 - 1])
def test_uniforms_are_never_0_or_1(word, dtype, monkeypatch):
    monkeypatch.setattr(hf.Key, "fill_words", lambda key, out, start: out.fill(word))
    out = np.empty(1, dtype)
    hf.Key(0).fill_uniform(out)
    assert out[0] == (np.nextafter(dtype(1), dtype(0)) if word else 2.0**-65)


def test_uniforms_need_floats():
    with pytest.raises(TypeError, match="out must have dtype"):
        hf.Key(0).fill_uniform(np.empty(3, np.uint32))


@pytest.mark.parametrize("index", [2**31, 2**32, 2**34])
def test_no_wrap_around(index):
    key = hf.Key(7)
    got = normals(key, (80, 1), start=index - 40)
    np.testing.assert_allclose(got, stream.normals(key, 80, 1, index - 40), atol=1e-14)
    assert not np.isin(got, normals(key, 80)).any()


@pytest.mark.parametrize("dim", [31, 32, 61, 63, 64, 70, 128, 255, 256, 257])
@pytest.mark.parametrize("degree", [3, 5])
def test_flagged_rows_are_those_of_the_whole_stream(dim, degree, dtype):
    """Short, middling and long rows are drawn in three ways, and a carry falls among them."""
    model = hf.HermiteModel(np.linspace(0.5, 0.1, degree + 1), dim=dim)
    where = np.random.default_rng(dim).random(4200) < 0.5
    start = 2**34 // dim - 3001
    whole = model.sample(len(where), rng=hf.Key(7), start=start, dtype=dtype)
    some = np.full_like(whole, 7)
    model.fill_where(some, hf.Key(7), start, where)
    np.testing.assert_array_equal(some, np.where(where[:, None], whole, 7))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (64, 33)])
def test_initial_weights_are_the_streams_normals(shape):
    np.testing.assert_array_equal(normal_weights(shape, hf.Key(7)), normals(hf.Key(7), shape))


def test_rows_beyond_the_stream_are_refused():
    with pytest.raises(ValueError, match="start must be at most"):
        normals(hf.Key(0), (2, 4), start=2**61)


def test_normality(dtype):
    z = normals(hf.Key.from_rng(0), 2_000_000, dtype).astype(float)
    assert stats.kstest(z, "norm").pvalue > 1e-3
    hermite_means = np.polynomial.hermite_e.hermevander(z, 6).mean(axis=0)[1:]
    assert (np.abs(hermite_means) * np.sqrt(len(z) / np.cumprod(np.arange(1, 7))) < 4).all()


def test_tails():
    levels, size, chunks = np.array([3.0, 4.0, 4.5, 5.0]), 1_000_000, 200
    counts = np.zeros((2, len(levels)), int)
    for chunk in range(chunks):
        z = normals(hf.Key.from_rng(1), size, np.float32, chunk * size)
        z = z[np.abs(z) > levels[0], None]
        counts += (z > levels).sum(axis=0), (z < -levels).sum(axis=0)
    expected = size * chunks * stats.norm.sf(levels)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected)).all()


def test_independence_along_and_between_streams():
    key, n = hf.Key.from_rng(2), 400_000
    others = [key.for_replica(1), key.substream(1), hf.Key(key.value ^ 1), hf.Key.from_rng(3)]
    z = np.hstack([normals(key, (n, 9)), *(normals(other, (n, 9))[:, :2] for other in others)])
    for values in (z, z**2):
        correlations = np.corrcoef(values.T)[np.triu_indices(z.shape[1], 1)]
        assert np.abs(correlations).max() < 4.5 / np.sqrt(n)
    cells = np.histogram2d(*stats.norm.cdf(z[:, :2]).T, bins=30, range=[[0, 1]] * 2)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 1e-3


def test_nested_substreams_are_all_distinct():
    levels = [[hf.Key(0)]]
    for _ in range(4):
        levels.append([key.substream(n) for key in levels[-1] for n in (1, 2, 15)])
    assert len({key for level in levels for key in level}) == sum(map(len, levels))
    with pytest.raises(ValueError, match="four deep"):
        levels[-1][0].substream(1)


def test_kinds_of_rng():
    sequence = np.random.SeedSequence(5)
    before = sequence.state
    assert hf.Key.from_rng(sequence) == hf.Key.from_rng(sequence) == hf.Key.from_rng(np.int8(5))
    assert sequence.state == before
    assert hf.Key.from_rng(None) != hf.Key.from_rng(None)
    generator = np.random.default_rng(5)
    first = hf.Key.from_rng(generator)
    assert hf.Key.from_rng(generator) != first
    assert hf.Key.from_rng(np.random.default_rng(5)) == first


@pytest.mark.parametrize("rng", [-1, 0.5, "0", True, np.random.default_rng])
def test_bad_rng(rng):
    with pytest.raises((TypeError, ValueError), match="rng must be"):
        hf.Key.from_rng(rng)


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)])
def test_seeking_needs_a_replayable_rng(rng):
    with pytest.raises(ValueError, match="start=3 needs an rng"):
        hf.Gaussian(dim=2).sample(1, rng=rng, start=3)


def test_one_seed_does_not_correlate_weights_and_data():
    W = hf.TwoLayerNet(100, 100, rng=0).W
    assert abs(np.corrcoef(W.ravel(), hf.Gaussian(dim=100).sample(100, rng=0).ravel())[0, 1]) < 0.04
