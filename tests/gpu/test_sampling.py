import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermeval, hermevander

import hermfast as hf
from tests.reference import models, stream

KEY = hf.Key(2**64 - 5, 2**32 - 1)


@pytest.mark.parametrize("start", [0, 3, 2**34 - 7])
def test_the_stream_is_the_same(xp, dtype, start):
    z, words = xp.empty((37, 3), dtype), xp.empty(3001, np.uint32)
    KEY.fill_normal(z, start)
    KEY.fill_words(words, start)
    np.testing.assert_allclose(
        z.get(), stream.normals(KEY, 37, 3, start), atol=20 * np.finfo(dtype).eps
    )
    assert words.get().tolist() == [stream.word(KEY, start + i) for i in range(3001)]


@settings(max_examples=25)
@given(
    sizes=st.tuples(*[st.integers(1, 9)] * 3),
    absent=st.sampled_from([(), ("W",), ("F", "latent_cov"), ("F", "latent_cov", "W")]),
    degree=st.integers(0, 5),
    rows=st.integers(0, 40),
    start=st.integers(0, 2**40),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_hermite_model_follows_the_definition(sizes, absent, degree, rows, start, dtype):
    latents, units, dim = sizes
    units = latents if "F" in absent else units
    arguments = models.random_arguments(np.random.default_rng(rows), latents, units, dim, degree)
    arguments = {name: value for name, value in arguments.items() if name not in absent}
    got = hf.HermiteModel(**arguments).sample(
        rows, rng=KEY, start=start, dtype=dtype, device="cuda"
    )
    expected = models.transform(stream.normals(KEY, rows, latents, start), **arguments)
    assert got.dtype == dtype
    tolerance = 200 * np.finfo(dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(got.get(), expected, rtol=0, atol=tolerance)


def test_many_blocks_and_long_products():
    coef = np.random.default_rng(0).normal(size=(7, 3))
    got = hf.HermiteModel(coef).sample(4700, rng=KEY, start=1, device="cuda").get()
    np.testing.assert_allclose(
        got, models.transform(stream.normals(KEY, 4700, 7, 1), coef), atol=1e-4
    )
    F = np.random.default_rng(1).normal(size=(3, 67)) / 8
    got = hf.HermiteModel([0, 1], F=F).sample(101, rng=KEY, device="cuda").get()
    np.testing.assert_allclose(got, stream.normals(KEY, 101, 67) @ F.T, atol=1e-5)


@pytest.mark.parametrize("dim", [1, 6, 13])
def test_classification_follows_the_stream_layout(dim):
    coef = [0.4, 0.5, 0.3]
    task = hf.Classification(hf.Gaussian(dim=dim), hf.HermiteModel(coef, dim=dim))
    x, y = (a.get() for a in task.sample(50, rng=KEY, start=13, dtype=np.float64, device="cuda"))
    assert y.tolist() == [1 if stream.word(KEY, i, 0x10000) >> 31 else -1 for i in range(13, 63)]
    negative = stream.normals(KEY, 50, dim, 13, 0x20000)
    positive = models.transform(stream.normals(KEY, 50, dim, 13, 0x30000), coef)
    np.testing.assert_allclose(x, np.where(y[:, None] > 0, positive, negative), atol=1e-13)


@pytest.mark.parametrize("coef", [[0.4, 0.5, 0.3], np.linspace(-1, 1, 8)])
@pytest.mark.parametrize("offset", [0, 1], ids=["aligned", "unaligned"])
def test_rows_of_whole_counters(xp, dtype, coef, offset, launches, monkeypatch):
    monkeypatch.setattr("hermfast_kernels.cuda.sampling._BUSY_THREADS", 5)  # several rows each
    task = hf.Classification(hf.Gaussian(dim=8), hf.HermiteModel(coef, dim=8))
    start = 2**31 - 5  # the counter's low word overflows
    x = xp.empty(11 * 8 + offset, dtype)[offset:].reshape(11, 8)
    _, y = task.sample(11, rng=KEY, start=start, out=(x, xp.empty(11, dtype)))
    negative = stream.normals(KEY, 11, 8, start, 0x20000)
    positive = models.transform(stream.normals(KEY, 11, 8, start, 0x30000), coef)
    expected = np.where(y.get()[:, None] > 0, positive, negative)
    tolerance = 200 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(x.get(), expected, rtol=0, atol=tolerance)
    assert launches.count("sample_quads") == 2


def test_training_draws_both_classes_in_one_pass_and_refuses_an_overflow(launches):
    def train(coef, device):
        tasks = [
            hf.Classification(hf.Gaussian(dim=4), hf.HermiteModel(own, dim=4))
            for own in ([0.4, 0.5], coef)
        ]
        nets = [hf.TwoLayerNet(4, 2, rng=r) for r in range(2)]
        hf.train(nets, tasks, steps=9, lr=0.1, tests={}, at=[], rng=0, device=device)
        return [net.W for net in nets]

    np.testing.assert_allclose(*(train([0, 1, 0.3], d) for d in ("cuda", "cpu")), atol=1e-6)
    assert launches.count("sample_quads") == 1
    with pytest.raises(ValueError, match="task's x must be finite"):
        train([3e38, 3e38], "cuda")


def test_equivalents_and_high_degrees_agree_with_the_cpu():
    mixed = hf.HermiteModel(**models.random_arguments(np.random.default_rng(0), 2, 4, 3, 3))
    task = hf.Classification(hf.HermiteModel(hf.hermite.expand("tanh", 45), dim=3), mixed)
    for source in (task, task.gaussian_equivalent()):
        x, y = source.sample(21, rng=0, device="cuda")
        np.testing.assert_allclose(x.get(), source.sample(21, rng=0)[0], atol=1e-5)
        np.testing.assert_array_equal(
            source.sample(9, rng=0, start=12, device="cuda")[0].get(), x.get()[12:]
        )
        assert set(y.get()) == {-1, 1}


@pytest.mark.parametrize("held_on_gpu", [False, True])
def test_dataset(xp, held_on_gpu):
    x, y = np.arange(70)[:, None] * [1, -1], np.arange(70)
    data = hf.Dataset(xp.asarray(x) if held_on_gpu else x, y)
    rows, labels = (a.get() for a in data.sample(600, rng=KEY, start=5, device="cuda"))
    assert labels.tolist() == [stream.shuffled_row(KEY, 5 + i, 70) for i in range(600)]
    np.testing.assert_array_equal(rows, labels[:, None] * [1, -1])


def test_evaluate_and_vander(xp, dtype):
    x, coef = np.linspace(-3, 3, 603).astype(dtype).reshape(3, 201), np.arange(10.0).reshape(5, 2)
    tolerance = 1e4 * np.finfo(dtype).eps
    got, basis = hf.hermite.evaluate(xp.asarray(x), coef), hf.hermite.vander(x, 4, device="cuda")
    assert got.dtype == basis.dtype == dtype
    np.testing.assert_allclose(got.get(), hermeval(x.astype(float), coef), atol=tolerance)
    np.testing.assert_allclose(basis.get(), hermevander(x.astype(float), 4), atol=tolerance)


def test_overflow_and_missing_points(xp, dtype):
    x = xp.asarray([1, np.nan, -1e30], dtype)
    np.testing.assert_array_equal(
        hf.hermite.evaluate(x, [0] * 400 + [1]).get(), [np.inf, np.nan, np.inf]
    )
    np.testing.assert_array_equal(
        hf.hermite.evaluate(x, [0] * 15 + [1]).get()[1:], [np.nan, -np.inf]
    )
    np.testing.assert_array_equal(hf.hermite.evaluate(x, [2]).get(), [2, np.nan, 2])
    last = hf.hermite.vander(x, 400, normalized=True).get()[:, -1]
    np.testing.assert_allclose(last, [0.102197156248159, np.nan, np.inf], rtol=1e-6)


def test_large_samples_equal_the_cpus(on_hardware, task):
    x, y = task.sample(30_000_001, rng=0, device="cuda")
    expected_x, expected_y = task.sample(30_000_001, rng=0)
    np.testing.assert_array_equal(y.get(), expected_y)
    assert np.abs(x.get() - expected_x).max() < 1e-4


def test_a_trained_generator():
    model = hf.TanhGenerator([[0.5, 0.2], [0.3, -0.6]], [0.1, -1], offset=5, scale=[1, 2])
    expected = 5 + [1, 2] * np.tanh(stream.normals(KEY, 5, 2) @ model.F.T + model.b)
    np.testing.assert_allclose(model.sample(5, rng=KEY, device="cuda").get(), expected, rtol=1e-6)
