import numpy as np
import pytest
from scipy import integrate, special, stats

import hermfast as hf
from hermfast.theory import bayes

SHIFTED = hf.Classification(hf.Gaussian(mean=[-0.6, 0]), hf.Gaussian(mean=[0.6, 0]))
THREE = [hf.Gaussian(mean=[m]) for m in (-1.5, 0, 1.5)]


def average(function):
    """Over N(0, 1)."""
    return integrate.quad(lambda z: function(z) * stats.norm.pdf(z), -12, 12, points=[0])[0]


def assert_found(best, loss=None, error=None):
    assert max(best.loss_se, best.error_se) <= 0.001
    if loss is not None:
        assert best.loss == pytest.approx(loss, abs=4 * best.loss_se + 1e-12)
    if error is not None:
        assert best.error == pytest.approx(error, abs=4 * best.error_se + 1e-12)


@pytest.mark.parametrize(
    ("loss", "of_log_odds"),
    [
        ("squared", lambda odds: (np.tanh(odds / 2) - 1) ** 2),
        ("logistic", lambda odds: np.logaddexp(0, -odds)),
        ("cross-entropy", lambda odds: np.logaddexp(0, -odds)),
        ("hinge", lambda odds: 1 - np.sign(odds)),
    ],
)
def test_two_gaussians_have_the_loss_of_their_best_predictor(loss, of_log_odds):
    expected = average(lambda z: of_log_odds(1.2 * (0.6 + z)))
    assert_found(bayes(SHIFTED, loss=loss, rng=0), expected, stats.norm.cdf(-0.6))


def test_gaussians_of_different_sizes():
    border = 5 * np.log(2) / (1 - 1 / 2)  # of |x|²
    expected = (stats.chi2.sf(border, 5) + stats.chi2.cdf(border / 2, 5)) / 2
    task = hf.Classification(hf.Gaussian(dim=5), hf.Gaussian(dim=5, cov=2))
    assert_found(bayes(hf.Repeated(task, times=2), rng=0), error=expected)


def test_saturated_nlgps_say_as_much_as_their_gaussians():
    lengths = 0.5, 3
    task = hf.Classification(*(hf.NLGP(2, xi, gain=30, power=1) for xi in lengths))
    laws = [stats.multivariate_normal(cov=np.exp((np.eye(2) - 1) / xi)) for xi in lengths]
    grid = np.stack(np.meshgrid(*[np.arange(-6, 6, 0.02)] * 2), axis=-1)
    expected = np.minimum(*(law.pdf(grid) for law in laws)).sum() * 0.02**2 / 2
    assert_found(bayes(task, rng=0), error=expected)


def test_padding_changes_nothing():
    assert bayes(hf.Padded(SHIFTED, 10**9), rng=0) == bayes(SHIFTED, rng=0)


def test_a_planted_task_in_any_dimension():
    small, large = (
        bayes(hf.Classification(hf.Gaussian(dim=dim), hf.SpikedCumulant(dim, 15, rng=0)), rng=0)
        for dim in (1, 1_000_000)
    )
    t = np.linspace(-9, 9, 9001)
    bumps = stats.norm.pdf(t[:, None], [-(15**0.5) / 4, 15**0.5 / 4], 1 / 4).mean(axis=1)
    expected = np.minimum(bumps, stats.norm.pdf(t)).sum() * (t[1] - t[0]) / 2
    assert_found(small, error=expected)
    assert_found(large, error=expected)


def test_a_class_that_is_impossible_in_places():
    task = hf.Classification(hf.Gaussian(dim=1), hf.HiddenManifold("abs", dim=1))
    assert_found(bayes(task, rng=0), loss=2 / 3, error=1 / 4)


def test_three_classes_as_numbers_and_as_outputs():
    x = np.linspace(-12, 12, 4001)
    joint = stats.norm.pdf(x[:, None], [-1.5, 0, 1.5]) / 3 * (x[1] - x[0])
    p = joint / joint.sum(axis=1, keepdims=True)
    task = hf.Mixture(THREE, [0, 1, 2])
    as_numbers = (joint * ((p @ [0, 1, 2])[:, None] - [0, 1, 2]) ** 2).sum()
    assert_found(bayes(task, rng=0), as_numbers, 4 / 3 * stats.norm.cdf(-0.75))
    one_hot = (joint * ((p[:, None] - np.eye(3)) ** 2).sum(axis=2)).sum()
    assert_found(bayes(task, outputs=3, rng=0), one_hot)
    assert_found(bayes(task, loss="cross-entropy", rng=0), -(joint * np.log(p)).sum())


def test_unequal_weights_and_shared_labels():
    same = hf.Mixture([THREE[0]] * 4, [5, 7, 5, 9], weights=[1, 2, 5, 0])
    assert_found(bayes(same, rng=0), loss=4 * 0.75 * 0.25, error=0.25)


def test_labels_that_are_far_apart_take_no_longer():
    near, far = (bayes(hf.Mixture(THREE, [0, s, 2 * s]), rng=0) for s in (1, 1e6))
    assert (far.loss, far.error) == pytest.approx((1e12 * near.loss, near.error))


def test_standard_errors_are_the_spread_over_seeds():
    runs = [bayes(SHIFTED, se=0.01, rng=seed) for seed in range(30)]
    for name in ("loss", "error"):
        spread = np.std([getattr(run, name) for run in runs], ddof=1)
        assert spread == pytest.approx(getattr(runs[0], f"{name}_se"), rel=0.4)
    assert runs[0] == bayes(SHIFTED, se=0.01, rng=0)


def test_noisy_teachers():
    flips = np.arctan(0.5) / np.pi
    linear = hf.MultiIndex([[0.6, 0.8]], [0, 1])
    white = hf.Gaussian(dim=2)
    assert_found(bayes(hf.Teacher(999, [[0, 1]], noise=0.5), rng=0), 0.25, flips)
    assert_found(bayes(hf.Teacher(9, [[0, 1], [0, 0, 1]]), rng=0), 0, 0)
    assert_found(bayes(hf.Labelled(white, linear, noise=0.5), rng=0), 0.25, flips)
    manifold = hf.HiddenManifold.random("tanh", dim=5, latents=2, rng=0)
    assert_found(bayes(hf.Labelled(manifold, linear, noise=0.5, on="latents"), rng=0), 0.25, flips)
    stretched = hf.Labelled(hf.Gaussian(cov=[1, 9]), linear, noise=0.5, on="latents")
    assert_found(bayes(stretched, rng=0), 0.25, flips)
    signs = hf.Labelled(white, linear, noise=0.5, sign=True)
    assert_found(bayes(signs, rng=0), 1 - average(lambda z: special.erf(2**0.5 * z) ** 2), flips)
    assert_found(bayes(hf.Labelled(white, linear, sign=True), loss="logistic", rng=0), 0, 0)


def test_a_teacher_of_several_outputs_errs_as_often_as_its_noise_changes_the_class():
    teacher = hf.TwoLayerNet(3, 4, outputs=3, parametrization="ntk", dtype=float, rng=0)
    task = hf.Labelled(hf.Gaussian(dim=3), teacher, noise=0.3)
    x, y = task.sample(400_000, rng=1, dtype=float)
    changed = np.mean(teacher.predict(x).argmax(axis=1) != y)
    assert bayes(task, loss="cross-entropy", rng=0).error == pytest.approx(changed, abs=0.005)


class Laplace(hf.Model):
    dim = 1

    def __init__(self, centre, offset=0):
        self.centre = centre
        self.offset = offset

    def fill(self, x, key, start):
        key.fill_normal(x, start)
        x[:] = stats.laplace.ppf(stats.norm.cdf(x), self.centre)

    def logpdf(self, x):
        return stats.laplace.logpdf(x[:, 0], self.centre) + self.offset


def test_a_users_density_is_used_and_checked():
    task = hf.Classification(Laplace(-1), Laplace(1))
    assert_found(bayes(task, rng=0), error=np.exp(-1) / 2)
    with pytest.raises(ValueError, match="does not fit the rows"):
        bayes(hf.Classification(Laplace(-1), Laplace(1, offset=np.log(2))), rng=0)
    with pytest.raises(ValueError, match="must be finite"):
        bayes(hf.Classification(Laplace(-1), Laplace(1, offset=np.nan)), rng=0)


def on_signs_of_latents():
    return hf.Labelled(hf.HiddenManifold("sign", dim=1), hf.MultiIndex([[1]], [0, 1]), on="latents")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (SHIFTED, {"loss": "correlation"}, "no least value"),
        (SHIFTED, {"loss": "sqared"}, "did you mean 'squared'"),
        (SHIFTED, {"se": 0}, "se must be"),
        (SHIFTED.positive, {}, "gives only inputs"),
        (hf.Mixture(THREE, [0, 1, 2]), {"loss": "hinge"}, "labels −1 and"),
        (hf.Mixture(THREE, [0, 1, 2]), {"outputs": 2}, "class numbers 0 to 1"),
        (hf.Mixture(THREE, [0, 1, 2], bounds=[[0], [1]]), {}, "without bounds"),
        (hf.Dataset(np.eye(2), [0, 1]), {}, "not known for this Dataset"),
        (hf.Classification(THREE[0], hf.Gaussian(mean=[0], cov=0)), {}, "no known density"),
        (hf.Padded(SHIFTED, 9, variance=[1, 2]), {}, "padding differs"),
        (hf.Teacher(2, [[0, 1]]), {"loss": "logistic"}, "is a regression"),
        (on_signs_of_latents(), {}, "only if x reveals z"),
    ],
)
def test_refusals(task, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bayes(task, **options)
