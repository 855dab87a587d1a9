import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

import hermfast as hf
from tests.reference import stream

KEY = hf.Key(2**63 + 5, replica=2)
MEAN = np.array([1.0, -2, 0.5])
COV = np.eye(3) + 0.5
SPIKED = hf.SpikedCumulant(3, 15, rng=0)
SQUARES = hf.HermiteModel([1, 0, 1], dim=3)  # χ² with one degree of freedom
MODELS = [hf.Gaussian(mean=MEAN, cov=COV), SQUARES, SPIKED]
WHITE = hf.Tokens([hf.Gaussian(dim=2)] * 2)


def test_each_token_reads_the_key_that_the_format_describes(dtype):
    options = {"start": 2**40 + 1, "dtype": dtype}
    x = hf.Tokens(MODELS).sample(7, rng=KEY, **options)
    for k, model in enumerate(MODELS):
        low, high = (stream.word(KEY.substream(8), 2 * k + half) for half in (0, 1))
        expected = model.sample(7, rng=hf.Key(low | high << 32, KEY.replica), **options)
        np.testing.assert_array_equal(x[:, 3 * k : 3 * k + 3], expected)


def test_tokens_classes_replicas_and_tests_are_all_independent():
    """The same model stands in every place, so a shared stream would show as a correlation of 1."""
    n = 20_000
    # Purposes: by itself; as the negative and the positive class; and as test data.
    keys = [hf.Key(5, 0, purpose) for purpose in (0, 2 << 16, 3 << 16, 1 << 20)] + [hf.Key(5, 1)]
    rows = [WHITE.sample(n, rng=key) for key in keys]
    np.testing.assert_allclose(np.cov(np.hstack(rows).T), np.eye(20), atol=0.04)
    x, y = hf.Classification(WHITE, WHITE).sample(n, rng=keys[0])
    np.testing.assert_array_equal(x, np.where(y[:, None] < 0, rows[1], rows[2]))


def test_moments():
    tokens = hf.Tokens(MODELS)
    mean = np.concatenate([MEAN, np.ones(3), SPIKED.mean()])
    cov = block_diag(COV, 2 * np.eye(3), SPIKED.cov())
    for model in tokens, tokens.gaussian_equivalent(), tokens.equivalent(2):
        assert (model.tokens, model.dim) == (3, 9)
        np.testing.assert_allclose(model.mean(), mean, atol=1e-12)
        np.testing.assert_allclose(model.cov(), cov, atol=1e-12)
        x = model.sample(200_000, rng=0, dtype=float)
        np.testing.assert_allclose(x.mean(axis=0), mean, atol=0.02)
        np.testing.assert_allclose(np.cov(x.T), cov, atol=0.08)
    assert abs(stats.skew(x)).max() < 0.03


def test_cumulants_add_over_the_tokens():
    u, v = np.array([1, 2, -1]), np.array([0.5, 0, -2])
    of_squares = np.array([1, 2, 8, 48]) * [np.sum(v**k) for k in (1, 2, 3, 4)]
    expected = of_squares + np.array([u @ MEAN, u @ COV @ u, 0, 0])
    np.testing.assert_allclose(hf.Tokens(MODELS).cumulants(4, [*u, *v, 0, 0, 0]), expected)


def test_the_density_is_the_product():
    x = np.abs(np.sin(np.arange(1.0, 25))).reshape(4, 6)
    x[3, 4] = -1
    expected = stats.multivariate_normal(MEAN, COV).logpdf(x[:, :3])
    expected += stats.chi2(1).logpdf(x[:, 3:]).sum(axis=1)
    np.testing.assert_allclose(hf.Tokens(MODELS[:2]).logpdf(x), expected, rtol=1e-8)
    with pytest.raises(NotImplementedError, match="density"):
        hf.Tokens([SQUARES, hf.Gaussian(dim=3, cov=0)]).logpdf(x)


def test_directions_are_as_long_as_a_token():
    tokens = hf.Tokens(MODELS)
    white = hf.Gaussian(dim=9)
    for source in tokens, hf.Repeated(hf.Classification(white, tokens), times=2):
        assert source.tokens == 3
        np.testing.assert_equal(dict(source.directions), {"2.spike": SPIKED.spike})


def test_each_token_is_padded():
    task = hf.Classification(hf.Gaussian(dim=9), hf.Tokens(MODELS))
    padded = hf.Padded(task, 15, variance=[1, 4])
    x, y = padded.sample(40_000, rng=0)
    own, padding = np.split(x.reshape(-1, 3, 5), [3], axis=2)
    np.testing.assert_equal((own.reshape(-1, 9), y), task.sample(40_000, rng=0))
    white = padding.reshape(-1, 6) / np.where(y > 0, 2, 1)[:, None]
    np.testing.assert_allclose(np.cov(white.T), np.eye(6), atol=0.03)
    np.testing.assert_equal(dict(padded.directions), {"2.spike": np.pad(SPIKED.spike, (0, 2))})


def test_it_is_saved(tmp_path):
    hf.save(tmp_path / "tokens.npz", hf.Tokens(MODELS))
    loaded = hf.load(tmp_path / "tokens.npz")
    np.testing.assert_array_equal(loaded.sample(5, rng=0), hf.Tokens(MODELS).sample(5, rng=0))
    assert loaded.tokens == 3


def test_a_unit_vector_is_as_long_as_a_row_so_it_has_no_overlap_with_a_tokens_direction():
    tokens = hf.Tokens([hf.SpikedCumulant(1, 15, spike=[1])] * 3)
    for learner, size in (hf.spherical_sgd, {"lr": 0}), (hf.one_unit_ica, {"n": 9}):
        options = {"contrast": "he4", "steps": 0, "rng": 0} | size
        assert learner(tokens, **options).directions == []
        result = learner(tokens, directions=np.eye(3), **options)
        np.testing.assert_allclose(result.overlap[0, -1], result.weights[0])
    with pytest.raises(TypeError, match="Tokens"):
        hf.spherical_sgd(tokens, contrast="he4", steps=0, lr=0, engine="overlap")


def test_tokens_are_known_under_a_teacher_of_the_whole_row():
    tokens = hf.Tokens([hf.Gaussian(dim=2)] * 2)
    task = hf.Labelled(tokens, hf.MultiIndex([1, 0, 0, 1], "z1"))
    with pytest.raises(ValueError, match="2 tokens"):
        hf.Padded(task, 8)
    with pytest.raises(ValueError, match=r"\(2, 2\).*\(4, 1\)"):
        hf.train(hf.IndexNet(1, 1, "sum(h)", tokens=4), task, steps=1, lr=0.1)
    with pytest.raises(ValueError, match="tokens="):
        hf.IndexNet(4, 1, "attention")


@pytest.mark.parametrize("meaning", [("cat", "dog"), 2])
def test_a_users_source_may_mean_something_else_by_tokens(meaning):
    class Words(hf.Model):
        dim = 2
        tokens = meaning
        directions = {"v": np.array([1.0, 0])}  # noqa: RUF012

        def fill(self, x, key, start):
            key.fill_normal(x, start)

    task = hf.Padded(hf.Classification(hf.Gaussian(dim=2), Words()), 3)
    assert task.directions["v"].tolist() == [1, 0, 0]
    assert "inputs.v" in hf.Labelled(Words(), hf.MultiIndex([1, 1], "z1")).directions


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: hf.Tokens([]), "one or more"),
        (lambda: hf.Tokens(SQUARES), "list"),
        (lambda: hf.Tokens([hf.Denoising(SQUARES)]), "Model"),
        (lambda: hf.Tokens([WHITE, WHITE]), "single token"),
        (lambda: hf.Tokens([SQUARES, hf.Gaussian(dim=2)]), r"3 from models\[0\], 2 from"),
        (lambda: hf.Classification(WHITE, hf.Tokens([hf.Gaussian(dim=1)] * 4)), "tokens"),
        (lambda: hf.Classification(WHITE, hf.SpikedCumulant(4, 15, rng=0)), "tokens"),
        (lambda: hf.Padded(hf.Classification(WHITE, WHITE), 7), "multiple of the 2 tokens"),
        (lambda: WHITE.fill(np.empty((3, 2)), KEY, 0), r"\(rows, 4\).*\(3, 2\)"),
        (lambda: WHITE.cumulants(2, [1, 0]), "4 from the model, 2 from"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()
