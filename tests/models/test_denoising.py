import pickle

import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from tests.reference import stream

KEY = hf.Key(2**63 + 5, replica=2)
MODEL = hf.HermiteModel([0.4, 0.5, 0.3], dim=5)
ROWS = np.sin(np.arange(35.0) ** 2).reshape(7, 5)
SPIKED = hf.SpikedCumulant(5, 15, rng=0)
INPUTS = {
    "model": MODEL,
    "array": ROWS,
    "classes": hf.Classification(hf.Gaussian(dim=5), SPIKED),
    "vectors": hf.Dataset(ROWS, ROWS[:, :2]),
    "tokens": hf.Tokens([hf.Gaussian(dim=1)] * 5),
}


def clean_rows(inputs, n, **options):
    source = hf.Dataset(inputs, np.zeros(len(inputs))) if isinstance(inputs, np.ndarray) else inputs
    drawn = source.sample(n, **options)
    return drawn if isinstance(source, hf.Model) else drawn[0]


@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
@pytest.mark.parametrize("target", ["clean", "noise", "hidden"])
def test_rows_are_those_that_the_format_describes(inputs, target, dtype):
    options = {"rng": KEY, "start": 2**40 + 3, "dtype": dtype}
    task = hf.Denoising(inputs, signal=0.8, noise=0.6, mask=0.25, target=target)
    x, y = task.sample(9, **options)
    clean = clean_rows(inputs, 9, **options)
    noise = stream.normals(hf.Key(KEY.value, 2, 8 << 16), 9, 5, options["start"])
    places = range(5 * options["start"], 5 * options["start"] + 45)
    words = [stream.word(hf.Key(KEY.value, 2, 8 << 16 | 8), place) for place in places]
    hidden = np.reshape(words, (9, 5)) < 2**30
    labels = {"clean": clean, "noise": noise, "hidden": np.hstack([clean, hidden])}
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(x, np.where(hidden, 0, 0.8 * clean + 0.6 * noise), atol=tolerance)
    np.testing.assert_allclose(y, labels[target], atol=tolerance)
    assert (x.dtype, y.dtype, task.label_dim) == (dtype, dtype, y.shape[1])


def test_the_noise_and_the_mask_have_their_laws_and_are_independent_of_all_else():
    n = 40_000
    noisy, clean = hf.Denoising(hf.Gaussian(dim=2), signal=2, noise=3).sample(n, rng=0, dtype=float)
    masked = hf.Denoising(hf.Gaussian(dim=2), signal=2, noise=3, mask=0.3, target="hidden")
    x, y = masked.sample(n, rng=0, dtype=float)
    noise, hidden = (noisy - 2 * clean) / 3, y[:, 2:]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert stats.binomtest(int(hidden.sum()), hidden.size, 0.3).pvalue > 1e-3
    np.testing.assert_array_equal(x, noisy * (1 - hidden))
    columns = np.hstack([clean, noise, hidden, clean**2, noise**2])
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(10), atol=0.04)


def test_the_ends_of_the_range():
    rows = MODEL.sample(50, rng=0)
    np.testing.assert_array_equal(hf.Denoising(MODEL).sample(50, rng=0), (rows, rows))
    np.testing.assert_array_equal(hf.Denoising(MODEL, mask=1).sample(50, rng=0), (0 * rows, rows))
    np.testing.assert_array_equal(*hf.Denoising(MODEL, signal=0, noise=1, target="noise").sample(5))
    assert [a.shape for a in hf.Denoising(MODEL, noise=1, mask=0.5).sample(0)] == [(0, 5)] * 2


@pytest.mark.parametrize("target", ["clean", "noise", "hidden"])
def test_a_row_depends_on_neither_the_tile_nor_the_start(target, dtype):
    """It is wide, so that a tile has several of the stretches in which noise is drawn."""
    task = hf.Denoising(hf.Gaussian(dim=9001), noise=0.5, mask=0.5, target=target)
    x, y = np.full((23, task.dim), np.nan, dtype), np.full((23, task.label_dim), np.nan, dtype)
    task.fill(x, y, KEY, 0)
    for start, n in (0, 23), (5, 1), (6, 17):
        expected = x[start : start + n], y[start : start + n]
        np.testing.assert_equal(task.sample(n, rng=KEY, start=start, dtype=dtype), expected)


def test_each_epoch_has_every_row_with_new_noise_and_a_new_mask():
    x, y = hf.Denoising(ROWS, noise=1, mask=0.5, target="hidden").sample(14, rng=0, dtype=float)
    first, second = (start + np.argsort(y[start : start + 7, 0]) for start in (0, 7))
    for epoch in first, second:
        np.testing.assert_array_equal(y[epoch, :5], ROWS[np.argsort(ROWS[:, 0])])
    assert (y[first, 5:] != y[second, 5:]).any()
    is_seen = (x[first] != 0) & (x[second] != 0)
    assert is_seen.any()
    assert (x[first] != x[second])[is_seen].all()


def test_it_has_the_directions_of_its_inputs_unless_they_are_a_tokens():
    np.testing.assert_allclose(hf.Denoising(SPIKED).directions["spike"], SPIKED.spike)
    tokens = hf.Tokens([SPIKED, SPIKED])
    for inputs in tokens, hf.Classification(tokens.gaussian_equivalent(), tokens):
        assert not hf.Denoising(inputs).directions
        with pytest.raises(ValueError, match="planted directions"):
            hf.measure.order_parameters(hf.Denoising(inputs))


@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
def test_copies_give_the_same_rows(inputs, tmp_path):
    task = hf.Denoising(inputs, signal=0.5, noise=2, mask=0.1, target="hidden")
    for source in task, hf.Padded(task, 10), hf.Repeated(task, times=2):
        hf.save(tmp_path / "task.npz", source)
        for copy in hf.load(tmp_path / "task.npz"), pickle.loads(pickle.dumps(source)):
            np.testing.assert_equal(copy.sample(9, rng=0), source.sample(9, rng=0))


def test_padding_is_clean_and_gets_noise_of_its_own():
    task = hf.Padded(hf.Denoising(SPIKED, signal=0.8, noise=0.6), 8, variance=4)
    x, y = task.sample(40_000, rng=0, dtype=float)
    np.testing.assert_array_equal(y[:, :5], SPIKED.sample(40_000, rng=0, dtype=float))
    columns = np.hstack([y[:, 5:] / 2, (x - 0.8 * y) / 0.6])
    np.testing.assert_allclose(np.cov(columns.T), np.eye(11), atol=0.03)
    np.testing.assert_allclose(task.directions["spike"], np.pad(SPIKED.spike, (0, 3)))
    assert hf.Padded(hf.Denoising(SPIKED, mask=0.5, target="hidden"), 8).label_dim == 16


def test_padding_goes_into_each_token():
    tokens = hf.Tokens([hf.Gaussian(mean=[k], cov=0) for k in (1, 2)])
    _, y = hf.Padded(hf.Denoising(tokens), 4, variance=0).sample(1, rng=0)
    assert y.tolist() == [[1, 0, 2, 0]]


def test_a_repeated_batch_keeps_its_noise():
    task = hf.Denoising(MODEL, noise=1, target="noise")
    repeated = hf.Repeated(task, times=2, batch_size=2).sample(8, rng=0)
    np.testing.assert_equal(repeated, [a[[0, 1, 0, 1, 2, 3, 2, 3]] for a in task.sample(4, rng=0)])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: hf.Denoising(MODEL, noise=-1), "noise"),
        (lambda: hf.Denoising(MODEL, signal=np.nan), "signal"),
        (lambda: hf.Denoising(MODEL, mask=1.5), "mask"),
        (lambda: hf.Denoising(MODEL, target="score"), "target"),
        (lambda: hf.Denoising(MODEL, target="noise"), "noise above 0"),
        (lambda: hf.Denoising(MODEL, noise=1, target="hidden"), "mask above 0"),
        (lambda: hf.Denoising(np.ones((2, 3, 3))), r"\(2, 3, 3\)"),
        (lambda: hf.Denoising(ROWS * np.nan), "finite"),
        (lambda: hf.Denoising(hf.Denoising(MODEL)), "Denoising already"),
        (lambda: hf.Denoising(hf.Padded(hf.Denoising(MODEL), 6)), "Denoising already"),
        (lambda: hf.Denoising(hf.Repeated(INPUTS["classes"], times=2)), "Repeated"),
        (lambda: hf.Padded(hf.Denoising(hf.Padded(INPUTS["classes"], 6)), 7), "padded already"),
        (
            lambda: hf.Denoising(MODEL).fill(np.ones((2, 5)), np.ones(2), KEY, 0),
            r"\(2, 5\).*\(2,\)",
        ),
        (
            lambda: hf.Denoising(MODEL).sample(2, out=(ROWS[:2] + 0, np.ones(2))),
            r"\(2, 5\).*\(2,\)",
        ),
        (lambda: hf.Padded(hf.Repeated(hf.Denoising(MODEL), times=2), 7), r"Repeated\(Padded"),
        (lambda: hf.Denoising(1.7e9 + ROWS).sample(2), "float32 cannot hold"),
        (lambda: hf.Denoising(MODEL, noise=1e39).sample(2, rng=0), "float32"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
