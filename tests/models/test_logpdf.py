import pickle

import numpy as np
import pytest
from scipy import stats

import hermfast as hf

F = np.array([[0.9, 0.3], [-0.4, 0.7]])
W = np.array([[1.0, 0.5], [-0.3, 2.0]])
PAIR = [[1, 0.5], [0.5, 1]]
STRENGTHS = {"mean_norm": 1, "cov_snr": 2, "cumulant_snr": 3}
POINTS = np.array([-2.5, -0.9, -0.3, 0.01, 0.4, 0.99, 1.7, 6.0, 30.0])


def mixed(**options):
    return hf.MixedCumulant(3, **STRENGTHS, **options, rng=0)


MODELS = {
    "gaussian": hf.Gaussian(mean=[1, -1], cov=PAIR),
    "linear, more units": hf.HermiteModel([1, 2], W=[[1, 2, 3], [0, 1, -1]]),
    "monotone": hf.HermiteModel([0.1, 1, 0.1, 0.05], dim=2),
    "folded, by unit": hf.HermiteModel([[0, 1, 0.3, 0], [0, 0.2, 0, 0.4]], b=[0.3, 0], W=W),
    "folded, dependent": hf.HermiteModel([0, 1, 0.3, -0.1], F=F, W=W, latent_mean=0.2),
    "mixed branches": hf.HermiteModel([[0, 1, 0, 0], [0, 0.2, 0, 0.4]], F=F),
    "more latents": hf.HermiteModel([0, 1, 0.1, 0.05], F=[[1, 0.2, 0.5], [0, -1, 0.4]]),
    "equivalent": hf.HermiteModel([0, 1, 0.3], F=F).gaussian_equivalent(),
    "nlgp": hf.NLGP(2, 1, 0.8, periodic=False),
    "generator": hf.TanhGenerator(F, [0.1, 0.2], offset=3, scale=[2, -1]),
    **{
        name: hf.HiddenManifold(name, F=F, b=0.2, W=W)
        for name in ("erf", "scaled-erf", "tanh", "sigmoid", "softplus", "abs", "square", "linear")
    },
    "manifold of a series": hf.HiddenManifold([0, 1, 0.3], dim=2),
    **{
        f"spiked {latent}": hf.SpikedCumulant(2, 15, latent=latent, rng=0)
        for latent in ("sign", "uniform", "laplace", "gaussian", (0, 1, 0.3, 0.2))
    },
    "correlated": mixed(correlated=True, alignment=0.4),
    "independent": mixed(correlated=False, latent="uniform"),
    "planted equivalent": mixed(correlated=True).gaussian_equivalent(),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.release
def test_a_density_is_that_of_the_samples(name):
    """Over a box in which p > 0, the mean of 1/p at the samples is the box's volume."""
    model = MODELS[name]
    x = model.sample(40_000, rng=0, dtype=float)
    inverse = np.exp(-model.logpdf(x))
    assert np.isfinite(inverse).all()
    half = 0.4 * x.std(axis=0)
    for centre in x[:3]:
        box = centre + half * np.random.default_rng(0).uniform(-1, 1, (20_000, model.dim))
        # Leave out where p is small or 0, on both sides, so that 1/p stays bounded.
        least = np.quantile(1 / inverse, 0.02)
        volume = np.prod(2 * half) * np.mean(np.exp(model.logpdf(box)) > least)
        terms = inverse * ((np.abs(x - centre) < half).all(axis=1) & (1 / inverse > least))
        assert terms.mean() == pytest.approx(volume, abs=4 * stats.sem(terms) + 0.01 * volume)


@pytest.mark.parametrize(
    "name", ["gaussian", "monotone", "more latents", "nlgp", "spiked uniform", "spiked laplace"]
)
def test_a_density_integrates_to_one(name):
    model = MODELS[name]
    x = model.sample(100_000, rng=0, dtype=float)
    reach = 1.0001 if name == "nlgp" else 2.5
    axes = [reach * np.linspace(column.min(), column.max(), 250) for column in x.T]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    assert np.exp(model.logpdf(grid)).sum() * cell == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    ("model", "law"),
    [
        (hf.Gaussian(mean=[1], cov=4), stats.norm(1, 2)),
        (hf.HermiteModel([1, 0, 1], dim=1), stats.chi2(1)),
        (hf.HermiteModel([1, 0, 1], b=[1.5]), stats.ncx2(1, 1.5**2)),
        (hf.HermiteModel([0, -1, 0, 1e-18], dim=1), stats.norm()),
        (hf.NLGP(1, 1, gain=1), stats.uniform(-np.sqrt(3), 2 * np.sqrt(3))),
        (hf.HiddenManifold("abs", b=[0.5]), stats.foldnorm(0.5)),
        (hf.HiddenManifold("sigmoid", F=[[0.5]]), stats.johnsonsb(0, 2)),
    ],
)
def test_known_laws(model, law):
    np.testing.assert_allclose(model.logpdf(POINTS[:, None]), law.logpdf(POINTS), atol=1e-9)


def test_a_cube_which_is_flat_at_zero():
    z = np.cbrt(POINTS)
    found = hf.HermiteModel([0, 3, 0, 1], dim=1).logpdf(POINTS[:, None])
    np.testing.assert_allclose(found, stats.norm.logpdf(z) - np.log(3 * z * z), atol=1e-9)


@pytest.mark.parametrize("snr", [0.1, 15, 1e4])
def test_a_uniform_spike_is_a_smoothed_box(snr):
    t = np.linspace(-1.75, 1.75, 41)
    half = np.sqrt(3 * snr / (1 + snr))
    noise = stats.norm(t, 1 / np.sqrt(1 + snr))
    found = hf.SpikedCumulant(1, snr, latent="uniform", spike=[1]).logpdf(t[:, None])
    np.testing.assert_allclose(np.exp(found), (noise.cdf(half) - noise.cdf(-half)) / (2 * half))


def test_columns_of_very_different_sizes():
    sizes = np.array([1e-9, 1e9])
    x = np.array([[0.3, -1.0], [2.0, 0.5]])
    found = hf.Gaussian(cov=PAIR * np.outer(sizes, sizes)).logpdf(x * sizes)
    np.testing.assert_allclose(found, stats.multivariate_normal(cov=PAIR).logpdf(x), rtol=1e-6)


def test_rows_that_were_rounded_past_a_fold_are_still_possible():
    model = hf.HermiteModel([0.4, 0.5, 0.3], dim=64)
    assert np.isfinite(model.logpdf(model.sample(5000, rng=0))).all()


@pytest.mark.parametrize("name", ["gaussian", "monotone", "nlgp", "spiked sign", "spiked laplace"])
def test_a_row_that_is_very_far_out(name):
    assert MODELS[name].logpdf([[1e200, -1e200]]) == -np.inf


def test_saturated_values_are_refused():
    model = hf.NLGP(4, 1, gain=30, power=1)
    with pytest.raises(ValueError, match="rounded to an end"):
        model.logpdf(model.sample(9, rng=0))


@pytest.mark.parametrize("name", ["monotone", "nlgp", "correlated", "abs"])
def test_a_model_that_was_used_can_be_pickled(name):
    model = MODELS[name]
    x = model.sample(3, rng=0)
    np.testing.assert_array_equal(model.logpdf(x), pickle.loads(pickle.dumps(model)).logpdf(x))
    assert model.logpdf(x[:0]).shape == (0,)


class Doubled(hf.Gaussian):
    def fill(self, x, key, start):
        super().fill(x, key, start)
        x *= 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (hf.Gaussian(cov=[[1, 1], [1, 1]]), "surface of fewer dimensions"),
        (hf.Gaussian(cov=[1, 0]), "surface of fewer dimensions"),
        (hf.HermiteModel([3], dim=2), "surface of fewer dimensions"),
        (hf.HermiteModel([[0, 1, 1], [2, 0, 0]]), "surface of fewer dimensions"),
        (hf.HermiteModel([0, 1, 1], F=[[1], [2]]), "surface of fewer dimensions"),
        (hf.HermiteModel([0, 1, 1], W=[[1, 2]]), "fewer columns"),
        (hf.HermiteModel([0, 1, 1], F=np.eye(10) + 0.1), "not monotone"),
        (hf.HiddenManifold("relu", dim=2), "single value"),
        (hf.HiddenManifold(np.sin, dim=2), "only a series"),
        (hf.clone(np.eye(4), [0, 0, 1, 1], kind="marginal").models[0], "no known density"),
        (Doubled(dim=2), "Doubled has no known density"),
    ],
)
def test_a_model_without_a_density_says_why(model, message):
    with pytest.raises(NotImplementedError, match=message):
        model.logpdf(np.zeros((1, model.dim)))


@pytest.mark.parametrize(
    ("x", "message"),
    [([0, 0], r"shape \(rows, 2\)"), ([[0, 0, 0]], "shape"), ([[0, np.nan]], "finite")],
)
def test_bad_rows(x, message):
    with pytest.raises(ValueError, match=message):
        MODELS["gaussian"].logpdf(x)
