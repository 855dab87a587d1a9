import numpy as np
import pytest

import hermfast as hf
from hermfast.learners import gan
from tests.reference import models, stream


def logits(weights, x):
    W, b, a, c = np.split(weights, [20, 24, 28])
    return np.maximum(x @ W.reshape(4, 5).T + b, 0) @ a + c


def fakes(weights, z):
    return np.tanh(z @ weights[:15].reshape(5, 3).T + weights[15:])


def finite_differences(loss, weights):
    return [
        (loss(weights + step) - loss(weights - step)) / 2e-6 for step in 1e-6 * np.eye(len(weights))
    ]


def test_gradients_match_finite_differences():
    normal = np.random.default_rng(0).normal
    generator = gan.Player(normal(size=(5, 3)), normal(size=5))
    judge, z, x = (
        gan.Player(normal(size=(4, 5)), normal(size=9)),
        normal(size=(7, 3)),
        normal(size=(14, 5)),
    )
    gan.generate(generator, z, x[7:])
    np.testing.assert_allclose(x[7:], fakes(generator.weights, z))

    def judge_loss(w):
        return np.logaddexp(0, -logits(w, x[:7])).mean() + np.logaddexp(0, logits(w, x[7:])).mean()

    def generator_loss(w):
        return np.logaddexp(0, -logits(judge.weights, fakes(w, z))).mean()

    gan.discriminator_gradient(judge, x)
    np.testing.assert_allclose(
        judge.gradient, finite_differences(judge_loss, judge.weights), atol=1e-8
    )
    gan.generator_gradient(generator, judge, z, x[7:])
    expected = finite_differences(generator_loss, generator.weights)
    np.testing.assert_allclose(generator.gradient, expected, atol=1e-8)


def test_adam_follows_its_definition():
    player, rng = gan.Player(np.zeros((2, 9)), np.zeros(2)), np.random.default_rng(0)
    weights = mean = square = 0
    for step in range(1, 30):
        player.gradient[:] = gradient = rng.normal(size=20) * np.geomspace(1e-10, 1, 20)
        player.step(0.01)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weights -= 0.01 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(player.weights, weights, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.release
def test_the_bias_start_fits_t_shirts(t_shirts):
    quality = hf.fit_quality(hf.fit_gan(t_shirts, init="bias", rng=0), t_shirts)
    assert quality.mean_error <= 0.17
    assert quality.cov_error <= 0.35


def test_data_of_any_range_with_a_short_last_batch():
    x = np.random.default_rng(0).normal([100, -5, 7], [10, 0.01, 0], (101, 3))
    first, second = (hf.fit_gan(x, latents=4, epochs=5, init="bias", rng=0) for _ in range(2))
    samples = first.sample(500, rng=0, dtype=float)
    assert ((x.min(axis=0) <= samples) & (samples <= x.max(axis=0))).all()
    assert (np.abs(samples.mean(axis=0) - x.mean(axis=0)) <= x.std(axis=0)).all()
    np.testing.assert_array_equal(first.F, second.F)


def test_the_generator_is_a_model(tmp_path):
    F, b, scale = (
        np.array([[0.5, 0.2], [0.3, -0.6], [0, 0]]),
        np.array([0.1, -1, 2]),
        np.array([1, 2, 3]),
    )
    hf.save(tmp_path / "generator", hf.TanhGenerator(F, b, offset=5, scale=scale))
    model = hf.load(tmp_path / "generator")
    expected = 5 + scale * np.tanh(stream.normals(hf.Key(1), 9, 2) @ F.T + b)
    np.testing.assert_allclose(model.sample(9, rng=hf.Key(1)), expected, rtol=1e-6)
    points, weights = models.quadrature_grid(2, 80)
    x = 5 + scale * np.tanh(points @ F.T + b)
    for source, tolerance in ((model, 1e-9), (model.expand(15, standardize=True), 1e-5)):
        np.testing.assert_allclose(source.mean(), weights @ x, atol=tolerance)
        np.testing.assert_allclose(
            source.cov(), np.cov(x.T, aweights=weights, bias=True), atol=tolerance
        )
    rows, labels = hf.Classification(hf.Gaussian(dim=3), model).sample(50, rng=0)
    assert rows[labels > 0, 2] == pytest.approx(5 + 3 * np.tanh(2))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[0, np.nan], [0, 0]], {}, "row 0, column 1"),
        ([[0, 1]], {}, "two rows"),
        (np.eye(3), {"init": "mean"}, "unknown init"),
        (np.eye(3), {"lr": 1e30}, "diverged in epoch"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(ValueError, match=message):
        hf.fit_gan(x, rng=0, **options)
