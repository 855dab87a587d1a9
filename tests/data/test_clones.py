import pickle

import numpy as np
import pytest
from scipy import stats

import hermfast as hf

GENERATOR = np.random.default_rng(0)
Y = np.repeat([7, -2, 0.5], [1500, 3000, 1500])
X = (GENERATOR.gamma(4, size=(6000, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 2]]) * (
    1 + 0.1 * Y[:, None]
) + Y[:, None]
KINDS = ["isotropic", "gaussian", "marginal", "hermite"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_class_keeps_what_its_kind_claims(kind):
    task = hf.clone(X, Y, kind=kind)
    x, y = task.sample(600_000, rng=0, dtype=float)
    for label, model in zip(task.labels, task.models, strict=True):
        real, fake = X[label == Y], x[y == label]
        cov = np.cov(real.T, bias=True)
        cov = {"isotropic": np.trace(cov) / 3 * np.eye(3), "marginal": np.diag(np.diag(cov))}.get(
            kind, cov
        )
        assert len(fake) / len(x) == pytest.approx(len(real) / len(X), abs=0.003)
        np.testing.assert_allclose(model.mean(), real.mean(axis=0), atol=1e-9)
        np.testing.assert_allclose(model.cov(), cov, atol=1e-6)
        np.testing.assert_allclose(fake.mean(axis=0), real.mean(axis=0), atol=0.08)
        np.testing.assert_allclose(np.cov(fake.T), cov, atol=0.02 * cov.max())
        skewness = stats.skew(real) * (kind in ("marginal", "hermite"))
        np.testing.assert_allclose(stats.skew(fake), skewness, atol=0.12)
        if kind == "marginal":
            assert stats.ks_2samp(fake, real).statistic.max() < 0.006
            assert model.cumulants(3, [0, 2, 0])[2] == pytest.approx(
                8 * stats.moment(real[:, 1], 3)
            )


def test_clipping_keeps_each_columns_range():
    free, clipped = (
        hf.clone(X, Y, kind="isotropic", clip=clip).sample(5000, rng=0, dtype=float)[0]
        for clip in (False, True)
    )
    assert (free < X.min(axis=0)).any()
    np.testing.assert_array_equal(clipped, free.clip(X.min(axis=0), X.max(axis=0)))


def test_classes_of_different_sizes_share_no_random_numbers():
    narrow = hf.HermiteModel([0, 1], F=[[1.0], [1.0]])
    x, y = hf.Mixture([narrow, hf.Gaussian(dim=2)], [0, 1]).sample(200, rng=0, dtype=float)
    assert not np.isin(x[y == 0], x[y == 1]).any()


SOURCES = [
    *(hf.clone(X, Y, kind=kind, clip=True) for kind in KINDS),
    hf.clone(X, Y, kind="marginal").gaussian_equivalent(),
    hf.Classification(hf.NLGP((2, 3), 1, 2, power=1), hf.NLGP(6, 1, 2, periodic=False)),
    hf.Repeated(
        hf.Teacher(4, {"a": [0, 1], "b": [0, 0, 1]}, noise=1, rng=0), times=2, batch_size=3
    ),
]


@pytest.mark.parametrize("source", SOURCES)
def test_sources_can_seek_and_be_copied(source, tmp_path):
    x, y = source.sample(100, rng=0)
    hf.save(tmp_path / "source.npz", source)
    for copy in (hf.load(tmp_path / "source.npz"), pickle.loads(pickle.dumps(source))):
        np.testing.assert_equal(copy.sample(3, start=97, rng=0), (x[97:], y[97:]))


def test_singular_classes_of_real_images(t_shirts):
    x = hf.clone(t_shirts[:200], np.arange(200) % 2, kind="gaussian").sample(
        400, rng=0, dtype=float
    )[0]
    assert np.linalg.matrix_rank(x, 1e-6) == 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.clone(X, Y, kind="gausian"), "did you mean 'gaussian'"),
        (lambda: hf.clone(X, X[:, 0], kind="gaussian"), "has one"),
        (lambda: hf.clone(X, Y[1:], kind="gaussian"), "one label per row"),
        (lambda: hf.clone(X, Y * np.nan, kind="gaussian"), "y must be finite"),
        (lambda: SOURCES[0].gaussian_equivalent(), "clipped"),
        (lambda: hf.Mixture([hf.Gaussian(dim=1)], [0, 1]), "number of classes"),
        (lambda: hf.Mixture([hf.Gaussian(dim=1)], [0], weights=[0]), "nor all zero"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_error_of_two_classes_does_not_need_signs_for_labels():
    task = hf.clone([[-2], [-2.1], [2], [2.1]], [0, 0, 1, 1], kind="gaussian")
    result = hf.train(hf.TwoLayerNet(1, 16, rng=0), task, steps=2000, lr=0.1, at=[2000], rng=0)
    assert result.error["test"].item() == 0
