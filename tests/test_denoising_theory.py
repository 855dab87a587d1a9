"""The linear and the Bayes floor of denoising, and the pooled Gaussian equivalent."""

import numpy as np
import pytest
from scipy import stats

import hermfast as hf
from tests.reference.denoising import best_affine, posterior_errors

NOISY = {"signal": 0.8, "noise": 0.6}
X = np.sin(np.arange(48.0) ** 2).reshape(12, 4) + 0.5
SINGULAR = np.column_stack([X[:, :2], X[:, 0] - X[:, 1], np.zeros(12)])
GRID = np.linspace(-16, 16, 1600)  # without 0, where a sign jumps


def mixed(dim, mean_norm=0, correlated=True):
    strengths = {"mean_norm": mean_norm, "cov_snr": 5, "cumulant_snr": 15}
    return hf.MixedCumulant(dim, **strengths, correlated=correlated, rng=0)


def clusters(dim, covs=(0.25, 0.25), weights=(1, 3)):
    means = np.outer([1, -0.5], np.linspace(1, 2, dim)) / dim**0.5
    models = [hf.Gaussian(mean=mean, cov=cov) for mean, cov in zip(means, covs, strict=True)]
    return hf.Mixture(models, [0, 1], weights=weights)


def moments(source):
    if isinstance(source, np.ndarray):
        return source.mean(axis=0), np.cov(source.T, bias=True)
    if isinstance(source, hf.Model):
        return source.mean(), source.cov()
    if isinstance(source, hf.Labelled):
        return moments(source.inputs)
    if isinstance(source, hf.Padded):
        mean, cov = moments(source.task)
        extra = source.dim - len(mean)
        variance = np.mean(source.variance)
        return np.pad(mean, (0, extra)), np.pad(cov, (0, extra)) + np.diag(
            [0] * len(mean) + [variance] * extra
        )
    if isinstance(source, hf.Classification):
        source = hf.Mixture([source.negative, source.positive], [0, 1])
    pairs = list(zip(source.weights / source.weights.sum(), source.models, strict=True))
    mean = sum(p * m.mean() for p, m in pairs)
    second = sum(p * (m.cov() + np.outer(m.mean(), m.mean())) for p, m in pairs)
    return mean, second - np.outer(mean, mean)


SOURCES = {
    "planted": mixed(5, 1.5),
    "white": hf.Gaussian(dim=3, cov=2),
    "hermite": hf.HermiteModel([0.4, 0.5, 0.3], F=X[:3, :2]),
    "classes": hf.Classification(hf.Gaussian(dim=5), mixed(5, 1.5)),
    "clusters": clusters(4, (0.25, 2)),
    "points": clusters(3, (0, 0)),
    "rows": X,
    "singular": SINGULAR,
    "elliptical": hf.Labelled(hf.StudentT(3, 5), hf.MultiIndex([1, 0, 0], "tanh")),
    "padded": hf.Padded(hf.Classification(hf.Gaussian(dim=3), mixed(3, 1.5)), 5, variance=[0.5, 3]),
}
CORRUPTIONS = [
    NOISY,
    NOISY | {"target": "noise"},
    NOISY | {"mask": 0.3},
    NOISY | {"mask": 0.3, "target": "noise"},
    NOISY | {"mask": 0.3, "target": "hidden"},
    {"mask": 0.6},
    {"mask": 0.6, "target": "hidden"},
    {"mask": 1, "target": "hidden"},
    {"signal": 0},
    {"signal": 0, "noise": 1},
    {"signal": 2},
    {"noise": 1e-10},
]


@pytest.mark.parametrize("name", SOURCES)
def test_the_linear_floor_is_that_of_the_normal_equations(name):
    for options in CORRUPTIONS:
        task = hf.Denoising(SOURCES[name], **options)
        loss, errors, _ = best_affine(*moments(SOURCES[name]), **options)
        best = hf.theory.best_linear(task)
        assert best.loss == pytest.approx(loss, abs=1e-9), options
        is_hidden = options.get("target") == "hidden"
        assert best.loss_name == ("masked" if is_hidden else "squared")
        along = {} if is_hidden else {k: v @ errors @ v for k, v in task.directions.items()}
        assert best.along == pytest.approx(along, abs=1e-9), options


@pytest.mark.parametrize("options", [NOISY, NOISY | {"mask": 0.3, "target": "hidden"}])
def test_the_linear_floor_needs_no_matrix_of_the_dimension(options):
    def floor(task):
        return hf.theory.best_linear(task).loss

    small = hf.Denoising(mixed(3, 1.5), **options)
    each = best_affine(np.zeros(1), np.eye(1), **options)[0]
    assert floor(hf.Padded(small, 10**9)) - each * (10**9 - 3) == pytest.approx(floor(small), 1e-5)
    for model in hf.Gaussian(dim=300_000), hf.SpikedCumulant(300_000, 3, rng=0):
        assert floor(hf.Denoising(model, **options)) == pytest.approx(each * 300_000)


def test_the_linear_floor_of_labels():
    classes = np.arange(12) % 3
    design = np.column_stack([SINGULAR, np.ones(12)])
    scaled = SINGULAR * [1e-9, 1, 1, 1]
    for y, outputs in (X[:, 3], None), (X[:, 2:], None), (classes, 3):
        wanted = np.eye(3)[y] if outputs else y
        for x, seen in (SINGULAR, design), (scaled[:, :2], design[:, [0, 1, 4]]):
            rest = wanted - seen @ np.linalg.lstsq(seen, wanted, rcond=None)[0]
            best = hf.theory.best_linear(hf.Dataset(x, y), outputs=outputs)
            assert best.loss == pytest.approx((rest**2).sum() / 12)
    task = hf.Classification(hf.Gaussian(mean=[-2, 0]), hf.Gaussian(mean=[2, 0]))
    for each in task, hf.Padded(task, 10**9, variance=[1, 2]), hf.Repeated(task, times=2):
        assert hf.theory.best_linear(each).loss == pytest.approx(1 / 5)


@pytest.mark.parametrize("correlated", [True, False])
def test_the_bayes_floor_of_a_planted_model_is_that_of_a_grid(correlated):
    u, v = np.meshgrid(GRID, GRID, indexing="ij", sparse=True)
    density = 0
    for sign in -1, 1:  # u = √5 g + z is skew-normal given the sign of g
        of_u = stats.skewnorm.pdf(u, sign * correlated * 5**0.5, scale=6**0.5)
        density = density + of_u * stats.norm.pdf(v, sign * (15 / 16) ** 0.5, 1 / 4)
    along_u, along_v = posterior_errors(density, GRID, **NOISY)
    for dim in 16, 10**9:
        task = hf.Denoising(mixed(min(dim, 16), correlated=correlated), **NOISY)
        best = hf.theory.bayes(task if dim == 16 else hf.Padded(task, dim), rng=0)
        assert 0 < best.loss_se <= 0.001
        assert best.loss == pytest.approx(along_u + along_v + 0.36 * (dim - 2), abs=0.004)
        assert best.along == pytest.approx({"m": 0.36, "u": along_u, "v": along_v}, abs=0.004)
        assert np.isnan(best.error)


@pytest.mark.parametrize("target", ["clean", "noise"])
@pytest.mark.parametrize(
    "source",
    [
        clusters(2),
        clusters(2, ([[1, 0.8], [0.8, 1]], [0.1, 2])),
        hf.Mixture([hf.Gaussian(dim=2, cov=0.1), hf.Gaussian(dim=2, cov=4)], [0, 1]),
        hf.Classification(
            hf.Gaussian(dim=2, cov=[0.2, 3]), hf.SpikedCumulant(2, 15, latent="uniform", rng=0)
        ),
    ],
)
def test_the_bayes_floor_of_a_mixture_is_that_of_a_grid(source, target):
    grid = np.linspace(-10, 10, 200)
    points = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1).reshape(-1, 2)
    parts = [(1, source.negative), (1, source.positive)] if hasattr(source, "negative") else None
    parts = parts or zip(source.weights, source.models, strict=True)
    density = sum(p * np.exp(model.logpdf(points)) for p, model in parts).reshape(200, 200)
    expected = posterior_errors(density, grid, **NOISY).sum()
    if target == "noise":
        expected *= (0.8 / 0.6) ** 2
    task = hf.Denoising(source, **NOISY, target=target)
    best = hf.theory.bayes(task, rng=0)
    assert best.loss == pytest.approx(expected, abs=4 * best.loss_se)
    assert hf.theory.best_linear(task).loss > expected + 10 * best.loss_se


def test_in_many_dimensions_the_length_of_a_row_tells_its_class():
    white = hf.Classification(hf.Gaussian(dim=1), hf.Gaussian(dim=1))
    task = hf.Denoising(hf.Padded(white, 10**9, variance=[1, 3]), noise=1)
    best = hf.theory.bayes(task, rng=0)
    assert best.loss == pytest.approx(10**9 * (1 / 2 + 3 / 4) / 2, abs=4 * best.loss_se)
    assert best.loss_se < 1e-4 * best.loss


@pytest.mark.parametrize(
    ("source", "options"),
    [(mixed(9).gaussian_equivalent(), NOISY), (X, {"signal": 0, "noise": 1}), (X, {})],
)
def test_the_two_floors_can_be_equal(source, options):
    task = hf.Denoising(source, **options)
    assert hf.theory.bayes(task, rng=0).loss == pytest.approx(hf.theory.best_linear(task).loss)


def test_floors_are_saved(tmp_path):
    task = hf.Denoising(mixed(4), **NOISY)
    for best in hf.theory.best_linear(task), hf.theory.bayes(task, se=0.1, rng=0):
        hf.save(tmp_path / "floor.npz", best)
        np.testing.assert_equal(vars(hf.load(tmp_path / "floor.npz")), vars(best))


@pytest.mark.parametrize(
    ("function", "task", "options", "cause"),
    [
        ("bayes", hf.Denoising(mixed(4), mask=0.5), {}, "mask"),
        ("bayes", hf.Denoising(X, noise=1), {}, "only for Gaussians"),
        ("bayes", hf.Denoising(mixed(4), noise=1), {"loss": "abs(f - y)"}, "squared"),
        ("bayes", hf.Denoising(mixed(4), noise=1), {"outputs": 3}, "shape"),
        ("best_linear", hf.Denoising(mixed(4), noise=1), {"outputs": 3}, "shape"),
        ("best_linear", hf.Teacher(3, [[0, 1]]), {}, "Teacher"),
        ("best_linear", SOURCES["classes"], {"outputs": 2}, "label -1"),
        (
            "best_linear",
            hf.Denoising(hf.Mixture([mixed(3)], [0], bounds=[[0] * 3, [1] * 3])),
            {},
            "without bounds",
        ),
    ],
)
def test_a_floor_that_is_not_known_is_refused(function, task, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        getattr(hf.theory, function)(task, **options)


@pytest.mark.parametrize("name", ["classes", "clusters", "singular", "elliptical", "padded"])
def test_the_equivalent_is_one_gaussian_with_the_pooled_moments(name, tmp_path):
    mean, cov = moments(SOURCES[name])
    task = hf.Denoising(SOURCES[name], **NOISY)
    hf.save(tmp_path / "task.npz", task.gaussian_equivalent())
    x, y = hf.load(tmp_path / "task.npz").sample(200_000, rng=0, dtype=float)
    np.testing.assert_allclose(y.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(y.T), cov, atol=0.02 * cov.max())
    assert np.std(x - 0.8 * y) == pytest.approx(0.6, abs=0.01)
    assert np.abs(stats.kurtosis(y[:, :3])).max() < 0.06
    _, y = task.equivalent(1).sample(200_000, rng=0, dtype=float)
    np.testing.assert_allclose(y.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(y[:, :3].T), np.eye(3), atol=0.02)
    with pytest.raises(ValueError, match="at most 2"):
        task.equivalent(3)


def test_the_equivalent_of_planted_classes_keeps_their_directions_and_their_reduction():
    task = hf.Denoising(hf.Classification(hf.Gaussian(dim=300_000), mixed(300_000, 1)), **NOISY)
    equivalent = task.gaussian_equivalent()
    for name, direction in task.directions.items():
        np.testing.assert_allclose(equivalent.directions[name], direction, atol=1e-12)
    assert hf.theory.best_linear(equivalent).along == pytest.approx(
        hf.theory.best_linear(task).along
    )
